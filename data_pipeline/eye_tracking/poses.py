"""From the cells of a log to the directions of the gaze and the head in the world."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from sal360_jax.data_pipeline.errors import remark, require
from sal360_jax.data_pipeline.eye_tracking.columns import Columns
from sal360_jax.data_pipeline.eye_tracking.kinds import WIDTHS, Kind, Pose

Directions = Float[np.ndarray, "n 3"]  # Of unit length, or NaN where there is none.
_Z = np.array([0.0, 0.0, 1.0])
_LEAST_NOISE = 2e-4  # Of a unit vector: a hundredth of a degree.
_LONGEST_HOLD = 0.05  # Seconds for which a head's rotation serves the rows that have none.


class Looks(NamedTuple):
    gaze: Directions
    facing: Directions  # The head's.
    euler: Float[np.ndarray, "n 3"] | None  # Its angles as logged, if their unit is not stated.


def read_looks(columns: Columns, kind: Kind, seconds: Float[np.ndarray, "n"]) -> Looks:
    handedness = np.array([1, 1, -1 if kind.axes == "openxr" else 1])
    forward, nothing = _Z * handedness, np.full((len(seconds), 3), np.nan)
    head = _values(columns, kind.head) if kind.head else nothing
    head = _held(head, seconds) if kind.eyes else head
    facing = _pointing(kind.head, head, forward) if kind.head else nothing
    gaze = facing
    if kind.eyes:
        eyes = [_pointing(eye, _without_frozen(_values(columns, eye)), forward) for eye in kind.eyes]
        gaze = unit(np.nansum(eyes, axis=0))
        gaze = _turned(kind.head, head, gaze) if kind.head and kind.frame == "head" else gaze
    gaze = np.where(columns.obey(kind.valid)[:, None], gaze, np.nan)
    euler = head if kind.head and kind.head.form == "euler" else None
    return Looks((gaze * handedness).astype(np.float32), (facing * handedness).astype(np.float32), euler)


def unit(vectors: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "n d"]:
    """NaN where a vector has no length."""
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None]
    return vectors / np.where(lengths > 1e-6, lengths, np.nan)


def turned_right(directions: Directions, degrees: Float[np.ndarray, "n"] | float) -> Directions:
    return _about(1, np.radians(degrees), directions).astype(np.float32)


def _about(axis: int, radians: Float[np.ndarray, "n"] | float, vectors: Directions) -> Directions:
    a, b, sine, cosine = (axis + 1) % 3, (axis + 2) % 3, np.sin(radians), np.cos(radians)
    turned = vectors.copy()
    turned[:, a] = vectors[:, a] * cosine - vectors[:, b] * sine
    turned[:, b] = vectors[:, a] * sine + vectors[:, b] * cosine
    return turned


def _values(columns: Columns, pose: Pose) -> Float[np.ndarray, "n d"]:
    values = columns.tuples(pose.columns, WIDTHS[pose.form])
    is_lost = ~columns.obey(pose.valid) | np.isnan(values).any(axis=1)
    is_lost[~is_lost] = columns.flagged(pose.flags, ~is_lost)
    if pose.untracked:
        is_lost |= (values == pose.untracked).all(axis=1)
    if pose.form in ("vector", "quaternion"):  # Trackers also write zeros, or -1, -1, -1.
        logged = values * [-1 if name.startswith("-") else 1 for name in pose.columns]
        is_lost |= (logged == logged[:, :1]).all(axis=1) & ((logged[:, 0] == 0) | (logged[:, 0] <= -1))
    values[is_lost] = np.nan
    if pose.form == "quaternion":
        is_long = np.abs(np.linalg.norm(values, axis=1) - 1) > 0.15
        found = f"{columns.block.path}: {','.join(pose.columns)} is no quaternion of length 1"
        require(is_long.sum() <= max((~is_lost).sum() / 2, 1), found)
        values[is_long] = np.nan
    if pose.origin:
        return values - columns.tuples(pose.origin, 3)
    _remark_on_form(columns.block.path, pose, values[~is_lost])
    return values


def _remark_on_form(path: Path, pose: Pose, values: Float[np.ndarray, "n d"]) -> None:
    name = f"{path}: {','.join(pose.columns)}"
    if pose.form == "quaternion" and (values[:, 0] ** 2 + values[:, 2] ** 2 > 0.5).sum() > 0.9 * len(values):
        remark(f"{name} is upside down, so their order is probably wrong: name the column of w last.")
    is_round = pose.form in ("vector", "quaternion") and (values.round(1) == values).all()
    if is_round and len(np.unique(values)) > 5 and np.nanmax(np.abs(values)) <= 1:
        remark(f"{name} has one decimal, and so is only good to several degrees. Log four decimals or more.")


def _held(head: Float[np.ndarray, "n d"], seconds: Float[np.ndarray, "n"]) -> Float[np.ndarray, "n d"]:
    """A head that is sampled less often than the eyes leaves most of its cells empty."""
    is_known = ~np.isnan(head[:, 0])
    if (is_known[1:] > is_known[:-1]).sum() <= len(head) / 30:
        return head
    last = np.maximum.accumulate(np.where(is_known, np.arange(len(head)), 0))
    return np.where((np.abs(seconds - seconds[last]) <= _LONGEST_HOLD)[:, None], head[last], np.nan)


def _without_frozen(eye: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "n d"]:
    """A measured eye trembles. If it does elsewhere, a long run of one value is a tracker that has lost it."""
    steps = np.diff(eye, axis=0, prepend=np.nan)
    bends, moves = np.diff(steps, axis=0), np.abs(steps).sum(axis=1) > 0
    trembles = (
        (np.einsum("ij,ij->i", bends[1:], bends[:-1]) < -(_LEAST_NOISE**2)) & moves[2:] & moves[1:-1] & moves[:-2]
    )
    if trembles.sum() < max(0.4 * moves.sum(), 50):
        return eye
    runs = np.cumsum((steps != 0).any(axis=1)) - 1
    lengths = np.bincount(runs)
    return np.where((lengths >= 8 * np.quantile(lengths, 0.95))[runs, None], np.nan, eye)


def _pointing(pose: Pose, values: np.ndarray, forward: Float[np.ndarray, "3"]) -> Directions:
    return unit(values) if pose.form == "vector" else _turned(pose, values, forward)


def _turned(pose: Pose, values: np.ndarray, vectors: Float[np.ndarray, "*n 3"]) -> Directions:
    """SciPy's Rotation takes no NaN, and would take two fifths of the command's time."""
    vectors = np.broadcast_to(vectors, (len(values), 3))
    if pose.form == "quaternion":
        axis, w = np.hsplit(unit(values), [3])
        return vectors + 2 * np.cross(axis, np.cross(axis, vectors) + w * vectors)
    pitch, yaw, roll = (values if pose.form == "radians" else np.radians(values)).T
    return _about(1, yaw, _about(0, pitch, _about(2, roll, vectors)))
