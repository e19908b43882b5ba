"""Tables of millions of rows, read a block at a time. A tidy block takes a fast way, and any other that of `tables`."""

import dataclasses
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from jaxtyping import Float, Int

from sal360_jax.data_pipeline.errors import InputError, require
from sal360_jax.data_pipeline.tables import NUMBER, Form, parse_rows, to_numbers
from sal360_jax.data_pipeline.text import open_text
from sal360_jax.data_pipeline.threads import map_ahead

MAX_BYTES, MAX_ROWS = 8 * 2**30, 40_000_000
_BLOCK = 2**22  # Characters.
_LONGEST_LINE = 2**20


@dataclasses.dataclass(frozen=True)
class Block:
    path: Path
    rows: Int[np.ndarray, "n"]  # Their numbers in the file.
    cells: dict[int, pa.Array]  # Text, by the column's place.

    def refuse(self, cells: pa.Array, index: int, cause: str) -> InputError:
        return InputError(f"{self.path}, row {self.rows[index]}: {cells[index].as_py()[:60]!r} {cause}")

    def numbers(self, cells: pa.Array) -> Float[np.ndarray, "n"]:
        """NaN for an empty cell or a word, which is how trackers say that they have no value."""
        try:
            values = np.asarray(cells.cast(pa.float64()))
        except pa.ArrowInvalid:
            values = self._untidy_numbers(cells)
        return np.where(np.isfinite(values), values, np.nan)

    def _untidy_numbers(self, cells: pa.Array) -> Float[np.ndarray, "n"]:
        plain = pc.replace_substring(cells, ",", ".")
        is_plain = pc.match_substring_regex(plain, f"^{NUMBER}$")
        values = pc.if_else(is_plain, plain, "nan").cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True)
        others = np.flatnonzero(np.isnan(values))
        others = others[np.asarray(pc.match_substring_regex(cells.take(others), r"^[^\pL#]*\d[^#]*$"))]
        if len(others):
            values[others] = to_numbers(cells.take(others).to_pandas())
            if np.isnan(values[others]).any():
                raise self.refuse(cells, others[np.isnan(values[others]).argmax()], "is not a number")
        return values


def first_lines(path: Path) -> list[str]:
    """Enough to find the header, and to refuse a file that is too long."""
    size = path.stat().st_size
    require(size <= MAX_BYTES, f"{path}: larger than the limit of 8 GiB for a log; split it")
    with open_text(path) as file:
        lines = file.read(_LONGEST_LINE).replace("\0", "").split("\n")
    require(
        len(lines) * size / _LONGEST_LINE <= MAX_ROWS, f"{path}: longer than the limit of 40 million rows; split it"
    )
    return lines


def map_blocks[Result](
    path: Path, form: Form, places: Collection[int], work: Callable[[Block], Result]
) -> Iterator[Result]:
    def parse(part: tuple[str, range]) -> Result:
        text, rows = part
        if cells := _parse_tidy(text, len(rows), form, places):
            return work(Block(path, np.arange(rows.start, rows.stop), cells))
        table = parse_rows(path, text.replace("\0", "").split("\n"), form, rows.start)
        cells = {place: pa.array(table[place].to_numpy(object), pa.string()) for place in places}
        return work(Block(path, table.index.to_numpy(), cells))

    return map_ahead(parse, _parts(path, form.start))


def _parts(path: Path, start: int) -> Iterator[tuple[str, range]]:
    """Whole lines, and their numbers."""
    with open_text(path) as file:
        for _ in range(start):
            file.readline()
        while text := file.read(_BLOCK):
            rest = file.readline(_LONGEST_LINE)
            require(len(rest) < _LONGEST_LINE, f"{path}: has a line of over a million characters")
            text += rest
            count = text.count("\n") + (text[-1] != "\n")
            yield text, range(start + 1, start + 1 + count)
            start += count


def _parse_tidy(text: str, count: int, form: Form, places: Collection[int]) -> dict[int, pa.Array] | None:
    """None unless every line is one row, of the same width as the first."""
    first, width = text[: text.find("\n")], len(form.header)
    has_spare = first.endswith(form.delimiter)  # Many loggers end each row with a separator.
    if (form.delimiter == " " and "  " in text) or text[0] in "# " or "\n#" in text or "\0" in text:
        return None
    names = [f"f{place}" for place in [*places, *[width] * has_spare]]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text.encode(errors="replace")),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=8 * _BLOCK, autogenerate_column_names=True),
            pyarrow.csv.ParseOptions(delimiter=form.delimiter, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), include_columns=names, include_missing_columns=True
            ),
        )
    except pa.ArrowInvalid:
        return None
    if (
        len(table) != count
        or len(form.cells(first)) > width + has_spare
        or (has_spare and any(table[-1].unique().to_pylist()))
    ):
        return None
    return {place: pc.ascii_trim(table[f"f{place}"].combine_chunks().fill_null(""), ' \t"') for place in places}
