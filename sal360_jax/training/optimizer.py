"""One update of some of a state's weights."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from sal360_jax.training.packing import Packed, pack
from sal360_jax.training.recipe import AXIS, Clock, State, Weights


def _map_dictionaries(function: Callable[[Any], Any], tree: Any) -> Any:
    """Weights, gradients and each of an optimizer's moments are one dictionary in `tree`."""
    return jax.tree.map(
        lambda x: function(x) if isinstance(x, dict) else x, tree, is_leaf=lambda x: isinstance(x, dict)
    )


def _by_name(groups: dict[float, Packed]) -> Weights:
    return {name: x for group in groups.values() for name, x in group.unpack().items()}


@dataclasses.dataclass(frozen=True)
class Optimizer:
    name: str  # Of its entry in `State.optimizers`.
    settings: ConfigDict
    # A weight's multiple of the learning rate, by its name. With 0 it gets no gradient and no optimizer state.
    rate_factor: Callable[[str], float]

    def init(self, weights: Weights) -> dict[str, Any]:
        return {self.name: self._direction().init(self.trained(weights))}

    def learning_rate(self, clock: Clock) -> Float[Array, ""]:
        """A linear warm-up under the poly policy. A power of 0 keeps the rate constant."""
        warm_up = jnp.minimum((clock.step + 1) / max(self.settings.warmup_steps, 1), 1)
        return self.settings.learning_rate * warm_up * (1 - clock.step / clock.steps) ** self.settings.poly_power

    def update(self, state: State, gradients: Weights, clock: Clock) -> State:
        trained = self.trained(state.weights)
        inputs = {name: gradients[name] for name in trained}, state.optimizers[self.name], trained
        gradients, memory, groups = _map_dictionaries(self._by_factor, inputs)
        direction, memory = self._direction().update(gradients, memory, groups)
        rate = self.learning_rate(clock)
        moved = {f: optax.tree.add_scale(group, -rate * f, direction[f]) for f, group in groups.items()}
        moved, memory = _map_dictionaries(_by_name, (moved, memory))
        return State(state.weights | moved, state.optimizers | {self.name: memory})

    def _by_factor(self, weights: Weights) -> dict[float, Packed]:
        factors = {name: float(self.rate_factor(name)) for name in weights}
        return {f: pack({name: x for name, x in weights.items() if factors[name] == f}) for f in set(factors.values())}

    def trained(self, weights: Weights) -> Weights:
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


def gradients(
    loss: Callable[[Weights], tuple[Array, Any]], weights: Weights, *optimizers: Optimizer
) -> tuple[Weights, Any]:
    """Of the weights that these optimizers train. `loss` gives the mean over all devices, and anything to pass on."""
    trained = {name: x for optimizer in optimizers for name, x in optimizer.trained(weights).items()}
    own, extra = jax.grad(lambda trained: loss(weights | trained), has_aux=True)(trained)
    return jax.lax.pmean(own, AXIS), extra
