"""VFNet's training (§3.5 and §4.2), after an optional phase on flat photographs."""

import functools
from collections.abc import Collection

import jax
import jax.numpy as jnp
from flax.traverse_util import unflatten_dict
from jaxtyping import Array, PRNGKeyArray
from ml_collections import ConfigDict

from sal360_jax.data_pipeline.errors import require
from sal360_jax.inference import pretrained
from sal360_jax.models.architectures import VFNetArchitecture
from sal360_jax.models.layers import Mode, latitude_weights
from sal360_jax.models.perturbations import PERTURBATIONS
from sal360_jax.models.vfnet import AuxiliaryHeads, VFNet
from sal360_jax.recipes import objectives
from sal360_jax.recipes.backbone import BackboneRecipe
from sal360_jax.recipes.examples import Example, augment, record_key, whole_picture
from sal360_jax.recipes.photo_wall import PHOTOS, Wall, photo_wall
from sal360_jax.training.optimizer import Optimizer, gradients
from sal360_jax.training.recipe import (
    AXIS,
    Batch,
    Clock,
    Metrics,
    Phase,
    Record,
    Source,
    State,
    Weights,
    global_mean,
    named,
)


class VFNetRecipe(BackboneRecipe):
    architecture: VFNetArchitecture
    scene_roles = ("labelled", "unlabelled")

    def __init__(self, config: ConfigDict, roles: Collection[str]) -> None:
        super().__init__(config, roles)
        perturbations = tuple(config.consistency.perturbations)
        require(set(perturbations) <= set(PERTURBATIONS), f"perturbations must be among {', '.join(PERTURBATIONS)}")
        zoom = config.photo_wall.zoom
        require(
            len(zoom) == 2 and 0.5 <= zoom[0] <= zoom[1], "photo_wall.zoom must be two numbers rising from 0.5 or more"
        )
        self.semi_supervised = bool("unlabelled" in roles and config.consistency.weight and perturbations)
        self.content_loss = objectives.content_loss(config.get("loss"))
        self.model = VFNet(self.architecture)
        self.auxiliary = AuxiliaryHeads(self.architecture, perturbations, config.consistency.multilevel)
        self.optimizer = Optimizer("vfnet", config.optimizer, self._rate_factor)

    def _rate_factor(self, name: str) -> float:
        is_new = pretrained.SCOPE not in name
        return self.config.new_layer_rate_factor if is_new else float(not self.config.freeze_backbone)

    def initial_state(self, key: PRNGKeyArray) -> State:
        keys = jax.random.split(key)
        images = jnp.zeros((1, self.architecture.height, 2 * self.architecture.height, 3))
        (_, levels), variables = self.model.init_with_output(keys[0], images, Mode())
        weights = named("model", variables)
        if self.semi_supervised:
            weights |= named("auxiliary", self.auxiliary.init(keys[1], keys[:1], levels, Mode()))
        return State(weights, self.optimizer.init(weights))

    def idle_settings(self) -> tuple[str, ...]:
        return () if self.semi_supervised else ("consistency.",)

    def phases(self) -> list[Phase]:
        height = self.architecture.height
        panoramas, photographs = Source((height, 2 * height)), Source((height * 9 // 16, height * 3 // 4), group=PHOTOS)
        unlabelled = {"unlabelled": panoramas} if self.semi_supervised else {}
        return [
            Phase(name, {role: source} | unlabelled, self.step)
            for name, role, source in [("pretrain", "pretrain", photographs), ("train", "labelled", panoramas)]
            if role in self.roles
        ]

    def step(self, state: State, batch: Batch, clock: Clock) -> tuple[State, Metrics]:
        loss = functools.partial(self.loss, batch=batch, clock=clock)
        found, (statistics, metrics) = gradients(loss, state.weights, self.optimizer)
        state = self.optimizer.update(state, found, clock)
        return state._replace(weights=state.weights | statistics), metrics

    def loss(self, weights: Weights, batch: Batch, clock: Clock) -> tuple[Array, tuple[Weights, Metrics]]:
        """Eq. 14, with the new BatchNorm statistics and the loss's parts."""
        config, variables = self.config, unflatten_dict(weights, sep=".")
        flat = "pretrain" in batch
        labelled = (
            jax.vmap(self._photo_wall)(batch["pretrain"]) if flat else jax.vmap(self._panorama)(batch["labelled"])
        )
        groups = [
            labelled.image,
            *([jax.vmap(self._panorama)(batch["unlabelled"]).image] if self.semi_supervised else []),
        ]
        count = len(labelled.image)

        # One pass serves labelled and unlabelled images, but BatchNorm keeps them apart.
        images = jnp.concatenate(groups).astype(self.dtype)
        mode = Mode(train=True, groups=len(groups), axis_name=AXIS, shards=config.batch_size / count)
        first = jax.tree.map(lambda x: x[0], batch["pretrain" if flat else "labelled"])
        rngs = {"dropout": record_key(first, purpose=2)}  # For a backbone of the user's.
        (maps, levels), updates = self.model.apply(
            variables["model"], images, mode, freeze_backbone=config.freeze_backbone, rngs=rngs, mutable=["batch_stats"]
        )
        prediction = objectives.bootstrap(maps[:count], config.bootstrap_threshold)
        if isinstance(labelled, Wall):
            tiles = jax.vmap(Wall.tiles)(
                labelled, prediction / latitude_weights(self.architecture.height, self.architecture.equator_bias)
            )
            loss = global_mean(self.content_loss(tiles, labelled.densities, jnp.zeros_like(tiles)))
        else:
            loss = global_mean(self.content_loss(prediction, labelled.density, labelled.fixated))
        metrics = {"supervised": loss}

        if self.semi_supervised:
            keys = jax.vmap(functools.partial(record_key, purpose=1))(batch["unlabelled"])
            # These heads never run in evaluation mode, so their running averages are dropped.
            perturbed, _ = self.auxiliary.apply(
                variables["auxiliary"],
                keys,
                [level[count:] for level in levels],
                Mode(train=True, axis_name=AXIS),
                mutable=["batch_stats"],
            )
            metrics["consistency"] = global_mean(objectives.consistency_loss(jnp.asarray(perturbed), maps[count:]))
            ramp = objectives.consistency_ramp(clock.step / clock.steps, config.consistency.ramp)
            loss += config.consistency.weight * ramp * metrics["consistency"]
        return loss, (named("model", updates), metrics | {"loss": loss})

    def _panorama(self, record: Record) -> Example:
        return augment(record_key(record), whole_picture(record, wrap=True), **self.config.augment)

    def _photo_wall(self, photos: Record) -> Wall:
        return photo_wall(record_key(photos), photos, self.architecture.height, **self.config.photo_wall)
