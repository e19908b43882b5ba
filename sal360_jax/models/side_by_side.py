"""Runs modules that differ only in their variables as one. The variables stay under each module's own name."""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from sal360_jax.models.layers import Mode
from sal360_jax.ops import dispatch
from sal360_jax.ops.plain_convolution import Features


def side_by_side(
    modules: Sequence[nn.Module], inputs: Sequence[Sequence[Features]], mode: Mode
) -> Float[Array, "modules ..."]:
    """Each reads its own input. They must have the same settings, and their running averages may be dropped."""
    first, device = modules[0], dispatch.current().tuned_for
    if first.is_initializing() or device not in ("cpu", "gpu"):
        return jnp.stack([module(x, mode) for module, x in zip(modules, inputs, strict=True)])

    def run(variables: Any, x: Sequence[Features]) -> Array:
        return first.clone(parent=None).apply(variables, x, mode, mutable=True)[0]

    variables = _stacked([module.variables for module in modules])
    if device == "gpu":  # As grouped convolutions, they launch no more kernels than one does.
        return jax.vmap(run, (0, 3))(variables, _stacked(inputs, axis=3))
    # XLA's time to compile a step, and to load it from the cache, grows faster than the step's length.
    return jax.lax.map(lambda own: run(*own), (variables, _stacked(inputs)))


def _stacked(trees: Sequence[Any], axis: int = 0) -> Any:
    return jax.tree.map(lambda *parts: jnp.stack(parts, axis), *trees)
