"""Tells a file that stops in the middle of one of its parts. FFmpeg reads such a file as if it ended there."""

import os
import struct
from pathlib import Path
from typing import BinaryIO

_MATROSKA = bytes.fromhex("1a45dfa3")
_NEEDED_BOXES = (b"moov", b"moof", b"mdat")  # Some cameras append data that is no box.


def is_cut_short(path: Path) -> bool:
    with path.open("rb") as file:
        is_matroska = file.read(4) == _MATROSKA
        file.seek(0)
        return (_last_element_overruns if is_matroska else _last_box_overruns)(file, path.stat().st_size)


def _last_box_overruns(file: BinaryIO, length: int) -> bool:
    while (start := file.tell()) + 8 <= length:
        size, kind = struct.unpack(">I4s", file.read(8))
        size = int.from_bytes(file.read(8)) if size == 1 else size
        if size < 8 or start + size > length:
            return size >= 8 and kind in _NEEDED_BOXES
        file.seek(start + size)
    return False


def _last_element_overruns(file: BinaryIO, length: int) -> bool:
    """An element is its name, its size and its content. One that was written live has no size, and is entered."""
    while file.tell() < length:
        (_, name), (width, size) = _number(file), _number(file)
        if width > 8:
            return file.tell() >= length
        if size != 2 ** (7 * width) - 1:
            if file.tell() + size > length:
                return True
            if name == 0x08538067:  # The segment, which holds all the rest.
                return False
            file.seek(size, os.SEEK_CUR)
    return False


def _number(file: BinaryIO) -> tuple[int, int]:
    """Its width in bytes, which its leading zeros give, and its value."""
    first = file.read(1)
    width = 9 - int.from_bytes(first).bit_length()
    return width, int.from_bytes(first + file.read(width - 1)) % 2 ** (7 * width)
