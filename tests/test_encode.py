import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from helpers import write
from made_up_videos import Redness, box, decoded, inject, scene, side_data, version_1, write_video

import sal360_jax
from sal360_jax import InputError


def grainy(seed, lon):
    grain = np.random.default_rng(seed).normal(0, 8, (128, 256, 1))
    return (scene(seed, lon) + grain).clip(0, 255).astype("B")


@pytest.mark.parametrize(("codec", "pix_fmt"), [("h264", "yuv420p"), ("hevc", "yuv420p10le")])
def test_bits_follow_the_map_over_time(tmp_path, codec, pix_fmt):
    path = write_video(tmp_path / "a.mp4", [grainy(0, -90)] * 7 + [grainy(1, 90)] * 8, codec="libx265", pix_fmt=pix_fmt)
    errors, sizes = [], []
    for strength in (0, 1):
        sal360_jax.encode(path, tmp_path / "b.mp4", model=Redness(), strength=strength, codec=codec, crf=26)
        errors.append(np.square(decoded(tmp_path / "b.mp4")[1] - decoded(path)[1].astype(float)))
        sizes.append((tmp_path / "b.mp4").stat().st_size)
    left, right = (
        np.divide(*(each[:, 56:72, x - 8 : x + 8].mean(axis=(1, 2, 3)) for each in errors[::-1])) for x in (64, 192)
    )
    assert max(*left[:7], *right[7:]) < 0.7
    assert min(*right[:7], *left[7:]) > 1.1
    assert sizes[1] < sizes[0]


def sound_of(path):
    with av.open(path) as file:
        stream = file.streams.audio[0]
        packets = [packet for packet in file.demux(stream) if packet.size]
        frames = [frame for packet in packets for frame in packet.decode()]
        return (
            stream.cctx.name,
            [bytes(each) for each in packets],
            np.hstack([x.to_ndarray() for x in frames]),
            frames[0].time,
        )


def test_sound_timing_colour_and_metadata_are_kept(sal360, tmp_path):
    ticks, colour = (
        [0, 33, 100, 110, 900, 1000],
        {"colorspace": 9, "color_primaries": 9, "color_trc": 16, "color_range": 1},
    )
    light = "master-display=G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,1):max-cll=1000,400"
    path = write_video(
        tmp_path / "a.mp4",
        [scene(0)[:, :192]] * 6,
        ticks=ticks,
        codec="libx265",
        pix_fmt="yuv420p10le",
        sound=("aac", "4.0"),
        sample_aspect_ratio=Fraction(4, 3),
        options={"x265-params": f"log-level=none:{light}"},
        **colour,
    )
    ambisonic = box(b"SA3D", struct.pack(">BBIBB5I", 0, 0, 1, 0, 0, 4, 0, 1, 2, 3))
    inject(inject(path, ambisonic, b"mp4a"), xml := version_1(InitialViewHeadingDegrees=90))
    out = tmp_path / "b.mp4"
    assert sal360("encode", path, "--out", out, "--model=equator")[0] == 0

    assert decoded(out)[0] == pytest.approx(np.array(ticks) / 1000)
    assert sound_of(out)[:2] == sound_of(path)[:2]
    assert sound_of(out)[3] == sound_of(path)[3]
    content = out.read_bytes()
    assert (content.count(ambisonic), content.count(xml.encode())) == (1, 1)
    assert content.index(b"moov") < content.index(b"mdat")
    with av.open(out) as new, av.open(path) as old:
        assert new.duration == pytest.approx(old.duration, abs=2000)
        stream, frame, first = new.streams.video[0], next(new.decode(video=0)), next(old.decode(video=0))
        assert (stream.name, frame.format.name, stream.sample_aspect_ratio) == ("hevc", "yuv420p10le", Fraction(4, 3))
        assert {name: getattr(frame, name) for name in colour} == colour
        for kind in ("MASTERING_DISPLAY_METADATA", "CONTENT_LIGHT_LEVEL"):
            assert bytes(frame.side_data[kind]) == bytes(first.side_data[kind])
    assert "spherical" in side_data(out)


def test_other_sound_becomes_aac_with_each_channel_in_its_place(tmp_path):
    path = write_video(tmp_path / "a.mkv", [scene(0)] * 10, sound=("pcm_s16le", "quad"))
    sal360_jax.encode(path, tmp_path / "b.mp4", strength=0)
    name, _, samples, start = sound_of(tmp_path / "b.mp4")
    assert (name, start, samples.shape[1]) == ("aac", 0, pytest.approx(48000, abs=1024))
    assert np.abs(np.fft.rfft(samples[:, :48000])).argmax(axis=1).tolist() == [300, 600, 900, 1200]


def test_a_repeated_time_in_the_sound_does_no_harm(tmp_path):
    path = write_video(tmp_path / "a.mkv", [scene(0)] * 5, sound=("libopus", "stereo"))
    with av.open(path) as source, av.open(tmp_path / "b.mkv", "w") as target:
        streams = [target.add_stream_from_template(stream) for stream in source.streams]
        for packet in (packet for packet in source.demux() if packet.size):
            packet.pts = packet.dts = packet.pts // 40 * 40 if packet.stream_index else packet.pts
            packet.stream = streams[packet.stream_index]
            target.mux(packet)
    sal360_jax.encode(tmp_path / "b.mkv", tmp_path / "c.mp4", strength=0)
    assert sound_of(tmp_path / "c.mp4")[1] == sound_of(path)[1]


def test_sound_of_more_channels_than_aac_has_is_copied(tmp_path):
    path = write_video(tmp_path / "a.mov", [scene(0)] * 2, sound=("pcm_s16le", "hexadecagonal"))
    sal360_jax.encode(path, tmp_path / "b.mp4", strength=0)
    assert b"".join(sound_of(tmp_path / "b.mp4")[1]) == b"".join(sound_of(path)[1])


@pytest.mark.parametrize(
    ("size", "settings"),
    [
        ((128, 256), {"pix_fmt": "yuvj420p", "color_range": 2}),
        ((128, 256), {"pix_fmt": "yuvj422p", "color_range": 2}),
        ((128, 256), {"codec": "png", "pix_fmt": "rgb24"}),
        ((127, 255), {"pix_fmt": "yuv444p"}),
    ],
)
def test_levels_are_kept_in_every_pixel_format(tmp_path, size, settings):
    path = write_video(tmp_path / "a.mov", [np.full((*size, 3), (220, 40, 20), "B")] * 2, **settings)
    sal360_jax.encode(path, tmp_path / "b.mp4", model="equator", crf=10)
    assert decoded(tmp_path / "b.mp4")[1].mean(axis=(0, 1, 2)) == pytest.approx([220, 40, 20], abs=4)


def test_bad_settings_and_targets_are_named(tmp_path):
    path, own = write_video(tmp_path / "a.mp4", [scene(0)]), write(tmp_path / "own.mp4", "mine")
    for out, options, cause in [
        (path, {"overwrite": True}, "overwrite this input"),
        (own, {}, "no record of writing"),
        (tmp_path / "b.mkv", {}, "must end in .mp4"),
        (tmp_path / "b.mp4", {"crf": 99}, "crf must be"),
        (tmp_path / "b.mp4", {"strength": float("nan")}, "strength must be"),
        (tmp_path / "b.mp4", {"fps": 0}, "fps must be"),
        (tmp_path / "b.mp4", {"codec": "av1"}, "h264 or hevc"),
    ]:
        with pytest.raises(InputError, match=cause):
            sal360_jax.encode(path, out, model="equator", **options)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["a.mp4", "own.mp4"]
