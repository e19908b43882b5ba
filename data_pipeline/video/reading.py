"""A video's frames, one at a time. Times are seconds from its first frame."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video.reformatter import Colorspace
from jaxtyping import Float, UInt8
from tqdm import tqdm

from sal360_jax.data_pipeline.errors import InputError, require
from sal360_jax.data_pipeline.framing import require_projection
from sal360_jax.data_pipeline.lookalikes import lookalike
from sal360_jax.data_pipeline.video.spherical import find_sphere
from sal360_jax.data_pipeline.video.truncation import is_cut_short

MAX_PIXELS = 16384 * 16384
MAX_SECONDS = 24 * 3600
# No playlist is understood, and nothing but a file can be opened.
_LOCAL_ONLY = {"format_whitelist": "mov,matroska", "protocol_whitelist": "file"}
_FEW_FRAMES = {"thread_type": "slice"}  # Other threads would decode ahead in vain.
_UNSPECIFIED = 2  # A colour matrix.
_SLACK = 0.25  # By which the packets of a whole file may end before the length that it states.


class Shown(NamedTuple):
    frame: av.VideoFrame
    start: float
    end: float


class Video:
    """Refuses a file that is no 360° video. It keeps nothing open, and may be read many times at once."""

    def __init__(self, path: str | os.PathLike[str], projection: str = "auto") -> None:
        require_projection(projection)
        require("://" not in str(path), f"{path}: only local files are opened")
        self.path = Path(path).expanduser()
        self.damage = ""  # What was found wrong with the file, so far.
        with self.opened(**_FEW_FRAMES) as source:
            stream = picture_stream(source)
            self.rate = float(stream.average_rate or stream.guessed_rate or 30)
            self.duration = _stated_length(source)  # 0 if it states none.
            require(self.duration <= MAX_SECONDS, f"{path}: longer than the limit of 24 hours")
            if is_cut_short(self.path):
                self.damage = "is cut short"
            first = next((frame for frame in self._decoded(source) if frame.pts is not None), None)
            if not first:
                raise InputError(f"{path}: no frame can be decoded; it is damaged or cut short")
            self.first, self._first_tick = first, first.pts or 0
            self.lead = max((first.time or 0) - max(source.start_time or 0, 0) / av.time_base, 0)  # Of sound alone.
            self.quarter_turns = round(first.rotation / 90) % 4  # Anticlockwise, to stand upright.
            # Players take high-definition video that names no colour matrix so.
            self.is_taken_for_bt709 = first.colorspace == _UNSPECIFIED and first.height > 576
            shape = self.first.height, max(round(self.first.width * float(stream.sample_aspect_ratio or 1)), 1)
            shape = shape[::-1] if self.quarter_turns % 2 else shape
            self.sphere = find_sphere(self.path, shape, stream.cctx.coded_side_data, stream.metadata, projection)
        self.framing = dataclasses.replace(self.sphere.framing, is_guess=False)
        if self.sphere.framing.is_guess:
            self._require_no_lookalike()

    def _require_no_lookalike(self) -> None:
        """Most of three places must agree, since a title or a logo can look like anything."""
        frames = (self.frame_at(share * self.duration, is_exact=False) for share in (0.2, 0.5, 0.8))
        causes = [cause for frame in frames if (cause := lookalike(self.picture(frame, 128)))]
        if len(causes) > 1:
            raise InputError(f"{self.path}: {causes[0]}")

    def require_whole(self) -> None:
        require(not self.damage, f"{self.path}: {self.damage}")

    @contextlib.contextmanager
    def opened(self, **decoding: str) -> Iterator[InputContainer]:
        """With FFmpeg's options for the decoder."""
        require(self.path.is_file(), f"{self.path}: {'not a file' if self.path.exists() else 'no such file'}")
        try:
            source = av.open(f"file:{self.path.absolute()}", "r", container_options=_LOCAL_ONLY)
        except av.FFmpegError as error:
            unknown = "not a readable MP4, MOV, MKV or WebM video: it is of another kind, damaged or cut short"
            raise InputError(
                f"{self.path}: {error.strerror if isinstance(error, PermissionError) else unknown}"
            ) from None
        with source:
            require(_picture_streams(source), f"{self.path}: has no video track")
            stream = picture_stream(source)
            require(stream.cctx, f"{self.path}: its codec cannot be decoded; export it as H.264 or HEVC")
            size = stream.cctx.width * stream.cctx.height
            require(size <= MAX_PIXELS, f"{self.path}: larger than the limit of 16384×16384 pixels")
            stream.cctx.options = {"max_pixels": str(MAX_PIXELS), "thread_type": "frame+slice", **decoding}
            yield source

    def frames(self, source: InputContainer, on_packet: Callable[[av.Packet], None] | None = None) -> Iterator[Shown]:
        """All that can be decoded of `opened()`. What cannot is noted in `damage`. `on_packet` sees each one first."""
        held, start = None, -1.0
        for frame in self._decoded(source, on_packet):
            time = self.time_of(frame)
            if time <= start or time < 0:
                continue  # No player would show it.
            if time > MAX_SECONDS:
                self.damage = "is longer than the limit of 24 hours"
                break
            if held:
                yield Shown(held, start, time)
            held, start = frame, time
        if held:
            # Where frames are stored out of order, the last one may state another's duration.
            stream = picture_stream(source)
            left = float((stream.duration or 0) * stream.time_base) - start
            length = min(float(held.duration * held.time_base) or 1 / self.rate, left if left > 0.001 else math.inf)
            yield Shown(held, start, min(start + length, MAX_SECONDS))

    def with_progress(self, frames: Iterable[Shown], title: str) -> Iterator[Shown]:
        """Shows a bar, on a terminal."""
        options = {"unit": "s", "unit_scale": True, "leave": False, "delay": 1, "disable": None}
        with tqdm(desc=f"{title} {self.path.name}", total=self.duration or None, **options) as bar:
            for shown in frames:
                yield shown
                bar.update(min(shown.end, self.duration or shown.end) - bar.n)

    def frame_at(self, time: float, *, is_exact: bool = True) -> av.VideoFrame:
        """Unless `is_exact`, the key frame before it will do. It is the first frame if nothing later can be found."""
        with contextlib.closing(self.frames_from(time, is_exact=is_exact)) as frames:
            return next(frames, self.first)

    def frames_from(self, time: float, *, is_exact: bool = True) -> Generator[av.VideoFrame]:
        """It ends quietly at any damage."""
        with self.opened(**{} if is_exact else _FEW_FRAMES) as source, contextlib.suppress(av.FFmpegError):
            stream = picture_stream(source)
            source.seek(self._first_tick + int(time / float(stream.time_base)), stream=stream)
            yield from (frame for frame in source.decode(stream) if not is_exact or self.time_of(frame) >= time)

    def picture(self, frame: av.VideoFrame, height: int) -> UInt8[np.ndarray, "h w 3"]:
        """Upright, and at the size at which its part of a sphere of that height is filled."""
        (down, across), (*_, width_share, height_share) = self.framing.eyes, self.framing.box
        shape = down * max(round(height * height_share), 1), across * max(round(2 * height * width_share), 1)
        rows, columns = shape[::-1] if self.quarter_turns % 2 else shape
        matrix = Colorspace.ITU709 if self.is_taken_for_bt709 else None
        scaled = frame.reformat(columns, rows, "rgb24", matrix, interpolation="BICUBIC", threads=1)
        return np.ascontiguousarray(np.rot90(scaled.to_ndarray(), self.quarter_turns))

    def upright_points(self, points: Float[np.ndarray, "... 2"]) -> Float[np.ndarray, "... 2"]:
        """From (u, v) on a frame as it is stored."""
        for _ in range(self.quarter_turns):
            points = np.stack([points[..., 1], 1 - points[..., 0]], axis=-1)
        return points

    def time_of(self, item: av.VideoFrame | av.Packet) -> float:
        return -1 if item.pts is None else float((item.pts - self._first_tick) * item.time_base)

    def _decoded(
        self, source: InputContainer, on_packet: Callable[[av.Packet], None] | None = None
    ) -> Iterator[av.VideoFrame]:
        stream, has_begun, reached = picture_stream(source), False, 0.0
        for packet in self._packets(source):
            if packet.pts is not None:
                reached = max(reached, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            is_picture = packet.stream is stream
            if on_packet:
                on_packet(packet)
            if not is_picture:
                continue
            try:
                frames = packet.decode()
                is_damaged = any(frame.decode_error_flags for frame in frames)
            except av.FFmpegError:
                frames, is_damaged = [], has_begun  # A clip that was cut out of a longer one starts with scraps.
            if is_damaged:
                self.damage = self.damage or f"is damaged, near {reached:.1f} s"
            has_begun = has_begun or bool(frames)
            yield from frames
        # A download that stopped may have its full size, and end in zeros. In an MP4 those are bad packets.
        if "matroska" in source.format.name and reached < self.duration - _SLACK - 1 / self.rate:
            self.damage = f"is cut short, at {reached:.1f} s of {self.duration:.1f} s"

    def _packets(self, source: InputContainer) -> Iterator[av.Packet]:
        try:
            yield from source.demux()
        except av.FFmpegError:
            self.damage = self.damage or "is damaged or cut short"
            last = av.Packet()  # An empty one makes the decoder give the frames that it still holds.
            last.stream, last.time_base = picture_stream(source), picture_stream(source).time_base
            yield last


def picture_stream(source: InputContainer) -> av.VideoStream:
    return _picture_streams(source)[0]


def _picture_streams(source: InputContainer) -> list[av.VideoStream]:
    return [each for each in source.streams.video if Disposition.attached_pic not in each.disposition]


def _stated_length(source: InputContainer) -> float:
    return 0 if source.duration_estimation_method == "bitrate" else max(source.duration or 0, 0) / av.time_base
