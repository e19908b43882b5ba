"""Finds a log's header, and the description by which to read it."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sal360_jax.data_pipeline import tables
from sal360_jax.data_pipeline.errors import InputError, did_you_mean, first_few, require
from sal360_jax.data_pipeline.eye_tracking.kinds import HEAD_TRACE, KINDS, Kind
from sal360_jax.data_pipeline.long_tables import first_lines
from sal360_jax.data_pipeline.tables import Form, heading_key

_HOW_TO_DESCRIBE = "describe it with --time, --gaze, and --head-euler or --head-quaternion"


def recognise(path: Path, described: dict[str, Any]) -> tuple[Kind, Form]:
    """`described` holds fields of a Kind. With a time they stand alone; without, they amend a known kind."""
    lines = first_lines(path)
    require(any(map(str.strip, lines)), f"{path}: is empty")
    kinds: Sequence[Kind] = KINDS
    if "time" in described:
        blank = Kind("as described", described["time"], frame="head" if "head" in described else None)
        kinds = [dataclasses.replace(blank, **described)]

    def find_columns(header: list[str]) -> list[int] | None:
        kind = _first_fit(kinds, header)
        return [places_of(name, header)[0] for name in kind.columns] if kind else None

    form = tables.find_form(path, lines, find_columns)
    kind = form and _first_fit(kinds, form.header)
    if not form and (form := _headerless(lines)):
        is_trace = "time" not in described and _is_head_trace(lines[form.start :], form)
        kind = HEAD_TRACE if is_trace else _first_fit(kinds, form.header)
    if not (kind and form):
        raise _unknown(path, lines, kinds)
    require(not kind.refusal, f"{path} ({kind.name}): gives no gaze on the sphere: {kind.refusal}")
    return dataclasses.replace(kind, **described), form


def places_of(name: str, header: list[str]) -> list[int]:
    """Letter case and punctuation count only where they tell columns apart."""
    exact = [place for place, heading in enumerate(header) if heading == name.removeprefix("-")]
    return exact or [place for place, heading in enumerate(header) if heading_key(heading) == heading_key(name)]


def missing_column(path: Path, name: str, header: list[str]) -> InputError:
    hint = did_you_mean(name, header) or f"; it has {first_few([cell[:40] for cell in header], 12)}"
    return InputError(f"{path}: has no column {name.removeprefix('-')!r}{hint}")


def _first_fit(kinds: Sequence[Kind], header: list[str]) -> Kind | None:
    keys = set(map(heading_key, header[: tables.MAX_COLUMNS + 1]))
    return next((kind for kind in kinds if keys.issuperset(map(heading_key, kind.columns))), None)


def _headerless(lines: list[str]) -> Form | None:
    """Its columns are named 1, 2, 3 and so on."""
    for start, line in enumerate(lines[:100]):
        for delimiter in "\t;|, ":
            cells = [*filter(None, tables.split_cells(line[:10_000], delimiter))]
            if len(cells) >= 4 and tables.to_numbers(pd.Series(cells)).count() > len(cells) / 2:
                width = max(len(tables.split_cells(row, delimiter)) for row in lines[start : start + 20])
                return Form([str(place + 1) for place in range(width)], delimiter, start, "", [0])
    return None


def _is_head_trace(lines: list[str], form: Form) -> bool:
    """By rows from all over, since any log may begin with a head that faces forward."""
    rows = [[*filter(None, form.cells(line))] for line in lines[:: len(lines) // 100 + 1]]
    values = tables.to_numbers(pd.Series([cell for row in rows if len(row) == 8 for cell in row], dtype=str))
    _, x, y, z, w, *facing = values.to_numpy().reshape(-1, 8).T
    fits = np.isclose(facing, [2 * (x * z + w * y), 2 * (w * x - y * z), 1 - 2 * (x * x + y * y)], atol=0.03)
    return int(fits.all(axis=0).sum()) > 0.7 * sum(map(bool, rows))


def _unknown(path: Path, lines: list[str], kinds: Sequence[Kind]) -> InputError:
    """Names what is missing, if some line has most of a kind's columns."""
    headers = [tables.split_cells(line[:10_000], mark) for line in lines[:100] for mark in ",;\t| "]

    def shared(pair: tuple[Kind, list[str]]) -> float:
        return len({*map(heading_key, pair[0].columns)} & {*map(heading_key, pair[1])}) / len(pair[0].columns)

    usable = [kind for kind in kinds if not kind.refusal]
    kind, header = max(((kind, header) for kind in usable for header in headers), key=shared)
    share = shared((kind, header))
    if share >= (0.7 if kinds is KINDS else 0.01):
        return missing_column(path, next(name for name in kind.columns if not places_of(name, header)), header)
    if kinds is KINDS:
        return InputError(f"{path}: is no log of a known kind; {_HOW_TO_DESCRIBE}")
    return InputError(f"{path}: found no header with {first_few(kind.columns)}. Without a header, count columns from 1")
