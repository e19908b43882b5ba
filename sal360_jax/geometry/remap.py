"""Moves pictures and maps on the sphere in NumPy, for work that needs no network."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Num

from sal360_jax.geometry import sphere

_PIXELS_AT_ONCE = 2**16  # Memory then does not grow with the result.


def turned(values: Num[np.ndarray, "h w *c"], rotation: Float[np.ndarray, "3 3"]) -> Float[np.ndarray, "h w *c"]:
    """The panorama that shows in each direction d what `values` shows at rotation · d. Bilinear."""
    return _looked_up(values, rotation, values.shape[:2], sphere.panorama_directions)


def view_of(
    values: Num[np.ndarray, "h w *c"],
    rotation: Float[np.ndarray, "3 3"],
    shape: tuple[int, int],
    fov: tuple[float, float],
) -> Float[np.ndarray, "height width *c"]:
    """What a camera with this rotation sees. `fov` is (horizontal, vertical) degrees."""
    return _looked_up(values, rotation, shape, lambda points: sphere.view_directions(points, fov))


def _looked_up(
    values: Num[np.ndarray, "h w *c"],
    rotation: Float[np.ndarray, "3 3"],
    shape: tuple[int, ...],
    directions: Callable[[Float[np.ndarray, "... 2"]], Float[np.ndarray, "... 3"]],
) -> Float[np.ndarray, "height width *c"]:
    height, width = values.shape[:2]
    # A border of one pixel: past a pole lies the same row, half a turn away.
    above, below = (np.roll(row, width // 2, axis=1) for row in (values[:1], values[-1:]))
    bordered = np.concatenate([above, values, below])
    bordered = np.concatenate([bordered[:, -1:], bordered, bordered[:, :1]], axis=1).reshape(-1, *values.shape[2:])

    result = np.empty((*shape, *values.shape[2:]), np.float32)
    across, down = (sphere.pixel_centres(size).astype(np.float32) for size in shape[::-1])
    step = max(_PIXELS_AT_ONCE // len(across), 1)
    for start in range(0, len(down), step):
        rays = directions(np.stack(np.meshgrid(across, down[start : start + step]), axis=-1))
        points = sphere.panorama_points(rays @ rotation.T.astype(np.float32))
        (x, column), (y, row) = np.modf(points[..., 0] * width + 0.5), np.modf(points[..., 1] * height + 0.5)
        first = row.astype(int) * (width + 2) + column.astype(int)
        x, y = (share.reshape(*share.shape, *[1] * (values.ndim - 2)) for share in (x, y))
        upper, lower = (
            (1 - x) * bordered.take(index, axis=0) + x * bordered.take(index + 1, axis=0)
            for index in (first, first + width + 2)
        )
        result[start : start + step] = (1 - y) * upper + y * lower
    return result
