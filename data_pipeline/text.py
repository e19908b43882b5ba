"""The bytes of a table as text, for every reader of gaze, and rows as the bytes of a CSV file."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TextIO

from requests.utils import guess_json_utf


def open_text(path: Path) -> TextIO:
    """Tells UTF-8, -16 and -32 apart by their first bytes. A legacy encoding keeps its ASCII, which is what matters.

    Detectors that go by statistics misread tables of numbers, and can take a separator for half of a letter.
    """
    with path.open("rb") as file:
        return path.open(encoding=guess_json_utf(file.read(4)) or "utf-8", errors="replace")


def encode_csv(rows: Iterable[Sequence[object]]) -> bytes:
    """An apostrophe keeps text from being taken for a formula or a comment."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows(
        [f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@#`")) else cell for cell in row]
        for row in rows
    )
    return buffer.getvalue().encode(errors="replace")
