"""Finds fixations by velocity on the sphere (I-VT), and checks the eyes' motion against the head's."""

import math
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
_LONGEST_SPAN = 0.05  # Seconds. Over more, the speed would miss small saccades.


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
    rate = 1 / _usual(steps, 16)
    is_plausible = _RATES[0] <= rate <= _RATES[1] or len(steps) < 10
    require(is_plausible, f"{name}: would have {rate:.3g} samples a second, so the unit of its time must be another")
    rows = np.flatnonzero(samples.is_valid)
    lost = len(samples.time) - len(rows)
    rows = rows[np.diff(samples.time[rows], prepend=np.nan) != 0]
    steps, skips = np.diff(samples.time[rows]), np.diff(np.cumsum(~samples.is_valid)[rows]) > 0
    # One lost sample is a gap. Without one, a step may be late by as much as a logger's clock jitters.
    longest = np.where(skips, 1.5 * _usual(steps, 1), max(3.5 * _usual(steps, 16), 0.03))
    is_gap = (steps < 0) | (steps > np.minimum(longest, 1 / _RATES[0]))
    return Track(samples.only(rows), is_gap, rate, len(samples.time), lost)


def _usual(steps: Float[np.ndarray, "n"], together: int) -> float:
    """The median, of means of so many: some loggers stamp their samples in batches."""
    steps = steps[steps > 0]
    together = together if len(steps) >= 5 * together else 1
    means = steps[: len(steps) // together * together].reshape(-1, together).mean(axis=1)
    return float(np.median(means)) if len(steps) else np.inf


def _steps_for_speed(track: Track, threshold: float) -> int:
    """One or, if noise would often pass the threshold, so many that it does so once in 500 times."""
    gaze = track.samples.gaze
    if len(gaze) < 20:
        return 1
    # A second difference sees noise, and no steady motion. Its median is √3 times a noisy step's.
    noise = np.degrees(np.median(np.linalg.norm(np.diff(gaze, 2, axis=0), axis=1))) / np.sqrt(3) * track.rate
    wanted = math.ceil(3 * noise / threshold) if noise > 0.6 * threshold else 1
    return max(min(wanted, int(_LONGEST_SPAN * track.rate)), 1)


def _is_fast(track: Track, threshold: float) -> Bool[np.ndarray, "n-1"]:
    """Each step's speed is measured over those around it, up to the next gaps."""
    (time, gaze, _), span, steps = track.samples, _steps_for_speed(track, threshold), np.arange(len(track.is_gap))
    gaps = np.concatenate([[-1], np.flatnonzero(track.is_gap), [len(steps)]])
    stretch = np.cumsum(track.is_gap)
    first = np.maximum(steps - span // 2, gaps[stretch] + 1)
    last = np.minimum(steps + (span + 1) // 2, gaps[stretch + 1])
    seconds = np.maximum(time[last] - time[first], (last - first) / track.rate)
    return degrees_between(gaze[first], gaze[last]) > threshold * seconds


def find_fixations(track: Track, threshold: float, min_duration: float) -> Scanpath:
    """Each run of steps below the threshold that lasts long enough, at the mean of its directions."""
    (time, gaze, _), is_fast = track.samples, _is_fast(track, threshold)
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
    for way, axis, negated in [
        ("left and right", right, "--gaze=-X,Y,Z, or a minus before the head's yaw"),
        ("up and down", np.cross(facing[1:], right), "--gaze=X,-Y,Z, or a minus before the head's pitch"),
    ]:
        head, eyes = (np.degrees(np.einsum("ij,ij->i", np.diff(each, axis=0), axis)) for each in (facing, gaze))
        is_turn = (np.abs(head) > _TURNING * steps) & (steps > 0) & (steps < 0.2)
        # Between saccades, the gaze moves 0 times as far as the head: 2 with a wrong sign, and ±1 in a wrong frame.
        gains = np.rint(eyes[is_turn] / head[is_turn])
        if len(gains) >= 10 and max((gains == wrong).sum() for wrong in (2, 1, -1)) > 2 * (gains == 0).sum() + 2:
            found.append(
                f"the eyes do not turn against the head, {way}, so a sign is probably wrong. "
                f"Try the other --gaze-frame or --axes, {negated}. "
                "A minus on the wrong one of the two flips the world, so check the scanpath"
            )
    return found
