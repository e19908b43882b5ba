"""Gaze tables, as people and spreadsheets save them.

Fixations are returned as points (u, v), from 0 to 1 across and down the picture.
"""

import csv
import dataclasses
import io
import itertools
import re
from pathlib import Path

import charset_normalizer
import numpy as np
from jaxtyping import Float

from data_pipeline.errors import InputError, require

GAZE_SUFFIXES = (".csv", ".tsv", ".txt")
MAX_BYTES = 256 * 2**20
_DELIMITERS = ",;\t| "
_HEADER_SEARCH_ROWS = 100
_SYNONYMS = {"longitude": "lon", "long": "lon", "lng": "lon", "latitude": "lat"}
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_UNIT = re.compile(r"[(\[]?(deg|degrees|°|px|pixels|-)[)\]]?", re.IGNORECASE)
# A separator that can only group thousands: a space, or one of two different marks.
_GROUPING = re.compile(r"(?<=\d)(\s(?=\d{3}\b)|,(?=\d{3}\.)|\.(?=\d{3},))")
_THOUSANDS = re.compile(r"[1-9]\d?[.,]\d{3}")


@dataclasses.dataclass(frozen=True)
class _Table:
    path: Path
    unit: str  # "degrees", "pixels", "salient360-2017" or "salient360-2018"
    row_numbers: list[int]
    cells: list[tuple[str, str]]

    def refuse(self, index: int, cause: str) -> InputError:
        return InputError(f"{self.path}, row {self.row_numbers[index]}: ({', '.join(self.cells[index])}) {cause}")


def read_gaze(path: Path, image_shape: tuple[int, int] | None = None) -> Float[np.ndarray, "n 2"]:
    """Reads lon,lat in degrees, x,y in pixels, or a Salient360! scanpath file. Pixels need `image_shape`."""
    table = _read_table(path)
    values = _numbers(table)
    if table.unit == "degrees":
        _check_range(table, values, (-180, -90), (180, 90), "degrees")
        _check_unit(table, values, (np.pi + 1e-3, np.pi / 2 + 1e-3), "radians or fractions, not degrees")
        return values / (360, -180) + 0.5
    if table.unit == "salient360-2018":
        _check_range(table, values, (0, 0), (1, 1), "Salient360!'s fractions of the picture")
        return values
    if image_shape is None:
        raise InputError(f"{path}: its coordinates are pixels, so the picture's size is needed (--image-size WxH)")
    size = image_shape[::-1]
    _check_range(table, values, (0, 0), size, "the picture's pixels")
    _check_unit(table, values, (1, 1), "fractions of the picture, not pixels")
    _check_thousands(table, values, size)
    return (np.maximum(values - 0.5, 0) if table.unit == "salient360-2017" else values) / size


def _read_table(path: Path) -> _Table:
    require(path.stat().st_size <= MAX_BYTES, f"{path}: larger than the limit of 256 MiB for a gaze table")
    text = str(charset_normalizer.from_path(path).best() or "")
    try:
        return _table_under_header(path, text) or _headerless_table(path, text)
    except csv.Error as error:
        raise InputError(f"{path}: not a readable table ({error})") from None


def _table_under_header(path: Path, text: str) -> _Table | None:
    for delimiter in _DELIMITERS:
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
        for header in itertools.islice(reader, _HEADER_SEARCH_ROWS):
            if found := _find_columns(path, header):
                unit, columns = found
                table = _Table(path, unit, [], [])
                for row in reader:
                    _add_row(table, reader.line_num, row, header, columns)
                return table
    return None


def _find_columns(path: Path, header: list[str]) -> tuple[str, list[int]] | None:
    # "Longitude (deg)" and "lon_deg" both name lon.
    names = [re.sub(r"[(\[].*|[\s_](deg|degrees|px)$", "", cell.strip().lower()).strip(" #°\ufeff") for cell in header]
    names = [_SYNONYMS.get(name, name) for name in names]
    for unit, pair in [("degrees", ("lon", "lat")), ("pixels", ("x", "y"))]:
        if all(name in names for name in pair):
            require(all(names.count(name) == 1 for name in pair), f"{path}: has two columns named {' or '.join(pair)}")
            is_2018 = unit == "degrees" and "idx" in names and "start timestamp" in names
            return "salient360-2018" if is_2018 else unit, [names.index(name) for name in pair]
    return None


def _add_row(table: _Table, number: int, row: list[str], header: list[str], columns: list[int]) -> None:
    cells = [cell.strip() for cell in row]
    if not any(cells) or row == header or (cells[0].startswith("#") and not any(cells[1:])):
        return
    if any(cells[len(header) :]):
        raise InputError(
            f"{table.path}, row {number}: has more cells than the header; decimal commas need semicolons between cells"
        )
    first, second = (cells[column] if column < len(cells) else "" for column in columns)
    if not table.cells and _UNIT.fullmatch(first) and _UNIT.fullmatch(second):
        return
    table.row_numbers.append(number)
    table.cells.append((first, second))


def _headerless_table(path: Path, text: str) -> _Table:
    """Salient360! 2017's rows of fixation number, seconds, x and y."""
    rows = {
        number: re.split(r"\s*;\s*" if ";" in line else r"\s*,\s+|\s+" if "\t" in line else r"[,\s]+", line.strip())
        for number, line in enumerate(text.splitlines(), 1)
        if line.strip(" \t,;")
    }
    is_2017 = rows and all(len(row) == 4 for row in rows.values()) and re.fullmatch(r"1(\.0*)?", rows[min(rows)][0])
    require(is_2017, f"{path}: found no header with the columns lon and lat (degrees) or x and y (pixels)")
    return _Table(path, "salient360-2017", list(rows), [(row[2], row[3]) for row in rows.values()])


def _numbers(table: _Table) -> Float[np.ndarray, "n 2"]:
    require(table.cells, f"{table.path}: holds no fixations")
    values = np.empty((len(table.cells), 2))
    for index, pair in enumerate(table.cells):
        texts = [_GROUPING.sub("", cell).replace("−", "-").strip("'° ") for cell in pair]
        if not all(map(_NUMBER.fullmatch, texts)):
            raise table.refuse(index, "is not a pair of numbers")
        values[index] = [float(text.replace(",", ".")) for text in texts]
    return values


def _check_range(table: _Table, values: np.ndarray, low: tuple[int, int], high: tuple[int, ...], unit: str) -> None:
    outside = ((values < low) | (values > high)).any(axis=1)
    if outside.any():
        raise table.refuse(int(outside.argmax()), f"is outside {low[0]}…{high[0]}, {low[1]}…{high[1]} ({unit})")


def _check_unit(table: _Table, values: np.ndarray, tiny: tuple[float, float], unit: str) -> None:
    if (np.abs(values) <= tiny).all() and len(np.unique(values, axis=0)) >= 3 and (values % 1).any():
        raise table.refuse(0, f"and all other rows are so small that they must be {unit}")


def _check_thousands(table: _Table, values: np.ndarray, size: tuple[int, ...]) -> None:
    """Among whole pixels, 1,234 is more likely a thousand and some than one and a bit."""
    grouped = np.array([[bool(_THOUSANDS.fullmatch(cell)) for cell in pair] for pair in table.cells])
    suspect = (grouped & (values * 1000 <= size)).any(axis=1)
    if suspect.any() and (values[~grouped] % 1 == 0).all():
        raise table.refuse(int(suspect.argmax()), "may have a thousands separator; save the numbers without one")
