"""Writes a video anew, as an MP4 that has its timing and sound and plays as 360°."""

import dataclasses
import struct
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Literal

import av
from av.container import InputContainer, OutputContainer
from av.sidedata.sidedata import Type as SideData
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from sal360_jax.data_pipeline.errors import InputError, counted, remark, require
from sal360_jax.data_pipeline.video.boxes import Extras, add_extras, box, find_box, read_extras
from sal360_jax.data_pipeline.video.reading import Shown, Video, picture_stream
from sal360_jax.data_pipeline.video.sound import SoundTrack
from sal360_jax.data_pipeline.video.spherical import Sphere, spherical_boxes

ENCODERS: dict[str, Literal["libx264", "libx265"]] = {"h264": "libx264", "hevc": "libx265"}
_BT709 = 1  # Its matrix, primaries and transfer function each have this number.


@dataclasses.dataclass(frozen=True)
class Encoding:
    """Of the new pictures."""

    like: av.VideoFrame  # Gives their size, format and colour.
    sphere: Sphere
    codec: str = "h264"
    crf: float = 23
    preset: str = "medium"
    pixel_aspect: Fraction = Fraction(1)
    source: av.VideoFrame | None = None  # If its rotation and HDR metadata still hold.

    @classmethod
    def of(cls, video: Video, codec: str | None, crf: float) -> "Encoding":
        """As like the video's own as players allow."""
        is_bottom_top = video.sphere.is_right_eye_first and video.framing.eyes == (2, 1)
        require(not is_bottom_top, f"{video.path}: its right eye is on top, which an MP4 cannot say; swap the eyes")
        first, is_deep = video.first, video.first.format.components[0].bits > 8
        like = av.VideoFrame(
            first.width + first.width % 2, first.height + first.height % 2, "yuv420p" + "10le" * is_deep
        )
        like.colorspace = _BT709 if first.format.is_rgb else first.colorspace
        like.color_range = ColorRange.MPEG if first.format.is_rgb else first.color_range
        like.color_primaries, like.color_trc = first.color_primaries, first.color_trc
        with video.opened() as source:
            aspect = picture_stream(source).sample_aspect_ratio
        # Few players decode H.264 of ten bits.
        codec = codec or ("hevc" if is_deep else "h264")
        return cls(
            like,
            video.sphere,
            codec,
            crf,
            pixel_aspect=Fraction(aspect.num or 1, aspect.num and aspect.den or 1),
            source=first,
        )

    @classmethod
    def of_drawings(cls, video: Video, height: int) -> "Encoding":
        """For new pictures of its whole sphere, in BT.709."""
        like = av.VideoFrame(2 * height, height, "yuv420p")
        like.colorspace = like.color_primaries = like.color_trc = _BT709
        like.color_range = ColorRange.MPEG
        return cls(like, video.sphere.unpacked(), preset="veryfast")

    def conform(self, frame: av.VideoFrame, scaler: VideoReformatter) -> av.VideoFrame:
        like = self.like
        if (frame.width, frame.height, frame.format.name) == (like.width, like.height, like.format.name):
            return frame
        if frame.format.is_rgb:
            colour = {"dst_colorspace": Colorspace.ITU709, "dst_color_range": like.color_range}
        else:
            colour = {"src_color_range": like.color_range, "dst_color_range": like.color_range}
        return scaler.reformat(frame, like.width, like.height, like.format.name, interpolation="BICUBIC", **colour)


def rewrite(
    video: Video,
    path: Path,
    encoding: Encoding,
    redraw: Callable[[Iterator[Shown]], Iterator[tuple[Shown, av.VideoFrame]]],
) -> None:
    """`redraw` pairs each frame with the one to encode in its place, which conforms to `encoding`."""
    try:
        with (
            video.opened() as source,
            av.open(f"file:{path.absolute()}", "w", "mp4", container_options={"movflags": "+faststart"}) as target,
        ):
            earlier = max(source.start_time or 0, 0) / av.time_base
            stream = _add_pictures(target, source, encoding, video.rate)
            sounds = {sound.index: SoundTrack(sound, target, earlier, video.path) for sound in source.streams.audio}
            _remark_on_other_tracks(source, len(sounds), video.path)
            extras = _picture_boxes(encoding), _sound_boxes(video)
            stream.metadata["handler_name"] = "VideoHandler" + " " * (len(extras[0]) + sum(map(len, extras[1])))
            target.metadata.update(source.metadata)

            def add_sound(packet: av.Packet) -> None:
                if packet.stream_index in sounds:
                    sounds[packet.stream_index].add(packet)

            time_base = picture_stream(source).time_base
            for shown, frame in redraw(video.with_progress(video.frames(source, add_sound), "Encoding")):
                frame.pts, frame.time_base = (shown.frame.pts or 0) - round(earlier / float(time_base)), time_base
                frame.duration, frame.pict_type = round((shown.end - shown.start) / float(time_base)), 0
                target.mux(stream.encode(frame))
            target.mux(stream.encode())
            for sound in sounds.values():
                sound.finish()
    except av.FFmpegError as error:
        require(not isinstance(error, OSError), f"{path.parent}: {error.strerror}")
        raise InputError(
            f"{video.path}: its pictures or sound could not be put in an MP4 of {encoding.codec} ({error.strerror})"
        ) from None
    add_extras(path, *extras)


def _add_pictures(target: OutputContainer, source: InputContainer, encoding: Encoding, rate: float) -> av.VideoStream:
    options = {"crf": str(encoding.crf), "preset": encoding.preset}
    options |= {"x265-params": "log-level=none"} if encoding.codec == "hevc" else {}
    stream = target.add_stream(ENCODERS[encoding.codec], Fraction(rate).limit_denominator(1001), options)
    encoder, like = stream.cctx, encoding.like
    encoder.width, encoder.height, encoder.pix_fmt = like.width, like.height, like.format.name
    for name in ("colorspace", "color_range", "color_primaries", "color_trc"):
        setattr(encoder, name, getattr(like, name))
    encoder.sample_aspect_ratio = encoding.pixel_aspect
    encoder.time_base = stream.time_base = picture_stream(source).time_base
    encoder.thread_type = "AUTO"  # Threads by slices alone would cost bits.
    encoder.flags |= av.codec.context.Flags.frame_duration
    if encoding.codec == "hevc":
        encoder.codec_tag = "hvc1"  # Apple's players take no other.
    if encoding.source:
        encoder.chroma_sample_location = encoding.source.chroma_location
        if encoding.source.rotation:
            stream.set_display_rotation(encoding.source.rotation)
    return stream


def _remark_on_other_tracks(source: InputContainer, sounds: int, name: Path) -> None:
    if others := len(source.streams) - 1 - sounds:
        remark(f"{name}: the new video leaves out {counted(others, 'other track')}, such as subtitles or sensor data.")


def _picture_boxes(encoding: Encoding) -> Extras:
    extras, side_data = spherical_boxes(encoding.sphere), dict(encoding.source.side_data) if encoding.source else {}
    light = b""
    if display := side_data.get(SideData.MASTERING_DISPLAY_METADATA):
        numbers = struct.unpack_from("=20i", bytes(display))  # Fractions: red, green, blue, white; darkest, brightest.
        values = [top / (bottom or 1) for top, bottom in zip(numbers[::2], numbers[1::2], strict=True)]
        colours = [round(values[index] * 50000) % 2**16 for index in (2, 3, 4, 5, 0, 1, 6, 7)]
        light += box(
            b"mdcv", struct.pack(">8H2I", *colours, *(round(values[index] * 10000) % 2**32 for index in (9, 8)))
        )
    if levels := side_data.get(SideData.CONTENT_LIGHT_LEVEL):
        light += box(
            b"clli", struct.pack(">2H", *(min(level, 65535) for level in struct.unpack_from("=2I", bytes(levels))))
        )
    return Extras(extras.in_description + light, extras.in_track)


def _sound_boxes(video: Video) -> list[Extras]:
    """SA3D marks sound that turns with the head."""
    return [Extras(find_box(track.in_description, b"SA3D")) for track in read_extras(video.path, b"soun")]
