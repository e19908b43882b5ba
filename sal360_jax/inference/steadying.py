"""Takes the flicker out of a video's maps, without making them lag or smear."""

import dataclasses
import math
from collections.abc import Iterable, Iterator

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image
from scipy.ndimage import uniform_filter

from sal360_jax.data_pipeline.maps import resize_map
from sal360_jax.data_pipeline.video.cuts import best_turn, detail_of
from sal360_jax.data_pipeline.video.shots import Span

Map = Float[np.ndarray, "h w"]
_SIGMA = 0.6  # Seconds.
_REACH, _MOST_NEIGHBOURS = 1.1, 4  # On either side: seconds, and maps.
_SMALL = (128, 64)
_AROUND = 9  # Pixels of that size, or 25°.
_SAME_PICTURE = 0.5  # A neighbour's weight falls to 1 / e where it differs by this share of the picture's contrast.


@dataclasses.dataclass(frozen=True)
class _Seen:
    span: Span
    picture: Float[np.ndarray, "3 h w"]
    raw: Map


def steadied(maps: Iterable[tuple[Span, UInt8[np.ndarray, "H W 3"], Map]]) -> Iterator[tuple[Span, Map]]:
    """Averages each map with those before and after it in its shot.

    These are first turned as the camera turned, and count only where their pictures then show the same.
    """
    window: list[_Seen] = []
    done = 0  # Of those in the window.
    for span, pixels, raw in maps:
        small = np.asarray(Image.fromarray(pixels).resize(_SMALL, Image.Resampling.BILINEAR), np.float32)
        window.append(_Seen(span, small.transpose(2, 0, 1), raw / (raw.mean() or 1)))
        while not _are_neighbours(window, done, len(window) - 1):
            yield _averaged(window, done)
            done += 1
        passed = max(done - _MOST_NEIGHBOURS, 0)
        window, done = window[passed:], done - passed
    yield from (_averaged(window, index) for index in range(done, len(window)))


def _are_neighbours(window: list[_Seen], one: int, other: int) -> bool:
    first, second = window[one].span, window[other].span
    return (
        first.shot == second.shot and abs(first.time - second.time) <= _REACH and abs(one - other) <= _MOST_NEIGHBOURS
    )


def _averaged(window: list[_Seen], index: int) -> tuple[Span, Map]:
    own = window[index]
    total, weights, detail = own.raw.copy(), np.ones_like(own.raw), detail_of(own.picture.mean(axis=0))
    tolerance = (_SAME_PICTURE * detail.std()) ** 2 + 4  # With a floor for noise.
    for place, other in enumerate(window):
        if place != index and _are_neighbours(window, index, place):
            seconds = own.span.time - other.span.time
            _, turn = best_turn(detail_of(other.picture.mean(axis=0)), detail, seconds)
            difference = np.square(_turned(other.picture, turn) - own.picture).mean(axis=0)
            sameness = np.exp(-uniform_filter(difference, _AROUND, mode=("nearest", "wrap")) / tolerance)
            weight = math.exp(-0.5 * (seconds / _SIGMA) ** 2) * resize_map(sameness, own.raw.shape, wrap=True)
            total += weight * _turned(other.raw, turn)
            weights += weight
    return own.span, total / weights


def _turned(values: Float[np.ndarray, "*b w"], turn: float) -> Float[np.ndarray, "*b w"]:
    columns, share = divmod(turn * values.shape[-1], 1)
    return (1 - share) * np.roll(values, int(columns), axis=-1) + share * np.roll(values, int(columns) + 1, axis=-1)
