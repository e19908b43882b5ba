"""Bilinear sampling of pictures and panoramas."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, Float
from scipy.sparse import csr_array

from sal360_jax.geometry.sparse import resample, selection
from sal360_jax.geometry.sphere import AnyArray, panorama_points


def sample(
    pixels: Float[Array, "*batch n c"], layout: csr_array, width: int, rows: AnyArray, columns: AnyArray
) -> Float[Array, "... c"]:
    """Reads the picture `layout @ pixels`, which is `width` wide, at fractional indices that lie inside it.

    Indices that NumPy holds are fixed, and then the picture is never made. Integer pixels give float32.
    """
    *batch, _, channels = pixels.shape
    if isinstance(rows, np.ndarray):
        values = resample(bilinear_matrix(rows, columns, layout.shape[0] // width, width) @ layout, pixels)
    else:
        images = resample(layout, pixels).reshape(-1, layout.shape[0] // width, width, channels)
        read = jax.vmap(lambda plane: map_coordinates(plane, [rows, columns], order=1, mode="nearest"), -1, -1)
        values = jax.vmap(read)(images)
    return values.reshape(*batch, *rows.shape, channels)


def sample_panorama(panorama: Float[Array, "... c"], directions: Float[AnyArray, "... 3"]) -> Array:
    """Reads a panorama along rays, across the seam and the poles."""
    height, width = panorama.shape[-3:-1]
    numbers = np.arange(height * width, dtype=np.int32).reshape(height, width)
    above, below = np.roll(numbers[[0, -1]], width // 2, axis=1)
    padded = np.pad(np.vstack([above, numbers, below]), [(0, 0), (1, 1)], mode="wrap")
    points, layout = panorama_points(directions), selection(padded.ravel(), numbers.size)
    pixels = jax.lax.collapse(jnp.asarray(panorama), panorama.ndim - 3, panorama.ndim - 1)
    return sample(pixels, layout, width + 2, points[..., 1] * height + 0.5, points[..., 0] * width + 0.5)


def bilinear_matrix(rows: np.ndarray, columns: np.ndarray, height: int, width: int) -> csr_array:
    """The weight of every pixel in every sample, as [samples, pixels]."""

    def neighbours(places: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        nearest = np.floor(places.reshape(-1, 1)) + [0, 1]
        return nearest.clip(0, size - 1).astype(np.int32), 1 - abs(places.reshape(-1, 1) - nearest).astype(np.float32)

    (row, down), (column, across) = neighbours(rows, height), neighbours(columns, width)
    weights, pixels = down[..., None] * across[:, None], row[..., None] * width + column[:, None]
    return csr_array((weights.ravel(), pixels.ravel(), np.arange(rows.size + 1) * 4), (rows.size, height * width))
