"""How much each tile of a panorama matters, for streaming."""

import functools
import json
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from sal360_jax import checks
from sal360_jax.data_pipeline.errors import require
from sal360_jax.data_pipeline.framing import Framing
from sal360_jax.data_pipeline.maps import checked_map
from sal360_jax.geometry import sphere
from sal360_jax.geometry.panoramas import tilt

HEADSET_VIEW = (100.0, 90.0)  # Horizontal and vertical degrees.
MOST_TILES = 64  # Along either side.
_CENTRES = (36, 72)  # Views are tried every 5°.
_EDGE_POINTS = 64


class Tiles(NamedTuple):
    """From the top left."""

    attention: Float[np.ndarray, "rows columns"]  # Each tile's share.
    visibility: Float[np.ndarray, "rows columns"]  # The chance that a headset's view touches it.


def tiles(saliency: Float[np.ndarray, "h w"], columns: int, rows: int) -> Tiles:
    """Of a level panorama's map."""
    values = checked_map(saliency, "saliency")
    require(values.any(), "saliency: is zero everywhere")
    shape = checks.count(rows, "rows", MOST_TILES), checks.count(columns, "columns", MOST_TILES)
    return tiles_of(values, shape, Framing(values.shape))


def tiles_of(saliency: Float[np.ndarray, "h w"], shape: tuple[int, int], framing: Framing) -> Tiles:
    """A view is centred where its viewer looks, and is upright in the world."""
    chances = _shares(saliency, _CENTRES).ravel().astype(np.float32)
    visibility = chances @ _touched(shape, Framing((1, 2), pitch=framing.pitch, roll=framing.roll))
    return Tiles(_shares(saliency, shape), visibility.reshape(shape).astype(float).clip(0, 1))


def tiles_json(segments: Iterable[tuple[float, float, Tiles]], shape: tuple[int, int]) -> bytes:
    """Of (start, end, tiles), a line each."""
    entries = (
        {"start": round(start, 6), "end": round(end, 6)}
        | {"attention": each.attention.round(8).tolist(), "visibility": each.visibility.round(4).tolist()}
        for start, end, each in segments
    )
    lines = ",\n".join(map(json.dumps, entries))
    return f'{{"columns": {shape[1]}, "rows": {shape[0]}, "segments": [\n{lines}\n]}}\n'.encode()


class Segments:
    """Averages tiles over time, in segments of equal length but for the last."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._end = seconds, 0.0
        self._sums: list[Float[np.ndarray, "2 rows columns"]] = []

    def add(self, start: float, end: float, each: Tiles) -> None:
        """What holds from `start` until `end`. Each call begins where the last one ended."""
        # The end of a video, rounded to a millisecond, must not open a segment of its own.
        count = max(int(np.ceil((end - 0.002) / self._seconds)), 1)
        self._sums += [np.zeros(np.shape(each)) for _ in range(len(self._sums), count)]
        for index in range(int(start / self._seconds), count):
            overlap = min(end, (index + 1) * self._seconds) - max(start, index * self._seconds)
            self._sums[index] += max(overlap, 0) * np.array(each)
        self._end = end

    def finished(self) -> list[tuple[float, float, Tiles]]:
        starts = [index * self._seconds for index in range(len(self._sums))]
        means = (Tiles(*(sums / sums[0].sum())) for sums in self._sums)
        return list(zip(starts, [*starts[1:], self._end], means, strict=True))


def _shares(saliency: Float[np.ndarray, "h w"], shape: tuple[int, int]) -> Float[np.ndarray, "rows columns"]:
    """Exact by area on the sphere, also where a tile's edge crosses a pixel."""
    down = _overlaps(*(-np.cos(np.linspace(0, np.pi, count + 1)) for count in (shape[0], saliency.shape[0])))
    across = _overlaps(*(np.linspace(0, 1, count + 1) for count in (shape[1], saliency.shape[1])))
    mass = down @ saliency @ across.T
    return mass / mass.sum()


def _overlaps(edges: Float[np.ndarray, "m+1"], others: Float[np.ndarray, "n+1"]) -> Float[np.ndarray, "m n"]:
    starts = np.maximum.outer(edges[:-1], others[:-1])
    ends = np.minimum.outer(edges[1:], others[1:])
    return (ends - starts).clip(min=0)


@functools.lru_cache(2)
def _touched(shape: tuple[int, int], framing: Framing) -> Float[np.ndarray, "centres tiles"]:
    """1 where the view's edge runs through the tile, or a corner of the tile is in the view."""
    level = tilt(framing)
    centres = sphere.panorama_points(sphere.panorama_directions(sphere.pixel_points(*_CENTRES)) @ level.T)
    turns = level.T @ [sphere.rotation(*angles) for angles in sphere.points_to_degrees(centres).reshape(-1, 2)]
    turns = turns.astype(np.float32)
    corners = np.stack(np.meshgrid(*(np.linspace(0, 1, count + 1) for count in shape[::-1])), axis=-1)
    seen = sphere.panorama_directions(corners).reshape(-1, 3).astype(np.float32) @ turns
    reach = np.tan(np.radians(HEADSET_VIEW) / 2).astype(np.float32)
    inside = (np.abs(seen[..., :2]) <= reach * seen[..., 2:]).all(axis=-1).reshape(-1, *corners.shape[:2])
    sides = inside[:, 1:] | inside[:, :-1]
    touched = (sides[..., 1:] | sides[..., :-1]).reshape(len(turns), -1)
    along, ends = np.linspace(0, 1, _EDGE_POINTS), np.array([0.0, 1.0])
    edge = np.concatenate(
        [np.stack(np.meshgrid(*sides), -1).reshape(-1, 2) for sides in [(along, ends), (ends, along)]]
    )
    rays = sphere.view_directions(edge, HEADSET_VIEW).astype(np.float32) @ turns.swapaxes(1, 2)
    rows, columns = sphere.pixel_indices(sphere.panorama_points(rays).reshape(-1, 2), shape, wrap=True)
    np.put_along_axis(touched, (rows * shape[1] + columns).reshape(len(turns), -1), True, axis=1)
    return touched.astype(np.float32)
