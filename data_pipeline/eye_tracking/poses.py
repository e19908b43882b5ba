"""From the cells of a log to the directions of the gaze and the head in the world."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float

from sal360_jax.data_pipeline.errors import require
from sal360_jax.data_pipeline.eye_tracking.kinds import WIDTHS, Kind, Pose, Rule
from sal360_jax.data_pipeline.long_tables import Block

Directions = Float[np.ndarray, "n 3"]  # Of unit length, or NaN where there is none.
_TRUE = "1|true|wahr|vrai|verdadero|vero"  # Spreadsheets translate it.
_Z = np.array([0.0, 0.0, 1.0])


@dataclasses.dataclass(frozen=True)
class Columns:
    """A block's cells, by the names that a description uses."""

    block: Block
    places: dict[str, list[int]]

    def text(self, name: str) -> pa.Array:
        first, *others = (self.block.cells[place] for place in self.places[name])
        require(all(map(first.equals, others)), f"{self.block.path}: has different columns named {name!r}; keep one")
        return first

    def numbers(self, name: str) -> Float[np.ndarray, "n"]:
        return self.block.numbers(self.text(name)) * (-1 if name.startswith("-") else 1)

    def tuples(self, names: tuple[str, ...], width: int) -> Float[np.ndarray, "n width"]:
        if len(names) > 1:
            return np.column_stack([self.numbers(name) for name in names])
        cells = pc.ascii_trim(self.text(names[0]), "()[]<> ")
        has_spaces = pc.any(pc.match_substring(cells[:2000], " ")).as_py()  # Its commas may then be decimal ones.
        parts = pc.ascii_split_whitespace(cells) if has_spaces else pc.split_pattern(cells, ",")
        counts = np.asarray(pc.list_value_length(parts))
        is_whole = counts == width
        if (odd := ~is_whole & (counts > 1))[:-1].any():  # A crash may have cut the last row short.
            raise self.block.refuse(cells, int(odd.argmax()), f"in {names[0]} is not {width} numbers")
        flat = dataclasses.replace(self.block, rows=self.block.rows[is_whole].repeat(width))
        values = np.full((len(cells), width), np.nan)
        values[is_whole] = flat.numbers(pc.ascii_rtrim(parts.filter(is_whole).flatten(), ",;")).reshape(-1, width)
        return values

    def obey(self, rules: tuple[Rule, ...]) -> Bool[np.ndarray, "n"]:
        return functools.reduce(np.logical_and, map(self._obey, rules), np.ones(len(self.block.rows), bool))

    def _obey(self, rule: Rule) -> Bool[np.ndarray, "n"]:
        if rule.at_least:
            return self.numbers(rule.column) >= float(rule.value)
        cells, wanted = pc.dictionary_encode(self.text(rule.column)), _spelling(pa.array([rule.value]))[0]
        return np.asarray(pc.equal(_spelling(cells.dictionary), wanted).take(cells.indices))


def _spelling(words: pa.Array) -> pa.Array:
    whole = pc.replace_substring_regex(pc.utf8_lower(words), r"^(-?\d+)[.,]0*$", r"\1")
    return pc.replace_substring_regex(whole, f"^({_TRUE})$", "1")


class Looks(NamedTuple):
    gaze: Directions
    facing: Directions  # The head's.
    euler: Float[np.ndarray, "n 3"] | None  # Its angles as logged, if their unit is not stated.


def read_looks(columns: Columns, kind: Kind) -> Looks:
    handedness = np.array([1, 1, -1 if kind.axes == "openxr" else 1])
    forward, nothing = _Z * handedness, np.full((len(columns.block.rows), 3), np.nan)
    head = _values(columns, kind.head) if kind.head else nothing
    facing = _pointing(kind.head, head, forward) if kind.head else nothing
    gaze = facing
    if kind.eyes:
        gaze = unit(np.nansum([_pointing(eye, _values(columns, eye), forward) for eye in kind.eyes], axis=0))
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
    return values - columns.tuples(pose.origin, 3) if pose.origin else values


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
