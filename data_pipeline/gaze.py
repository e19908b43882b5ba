"""Gaze tables: which columns hold the gaze, in what unit, and on which picture."""

import dataclasses
import functools
import re
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Float

from sal360_jax.data_pipeline import labels, lost_samples
from sal360_jax.data_pipeline.errors import InputError, counted, first_few, remark, require
from sal360_jax.data_pipeline.files import name_key
from sal360_jax.data_pipeline.fixations import Fixations, Points, looks_like_radians
from sal360_jax.data_pipeline.framing import is_panoramic
from sal360_jax.data_pipeline.tables import heading_key, parse_table, read_lines, to_numbers

_SYNONYMS = {"longitude": "lon", "long": "lon", "lng": "lon", "latitude": "lat"}
_UNIT = re.compile(r"[(\[]?(deg|degrees|°|\ufffd+.?|px|pixels|-)[)\]]?", re.IGNORECASE)
# A column's name, and its unit if it has one: "Longitude (deg)", "lon_deg" and "lon°" all name lon.
_HEADING = re.compile(
    r"[#%/'\s\ufeff]*(.*?)[\s_]*(?:[(\[]\s*(.*?)\s*[)\]]|(°|\ufffd+|(?<=[\s_])(?:deg|degrees|rad|px)))?['\s]*"
)
_OTHER_UNITS = {"degrees": r"rad.*|px|pixels?|%|norm.*", "pixels": r"deg.*|°|\ufffd+|rad.*|%|norm.*|[cm]m"}
_THOUSANDS = r"[1-9]\d?[.,]\d{3}"


@dataclasses.dataclass(frozen=True)
class _Gaze:
    name: str
    unit: str  # "degrees", "pixels", "salient360-2017" or "salient360-2018"
    table: pd.DataFrame
    columns: list[int]
    flagged: pd.Series  # By row. Judged on the whole table, since a part may not show what its codes mean.
    observers: pd.Series | None  # By row.

    def refuse(self, rows: np.ndarray, cause: str) -> InputError:
        row = self.table.iloc[int(rows.argmax()), self.columns]
        return InputError(f"{self.name}, row {row.name}: ({', '.join(cell[:40] for cell in row)}) {cause}")

    def only(self, rows: np.ndarray) -> "_Gaze":
        return self if rows.all() else dataclasses.replace(self, table=self.table[rows])


def read_gaze(path: Path, image_shape: tuple[int, int] | None = None, stimulus: str = "") -> Fixations:
    """Reads lon,lat in degrees, x,y in pixels, or a Salient360! scanpath file. Pixels need `image_shape`.

    Of a table for several pictures, it takes the rows of `stimulus`.
    """
    parts = _by_stimulus(_read(path))
    own = [part for name, part in parts.items() if len(parts) == 1 or name_key(name) == name_key(stimulus)]
    require(own, f"{path}: holds gaze on {first_few([*parts], 3)}, and none on {stimulus or 'one picture alone'}")
    if len(parts) > 1:
        remark(f"{path}: holds gaze on {len(parts)} pictures, of which only the rows of {stimulus} count.")
    return _fixations(own[0], image_shape)


def read_stimuli(path: Path, image_shape: tuple[int, int] | None = None) -> dict[str, Fixations]:
    """By each picture's name, in a form that is safe for a file. A table that names none has the name ""."""
    return {name: _fixations(part, image_shape) for name, part in _by_stimulus(_read(path)).items()}


def _read(path: Path) -> _Gaze:
    lines = read_lines(path)
    table = parse_table(path, lines, functools.partial(_find_columns, path))
    if table is None:
        return _headerless(path, lines)
    columns, names = _find_columns(path, [*table.columns]) or [], [name_and_unit(cell)[0] for cell in table.columns]
    unit = "pixels" if names[columns[0]] == "x" else "degrees"
    unit = "salient360-2018" if unit == "degrees" and "idx" in names and "start timestamp" in names else unit
    has_units = len(table) and all(map(_UNIT.fullmatch, table.iloc[0, columns]))
    table = table.iloc[1:] if has_units else table
    named = (cells for name, cells in table.items() if labels.OBSERVER.fullmatch(heading_key(name)))
    observers = next(map(labels.filled_down, named), None)
    if observers is None and unit == "salient360-2018":
        observers = _counted_anew(to_numbers(table.iloc[:, names.index("idx")]))
    return _Gaze(str(path), unit, table, columns, pd.Series(lost_samples.flagged(table, path), table.index), observers)


def _counted_anew(counts: pd.Series) -> pd.Series:
    """Salient360! names no observers, but numbers each one's fixations from the start."""
    return (counts.diff() <= 0).cumsum()


def name_and_unit(heading: str) -> tuple[str, str]:
    name, *unit = match.groups("") if (match := _HEADING.fullmatch(heading[:80].lower())) else ("",)
    return _SYNONYMS.get(name, name), "".join(unit)


def _find_columns(path: Path, header: list[str]) -> list[int] | None:
    names = [name_and_unit(cell)[0] for cell in header]
    for unit, pair in [("degrees", ("lon", "lat")), ("pixels", ("x", "y"))]:
        if all(name in names for name in pair):
            require(all(names.count(name) == 1 for name in pair), f"{path}: has two columns named {' or '.join(pair)}")
            columns = [names.index(name) for name in pair]
            for heading in (header[column] for column in columns):
                conflicts = re.fullmatch(_OTHER_UNITS[unit], name_and_unit(heading)[1])
                require(not conflicts, f"{path}: has the column {heading!r}, but {','.join(pair)} must be in {unit}")
            return columns
    return None


def _headerless(path: Path, lines: list[str]) -> _Gaze:
    """Salient360! 2017's rows of fixation number, seconds, x and y; or an empty file."""
    rows = {
        number: re.split(r"\s*;\s*|,?\s+" if re.search(r"[;\s]", line) else ",", line)
        for number, line in enumerate(map(str.strip, lines), 1)
        if line.strip(" \t,;\ufeff")
    }
    # Its fixation numbers count from 1 for each observer, which other tables' first columns do not.
    counts = [float(row[0]) if len(row) == 4 and re.fullmatch(r"\d+(\.0*)?", row[0]) else -1 for row in rows.values()]
    rises = all(count in (1, before + 1) for before, count in zip([0, *counts], counts, strict=False))
    is_2017 = rises and (not counts or max(counts) > 1 or re.match(r"SP_?\d", path.name, re.IGNORECASE))
    require(is_2017, f"{path}: found no header with the columns lon and lat (degrees) or x and y (pixels)")
    table = pd.DataFrame([row[2:] for row in rows.values()], [*rows], ["x", "y"], str)
    observers = _counted_anew(pd.Series(counts, table.index, float))
    return _Gaze(str(path), "salient360-2017", table, [0, 1], pd.Series(False, table.index), observers)


def _by_stimulus(gaze: _Gaze) -> dict[str, _Gaze]:
    cells = labels.stimulus_column(gaze.table)
    names = {} if cells is None else labels.picture_names([*cells.unique()], gaze.name)
    if cells is None or len({*names.values()}) < 2:
        return {next(iter(names.values()), ""): gaze}
    groups = gaze.table.groupby(labels.pictures_by_row(cells, names, gaze.name).to_numpy(), sort=False)
    return {str(name): dataclasses.replace(gaze, name=f"{gaze.name} ({name})", table=rows) for name, rows in groups}


def _fixations(gaze: _Gaze, image_shape: tuple[int, int] | None) -> Fixations:
    gaze, values = _usable_rows(gaze)
    if not len(values):
        return Fixations(values)
    observers = None if gaze.observers is None else gaze.observers.loc[gaze.table.index].to_numpy(str)
    return Fixations(_points(gaze, values, image_shape), gaze.unit == "degrees", observers)


def _points(gaze: _Gaze, values: Float[np.ndarray, "n 2"], image_shape: tuple[int, int] | None) -> Points:
    if gaze.unit == "degrees":
        _check_range(gaze, values, (-180, -90), (180, 90), "degrees")
        if looks_like_radians(values):
            raise gaze.refuse(np.ones(1), "and all other rows are so small that they must be radians or fractions")
        return values / (360, -180) + 0.5
    if gaze.unit == "salient360-2018":
        _check_range(gaze, values, (0, 0), (1, 1), "Salient360!'s fractions of the picture")
        return values
    if image_shape is None:
        raise InputError(f"{gaze.name}: its coordinates are pixels, so the picture's size is needed (--image-size WxH)")
    size = image_shape[::-1]
    _check_scale(gaze, values, size)
    _check_range(gaze, values, (0, 0), size, "the picture's pixels")
    _check_thousands(gaze, values, size)
    return (np.maximum(values - 0.5, 0) if gaze.unit == "salient360-2017" else values) / size


def _usable_rows(gaze: _Gaze) -> tuple[_Gaze, Float[np.ndarray, "n 2"]]:
    total = len(gaze.table)
    gaze = gaze.only(~gaze.flagged.loc[gaze.table.index].to_numpy(bool))
    pair = [gaze.table.iloc[:, column] for column in gaze.columns]
    values = np.column_stack([to_numbers(cells) for cells in pair])
    if np.isnan(values).any():
        is_empty = np.column_stack([cells.str.fullmatch(lost_samples.NOTHING) for cells in pair]).astype(bool)
        if (is_text := (np.isnan(values) & ~is_empty).any(axis=1)).any():
            raise gaze.refuse(is_text, "is not a pair of numbers")
    kept = ~np.isnan(values).any(axis=1)
    if gaze.unit in ("degrees", "pixels"):  # Salient360!'s own tools count every row.
        kept[kept] = ~lost_samples.stand_ins(values[kept], in_pixels=gaze.unit == "pixels")
    if kept.sum() < total:
        remark(f"{gaze.name}: left out {total - kept.sum():,} of {counted(total, 'row')}, as lost or invalid samples.")
    return gaze.only(kept), values[kept]


def _check_range(gaze: _Gaze, values: np.ndarray, low: tuple[int, int], high: tuple[int, ...], unit: str) -> None:
    outside = np.asarray(((values < low) | (values > high)).any(axis=1))
    if outside.any():
        raise gaze.refuse(outside, f"is outside {low[0]}…{high[0]}, {low[1]}…{high[1]} ({unit})")


def _check_scale(gaze: _Gaze, values: np.ndarray, size: tuple[int, ...]) -> None:
    distinct = len(np.unique(values, axis=0))
    is_tiny = np.abs(values).max(axis=1) <= 1.5
    if is_tiny.mean() >= 0.8 and distinct >= 3 and (values % 1).any():
        raise gaze.refuse(is_tiny, "and the other rows are so small that they must be fractions of the picture")
    # Observers of a panorama look all round its horizon. Gaze on a smaller copy fills the top left corner instead.
    (left, _), (right, bottom) = np.quantile(values / size, [0.02, 0.98], axis=0)
    if distinct < 20 or right > 0.8 or bottom > 0.5 or left > right / 2:
        return
    found = (
        f"{gaze.name}: its x,y lie within {right * size[0]:.0f}×{bottom * size[1]:.0f} of {size[0]}×{size[1]} pixels"
    )
    is_certain = is_panoramic(size[::-1]) and right <= 0.52 and np.median(values[:, 1]) < 0.3 * size[1]
    require(not is_certain, f"{found}, so they must be of a smaller picture; scale them, or give lon,lat")
    if is_panoramic(size[::-1]) or max(right, bottom) <= 0.4:
        remark(f"{found}. If they are of a smaller picture, scale them.")


def _check_thousands(gaze: _Gaze, values: np.ndarray, size: tuple[int, ...]) -> None:
    """Among whole pixels, 1,234 is more likely a thousand and some than one and a bit."""
    small = (values >= 1) & (values * 1000 <= size)
    if small.any():
        pair = [gaze.table.iloc[:, column] for column in gaze.columns]
        grouped, whole = (
            np.column_stack([cells.str.fullmatch(form) for cells in pair]) for form in (_THOUSANDS, r"\d+")
        )
        if (suspect := (grouped & small).any(axis=1)).any() and (grouped | whole).all():
            raise gaze.refuse(suspect, "may have a thousands separator; save the numbers without one")
