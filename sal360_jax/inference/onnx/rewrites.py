"""JAX's operations that ONNX lacks, in terms of those that it has. Each takes the result's type first."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from sal360_jax.inference.onnx.rules import TAKE, Result


def _atan2(_: Result, y: Array, x: Array) -> Array:
    angle = jnp.arctan(jnp.where(y == 0, 0, y / x))
    return angle + (1 / x < 0) * jnp.where(1 / y < 0, -np.pi, np.pi)  # Zero has a sign too.


def _gather(
    result: Result, x: Array, starts: Array, *, dimension_numbers: Any, slice_sizes: Sequence[int], **options: Any
) -> Array:
    """Works out where in the flattened array each of the result's elements lies."""
    numbers, place, is_inside = dimension_numbers, jnp.int32(0), jnp.bool(True)
    offsets, batches = iter(numbers.offset_dims), [a for a in range(result.ndim) if a not in numbers.offset_dims]
    paired = dict(zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True))

    def count_along(axis: int) -> Array:
        return jnp.expand_dims(lax.iota(int, result.shape[axis]), [a for a in range(result.ndim) if a != axis])

    for axis, size in enumerate(x.shape):
        place = place * size if axis else place
        if axis in numbers.start_index_map:
            start = jnp.expand_dims(starts[..., numbers.start_index_map.index(axis)], numbers.offset_dims)
            clipped = start.clip(0, size - slice_sizes[axis])
            place, is_inside = place + clipped, is_inside & (start == clipped)
        if axis not in numbers.collapsed_slice_dims:
            place += count_along(batches[paired[axis]] if axis in paired else next(offsets))
    places = jnp.broadcast_to(place, result.shape)[..., None]
    taken = lax.gather(x.ravel(), places, TAKE, (1,), mode="promise_in_bounds")
    fills = options["mode"] == lax.GatherScatterMode.FILL_OR_DROP
    return jnp.where(is_inside, taken, jnp.asarray(options["fill_value"], x.dtype)) if fills else taken


def _dynamic_slice(result: Result, x: Array, *starts: Array, slice_sizes: Sequence[int]) -> Array:
    numbers = lax.GatherDimensionNumbers(tuple(range(x.ndim)), (), tuple(range(x.ndim)))
    return lax.gather(x, jnp.stack(starts), numbers, slice_sizes, mode="clip")


def _integer_power(_: Result, x: Array, *, y: int) -> Array:
    power = functools.reduce(jnp.multiply, [x] * abs(y) or [jnp.ones_like(x)])
    return 1 / power if y < 0 else power


def _log1p(_: Result, x: Array, **__: Any) -> Array:
    """The quotient makes up for what the sum rounds away."""
    total = 1 + x
    return jnp.where(total == 1, x, jnp.log(total) * (x / (total - 1)))


def _select(result: Result, which: Array, *cases: Array) -> Array:
    """ONNX Runtime chooses only between two, and only among numbers."""
    chosen, *others = (x.astype(int) if x.dtype == bool else x for x in cases)
    for number, case in enumerate(others, 1):
        chosen = jnp.where(which == number, case, chosen)
    return chosen.astype(result.dtype)


PRIMITIVES: dict[str, Callable[..., Any]] = {
    "atan2": _atan2,
    "dynamic_slice": _dynamic_slice,
    "erfc": lambda _, x, **__: 1 - lax.erf(x),
    "expm1": lambda _, x, **__: jnp.tanh(x / 2) * (jnp.exp(x) + 1),
    "gather": _gather,
    "integer_pow": _integer_power,
    "log1p": _log1p,
    "ne": lambda _, a, b: ~(a == b),
    "rsqrt": lambda _, x, **__: 1 / jnp.sqrt(x),
    "select_n": _select,
    "square": lambda _, x: x * x,
    "stack": lambda _, *parts, axis: jnp.concatenate([jnp.expand_dims(x, axis) for x in parts], axis),
    "unstack": lambda _, x, *, axis: [lax.index_in_dim(x, i, axis, keepdims=False) for i in range(x.shape[axis])],
}
