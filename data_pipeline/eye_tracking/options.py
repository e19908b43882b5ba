"""From the options that describe a log to the fields of a Kind."""

import csv
import re
from collections.abc import Sequence
from typing import Any

from sal360_jax.data_pipeline.errors import InputError, require
from sal360_jax.data_pipeline.eye_tracking.kinds import SECONDS, WIDTHS, Pose, Rule
from sal360_jax.data_pipeline.tables import NUMBER

_ANGLES: dict[str, Any] = {"": "euler", "deg": "degrees", "rad": "radians"}


def description(
    time: str | None,
    euler: str | None,
    quaternion: str | None,
    gaze: Sequence[str],
    frame: str | None,
    axes: str | None,
    valid: Sequence[str],
) -> dict[str, Any]:
    """It holds only what was given."""
    require(len(gaze) <= 2, "--gaze is given once, or once for each eye")
    require(not time or gaze or euler or quaternion, "--time describes a log anew, so also give its gaze or its head")
    head = _euler(euler) if euler else quaternion and _pose("--head-quaternion", quaternion, "quaternion")
    fields = {
        "time": time and _time(time),
        "head": head,
        "eyes": tuple(_pose("--gaze", text, "quaternion" if len(_names(text)) == 4 else "vector") for text in gaze),
        "frame": frame,
        "axes": axes,
        "valid": tuple(map(_rule, valid)),
    }
    return {name: value for name, value in fields.items() if value}


def _time(text: str) -> tuple[str, str]:
    column, _, unit = text.rpartition(":")
    unit = re.sub("[µμ]", "u", unit.strip().lower())
    require(column and unit in SECONDS, f"--time {text!r}: give COLUMN:UNIT, with one of {', '.join(SECONDS)}")
    return column, unit


def _euler(text: str) -> Pose:
    names, _, unit = text.rpartition(":") if text.endswith((":deg", ":rad")) else (text, "", "")
    return _pose("--head-euler", names, _ANGLES[unit])


def _names(text: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in next(csv.reader([text.replace("\n", " ")], skipinitialspace=True), []))


def _pose(option: str, text: str, form: Any) -> Pose:
    names, width = _names(text), WIDTHS[form]
    is_whole = len({*names}) == len(names) in (1, width) and all(names)
    require(is_whole, f"{option} {text!r}: give {width} different columns, or one that holds all {width} numbers")
    require(len(names) > 1 or names[0][0] != "-", f"{option} {text!r}: only separate columns can be negated")
    return Pose(form, names, untracked=(0, 0, 0, 1) if (option, form) == ("--gaze", "quaternion") else ())


def _rule(text: str) -> Rule:
    match = re.fullmatch(r"([^<>!=]+?)\s*(?:=|([<>]=?|!=)|==)\s*([^<>!=]*)", text)
    if not match or (match[2] not in (None, "!=") and not re.fullmatch(NUMBER, match[3])):
        raise InputError(f"--valid {text!r}: give COLUMN=VALUE, or in quotes 'COLUMN!=VALUE' or 'COLUMN>=NUMBER'")
    return Rule(match[1], match[3], match[2] or "=")
