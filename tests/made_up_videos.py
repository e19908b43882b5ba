"""Videos written with PyAV alone, and spherical metadata put in by hand, as its specification gives it."""

import struct
from fractions import Fraction

import av
import numpy as np
from PIL import Image

from sal360_jax.inference.predictor import Predictor

OPTIONS = {
    "libx264": {"crf": "12", "preset": "ultrafast"},
    "libx265": {"crf": "12", "preset": "ultrafast", "x265-params": "log-level=none"},
    "libvpx-vp9": {"crf": "12", "deadline": "realtime"},
    "libsvtav1": {"crf": "12", "preset": "12"},
}


class Redness(Predictor):
    """A model whose right answer is known. With `noise` each of its maps is wrong in a new way."""

    height = 64
    pure = predict_flat = None

    def __init__(self, noise=0.0):
        self.noise, self.random = noise, np.random.default_rng(0)

    def run(self, pixels):
        red = (pixels[..., 0].astype("f") - pixels[..., 1] - 40).clip(0) + 0.1
        return red + self.noise * self.random.uniform(0, 1, red.shape).astype("f")


def scene(seed, lon=0, lat=0, height=128):
    """A grey pattern, with a red spot that is fixed in it."""
    noise = np.random.default_rng(seed).integers(40, 200, (16, 32), np.uint8)
    grey = np.asarray(Image.fromarray(np.tile(noise, 3)).resize((6 * height, height), 3))[:, 2 * height : 4 * height]
    pixels = np.stack([grey] * 3, axis=-1)
    rows, columns = np.mgrid[:height, : 2 * height] + 0.5
    pixels[np.hypot((columns * 180 / height - lon) % 360 - 180, 90 - rows * 180 / height - lat) < 10] = (230, 20, 20)
    return pixels


def write_video(path, pictures, *, rate=10, ticks=None, codec="libx264", sound=None, tags=(), turn=0, **settings):
    """`ticks` are milliseconds. `sound` is a codec and a layout, each of whose channels has a tone of its own."""
    path.parent.mkdir(parents=True, exist_ok=True)
    ticks = ticks or [round(1000 * index / rate) for index in range(len(pictures))]
    options = OPTIONS.get(codec, {}) | settings.pop("options", {})
    muxing = settings.pop("muxing", {})
    with av.open(f"file:{path}", "w", container_options=muxing) as file:
        stream = file.add_stream(codec, rate, options)
        stream.cctx.height, stream.cctx.width = pictures[0].shape[:2]
        for name, value in ({"time_base": Fraction(1, 1000)} | settings).items():
            setattr(stream.cctx, name, value)
        stream.metadata.update(tags)
        if turn:
            stream.set_display_rotation(turn)
        if sound:
            track = file.add_stream(sound[0], 48000, layout=sound[1])
            times = np.arange(48 * ticks[-1] + 48000 // rate) / 48000
            tones = np.sin(2 * np.pi * 300 * np.arange(1, track.cctx.channels + 1)[:, None] * times) / 4
            frame = av.AudioFrame.from_ndarray(tones.astype("f"), "fltp", sound[1])
            frame.sample_rate, frame.pts = 48000, 0
            file.mux(track.encode(frame) + track.encode())
        for tick, picture in zip(ticks, pictures, strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), "rgb24")
            frame.pts, frame.time_base = tick, Fraction(1, 1000)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def box(kind, *parts):
    return struct.pack(">I", 8 + sum(map(len, parts))) + kind + b"".join(parts)


def version_2(stereo=0, pose=(0, 0, 0), crop=(0, 0, 0, 0), projection=None):
    """`crop` is top, bottom, left, right."""
    projection = projection or box(b"equi", struct.pack(">5I", 0, *(int(edge * 2**32) for edge in crop)))
    header = box(b"prhd", struct.pack(">4i", 0, *(angle << 16 for angle in pose)))
    return box(b"st3d", bytes([0, 0, 0, 0, stereo])) + box(
        b"sv3d", box(b"svhd", bytes(5)), box(b"proj", header, projection)
    )


def version_1(**fields):
    fields = {
        "Spherical": "true",
        "Stitched": "true",
        "StitchingSoftware": "x",
        "ProjectionType": "equirectangular",
    } | fields
    return "".join(f"<GSpherical:{key}>{value}</GSpherical:{key}>" for key, value in fields.items())


def inject(path, content, entry=b"avc1"):
    """Into an MP4 whose index is at its end. Text is version 1's, and bytes go into a sample entry."""
    data = bytearray(path.read_bytes())
    starts = [data.rindex(b"moov") - 4]
    if isinstance(content, str):
        content = box(b"uuid", bytes.fromhex("ffcc8263f8554a938814587a02521fdd"), content.encode())
        starts.append(data.index(b"trak", starts[0]) - 4)
    else:
        place = data.index(entry, starts[0])
        starts += [data.rindex(kind, 0, place + 4) - 4 for kind in (b"trak", b"mdia", b"minf", b"stbl", b"stsd", entry)]
    end = starts[-1] + int.from_bytes(data[starts[-1] : starts[-1] + 4])
    data[end:end] = content
    for start in starts:
        data[start : start + 4] = (int.from_bytes(data[start : start + 4]) + len(content)).to_bytes(4)
    path.write_bytes(data)
    return path


def decoded(path):
    with av.open(f"file:{path}") as file:
        frames = list(file.decode(video=0))
        return [frame.time for frame in frames], np.array([frame.to_ndarray(format="rgb24") for frame in frames])


def side_data(path):
    with av.open(f"file:{path}") as file:
        return file.streams.video[0].cctx.coded_side_data


def place_of(values):
    """The (lon, lat) of the middle of all that reaches half of the peak."""
    rows, columns = np.nonzero(values > values.max() / 2)
    lon = np.angle(np.exp(2j * np.pi * ((columns + 0.5) / values.shape[1] - 0.5)).mean(), deg=True)
    return np.array([lon, 90 - (rows.mean() + 0.5) * 180 / len(values)])
