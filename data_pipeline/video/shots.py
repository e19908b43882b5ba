"""Divides a video into shots, and picks the frames that get maps."""

import bisect
import contextlib
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import av

from sal360_jax.data_pipeline.video.cuts import Cuts
from sal360_jax.data_pipeline.video.reading import Shown, Video, picture_stream

_ROUNDING = 0.002  # Containers keep times to a millisecond.


class Span(NamedTuple):
    """When a map holds. A video's spans follow each other without gaps, and none crosses a cut."""

    time: float  # Of the frame that was mapped.
    start: float
    end: float
    shot: int  # From 1.


def pick_frames(video: Video, fps: float) -> Iterator[tuple[Span, av.VideoFrame]]:
    """The frames that are on screen at multiples of 1 / fps, and the first of any shot that has none of those."""
    with video.opened() as source:
        stream = picture_stream(source)

        def skip_unless_due(packet: av.Packet) -> None:
            if packet.stream is stream:
                time = video.time_of(packet)
                stream.cctx.skip_frame = "DEFAULT" if _is_due(time, time + 1.5 / video.rate, fps) else "NONREF"

        # No frame is built on these. In HEVC, those of another layer may be.
        frames = video.frames(source, skip_unless_due if stream.name == "h264" else None)
        yield from _picked(video.with_progress(_whole_at_cuts(frames, video), "Mapping"), fps)


def _is_due(start: float, end: float, fps: float) -> bool:
    return math.ceil((start - _ROUNDING) * fps) < (end - _ROUNDING) * fps


def _whole_at_cuts(frames: Iterable[Shown], video: Video) -> Iterator[Shown]:
    """Puts back the frames that were skipped before a cut, so that it is placed exactly."""
    cuts, last = Cuts(), None
    for shown in frames:
        is_cut = cuts.is_before(shown)
        if last and is_cut and shown.start - last.start > 1.5 / video.rate:
            with contextlib.closing(video.frames_from(last.start)) as again:
                for frame in again:
                    if (time := video.time_of(frame)) >= shown.start:
                        break
                    if time > last.start:
                        yield last._replace(end=time)
                        last = Shown(frame, time, shown.start)
        if last:
            yield last
        last = shown
    if last:
        yield last


def _picked(frames: Iterable[Shown], fps: float) -> Iterator[tuple[Span, av.VideoFrame]]:
    cuts, shot, since = Cuts(), 1, 0.0
    starts: list[float] = []  # Of the frames after the held one.
    opening: Shown | None = None
    held: Shown | None = None
    for shown in frames:
        if cuts.is_before(shown) and opening:
            yield _spanned(held or opening, since, shown.start, shot)
            opening, held, shot = None, None, shot + 1
        if not opening:
            opening, since = shown, shown.start
        starts.append(shown.start)
        if _is_due(shown.start, shown.end, fps):
            if held:
                border = starts[bisect.bisect_left(starts, (held.start + shown.start) / 2)]
                yield _spanned(held, since, border, shot)
                since = border
            held, starts = shown, []
    if opening:
        yield _spanned(held or opening, since, shown.end, shot)


def _spanned(shown: Shown, start: float, end: float, shot: int) -> tuple[Span, av.VideoFrame]:
    return Span(shown.start, start, end, shot), shown.frame
