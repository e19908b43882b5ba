"""The boxes of MP4 and MOV files that PyAV can neither show nor write. A box is its size, its kind and its content."""

import dataclasses
import mmap
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

Data = bytes | bytearray | mmap.mmap
_LAST_IN_A_DESCRIPTION = (b"clap", b"pasp", b"btrt")  # Spherical boxes must come before these.


@dataclasses.dataclass(frozen=True)
class _Box:
    kind: bytes
    start: int
    content: int
    end: int


@dataclasses.dataclass(frozen=True)
class Extras:
    """Whole boxes of one track."""

    in_description: bytes = b""  # In its sample entry.
    in_track: bytes = b""

    def __len__(self) -> int:
        return len(self.in_description) + len(self.in_track)


def box(kind: bytes, content: bytes) -> bytes:
    return struct.pack(">I4s", 8 + len(content), kind) + content


def find_box(data: bytes, kind: bytes, opening: bytes = b"") -> bytes:
    """The first whole box of a kind, at any depth, whose content has this opening. Empty if there is none."""
    start = data.find(kind + opening) - 4
    found = next(_children(data, start, len(data)), None) if start >= 0 else None
    return data[start : found.end] if found else b""


def read_extras(path: Path, handler: bytes) -> list[Extras]:
    """Of each b"vide" or b"soun" track: its sample descriptions, and its boxes of the kind uuid."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return [
            Extras(
                b"".join(data[way[-1].content : way[-1].end] for way in _ways(data, track, b"mdia/minf/stbl/stsd")),
                b"".join(data[way[-1].start : way[-1].end] for way in _ways(data, track, b"uuid")),
            )
            for track in _tracks(data, handler)
        ]


def add_extras(path: Path, video: Extras, sounds: Sequence[Extras]) -> None:
    """Adds boxes to a file that FFmpeg wrote, in place.

    The video track's handler name must end in as many spare bytes. They make room, so no sample has to move.
    """
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as data:
        movie = next(child for child in _children(data, 0, len(data)) if child.kind == b"moov")
        edited = bytearray(data[movie.start : movie.end])
        for handler, tracks in [(b"vide", [video]), (b"soun", sounds)]:
            for number, extras in enumerate(tracks[: len(_tracks(edited, handler))]):  # An empty one is not written.
                track = _tracks(edited, handler)[number]
                _splice(edited, track, track[-1].end, extras.in_track)
                way = next(_ways(edited, _tracks(edited, handler)[number], b"mdia/minf/stbl/stsd"))
                entry = next(_children(edited, way[-1].content + 8, way[-1].end))
                parts = _children(edited, entry.content + 78, entry.end) if handler == b"vide" else ()
                place = next((part.start for part in parts if part.kind in _LAST_IN_A_DESCRIPTION), entry.end)
                _splice(edited, [*way, entry], place, extras.in_description)
        way, room = (
            next(_ways(edited, _tracks(edited, b"vide")[0], b"mdia/hdlr")),
            len(edited) - (movie.end - movie.start),
        )
        _splice(edited, way, way[-1].end - 1 - room, b"", removed=room)  # The name's last byte is its terminator.
        data[movie.start : movie.end] = edited


def _splice(data: bytearray, parents: Sequence[_Box], place: int, added: bytes, removed: int = 0) -> None:
    data[place : place + removed] = added
    for parent in parents:
        struct.pack_into(">I", data, parent.start, parent.end - parent.start + len(added) - removed)


def _tracks(data: Data, handler: bytes) -> list[list[_Box]]:
    def handlers(track: list[_Box]) -> list[Data]:
        return [data[way[-1].content + 8 : way[-1].content + 12] for way in _ways(data, track, b"mdia/hdlr")]

    return [track for track in _ways(data, [], b"moov/trak") if handler in handlers(track)]


def _ways(data: Data, parents: list[_Box], path: bytes) -> Iterator[list[_Box]]:
    """Each box at a path below the last of `parents`, after all the boxes that hold it."""
    kind, _, rest = path.partition(b"/")
    for child in _children(data, *((parents[-1].content, parents[-1].end) if parents else (0, len(data)))):
        if child.kind == kind:
            yield from _ways(data, [*parents, child], rest) if rest else [[*parents, child]]


def _children(data: Data, start: int, end: int) -> Iterator[_Box]:
    while start + 8 <= end:
        (size, kind), content = struct.unpack_from(">I4s", data, start), start + 8
        if size == 1:  # It needs 64 bits.
            size, content = int.from_bytes(data[content : content + 8]), content + 8
        size = size or end - start
        if not content <= start + size <= end:
            return
        yield _Box(kind, start, content, start + size)
        start += size
