"""3×3 convolution by Winograd's F(4×4, 3×3) (Lavin and Gray, 2016): a quarter of the multiplications.

A CPU already runs plain convolutions near its peak, so only less arithmetic is faster.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

TILE = 4
INPUT = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
KERNEL = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
OUTPUT = np.array([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])


def _transform(matrix: np.ndarray, x: Array) -> Array:
    """Applies `matrix` down and across the patches that the first axis of `x` holds."""
    return (jnp.asarray(np.kron(matrix, matrix), x.dtype) @ jax.lax.collapse(x, 1)).reshape(-1, *x.shape[1:])


def transform_kernel(kernel: Float[Array, "3 3 c o"]) -> Float[Array, "36 c o"]:
    return _transform(KERNEL, jax.lax.collapse(kernel, 0, 2))


def _patches(x: Float[Array, "b h w c"], wrap: bool) -> Float[Array, "36 tiles c"]:
    """Each tile with a margin of one pixel."""
    numbers = np.arange(np.prod(x.shape[:3])).reshape(x.shape[:3])
    if wrap:
        numbers = np.pad(numbers, [(0, 0), (0, 0), (1, 1)], mode="wrap")
    numbers = np.pad(numbers, [(0, 0), (1, 1), (0, 0) if wrap else (1, 1)], constant_values=-1)
    windows = np.lib.stride_tricks.sliding_window_view(numbers, (6, 6), axis=(1, 2))[:, ::TILE, ::TILE]
    index = windows.reshape(-1, 36).T.ravel()
    pixels = jnp.take(jax.lax.collapse(x, 0, 3), index.clip(0), axis=0, mode="clip")
    # Clearing the few padded places afterwards leaves the gather a plain copy.
    return pixels.at[np.flatnonzero(index < 0)].set(0, unique_indices=True).reshape(36, -1, x.shape[-1])


def winograd_conv(x: Float[Array, "b h w c"], kernel: Float[Array, "36 c o"], *, wrap: bool) -> Float[Array, "b h w o"]:
    batch, height, width, _ = x.shape
    tiles = _transform(OUTPUT, _transform(INPUT, _patches(x, wrap)) @ kernel)
    tiles = tiles.reshape(TILE, TILE, batch, height // TILE, width // TILE, -1)
    return tiles.transpose(2, 3, 0, 4, 1, 5).reshape(batch, height, width, -1)
