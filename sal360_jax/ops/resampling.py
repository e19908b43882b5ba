"""Bilinear sampling and resizing.

Where the places are fixed, sampling is a sparse matrix. Its gradient is then a gather, and not a slow scatter.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, Float

from sal360_jax.ops import dispatch, sparse
from sal360_jax.ops.linear import Linear, linear
from sal360_jax.ops.plain_convolution import Features

Grid = tuple[Any, Any]  # The rows and the columns of places in a picture. Those that NumPy holds are fixed.
Pictures = Float[Array, "*batch h w c"]


def sample(pictures: Pictures, *grids: Grid) -> Float[Array, "... c"]:
    """Reads the pictures at the first grid's places, that result at the second's, and so on. Integers give float32."""
    device = dispatch.current().tuned_for
    fixed = list(itertools.takewhile(lambda grid: isinstance(grid[0], np.ndarray), grids))
    if device is None or not fixed:
        return _interpolate(pictures, grids)
    *batch, height, width, channels = pictures.shape

    def matrix() -> scipy.sparse.csr_array:
        shapes = [(height, width), *(rows.shape for rows, _ in fixed[:-1])]
        steps = [sparse.bilinear_matrix(*grid, *shape) for grid, shape in zip(fixed, shapes, strict=True)]
        return functools.reduce(lambda earlier, step: step @ earlier, steps)

    def interpolate(pixels: Float[Array, "... n c"]) -> Float[Array, "... m c"]:
        values = _interpolate(pixels.reshape(*pixels.shape[:-2], height, width, channels), fixed)
        return values.reshape(*pixels.shape[:-2], places.size, channels)

    # Only a CPU gains from the matrix on the way forward.
    pixels, places = pictures.reshape(*batch, height * width, channels), fixed[-1][0]
    values = _resample(pixels, matrix, places.size, forward=None if device == "cpu" else interpolate)
    return _interpolate(values.reshape(*batch, *places.shape, channels), grids[len(fixed) :])


def _interpolate(pictures: Pictures, grids: Sequence[Grid]) -> Float[Array, "... c"]:
    """The plain form of `sample`."""
    values = jnp.asarray(pictures, None if jnp.issubdtype(pictures.dtype, jnp.floating) else jnp.float32)
    return functools.reduce(lambda values, grid: read_at(values, *grid), grids, values)


@jax.jit  # An export finds it by its name.
def read_at(values: Pictures, rows: Array, columns: Array) -> Float[Array, "... c"]:
    order = int(jnp.issubdtype(rows.dtype, jnp.floating))  # Whole indices need no interpolation.
    read = functools.partial(map_coordinates, coordinates=(rows, columns), order=order, mode="nearest")
    each = jax.vmap(jax.vmap(read, -1, -1))(values.reshape(-1, *values.shape[-3:]))
    return each.reshape(*values.shape[:-3], *each.shape[1:])


def _resample(
    pixels: Float[Array, "... n c"],
    matrix: Callable[[], scipy.sparse.csr_array],
    size: int,
    forward: Linear | None = None,
) -> Float[Array, "... size c"]:
    """matrix() @ pixels. The matrix is made only if it is needed."""
    return linear(
        pixels,
        forward=forward or (lambda x: sparse.product(matrix(), x)),
        transposed=lambda gradient: sparse.product(matrix().T.tocsr(), gradient),
        size=size,
    )


def upsample(x: Features, shape: tuple[int, ...], *, wrap: bool = False) -> Features:
    """Bilinear resizing to (height, width) with samples at pixel centres, across the seam if `wrap`."""
    if x.shape[1:3] == shape:
        return x
    down = _interpolation_matrix(x.shape[1], shape[0], wrap=False)
    across = _interpolation_matrix(x.shape[2], shape[1], wrap=wrap)
    if x.shape[-1] > 1 and not dispatch.current().plain:  # Matrix products would transpose the channels, twice.
        matrix = scipy.sparse.kron(scipy.sparse.csr_array(down), scipy.sparse.csr_array(across), format="csr")
        return _resample(jax.lax.collapse(x, 1, 3), lambda: matrix, matrix.shape[0]).reshape(len(x), *shape, -1)
    return jnp.einsum("Hh,bhWc->bHWc", down.astype(x.dtype), jnp.einsum("Ww,bhwc->bhWc", across.astype(x.dtype), x))


def _interpolation_matrix(source: int, target: int, *, wrap: bool) -> Float[np.ndarray, "target source"]:
    positions = (np.arange(target) + 0.5) * source / target - 0.5
    period = source if wrap else None
    return np.stack([np.interp(positions, np.arange(source), unit, period=period) for unit in np.eye(source)], axis=1)
