"""Writes the gallery's files."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sal360_jax.data_pipeline.framing import Framing
from sal360_jax.data_pipeline.outputs import Outputs
from sal360_jax.data_pipeline.pictures import read_picture
from sal360_jax.inference.map_files import Pixels, encode_picture
from sal360_jax.inference.predictor import Map
from sal360_jax.inference.thumbnails import Thumbnail
from sal360_jax.inference.viewports import Viewport
from sal360_jax.viewer.pages import FOLDER, Entry, as_script, gallery_html
from sal360_jax.viewer.scenes import as_text, make_scene, map_as_text

_MOST_ROWS = 2048  # Every phone takes a texture of twice that width.
MOST_VIDEO_BYTES = 200 * 10**6  # The page must load all of a copy before it plays.
_PART = re.compile(r"[0-9a-f]{16}\.(jpg|(\w+\.)?js)")
_COVER = Thumbnail(70, (480, 360))
_BYTES_IN_A_PART, _MAPS_IN_A_PART = 6 * 10**6, 120


def picture_height(framing: Framing) -> int:
    return max(min(framing.sphere_shape[1] // 2, _MOST_ROWS), 1)


class Gallery:
    def __init__(self, out: Path, outputs: Outputs) -> None:
        self.page, self._outputs = out / "index.html", outputs
        self._entries: dict[str, Entry] = {}
        self._written: set[Path] = set()
        outputs.check(self.page)
        outputs.check(out / FOLDER / "any.js")

    def add(
        self,
        name: str,
        pixels: Pixels,
        saliency: Map,
        framing: Framing,
        shots: Sequence[tuple[float, Sequence[Viewport]]],
        **more: Any,
    ) -> None:
        entry, height = Entry.named(name), picture_height(framing)
        pixels = read_picture(pixels, (height, 2 * height))
        cover = encode_picture(_COVER.cut(pixels, framing, shots[0][1][0]), "JPEG", quality=80)
        self._write(f"{entry.key}.jpg", cover)
        self.write_part(name, "", make_scene(pixels, [("Attention", saliency)], framing, shots) | more)
        self._entries[name] = entry

    def write_part(self, name: str, ending: str, part: Any) -> None:
        self._write(f"{Entry.named(name).key}{ending}.js", as_script(part))

    def _write(self, name: str, content: bytes) -> None:
        self._outputs.write(path := self.page.with_name(FOLDER) / name, content)
        self._written.add(path)

    def finish(self, model: str) -> bool:
        """Whether there was anything to show."""
        if self._entries:
            self._outputs.write(self.page, gallery_html([entry for _, entry in sorted(self._entries.items())], model))
            # The folder gets shared, and must not keep a picture that the page no longer shows.
            present = (path for path in self.page.with_name(FOLDER).iterdir() if _PART.fullmatch(path.name))
            self._outputs.discard(set(present) - self._written)
        return bool(self._entries)


class Film:
    """A video's parts. Its maps are written as they come."""

    def __init__(self, gallery: Gallery, name: str) -> None:
        self._gallery, self._name = gallery, name
        self._starts: list[float] = []
        self._maps: list[str] = []

    def add_map(self, start: float, saliency: Map) -> None:
        if not self._starts:
            self._first_map = saliency
        if len(self._maps) == _MAPS_IN_A_PART:
            self._write_maps()
        self._starts.append(round(start, 4))
        self._maps.append(map_as_text(saliency))

    def finish(
        self,
        video: Path,
        lead: float,
        first_frame: Pixels,
        framing: Framing,
        shots: Sequence[tuple[float, Sequence[Viewport]]],
    ) -> None:
        """`lead` is the seconds that it plays before its first frame."""
        self._write_maps()
        count = 0
        with video.open("rb") as file:
            while video.stat().st_size <= MOST_VIDEO_BYTES and (content := file.read(_BYTES_IN_A_PART)):
                self._gallery.write_part(self._name, f".video{count}", as_text(content))
                count += 1
        film = {"file": Entry.named(video.name).name, "parts": count, "starts": self._starts, "lead": lead}
        film |= {"mapsInAPart": _MAPS_IN_A_PART, "box": framing.box, "eyes": framing.eyes[::-1]}
        self._gallery.add(self._name, first_frame, self._first_map, framing, shots, film=film)

    def _write_maps(self) -> None:
        self._gallery.write_part(self._name, f".maps{(len(self._starts) - 1) // _MAPS_IN_A_PART}", self._maps)
        self._maps = []
