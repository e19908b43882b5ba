"""One update of some of a state's weights."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from sal360_jax.training.recipe import AXIS, Clock, State, Weights


@dataclasses.dataclass(frozen=True)
class Optimizer:
    name: str  # Of its entry in `State.optimizers`.
    settings: ConfigDict
    # A weight's multiple of the learning rate, by its name. With 0 it gets no gradient and no optimizer state.
    rate_factor: Callable[[str], float]

    def init(self, weights: Weights) -> dict[str, Any]:
        return {self.name: self._direction().init(self._trained(weights))}

    def learning_rate(self, clock: Clock) -> Float[Array, ""]:
        """A linear warm-up under the poly policy. A power of 0 keeps the rate constant."""
        warm_up = jnp.minimum((clock.step + 1) / max(self.settings.warmup_steps, 1), 1)
        return self.settings.learning_rate * warm_up * (1 - clock.step / clock.steps) ** self.settings.poly_power

    def gradients(self, loss: Callable[[Weights], tuple[Array, Any]], weights: Weights) -> tuple[Weights, Any]:
        """`loss` gives the mean over all devices, and anything else to pass on."""
        gradients, extra = jax.grad(lambda trained: loss(weights | trained), has_aux=True)(self._trained(weights))
        return jax.lax.pmean(gradients, AXIS), extra

    def update(self, state: State, gradients: Weights, clock: Clock) -> State:
        trained = self._trained(state.weights)
        direction, memory = self._direction().update(gradients, state.optimizers[self.name], trained)
        rate = self.learning_rate(clock)
        moved = {name: value - rate * self.rate_factor(name) * direction[name] for name, value in trained.items()}
        return State(state.weights | moved, state.optimizers | {self.name: memory})

    def _trained(self, weights: Weights) -> Weights:
        return {name: value for name, value in weights.items() if ".params." in name and self.rate_factor(name)}

    def _direction(self) -> optax.GradientTransformation:
        """As PyTorch's optimizers of the same names."""
        settings = self.settings
        clip = optax.clip_by_global_norm(settings.clip_norm) if settings.clip_norm else optax.identity()
        decay = optax.add_decayed_weights(settings.weight_decay)
        if settings.name == "sgd":
            return optax.chain(clip, decay, optax.trace(settings.momentum))
        adam = optax.scale_by_adam(b1=settings.momentum)
        return optax.chain(clip, adam, decay) if settings.name == "adamw" else optax.chain(clip, decay, adam)
