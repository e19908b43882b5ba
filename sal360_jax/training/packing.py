"""Joins a tree's many small arrays into one. A GPU would spend a kernel on each, and the host an argument."""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

_SMALL = 2**16


@functools.partial(
    jax.tree_util.register_dataclass, data_fields=["small", "others"], meta_fields=["structure", "shapes"]
)
@dataclasses.dataclass(frozen=True)
class Packed:
    small: Float[Array, "n"]
    others: list[Array]
    structure: Any
    shapes: tuple[tuple[int, ...] | None, ...]  # None marks a leaf that is among the others.

    def unpack(self) -> Any:
        """NumPy arrays give NumPy arrays."""
        parts, others, start = [], iter(self.others), 0
        for shape in self.shapes:
            if shape is None:
                parts.append(next(others))
            else:
                parts.append(self.small[start : (start := start + math.prod(shape))].reshape(shape))
        return jax.tree.unflatten(self.structure, parts)


def pack(tree: Any) -> Packed:
    """NumPy arrays give NumPy arrays."""
    leaves, structure = jax.tree.flatten(tree)
    shapes = tuple(x.shape if x.size <= _SMALL and x.dtype == np.float32 else None for x in leaves)
    small = [x.ravel() for x, shape in zip(leaves, shapes, strict=True) if shape is not None]
    join: Any = np.concatenate if all(isinstance(x, np.ndarray) for x in small) else jnp.concatenate
    others = [x for x, shape in zip(leaves, shapes, strict=True) if shape is None]
    return Packed(join(small or [np.zeros(0, np.float32)]), others, structure, shapes)
