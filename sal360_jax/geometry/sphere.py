"""Coordinates on the sphere.

Directions have x to the right, y up and z to the panorama's centre. A *point* is (u, v), from 0 to 1 across and down
a picture. Samples lie at pixel centres. Yaw and pitch are degrees; positive yaw looks right, positive pitch up.
Functions keep the kind of array that they get, so fixed grids are NumPy float64 and only moving ones are traced.
"""

from typing import Any

import numpy as np
from jaxtyping import Float

type AnyArray = Any  # NumPy's or JAX's.
PRIOR_WIDTH = 20.0  # Of the equator prior, in degrees.


def pixel_centres(count: int) -> Float[np.ndarray, "count"]:
    return (np.arange(count) + 0.5) / count


def latitudes(height: int) -> Float[np.ndarray, "height"]:
    """Each row's latitude in radians, from the top."""
    return (0.5 - pixel_centres(height)) * np.pi


def equator_prior(height: int, scale: float = PRIOR_WIDTH) -> Float[np.ndarray, "height 1"]:
    """exp(−|latitude| / scale), with the scale in degrees."""
    return np.exp(-np.abs(np.degrees(latitudes(height))) / scale)[:, None]


def pixel_points(height: int, width: int) -> Float[np.ndarray, "height width 2"]:
    return np.stack(np.meshgrid(pixel_centres(width), pixel_centres(height)), axis=-1)


def degrees_to_points(lon_lat: Float[np.ndarray, "... 2"]) -> Float[np.ndarray, "... 2"]:
    return lon_lat / (360, -180) + 0.5


def points_to_degrees(points: Float[np.ndarray, "... 2"]) -> Float[np.ndarray, "... 2"]:
    return (points - 0.5) * (360, -180)


def panorama_directions(points: Float[AnyArray, "... 2"]) -> Float[AnyArray, "... 3"]:
    xp = points.__array_namespace__()
    lon, lat = (points[..., 0] - 0.5) * 2 * np.pi, (0.5 - points[..., 1]) * np.pi
    return xp.stack([xp.cos(lat) * xp.sin(lon), xp.sin(lat), xp.cos(lat) * xp.cos(lon)], axis=-1)


def panorama_points(directions: Float[AnyArray, "... 3"]) -> Float[AnyArray, "... 2"]:
    xp = directions.__array_namespace__()
    x, y, z = (directions[..., axis] for axis in range(3))
    return xp.stack([0.5 + xp.atan2(x, z) / (2 * np.pi), 0.5 - xp.atan2(y, xp.hypot(x, z)) / np.pi], axis=-1)


def view_directions(
    points: Float[np.ndarray, "... 2"], fov: tuple[float, float] = (90, 90)
) -> Float[np.ndarray, "... 3"]:
    """Rays, not of unit length, of a camera that looks along z with a (horizontal, vertical) field of view."""
    plane = (2 * points - 1) * np.tan(np.radians(fov) / 2) * (1, -1)
    return np.concatenate([plane, np.ones_like(plane[..., :1])], axis=-1)


def view_points(directions: Float[AnyArray, "... 3"]) -> Float[AnyArray, "... 2"]:
    """Where rays meet the picture of a 90° camera. Rays from behind it land far outside."""
    xp = directions.__array_namespace__()
    depth = xp.maximum(directions[..., 2:], 1e-6)
    return 0.5 + directions[..., :2] * np.array([0.5, -0.5]) / depth


def rotation(yaw: float, pitch: float) -> Float[np.ndarray, "3 3"]:
    """Takes a camera's rays to the panorama's frame."""
    (sin_yaw, sin_pitch), (cos_yaw, cos_pitch) = np.sin(np.radians([yaw, pitch])), np.cos(np.radians([yaw, pitch]))
    turn = np.array([[cos_yaw, 0, sin_yaw], [0, 1, 0], [-sin_yaw, 0, cos_yaw]])
    tilt = np.array([[1, 0, 0], [0, cos_pitch, sin_pitch], [0, -sin_pitch, cos_pitch]])
    return turn @ tilt


def rotate(matrix: Float[AnyArray, "... 3 3"], directions: Float[AnyArray, "... 3"]) -> Float[AnyArray, "... 3"]:
    # Not a matrix product, which accelerators would round to a few bits.
    return sum(matrix[..., axis] * directions[..., axis, None] for axis in range(3))


def pixel_indices(points: Float[AnyArray, "n 2"], shape: tuple[int, int], *, wrap: bool) -> tuple[AnyArray, AnyArray]:
    """The row and column of the pixel that holds each point."""
    xp = points.__array_namespace__()
    height, width = shape
    # The nudge keeps a point on a pixel's edge in that pixel, although x / width * width may fall short of x.
    cells = xp.floor(points * np.array([width, height]) + 1e-9).astype(int)
    columns = cells[:, 0] % width if wrap else xp.clip(cells[:, 0], 0, width - 1)
    return xp.clip(cells[:, 1], 0, height - 1), columns
