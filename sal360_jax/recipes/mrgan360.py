"""MRGAN360's training (§V-B): the content loss on flat pictures, then adversarial fine-tuning on views."""

import functools
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
from flax.traverse_util import unflatten_dict
from jaxtyping import Array, Float, PRNGKeyArray
from ml_collections import ConfigDict

from sal360_jax.data_pipeline.errors import require
from sal360_jax.models.architectures import MRGANArchitecture
from sal360_jax.models.mrgan360 import Discriminator, Generator
from sal360_jax.ops import dispatch
from sal360_jax.recipes import objectives
from sal360_jax.recipes.examples import (
    TRAINING_VIEWS,
    Example,
    augment,
    panorama_view,
    record_key,
    whole_picture,
)
from sal360_jax.training.optimizer import Optimizer, gradients
from sal360_jax.training.recipe import (
    MODEL,
    Batch,
    Clock,
    Metrics,
    Phase,
    Recipe,
    Record,
    Source,
    State,
    Weights,
    global_mean,
    named,
)


class MRGANRecipe(Recipe):
    architecture: MRGANArchitecture
    scene_roles = ("pretrain", "labelled")
    training_splits = ("train30", "train")
    validation_splits = ("val10", "val")

    def __init__(self, config: ConfigDict, roles: Collection[str]) -> None:
        super().__init__(config, roles)
        has_start = "pretrain" in roles or config.init_from
        require(has_start, "MRGAN360 only fine-tunes on panoramas: also give data.pretrain or init_from=mrgan360")
        rate_factor = config.get("discriminator_rate_factor", 1.0)
        require(config.discriminator_width > 0, "discriminator_width must be positive")
        require(rate_factor > 0, "discriminator_rate_factor must be positive")
        self.content_loss = objectives.content_loss(config.get("loss"))
        self.adversarial = config.adversarial and "labelled" in roles
        self.generator = Generator(self.architecture)
        self.discriminator = Discriminator(config.discriminator_width)
        self.pretrain_optimizer = Optimizer("pretrain", config.pretrain_optimizer, lambda name: name.startswith(MODEL))
        self.generator_optimizer = Optimizer("generator", config.optimizer, lambda name: name.startswith(MODEL))
        self.discriminator_optimizer = Optimizer(
            "discriminator", config.optimizer, lambda name: rate_factor * (not name.startswith(MODEL))
        )

    def idle_settings(self) -> tuple[str, ...]:
        return () if self.adversarial else ("adversarial", "discriminator_")

    def initial_state(self, key: PRNGKeyArray) -> State:
        keys = jax.random.split(key)
        images = jnp.zeros((1, *self.architecture.view_shape, 3))
        weights = named("model", self.generator.init(keys[0], images))
        if self.adversarial:
            weights |= named("discriminator", self.discriminator.init(keys[1], images, images[..., 0]))
        optimizers = self.pretrain_optimizer.init(weights) | self.generator_optimizer.init(weights)
        return State(weights, optimizers | self.discriminator_optimizer.init(weights))

    def phases(self) -> list[Phase]:
        height = self.architecture.height
        phases = [
            Phase("pretrain", {"pretrain": Source(self.architecture.view_shape)}, self.pretrain_step),
            Phase("finetune", {"labelled": Source((height, 2 * height), views=TRAINING_VIEWS)}, self.finetune_step),
        ]
        return [phase for phase in phases if phase.sources.keys() <= set(self.roles)]

    def pretrain_step(self, state: State, batch: Batch, clock: Clock) -> tuple[State, Metrics]:
        def example(record: Record) -> Example:
            return augment(record_key(record), whole_picture(record, wrap=False), flip=self.config.flip, yaw=False)

        examples = jax.vmap(example)(batch["pretrain"])
        found, metrics = self.gradients(state.weights, examples, adversarial=False)
        return self.pretrain_optimizer.update(state, found, clock), metrics

    def finetune_step(self, state: State, batch: Batch, clock: Clock) -> tuple[State, Metrics]:
        views = jax.vmap(functools.partial(panorama_view, shape=self.architecture.view_shape))(batch["labelled"])
        found, metrics = self.gradients(state.weights, views, adversarial=self.adversarial)
        state = self.generator_optimizer.update(state, found, clock)
        return self.discriminator_optimizer.update(state, found, clock) if self.adversarial else state, metrics

    def gradients(self, weights: Weights, examples: Example, *, adversarial: bool) -> tuple[Weights, Metrics]:
        """The generator's and the discriminator's."""
        optimizers = [self.generator_optimizer] + [self.discriminator_optimizer] * adversarial

        def of(part: Example) -> tuple[Weights, Metrics]:
            return gradients(functools.partial(self.loss, examples=part, adversarial=adversarial), weights, *optimizers)

        if dispatch.current().device != "cpu":
            return of(examples)
        # No layer mixes examples, so a CPU can take them in turn: a sixth of the memory, and faster.
        _, each = jax.lax.scan(lambda _, part: (None, of(part)), None, jax.tree.map(lambda x: x[:, None], examples))
        return jax.tree.map(lambda x: x.mean(axis=0), each)

    def loss(self, weights: Weights, examples: Example, *, adversarial: bool) -> tuple[Array, Metrics]:
        """The generator's loss (Eq. 9, or Eq. 7 alone) plus the discriminator's (Eq. 8). Each reaches only its own."""
        variables, images = unflatten_dict(weights, sep="."), examples.image.astype(self.dtype)
        maps = jnp.asarray(self.generator.apply(variables["model"], images))
        content = global_mean(self.content_loss(maps, examples.density, examples.fixated).sum(axis=0))
        if not adversarial:
            return content, {"content": content, "loss": content}

        def judge(discriminator: Any, maps: Float[Array, "stages b h w"]) -> tuple[Array, Array]:
            """The logits of the true maps, and of these."""
            judged = jnp.concatenate([examples.density[None], maps])
            pictures = jnp.tile(images, (len(judged), 1, 1, 1))
            logits = jnp.asarray(self.discriminator.apply(discriminator, pictures, jax.lax.collapse(judged, 0, 2)))
            return logits[: len(images)], logits[len(images) :].reshape(len(maps), -1)

        # The two calls differ only in their gradients, so XLA runs their forward pass once.
        _, fooled = judge(jax.lax.stop_gradient(variables["discriminator"]), maps)
        real, fake = judge(variables["discriminator"], jax.lax.stop_gradient(maps))
        deception = global_mean(objectives.generator_loss(fooled))
        judgement = global_mean(objectives.discriminator_loss(real, fake))
        metrics = {"content": content, "adversarial": deception, "loss": content + deception}
        accuracy = global_mean(((real > 0) + (fake < 0).mean(axis=0)) / 2)  # Guessing gives a half.
        return content + deception + judgement, metrics | {"discriminator": judgement, "accuracy": accuracy}
