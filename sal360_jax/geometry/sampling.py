"""Bilinear sampling of pictures and panoramas."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, Float

from sal360_jax.geometry.sphere import AnyArray, panorama_points


def sample(image: Float[Array, "*batch h w c"], rows: AnyArray, columns: AnyArray) -> Float[Array, "... c"]:
    """Reads `image` at fractional pixel indices, which must lie inside it."""
    *batch, height, width, channels = image.shape
    images = image.reshape(-1, height, width, channels)
    fixed = isinstance(rows, np.ndarray)
    values = (_interpolate_on_fixed_grid if fixed else _interpolate)(images, rows.ravel(), columns.ravel())
    return values.reshape(*batch, *rows.shape, channels)


def sample_panorama(panorama: Float[Array, "... c"], directions: Float[AnyArray, "... 3"]) -> Array:
    """Reads a panorama along rays, across the seam and the poles. Integer pictures give float32."""
    panorama = as_float(panorama)
    height, width = panorama.shape[-3:-1]
    beyond_poles = jnp.roll(panorama[..., :: max(height - 1, 1), :, :], width // 2, axis=-2)
    padded = jnp.concatenate([beyond_poles[..., :1, :, :], panorama, beyond_poles[..., -1:, :, :]], axis=-3)
    padded = jnp.concatenate([padded[..., -1:, :], padded, padded[..., :1, :]], axis=-2)
    points = panorama_points(directions)
    return sample(padded, points[..., 1] * height + 0.5, points[..., 0] * width + 0.5)


def as_float(values: AnyArray) -> Array:
    values = jnp.asarray(values)
    return values if jnp.issubdtype(values.dtype, jnp.floating) else values.astype(jnp.float32)


@jax.jit
def _interpolate(images: Float[Array, "b h w c"], rows: AnyArray, columns: AnyArray) -> Float[Array, "b n c"]:
    def one_channel(plane: Float[Array, "h w"]) -> Float[Array, "n"]:
        return map_coordinates(plane, [rows, columns], order=1, mode="nearest")

    return jax.vmap(jax.vmap(one_channel, in_axes=-1, out_axes=-1))(images)


def _interpolate_on_fixed_grid(images: Float[Array, "b h w c"], rows: np.ndarray, columns: np.ndarray) -> Array:
    """`_interpolate`, whose gradient is a slow scatter. With a known grid, each pixel gathers its own instead."""
    shape = images.shape

    def backward(_: None, gradient: Float[Array, "b n c"]) -> tuple[Array]:
        return (_gather_rows(_transposed_taps(rows, columns, *shape[1:3]), gradient).reshape(shape),)

    interpolate = jax.custom_vjp(lambda values: _interpolate(values, rows, columns))
    interpolate.defvjp(lambda values: (_interpolate(values, rows, columns), None), backward)
    return interpolate(images)


def _transposed_taps(rows: np.ndarray, columns: np.ndarray, height: int, width: int) -> scipy.sparse.csr_array:
    """The weight of every pixel in every sample, as [pixels, samples]."""
    taps = scipy.sparse.csr_array((height * width, len(rows)))
    for row, column in itertools.product(np.floor(rows) + [[0], [1]], np.floor(columns) + [[0], [1]]):
        weights = (1 - abs(rows - row)) * (1 - abs(columns - column))
        pixels = (row.clip(0, height - 1) * width + column.clip(0, width - 1)).astype(int)
        taps += scipy.sparse.csr_array((weights, (pixels, np.arange(len(rows)))), shape=taps.shape)
    return taps


def _gather_rows(matrix: scipy.sparse.csr_array, values: Float[Array, "b n c"]) -> Float[Array, "b rows c"]:
    """matrix @ values. The few long rows, at the poles, go apart so that the rest need little padding."""
    lengths = np.diff(matrix.indptr)
    is_long = lengths > max(8, np.quantile(lengths, 0.9))
    groups = [group for group in (np.flatnonzero(~is_long), np.flatnonzero(is_long)) if len(group)]
    sums = []
    for group in groups:
        offsets = np.arange(lengths[group].max())
        entries = np.minimum(matrix.indptr[group, None] + offsets, matrix.nnz - 1)
        weights = (matrix.data[entries] * (offsets < lengths[group, None])).astype(np.float32)
        sums.append((jnp.take(values, matrix.indices[entries], axis=1, mode="clip") * weights[..., None]).sum(axis=2))
    order = np.argsort(np.concatenate(groups))
    return jnp.take(jnp.concatenate(sums, axis=1), order, axis=1, mode="clip").astype(values.dtype)
