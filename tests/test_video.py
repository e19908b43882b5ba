import http.server
import json
import signal
import threading
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
from helpers import SHARED, needs_shared, run_python, save, write
from made_up_videos import Redness, box, decoded, inject, place_of, scene, side_data, version_1, version_2, write_video
from PIL import Image
from scipy.ndimage import maximum_filter

import sal360_jax
from sal360_jax import InputError
from sal360_jax.data_pipeline.video.reading import Video
from sal360_jax.inference.regions import quantiser_offsets

SPOT = scene(0, 60, 20)


def maps_of(path, model=None, **options):
    return list((model or Redness()).predict_video(path, **{"size": (256, 128)} | options))


@pytest.fixture
def predict(sal360, monkeypatch, tmp_path):
    monkeypatch.setattr("sal360_jax.cli.predict.load", lambda *_, **__: Redness())
    return lambda *arguments: sal360("predict", *arguments, "--out", tmp_path / "out", "--size=256")


def listing(tmp_path, name):
    return json.loads((tmp_path / "out" / name).read_text())


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("a.mp4", {}),
        ("a: b%d.MOV", {"codec": "libx265", "pix_fmt": "yuv420p10le"}),
        ("a.mov", {"codec": "prores", "pix_fmt": "yuv422p10le"}),
        ("a.webm", {"codec": "libvpx-vp9", "sound": ("libopus", "stereo")}),
        ("a.mkv", {"codec": "libsvtav1"}),
    ],
)
def test_every_container_and_codec_gives_the_pictures_map(tmp_path, name, settings):
    maps = maps_of(write_video(tmp_path / name, [SPOT] * 12, **settings))
    assert [(each.time, each.shot) for each in maps] == [(0, 1), (0.5, 1), (1, 1)]
    assert [each.start for each in maps] + [maps[-1].end] == pytest.approx([0, 0.3, 0.8, 1.2])
    for each in maps:
        assert np.abs(each.saliency - Redness().predict(SPOT, size=256)).mean() < 0.002


def test_a_frame_that_is_held_long_is_mapped_once(tmp_path):
    path = write_video(tmp_path / "a.mkv", [SPOT] * 7, ticks=[5000, 5100, 5200, 8000, 8450, 8550, 8600])
    spans = [(each.time, each.start) for each in maps_of(path)]
    assert spans == pytest.approx(np.array([(0, 0), (0.2, 0.1), (3, 3), (3.45, 3.45)]))
    assert len(maps_of(path, fps=240)) == 7


def resized(pixels, size):
    return np.asarray(Image.fromarray(pixels).resize(size))


OTHER_EYE = scene(1, -100, -30)
VR180 = {"FullPanoWidthPixels": 512, "FullPanoHeightPixels": 256, "CroppedAreaLeftPixels": 128}
VR180 |= {"CroppedAreaImageWidthPixels": 256, "CroppedAreaImageHeightPixels": 256, "CroppedAreaTopPixels": 0}
LAYOUTS = {
    "wide pixels": (resized(SPOT, (192, 128)), {"sample_aspect_ratio": Fraction(4, 3)}, None),
    "stored on its side": (np.rot90(SPOT, -1), {"turn": 90}, None),
    "upside down": (np.rot90(SPOT, 2), {"turn": 180}, None),
    "squeezed, and tagged": (resized(SPOT, (256, 144)), {}, version_2()),
    "top-bottom": (np.vstack([SPOT, OTHER_EYE]), {}, version_2(stereo=1)),
    "left-right": (np.hstack([SPOT, OTHER_EYE]), {}, version_2(stereo=2)),
    "right-left": (np.hstack([SPOT, OTHER_EYE]), {}, version_2(stereo=4)),
    "cropped": (SPOT[32:, 128:224], {}, version_2(crop=(0.25, 0, 0.5, 0.125))),
    "posed": (SPOT, {}, version_2(pose=(30, 20, -121))),
    "version 1": (np.vstack([SPOT, OTHER_EYE]), {}, version_1(StereoMode="top-bottom", InitialViewPitchDegrees=40)),
    "version 1 of VR180": (
        np.hstack([SPOT[:, 64:192], OTHER_EYE[:, :128]]),
        {},
        version_1(StereoMode="left-right", **VR180),
    ),
    "Matroska's tag": (
        np.vstack([SPOT, OTHER_EYE]),
        {"tags": {"spherical-video": version_1(StereoMode="top-bottom")}},
        None,
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_spot_is_found_drawn_and_kept_sharp_in_every_layout(predict, tmp_path, layout):
    pixels, settings, metadata = LAYOUTS[layout]
    path = write_video(tmp_path / ("a.mkv" if "tags" in settings else "a.mp4"), [pixels] * 2, **settings)
    path = inject(path, metadata) if metadata else path
    assert predict(path, "--overlay", "--viewports=1")[0] == 0
    saliency = np.asarray(Image.open(tmp_path / "out/a/000000.png"))
    assert place_of(saliency) == pytest.approx([60, 20], abs=1.5)
    (view,) = listing(tmp_path, "a.viewports.json")["shots"][0]["viewports"]
    assert (view["yaw"], view["pitch"]) == pytest.approx(
        (60, 20), abs=7 if "180" in layout else 3
    )  # It shuns the edge.

    drawn = resized(decoded(tmp_path / "out/a.overlay.mp4")[1][0], (256, 128)).astype(float)
    assert place_of(drawn[..., 0] - drawn[..., 2]) == pytest.approx([60, 20], abs=2)
    assert np.abs(drawn - 0.8 * SPOT)[80:120, 132:190].mean() < 6
    own, theirs = side_data(tmp_path / "out/a.overlay.mp4"), side_data(path)
    assert own["spherical"] == (theirs["spherical"] if layout == "posed" else bytes(36))

    sal360_jax.encode(path, tmp_path / "b.mp4", model=Redness(), crf=36)
    assert place_of(maps_of(tmp_path / "b.mp4")[0].saliency) == pytest.approx([60, 20], abs=1.5)
    if isinstance(metadata, bytes):
        assert side_data(tmp_path / "b.mp4") == theirs
        assert metadata[:13] in (tmp_path / "b.mp4").read_bytes()
    offsets = quantiser_offsets(saliency / 65535, Video(path), 4, 1)
    is_spot = (pixels[..., 0] > pixels[..., 1] + 50)[2::4, 2::4]
    assert offsets[is_spot].min() == offsets.min() < -6 < 0 < np.median(offsets)


def test_a_pose_levels_the_frame_as_a_pictures_does(tmp_path):
    path, seen = inject(write_video(tmp_path / "a.mp4", [scene(0, 90, 0)]), version_2(pose=(50, 0, 30))), []
    model = Redness()
    model.run = lambda pixels: seen.append(Redness().run(pixels)) or seen[-1]
    maps_of(path, model)
    # A positive roll tilts the front of the sphere to the viewer's right, so its right side goes down.
    assert place_of(seen[0][0]) == pytest.approx([90, -30], abs=2)


def test_maps_turn_with_the_scene_and_flicker_less_than_the_model(tmp_path):
    path = write_video(tmp_path / "a.mp4", [np.roll(SPOT, 3 * index, axis=1) for index in range(40)])
    maps = maps_of(path)
    for index, each in enumerate(maps):
        alone = Redness().predict(np.roll(SPOT, 15 * index, axis=1), size=256)
        assert each.shot == 1
        assert np.abs(each.saliency - alone).sum() < 0.2 * alone.sum()
    noisy = Redness(noise=40)
    steady = np.array([each.saliency[100:] / each.saliency.mean() for each in maps_of(path, noisy)])
    single = np.array([(each := noisy.predict(SPOT, size=256))[100:] / each.mean() for _ in maps])
    assert np.diff(steady, axis=0).std() < 0.6 * np.diff(single, axis=0).std()


def test_a_moving_subject_leaves_no_trail(tmp_path):
    maps = maps_of(write_video(tmp_path / "a.mp4", [scene(0, 6 * index - 60) for index in range(20)]))
    for index, each in enumerate(maps):
        alone = Redness().predict(scene(0, 30 * index - 60), size=256)
        assert each.shot == 1
        assert each.saliency[maximum_filter(alone, 7) < 0.01].max() < 0.1


def test_nothing_crosses_a_cut(predict, tmp_path):
    pictures = [SPOT] * 7 + [OTHER_EYE] * 2 + [np.roll(SPOT, 128, axis=1)] * 11
    places = [(60, 20)] * 7 + [(-100, -30)] * 2 + [(-120, 20)] * 11
    status, out, _ = predict(write_video(tmp_path / "a.mp4", pictures), "--overlay", "--viewports=1", "--tiles=4x2")
    assert (status, out.split()[:3]) == (0, ["Wrote", "5", "maps"])
    frames = listing(tmp_path, "a.frames.json")["frames"]
    assert [(each["time"], each["shot"]) for each in frames] == [(0, 1), (0.5, 1), (0.7, 2), (1, 3), (1.5, 3)]
    for each in frames:
        alone = Redness().predict(pictures[round(10 * each["time"])], size=256)
        assert np.asarray(Image.open(tmp_path / "out" / each["map"]))[maximum_filter(alone, 7) < 0.01].max() < 100
    times, drawn = decoded(tmp_path / "out/a.overlay.mp4")
    assert times == pytest.approx(np.arange(20) / 10)
    assert [place_of(each[..., 0] - each[..., 2].astype(float)) for each in drawn] == pytest.approx(
        np.array(places), abs=2
    )
    shots = listing(tmp_path, "a.viewports.json")["shots"]
    found = [(shot["start"], shot["end"], shot["viewports"][0]["yaw"]) for shot in shots]
    assert found == pytest.approx(np.array([(0, 0.7, 60), (0.7, 0.9, -100), (0.9, 2, -120)]), abs=0.01, rel=0.04)
    for shot in shots:
        assert Image.open(tmp_path / "out" / shot["viewports"][0]["thumbnail"]).getpixel((512, 365))[1] < 60
    first, second = listing(tmp_path, "a.tiles.json")["segments"]
    assert (first["start"], first["end"], second["end"]) == (0, 1, 2)
    assert np.array(first["attention"]) == pytest.approx(np.array([[0.1, 0, 0.7, 0], [0.17, 0, 0, 0]]), abs=0.07)


def test_a_fade_through_black_ends_a_shot_and_a_flash_does_not(tmp_path):
    dimming = np.linspace(1, 0, 15) ** 1.5
    pictures = [SPOT * 1.0] * 5 + [SPOT + 50.0] + [SPOT * x for x in dimming] + [OTHER_EYE * x for x in dimming[::-1]]
    maps = maps_of(write_video(tmp_path / "a.mp4", [each.clip(0, 255).astype("B") for each in pictures]))
    assert [each.shot for each in maps[:4]] == [1] * 4
    assert maps[-3].shot == maps[-1].shot > 1


@pytest.mark.parametrize("cut", [17, 18, 19, 20])
def test_frames_that_are_skipped_move_neither_a_map_nor_a_cut(tmp_path, cut):
    pictures = [np.roll(SPOT if index < cut else OTHER_EYE, index, axis=1) for index in range(50)]
    options = {"x264-params": "bframes=3:b-adapt=0:scenecut=0:keyint=30"}
    maps = maps_of(write_video(tmp_path / "a.mp4", pictures, rate=25, options=options))
    assert [(each.time, each.shot) for each in maps] == [(0, 1), (0.48, 1), (1, 2), (1.48, 2)]
    assert (maps[1].end, maps[2].start, maps[3].end) == pytest.approx((cut / 25, cut / 25, 2))


def test_slides_are_shots_and_repeated_frames_are_not(tmp_path):
    slides = write_video(tmp_path / "a.mp4", [scene(seed) for seed in range(5)], rate=1)
    assert [each.shot for each in maps_of(slides)] == [1, 2, 3, 4, 5]
    jerky = write_video(tmp_path / "b.mp4", [np.roll(SPOT, index // 6 * 8, axis=1) for index in range(36)], rate=30)
    assert {each.shot for each in maps_of(jerky)} == {1}


def test_a_video_ends_when_it_says_though_its_frames_are_stored_out_of_order(tmp_path):
    ticks = [*range(0, 700, 40), 5680, 5720]
    path = write_video(tmp_path / "a.mp4", [SPOT] * 20, rate=25, ticks=ticks, options={"preset": "medium"})
    assert maps_of(path)[-1].end == pytest.approx(5.76, abs=0.05)


def test_maps_can_lie_beside_their_video(sal360, tmp_path):
    save(SPOT, tmp_path / "a.jpg")
    write_video(tmp_path / "a.mp4", [SPOT])
    assert sal360("predict", tmp_path, "--out", tmp_path, "--model=equator")[0] == 0
    assert (tmp_path / json.loads((tmp_path / "a.mp4.frames.json").read_text())["frames"][0]["map"]).is_file()


def test_memory_does_not_grow_with_length(tmp_path):
    def peak(count):
        path = write_video(tmp_path / f"{count}.mp4", [SPOT] * count, rate=2)
        tracemalloc.start()
        assert sum(1 for _ in Redness().predict_video(path, size=64)) == count
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    short = peak(50)
    assert peak(200) < 1.5 * short


def fisheyes():
    rows, columns = np.mgrid[:128, :256]
    return SPOT * (np.hypot(rows - 64, columns % 128 - 64) < 62)[..., None].astype("B")


@pytest.mark.parametrize(
    ("pixels", "metadata", "cause"),
    [
        (resized(SPOT, (256, 144)), None, "taken for a flat video"),
        (resized(SPOT, (192, 128)), None, "if it is a cube map"),
        (SPOT, version_2(projection=box(b"cbmp", bytes(12))), "is a cube map"),
        (SPOT, version_2(projection=box(b"mshp", bytes(20))), "a mesh"),
        (SPOT, version_1(ProjectionType="cubemap"), "'cubemap'"),
        (fisheyes(), None, "fisheye circles"),
        (fisheyes(), version_2(), "fisheye circles"),
        (resized(SPOT, (256, 144)), version_2(stereo=2)[:13], "taken for a flat video"),
    ],
    ids=range(8),
)
def test_what_is_no_panorama_is_refused_with_the_reason(sal360, predict, tmp_path, pixels, metadata, cause):
    path = write_video(tmp_path / "a.mp4", [pixels] * 3)
    path = inject(path, metadata) if metadata else path
    for status, _, said in (predict(path), sal360("encode", path, "--out", tmp_path / "out/b.mp4")):
        assert (status, "a.mp4" in said, cause in said) == (1, True, True)
    assert not (tmp_path / "out").exists()
    assert predict(path, "--projection=equirectangular")[0] == 0


@pytest.mark.parametrize(
    ("name", "muxing"),
    [
        ("a.mp4", {"movflags": "faststart"}),
        ("a.mp4", {"movflags": "frag_keyframe"}),
        ("a.mkv", {}),
        ("a.mkv", {"live": "1"}),
    ],
)
def test_a_file_that_is_cut_short_keeps_its_maps(sal360, predict, tmp_path, name, muxing):
    pictures = [np.roll(SPOT, index, axis=1) for index in range(40)]
    path = write_video(tmp_path / name, pictures, muxing=muxing, gop_size=5)
    assert predict(path)[0] == 0
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    status, _, said = predict(path, "--tiles=2x1", "--overlay")
    assert (status, f"{name}: is cut short" in said) == (1, True)
    frames = listing(tmp_path, "a.frames.json")["frames"]
    assert 4 <= len(frames) <= 6
    assert sorted(f"a/{each.name}" for each in (tmp_path / "out/a").glob("*.png")) == [each["map"] for each in frames]
    made = []
    with pytest.raises(InputError, match="cut short"):
        made.extend(Redness().predict_video(path))
    assert len(made) == len(frames)
    for strength in (0, 1):
        assert sal360("encode", path, "--out", tmp_path / "b/b.mp4", "--model=equator", "--strength", strength)[0] == 1
        assert not list(tmp_path.glob("b/*"))


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_spoilt_bytes_give_maps_or_a_message(tmp_path):
    random = np.random.default_rng(0)
    for name in ("a.mp4", "a.mkv"):
        path = write_video(tmp_path / name, [SPOT[::2, ::2]] * 6, sound=("aac", "mono"))
        whole = np.frombuffer((inject(path, version_2()) if name == "a.mp4" else path).read_bytes(), np.uint8)
        outcomes = set()
        for _ in range(25):
            spoilt = whole.copy()
            spoilt[random.integers(-900, 700, 6)] = random.integers(0, 256, 6)
            try:
                sal360_jax.encode(write(path, spoilt.tobytes()), tmp_path / "b.mp4", model="equator")
                outcomes.add("written")
            except InputError as error:
                outcomes.add(str(error).split(": ")[0])
        assert outcomes == {"written", str(path)}


def test_no_name_or_playlist_fetches_anything(predict, tmp_path):
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url, other = f"http://127.0.0.1:{server.server_port}/a.ts", write_video(tmp_path / "other.mp4", [SPOT])
        playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}\n#EXT-X-ENDLIST\n"
        for name, text in [
            ("a.m3u8", playlist),
            ("b.mp4", playlist),
            ("c.mp4", f"ffconcat version 1.0\nfile {other.name}\n"),
        ]:
            status, _, said = predict(write(tmp_path / name, text))
            assert (status, "not a readable MP4" in said) == (1, True)
        for name in (url, f"async:{url}", f"concat:{other}"):
            with pytest.raises(InputError, match="only local files|no such file"):
                maps_of(name)
        server.shutdown()
    assert not asked


def test_a_video_changes_no_pictures_name_and_replaces_no_file_of_the_users(predict, tmp_path):
    for name in ("a.jpg", "b/000000.jpg"):
        save(SPOT, tmp_path / "in" / name)
    for name in ("a.mp4", "b.mp4", "c.mp4"):
        write_video(tmp_path / "in" / name, [SPOT])
    own = write(tmp_path / "out/c/000007.png", "mine")
    status, _, said = predict(tmp_path / "in")
    assert (status, str(own) in said, own.read_text()) == (1, True, "mine")
    written = sorted(path.relative_to(tmp_path / "out").as_posix() for path in (tmp_path / "out").rglob("*.png"))
    assert written == ["a.mp4/000000.png", "a.png", "b.mp4/000000.png", "b/000000.png", "c/000007.png"]
    assert predict(tmp_path / "in", "--overwrite")[0] == 0
    assert own.read_text() == "mine"


def test_ctrl_c_leaves_the_maps_and_no_half_written_video(sal360, predict, monkeypatch, tmp_path):
    path, run, calls = write_video(tmp_path / "a.mp4", [SPOT] * 60), Redness.run, []

    def interrupted(self, pixels):
        calls.append(1)
        if len(calls) % 8 == 0:
            signal.raise_signal(signal.SIGTERM if len(calls) == 24 else signal.SIGINT)
        return run(self, pixels)

    assert predict(path)[0] == 0
    monkeypatch.setattr(Redness, "run", interrupted)
    monkeypatch.setattr("sal360_jax.inference.encoding.load", lambda _: Redness())
    threads = threading.active_count()
    assert predict(path, "--overlay")[0] == sal360("encode", path, "--out", tmp_path / "out/b.mp4")[0] == 130
    with pytest.raises(SystemExit, match="143"):
        sal360("encode", path, "--out", tmp_path / "out/b.mp4")
    assert len(list(tmp_path.glob("out/a/*.png"))) == 12
    assert sorted(each.name for each in (tmp_path / "out").iterdir()) == [".sal360-outputs", "a", "a.frames.json"]
    assert len(listing(tmp_path, "a.frames.json")["frames"]) == 4
    assert threading.active_count() <= threads + 1  # tqdm keeps one.


def test_without_the_extra_pictures_work_and_videos_say_what_to_install(tmp_path):
    save(SPOT, tmp_path / "in/a.jpg")
    path = write_video(tmp_path / "in/b.mp4", [SPOT])
    code = """import sys; sys.modules["av"] = None; sys.stderr = sys.stdout
from sal360_jax.cli.main import main
folder, video, out = sys.argv[1:]
commands = [["predict", folder], ["predict", video], ["encode", video]]
print([main([*words, "--model=equator", "--out", out]) for words in commands])
"""
    said = run_python(code, tmp_path / "in", path, tmp_path / "out")
    assert (said.count(".[video]"), said.splitlines()[-1]) == (3, "[0, 1, 1]")


@needs_shared
def test_a_real_clip_is_one_whole_shot():
    maps = maps_of(SHARED / "clips/tunnel.webm", size="input", fps=0.5)
    assert [(each.time, each.shot, each.saliency.shape) for each in maps] == [
        (t, 1, (1080, 2160)) for t in (0, 2, 4, 6)
    ]
