"""Tables of text, as people, spreadsheets and scripts save them."""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from sal360_jax.data_pipeline.errors import InputError, require
from sal360_jax.data_pipeline.files import name_key
from sal360_jax.data_pipeline.text import open_text

MAX_BYTES = 256 * 2**20
MAX_COLUMNS = 2000
_DELIMITERS = ",;\t| "
_HEADER_SEARCH_ROWS = 100
_TWO_NUMBERS = re.compile(r"\d\W*[,;|\s]\W*\d")
_COMMENT = re.compile(r"\s*(#(\s|$)|```)")
NUMBER = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"
# A separator that can only group thousands: a space, or one of two different marks.
_GROUPING = re.compile(r"(?<=\d)([\s\ufffd](?=\d{3}\b)|,(?=\d{3}\.)|\.(?=\d{3},))")

# From a line's cells to the places of the columns that must hold numbers; nothing if the line is not the header.
ColumnFinder = Callable[[list[str]], list[int] | None]


class Form(NamedTuple):
    """How a table lies in its file."""

    header: list[str]
    delimiter: str
    start: int  # The lines above its first row.
    heading: str  # The header's line, which may come again among the rows.
    columns: list[int]  # Those that must hold numbers.

    def cells(self, line: str) -> list[str]:
        return split_cells(line, self.delimiter)


def read_lines(path: Path) -> list[str]:
    require(path.stat().st_size <= MAX_BYTES, f"{path}: larger than the limit of 256 MiB for a table")
    with open_text(path) as file:
        return [line.rstrip("\n").replace("\0", "") for line in file]


def parse_table(path: Path, lines: list[str], find_columns: ColumnFinder) -> pd.DataFrame | None:
    """The cells as text, by their header's names and their rows' numbers. None if there is no header."""
    form = find_form(path, lines, find_columns)
    return parse_rows(path, lines[form.start :], form, form.start + 1).set_axis(form.header, axis=1) if form else None


def heading_key(heading: object) -> str:
    """Equal for headings that differ only in letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name_key(str(heading)[:200]))


def to_numbers(cells: pd.Series) -> pd.Series:
    """With a decimal point or comma, and NaN for what is no number."""
    is_plain = cells.str.fullmatch(NUMBER)
    if not is_plain.all():
        cells = cells.str.normalize("NFKC").str.replace(_GROUPING, "", regex=True).str.strip("'°\ufffd ")
        cells = cells.str.replace("−", "-").str.replace(",", ".")
        cells = cells.where(cells.str.fullmatch(NUMBER))
    return cells.astype(float)


def split_cells(line: str, delimiter: str) -> list[str]:
    # Between spaces, a unit in brackets belongs to the name before it.
    line = re.sub(r" +(?=[(\[])", "", line.strip()) if delimiter == " " else line
    with contextlib.suppress(csv.Error):  # A cell of over 128 KiB.
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
    return []


def _find_header(lines: list[str], find_columns: ColumnFinder) -> tuple[int, str] | None:
    """Its index and delimiter. A title may name the columns too, so the last such line before the numbers counts."""
    found = None
    for index, line in enumerate(lines[:_HEADER_SEARCH_ROWS]):
        if found and _TWO_NUMBERS.search(line[:1000]) and not _COMMENT.match(line):
            break
        delimiter = next((mark for mark in _DELIMITERS if find_columns(split_cells(line, mark))), None)
        found = (index, delimiter) if delimiter else found
    return found


def find_form(path: Path, lines: list[str], find_columns: ColumnFinder) -> Form | None:
    """It needs only the file's first lines."""
    if not (found := _find_header(lines, find_columns)):
        return None
    start, delimiter = found
    header, heading = split_cells(lines[start], delimiter), lines[start].strip()
    require(len(header) <= MAX_COLUMNS, f"{path}: has more than the limit of {MAX_COLUMNS:,} columns")
    some = [row for row in _without_notes(lines[start + 1 :][:1000], heading) if re.search(r"\d", row)][:20]
    # np.savetxt puts "# " before whatever header it is given, and may part the numbers in another way.
    is_marked = delimiter == " " and header[0] in ("#", "%", "//")
    if some and not _fits(some, delimiter, len(header)) and not _fits(some, delimiter, len(header) - is_marked):
        others = (mark for mark in "\t;|, " if _fits(some, mark, len(header) - is_marked))
        delimiter = next(others, delimiter) if not _fits(some, delimiter) or delimiter == " " else delimiter
    if is_marked and not (_fits(some, delimiter, len(header)) and _count_up(some, delimiter)):
        header = header[1:]
    elif len(some) > 1 and _fits(some, delimiter, len(header) + 1) and _count_up(some, delimiter):
        header = ["", *header]
    return Form(header, delimiter, start + 1, heading, find_columns(header) or [])


def parse_rows(path: Path, lines: list[str], form: Form, first_number: int) -> pd.DataFrame:
    """The cells as text, by their columns' places and their rows' numbers."""
    rows = [row.rstrip(form.delimiter + " ") for row in _without_notes(lines, form.heading)]
    table = _parse_despite_quotes(path, rows, form.delimiter, len(form.header), form.columns, first_number)
    filled = (table != "").to_numpy(bool).sum(axis=1)
    table = table[filled > table[0].str.startswith("#").to_numpy(bool)]
    return _without_gaps(path, table, form.columns) if form.delimiter == " " and len(table) else table


def _without_notes(lines: list[str], heading: str) -> list[str]:
    return ["" if line.strip() == heading or _COMMENT.match(line) else line for line in lines]


def _fits(rows: list[str], delimiter: str, count: int | None = None) -> bool:
    """Whether most rows have this many cells, or else several."""
    counts = [len(split_cells(row, delimiter)) for row in rows]
    return 2 * sum(found == count if count else found > 1 for found in counts) > len(rows)


def _count_up(rows: list[str], delimiter: str) -> bool:
    """Whether the first cells number the rows. Such a column may be named "#", or by R and pandas not at all."""
    names = [split_cells(row, delimiter)[0][:18] for row in rows]
    return all(map(str.isdecimal, names)) and all(int(b) == int(a) + 1 for a, b in itertools.pairwise(names))


def _parse_despite_quotes(
    path: Path, rows: list[str], delimiter: str, width: int, columns: list[int], first_number: int
) -> pd.DataFrame:
    """A quote that a line leaves open begins a note of several lines, or is a slip that would swallow rows."""
    closed = [row.replace('"', "") if row.count('"') % 2 else row for row in rows]
    readings, failure = [], None
    for reading in [rows] if closed == rows else [rows, closed]:
        try:
            readings.append(_parse(path, reading, delimiter, width, first_number))
        except InputError as error:
            failure = error
    if len(readings) == 2:
        return max(readings, key=lambda table: min(to_numbers(table[column]).count() for column in columns))
    # One reading alone must not have swallowed what looks like a row.
    swallowed = rf"\n.*\d\W*{re.escape(delimiter)}\W*\d"
    if failure and (not readings or any(cells.str.contains(swallowed).any() for _, cells in readings[0].items())):
        raise failure
    return readings[0]


def _parse(path: Path, rows: list[str], delimiter: str, width: int, first_number: int) -> pd.DataFrame:
    text = "\n".join([delimiter.join(map(str, range(width))), *rows, ""])
    options = {"dtype": str, "na_filter": False, "skip_blank_lines": False, "skipinitialspace": True}
    try:
        table = pd.read_csv(io.BytesIO(text.encode(errors="replace")), sep=delimiter, header=None, **options)
    except pd.errors.ParserError as error:
        if line := re.search(r"fields in line (\d+)", str(error)):
            raise InputError(
                f"{path}, row {int(line[1]) + first_number - 2}: has more cells than the header; "
                "decimal commas need semicolons between cells, and text that holds a separator needs quotes"
            ) from None
        raise InputError(f"{path}: a quotation mark is never closed") from None
    table.index += first_number - 1
    return pd.DataFrame({column: cells.str.strip() for column, cells in table.iloc[1:].items()})


def _without_gaps(path: Path, table: pd.DataFrame, columns: list[int]) -> pd.DataFrame:
    """Between spaces an empty cell or a name of two words cannot be seen, and would move the columns."""
    counts = (table != "").sum(axis=1)
    usual = int(counts.mode().max())
    require(
        usual == table.shape[1] or max(columns) < min(3, usual),
        f"{path}: its header has {table.shape[1]} words and its rows {usual} cells; part them by commas or tabs",
    )
    if to_numbers(table[usual - 1][counts >= usual]).notna().all() and max(columns) < usual - 1:
        table.loc[counts < usual, columns] = ""
    return table
