"""Reads a raw log into trials: one observer's samples on one picture."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from jaxtyping import Bool, Float

from sal360_jax.data_pipeline import labels, lost_samples
from sal360_jax.data_pipeline.errors import InputError, remark, require
from sal360_jax.data_pipeline.eye_tracking.columns import Columns
from sal360_jax.data_pipeline.eye_tracking.kinds import SECONDS, Kind, Pose
from sal360_jax.data_pipeline.eye_tracking.poses import Directions, read_looks, turned_right, unit
from sal360_jax.data_pipeline.eye_tracking.recognition import missing_column, places_of, recognise
from sal360_jax.data_pipeline.long_tables import Block, map_blocks
from sal360_jax.data_pipeline.tables import Form, heading_key

_HEAD_ONLY = "; --head-only takes the head's direction instead"


@dataclasses.dataclass(frozen=True)
class Reading:
    """What the user has said of the logs."""

    described: dict[str, Any] = dataclasses.field(default_factory=dict)  # Fields of a Kind.
    head_only: bool = False
    eye: str = ""
    stimulus_column: str = ""
    observer_column: str = ""
    yaw_column: str = ""  # The degrees by which the picture is turned to the right.


class Samples(NamedTuple):
    time: Float[np.ndarray, "n"]  # Seconds from the log's first row.
    gaze: Directions
    facing: Directions

    @property
    def is_valid(self) -> Bool[np.ndarray, "n"]:
        return ~np.isnan(self.gaze[:, 0])

    def only(self, rows: np.ndarray) -> "Samples":
        return Samples(*(values[rows] for values in self))


class Trial(NamedTuple):
    observer: str  # Empty, like the stimulus, if no column names it.
    stimulus: str
    samples: Samples


class Log(NamedTuple):
    kind: Kind
    trials: list[Trial]


class _Part(NamedTuple):
    samples: Samples  # Timed as logged.
    euler_range: Float[np.ndarray, "2"]
    texts: dict[str, pa.Array]


def read_log(path: Path, reading: Reading) -> Log:
    kind, form = recognise(path, reading.described)
    kind = _in_use(path, _with_checks_by_eye(kind, form.header, reading), reading)
    keys = {heading_key(heading): heading for heading in reversed(form.header)}
    stimulus = reading.stimulus_column or next((keys[key] for key in keys if labels.STIMULUS.fullmatch(key)), "")
    observer = reading.observer_column or next((keys[key] for key in keys if labels.OBSERVER.fullmatch(key)), "")
    parts = _read_parts(path, kind, form, reading, [*filter(None, [stimulus, observer, kind.eye_column])])

    samples = Samples(*map(np.concatenate, zip(*(part.samples for part in parts), strict=True)))
    require(len(samples.time), f"{path}: has no row with a number in {kind.time[0]}")
    time = np.unwrap(samples.time, period=24 * 3600) if kind.time[1] == "clock" else samples.time
    samples = samples._replace(time=(time - time[0]) * SECONDS[kind.time[1]])
    _require_gaze(path, kind, samples)
    _require_degrees(path, np.array([part.euler_range for part in parts]))
    table = pd.DataFrame(
        {name: pa.chunked_array([part.texts[name] for part in parts]).to_pandas() for name in parts[0].texts}
    )
    if kind.eye_column:
        is_first = table[kind.eye_column].str.match("0").to_numpy(bool) | (np.arange(len(table)) == 0)
        samples, table = _with_eyes_joined(samples, np.flatnonzero(is_first)), table[is_first]
    if stimulus and not reading.stimulus_column and (count := table[stimulus].nunique()) > 1:
        remark(f"{path}: has {count:,} values in {stimulus!r}. If they are pictures, give that as --stimulus-column.")
    if kind.caveat and not reading.yaw_column:
        remark(f'In logs of the kind "{kind.name}", {kind.caveat}.')
    return Log(kind, _trials(path, samples, table, observer, reading.stimulus_column))


def _with_checks_by_eye(kind: Kind, header: list[str], reading: Reading) -> Kind:
    """A rule or a flag that names one eye says nothing of the other. Flags count where the user described the gaze."""
    sides = [lost_samples.eye_of(eye.columns[0]) for eye in kind.eyes]
    sides = [*"lr"] if len(sides) == 2 and {*sides} != {*"lr"} else sides
    ruled = {place for rule in kind.valid for place in places_of(rule.column, header)}
    flags = [name for place, name in enumerate(header) if place not in ruled and lost_samples.is_flag(name)]
    shared = tuple(rule for rule in kind.valid if len(sides) != 2 or not lost_samples.eye_of(rule.column))
    is_eye_ruled = any(lost_samples.eye_of(rule.column) for rule in kind.valid)

    def checked(eye: Pose, side: str) -> Pose:
        rules = [rule for rule in kind.valid if rule not in shared and lost_samples.eye_of(rule.column) == side]
        wanted = {""} if is_eye_ruled else {"", *(side or "lr")}
        own = [name for name in flags if lost_samples.eye_of(name) in wanted and "eyes" in reading.described]
        return dataclasses.replace(eye, valid=(*eye.valid, *rules), flags=tuple(own))

    by_side = sorted(zip(kind.eyes, sides, strict=True), key=lambda pair: pair[1])
    return dataclasses.replace(kind, eyes=tuple(checked(*pair) for pair in by_side), valid=shared)


def _in_use(path: Path, kind: Kind, reading: Reading) -> Kind:
    name = f"{path} ({kind.name})"
    if reading.head_only or not kind.eyes:
        require(kind.head, f"{name}: holds no head rotation; name it with --head-euler or --head-quaternion")
        return dataclasses.replace(kind, eyes=())
    require(kind.frame, f"{name}: give --gaze-frame world, or the head's rotation if the gaze is relative to that")
    require(
        kind.frame == "world" or (kind.head and kind.head.form != "vector"),
        f"{name}: gives no gaze on the sphere: its gaze is relative to the head, and it has no head rotation. "
        "If you logged one, name it with --head-euler or --head-quaternion",
    )
    eye = reading.eye or ("both" if "eyes" in reading.described else kind.eye)
    if eye == "both":
        return kind
    require(len(kind.eyes) == 2, f"{name}: is read with one gaze for both eyes, so --eye cannot choose")
    return dataclasses.replace(kind, eyes=(kind.eyes[eye == "right"],))


def _read_parts(path: Path, kind: Kind, form: Form, reading: Reading, texts: list[str]) -> list[_Part]:
    flags = [name for eye in kind.eyes for name in eye.flags]
    names = filter(None, [*kind.columns, *texts, *flags, reading.yaw_column])
    places = {name: places_of(name, form.header) for name in names}
    if missing := [name for name in places if not places[name]]:
        raise missing_column(path, missing[0], form.header)

    def read(block: Block) -> _Part:
        columns = Columns(block, places)
        time = columns.times(*kind.time)
        gaze, facing, euler = read_looks(columns, kind, time * SECONDS[kind.time[1]])
        if reading.yaw_column:
            yaw = -columns.numbers(reading.yaw_column)
            gaze, facing = turned_right(gaze, yaw), turned_right(facing, yaw)
        angles = np.zeros(1) if euler is None or np.isnan(euler).all() else euler
        is_row = ~np.isnan(time)  # Others are empty, or notes, or the header again.
        return _Part(
            Samples(time, gaze, facing).only(is_row),
            np.array([np.nanmax(np.abs(angles)), np.nanmax(np.nanmax(angles, axis=0) - np.nanmin(angles, axis=0))]),
            {name: columns.text(name).filter(is_row) for name in texts},
        )

    parts = list(map_blocks(path, form, {place for each in places.values() for place in each}, read))
    require(parts, f"{path}: has no rows below its header")
    return parts


def _require_gaze(path: Path, kind: Kind, samples: Samples) -> None:
    if samples.is_valid.any():
        return
    has_head = not np.isnan(samples.facing).all()
    if kind.head and not has_head:
        cause = f"no row has the head's rotation in {','.join(kind.head.columns)}"
    else:
        rules = " and ".join(map(str, [*kind.valid, *(kind.eyes[0].valid if kind.eyes else ())]))
        cause = f"no row has {f'{rules} with ' if rules else ''}a tracked {'gaze' if kind.eyes else 'head'}"
    if kind.eyes and has_head:
        cause += f", as if eye tracking was off{_HEAD_ONLY}{', without --valid' * bool(kind.valid)}"
    raise InputError(f"{path} ({kind.name}): gives no gaze on the sphere: {cause}")


def _require_degrees(path: Path, ranges: Float[np.ndarray, "parts 2"]) -> None:
    largest, widest = ranges.max(axis=0)
    require(
        largest > 6.3 or widest < 0.05,
        f"{path}: the head's angles never pass 6.3, so they may be radians; end --head-euler with :rad or :deg",
    )


def _with_eyes_joined(samples: Samples, firsts: np.ndarray) -> Samples:
    gaze = unit(np.add.reduceat(np.nan_to_num(samples.gaze), firsts))
    return samples.only(firsts)._replace(gaze=gaze)


def _trials(path: Path, samples: Samples, table: pd.DataFrame, observer: str, stimulus: str) -> list[Trial]:
    if not (observer or stimulus):
        return [Trial("", "", samples)]
    keys = pd.DataFrame(
        {"observer": labels.filled_down(table[observer]) if observer else "", "stimulus": ""}, table.index
    )
    if stimulus:
        cells = labels.without_nothings(table[stimulus])
        keys["stimulus"] = labels.pictures_by_row(cells, labels.picture_names([*cells.unique()], path), path)
        require(keys["stimulus"].notna().any(), f"{path}: its column {stimulus!r} names no picture")
    groups = keys.groupby(["observer", "stimulus"], sort=False).indices
    require(len(groups) <= labels.MAX_STIMULI, f"{path}: holds more than the limit of {labels.MAX_STIMULI:,} trials")
    return [Trial(who, what, samples.only(rows)) for (who, what), rows in groups.items() if not pd.isna(what)]
