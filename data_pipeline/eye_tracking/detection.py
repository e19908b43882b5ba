"""Finds fixations by velocity on the sphere (I-VT), and checks the eyes' motion against the head's."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from sal360_jax.data_pipeline.errors import require
from sal360_jax.data_pipeline.eye_tracking.logs import Samples
from sal360_jax.data_pipeline.eye_tracking.poses import Directions, unit

EYE_THRESHOLD = 120.0  # Degrees a second, as in the Salient360! Toolbox.
HEAD_THRESHOLD = 20.0  # In real traces, the head then stays within 5° of a run's mean.
_RATES = (2, 5000)  # Samples a second. Beyond these the time's unit must be wrong.
_SHORTEST_SACCADE, _LARGEST_NOISE = 0.01, 3.0  # Seconds and degrees. A fast run that is below both is noise.
_TURNING = 20.0  # Degrees a second.


class Track(NamedTuple):
    """A trial's valid samples."""

    samples: Samples
    is_gap: Bool[np.ndarray, "n-1"]  # After each.
    rate: float
    rows: int  # The trial's, and how many of them were lost.
    lost: int


class Scanpath(NamedTuple):
    directions: Directions
    start: Float[np.ndarray, "n"]
    duration: Float[np.ndarray, "n"]


def valid_track(samples: Samples, name: str) -> Track:
    """Leaves out lost samples and repeated times."""
    steps = np.diff(samples.time)
    is_rounded = len(steps) > 10 and (steps != 0).mean() < 0.05
    require(not is_rounded, f"{name}: its time hardly ever changes; has a spreadsheet rounded it?")
    require((steps < 0).sum() <= 1 + len(steps) / 20, f"{name}: its time often runs backwards; sort its rows")
    rate = 1 / _usual(steps)
    is_plausible = _RATES[0] <= rate <= _RATES[1] or len(steps) < 10
    require(is_plausible, f"{name}: would have {rate:.3g} samples a second, so the unit of its time must be another")
    rows = np.flatnonzero(samples.is_valid)
    lost = len(samples.time) - len(rows)
    rows = rows[np.diff(samples.time[rows], prepend=np.nan) != 0]
    steps, skips = np.diff(samples.time[rows]), np.diff(np.cumsum(~samples.is_valid)[rows]) > 0
    usual = _usual(steps)
    # One lost sample is a gap. Without one, a step may be late by as much as a logger's clock jitters.
    is_gap = (steps < 0) | (steps > np.where(skips, 1.5 * usual, max(3.5 * usual, 0.03)))
    return Track(samples.only(rows), is_gap, rate, len(samples.time), lost)


def _usual(steps: Float[np.ndarray, "n"]) -> float:
    return float(np.median(steps[steps > 0])) if (steps > 0).any() else np.inf


def find_fixations(track: Track, threshold: float, min_duration: float) -> Scanpath:
    """Each run of steps below the threshold that lasts long enough, at the mean of its directions."""
    time, gaze, _ = track.samples
    is_fast = degrees_between(gaze[:-1], gaze[1:]) > threshold * np.diff(time)
    first, last = _runs(is_fast)
    is_noise = (time[last] - time[first] < _SHORTEST_SACCADE) & (
        degrees_between(gaze[first], gaze[last]) < _LARGEST_NOISE
    )
    is_fast[is_fast] = np.repeat(~is_noise, last - first)
    first, last = _runs(~is_fast & ~track.is_gap)
    is_long = time[last] - time[first] >= min_duration - 1e-9
    first, last = first[is_long], last[is_long]
    totals = np.cumsum(gaze, axis=0, dtype=np.float64)
    return Scanpath(unit(totals[last] - totals[first] + gaze[first]), time[first], time[last] - time[first])


def _runs(steps: Bool[np.ndarray, "n"]) -> Int[np.ndarray, "2 runs"]:
    """The first and the last sample of each run of these steps."""
    return np.flatnonzero(np.diff(steps, prepend=False, append=False)).reshape(-1, 2).T


def degrees_between(a: Directions, b: Directions) -> Float[np.ndarray, "n"]:
    return np.degrees(2 * np.arcsin(np.minimum(np.linalg.norm(a - b, axis=1) / 2, 1)))


def doubts(tracks: list[Track]) -> list[str]:
    """While the head turns, the eyes turn back, so that the gaze stays where it is. A wrong sign undoes that."""
    stride = max(round(tracks[0].rate / 20), 1)  # The head is often sampled less often than the eyes.
    time, gaze, facing = (np.concatenate([track.samples[part][::stride] for track in tracks]) for part in range(3))
    if np.isnan(facing).all():
        return []
    if np.nanmedian(degrees_between(gaze, facing)) > 60:
        return ["the eyes point far from where the head faces, so a sign, --axes or --gaze-frame is probably wrong"]
    right, steps = unit(np.cross([0, 1, 0], facing[1:])), np.diff(time)
    found = []
    for letter, way, axis in [("x", "left and right", right), ("y", "up and down", np.cross(facing[1:], right))]:
        head, eyes = (np.degrees(np.einsum("ij,ij->i", np.diff(each, axis=0), axis)) for each in (facing, gaze))
        is_turn = (np.abs(head) > _TURNING * steps) & (steps > 0) & (steps < 0.2)
        # Between saccades, the gaze moves 0 times as far as the head: 2 with a wrong sign, and ±1 in a wrong frame.
        gains = np.rint(eyes[is_turn] / head[is_turn])
        if len(gains) >= 10 and max((gains == wrong).sum() for wrong in (2, 1, -1)) > 2 * (gains == 0).sum() + 2:
            found.append(
                f"the eyes do not turn against the head, {way}, so a sign is probably wrong: "
                f"try a minus before the {letter} column of --gaze, or the other --gaze-frame"
            )
    return found
