"""The views of a panorama that hold the most attention."""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from sal360_jax.data_pipeline.maps import resize_map
from sal360_jax.geometry import sphere

FIELD_OF_VIEW = (64.0, 48.0)  # Horizontal and vertical degrees.
_GRID = (90, 180)  # Views are tried every 2°.
_PITCHES = np.arange(-90, 91, 2)
_LEAST_FILLED = 0.7  # Of any view but the first.
_COST_OF_A_CUT = 0.3
_COST_OF_A_DEGREE = 0.005  # Of looking up or down, as a share of the merit.
_WORTH_OF_LEVEL = 0.01  # Enough to make a nearly level view level.


class Viewport(NamedTuple):
    yaw: float
    pitch: float
    share: float  # Of all attention on the sphere.


def best_viewports(
    saliency: Float[np.ndarray, "h w"],
    count: int,
    fov: tuple[float, float] = FIELD_OF_VIEW,
    covered: Float[np.ndarray, "a b"] | None = None,
) -> list[Viewport]:
    """Up to `count` views that do not overlap, the best first. `covered` is 1 where a partial picture reaches."""
    density = resize_map(saliency, _GRID, wrap=True)
    area = np.cos(sphere.latitudes(_GRID[0]))[:, None] * np.ones(_GRID)
    mass = density * area / (density * area).sum()
    offsets = _offsets_from_centre(fov)
    shares = _sum_at_every_yaw(offsets <= 1, mass)
    # Many views hold all of a small subject. Counting the middle more picks the one that centres it.
    merits = _sum_at_every_yaw((offsets <= 1) * (1 - offsets**2 / 2), mass)
    # A peak near the edge is a subject that the edge cuts.
    cut = _sum_at_every_yaw(np.exp(-(((offsets - 0.9) / 0.2) ** 2)), mass * (density / density.max()) ** 3)
    merits = np.maximum(merits - _COST_OF_A_CUT * cut, merits / 10)
    filled = np.ones_like(merits)
    if covered is not None:
        part, whole = (_sum_at_every_yaw(offsets <= 1, x) for x in (area * resize_map(covered, _GRID, wrap=True), area))
        merits *= (filled := part / whole)
    merits[_PITCHES == 0] *= 1 + _WORTH_OF_LEVEL
    preference = 1 - _COST_OF_A_DEGREE * np.abs(_PITCHES).clip(max=30)[:, None]
    # A margin of one grid cell keeps slivers of overlap from slipping between the cells' centres.
    footprints = _offsets_from_centre((fov[0] + 4, fov[1] + 4)) <= 1
    views: list[Viewport] = []
    while len(views) < count and merits.max() > 1e-9:
        row, shift = np.unravel_index((merits * preference).argmax(), merits.shape)
        # The preference picks the subject, and must not pull the view off it.
        row = np.where(np.abs(_PITCHES - _PITCHES[row]) <= 10, merits[:, shift], 0).argmax()
        yaw = (shift * 360 / _GRID[1] + 180) % 360 - 180
        views.append(Viewport(float(yaw), float(_PITCHES[row]), round(float(shares[row, shift]), 4)))
        merits[_sum_at_every_yaw(footprints, np.roll(footprints[row], shift, axis=1)) > 0.5] = 0
        merits[filled < _LEAST_FILLED] = 0
    return views


@functools.cache
def _offsets_from_centre(fov: tuple[float, float]) -> Float[np.ndarray, "pitches h w"]:
    """For views at yaw 0: each cell's distance from the view's centre, where 1 is the edge."""
    turns = np.array([sphere.rotation(0, float(pitch)) for pitch in _PITCHES])
    rays = sphere.panorama_directions(sphere.pixel_points(*_GRID)) @ turns[:, None]
    return (np.abs(2 * sphere.view_points(rays) - 1) / np.tan(np.radians(fov) / 2)).max(axis=-1).clip(max=2)


def _sum_at_every_yaw(windows: np.ndarray, values: np.ndarray) -> Float[np.ndarray, "pitches w"]:
    """A turn in yaw is a shift along the rows, so this is a circular correlation."""
    return np.fft.irfft((np.fft.rfft(windows).conj() * np.fft.rfft(values)).sum(axis=1))
