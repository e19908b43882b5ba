import hashlib
import itertools
import json
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
from helpers import MRGAN, SAVED, VFNET, correlation, direction, save, smooth_picture, sphere_directions, write
from PIL import Image

import sal360_jax
from sal360_jax.data_pipeline import files
from sal360_jax.data_pipeline.outputs import LEDGER
from sal360_jax.geometry import sphere
from sal360_jax.inference import pretrained
from sal360_jax.inference.viewports import FIELD_OF_VIEW, best_viewports
from sal360_jax.models.architectures import VFNetArchitecture
from sal360_jax.registry import Published


def listing(folder):
    return sorted(
        path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file() and path.name != LEDGER
    )


@pytest.mark.parametrize("network", [VFNET, MRGAN])
def test_paths_pictures_and_arrays_give_one_map(tmp_path, network):
    model, picture = sal360_jax.load(SAVED[network]), smooth_picture(0)
    saliency = model.predict(save(picture, tmp_path / "a.png"))
    assert (saliency.shape, saliency.dtype, saliency.max()) == ((512, 1024), np.float32, 1)
    model.batch_size = 3
    first, other, second, alone = model.predict_many([picture, smooth_picture(1), np.asarray(picture), picture])
    np.testing.assert_allclose([first, second, alone], [saliency] * 3, atol=1e-5)
    assert np.abs(other - saliency).max() > 1e-3


def test_predict_many_is_lazy():
    endless = itertools.repeat(smooth_picture(0))
    assert next(sal360_jax.load("equator").predict_many(endless, size="input")).shape == (128, 256)


def test_the_number_of_stages_can_change():
    maps = [sal360_jax.load(SAVED[MRGAN], views=6, stages=n).predict(smooth_picture(0)) for n in (None, 2, 5)]
    assert np.array_equal(maps[0], maps[1]) and not np.allclose(maps[0], maps[2])


def test_the_formats_hold_the_same_map(sal360, tmp_path):
    source = save(smooth_picture(0), tmp_path / "a.jpg")
    for ending in ("png", "npy", "bin"):
        assert (
            sal360(
                "predict", source, "--out", tmp_path, "--model", SAVED[VFNET], "--format", ending, "--size", "input"
            )[0]
            == 0
        )
    expected = sal360_jax.load(SAVED[VFNET]).predict(source, size=(256, 128))
    np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), expected)
    np.testing.assert_allclose(np.asarray(Image.open(tmp_path / "a.png")) / 65535, expected, atol=1e-5)
    np.testing.assert_allclose(np.fromfile(tmp_path / "a.bin", "<f4"), expected.ravel() / expected.sum(), rtol=1e-5)


def test_bad_pictures_are_named_and_the_rest_go_on(sal360, tmp_path):
    good = save(smooth_picture(0), tmp_path / "in" / "sub folder" / "café.JPG")
    write(tmp_path / "in" / "phone.heic", "ftypheic")
    write(tmp_path / "in" / "walk.MP4", "ftypmp42")
    write(tmp_path / "in" / "notes.txt", "")
    write(tmp_path / "in" / "cut.jpg", good.read_bytes()[:900])
    save(smooth_picture(0, (160, 120)), tmp_path / "in" / "flat.png")
    status, _, errors = sal360(
        "predict", tmp_path / "in", tmp_path / "gone.jpg", "--out", tmp_path / "out", "--model", "equator"
    )
    assert status == 1
    assert all(
        text in errors
        for text in (
            "phone.heic: not a readable",
            "cut.jpg: damaged",
            "walk.MP4: not a readable MP4",
            "such as notes.txt",
            "flat.png: 160×120 is not a 2:1",
            "gone.jpg: no such",
        )
    )
    assert listing(tmp_path / "out") == ["sub folder/café.png"]


def test_pictures_that_share_a_stem_get_outputs_of_their_own(sal360, tmp_path):
    sources = [save(smooth_picture(0), tmp_path / name) for name in ("x/a.jpg", "x/A.tif", "x/b.jpg", "y/b.jpg")]
    assert sal360("predict", *sources, sources[0], "--out", tmp_path / "out", "--model", "equator")[0] == 0
    assert listing(tmp_path / "out") == ["A.tif.png", "a.jpg.png", "x/b.jpg.png", "y/b.jpg.png"]


@pytest.mark.parametrize("given", ["a.png", "a.jpg"])
def test_no_output_replaces_a_users_picture(sal360, tmp_path, given):
    save(smooth_picture(0), tmp_path / "a.jpg")
    original = save(smooth_picture(1), tmp_path / "a.png").read_bytes()
    status, _, errors = sal360("predict", tmp_path / given, "--out", tmp_path, "--model", "equator")
    assert status == 1 and "would overwrite" in errors
    assert (tmp_path / "a.png").read_bytes() == original


@pytest.mark.parametrize("ending", ["png", "npy"])
def test_no_prediction_replaces_a_true_map(sal360, tmp_path, ending):
    options = ["--out", tmp_path / "maps", "--format", ending]
    assert sal360("density", write(tmp_path / "fixations" / "a.csv", "lon,lat\n0,0\n"), *options)[0] == 0
    truth = (tmp_path / "maps" / f"a.{ending}").read_bytes()
    assert (
        sal360("predict", save(smooth_picture(0), tmp_path / "images" / "a.jpg"), "--model", "equator", *options)[0]
        == 1
    )
    assert (tmp_path / "maps" / f"a.{ending}").read_bytes() == truth


def test_a_second_run_does_not_read_its_own_outputs(sal360, tmp_path):
    save(smooth_picture(0), tmp_path / "a.jpg")
    for _ in range(2):
        assert (
            sal360("predict", tmp_path, "--out", tmp_path, "--model", "equator", "--overlay", "--viewports", 1)[0] == 0
        )
    assert listing(tmp_path) == ["a.jpg", "a.overlay.jpg", "a.png", "a.view1.jpg", "a.viewports.json"]
    (view,) = json.loads((tmp_path / "a.viewports.json").read_text())["viewports"]
    assert (view["pitch"], view["thumbnail"]) == (0, "a.view1.jpg")


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def half_write(path, content):
        with path.open("wb") as file:
            file.write(content[:1])
        raise OSError(28, "No space left on device")

    write(tmp_path / "a.png", "old")
    monkeypatch.setattr(files.Path, "write_bytes", half_write)
    with pytest.raises(OSError, match="a.png"):
        files.write_whole(tmp_path / "a.png", b"new")
    assert listing(tmp_path) == ["a.png"] and (tmp_path / "a.png").read_text() == "old"


def test_viewports_centre_on_the_subjects():
    subjects = [(178, 20, 0.6), (-60, -30, 0.3), (50, 0, 0.1)]
    rays = sphere_directions(128)
    saliency = sum(share * np.exp(200 * (rays @ direction(*np.radians(place)) - 1)) for *place, share in subjects)
    np.testing.assert_allclose(best_viewports(saliency, 3), subjects, atol=0.02)


def test_a_level_view_wins_over_one_that_holds_a_little_more():
    rays = sphere_directions(128)
    spots = [(-90, 40, 1.1), (90, 0, 1)]
    saliency = sum(share * np.exp(200 * (rays @ direction(*np.radians(place)) - 1)) for *place, share in spots)
    assert [view[:2] for view in best_viewports(saliency, 2)] == [(90, 0), (-90, 40)]


@pytest.mark.parametrize("seed", range(3))
def test_viewports_never_overlap(seed):
    views = best_viewports(np.asarray(smooth_picture(seed).convert("L"), float) ** 3, 12)
    rays, half = sphere_directions(360), np.tan(np.radians(FIELD_OF_VIEW) / 2)
    seen = [rays @ sphere.rotation(view.yaw, view.pitch) for view in views]
    assert len(views) > 5
    assert sum((np.abs(x[..., :2]) < half * x[..., 2:]).all(axis=-1).astype(int) for x in seen).max() == 1


@pytest.mark.parametrize("network", [VFNET, MRGAN])
def test_an_export_predicts_the_same_without_the_package(sal360, tmp_path, network):
    model = sal360_jax.load(SAVED[network])
    pixels = np.asarray(smooth_picture(0, (2 * model.height, model.height)))
    np.save(tmp_path / "in.npy", pixels)
    assert sal360("export", SAVED[network], "--out", tmp_path / "model.jax")[0] == 0
    code = (
        "import sys; sys.modules.update(sal360_jax=None, data_pipeline=None, flax=None); import jax, numpy as np; "
        "f = jax.export.deserialize(bytearray(open('model.jax', 'rb').read())); "
        "np.save('out', f.call(np.load('in.npy')))"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    exported = np.load(tmp_path / "out.npy")
    np.testing.assert_allclose(exported, model.predict(pixels, size=exported.shape[::-1]), atol=1e-5)


def test_bad_models_name_the_cause(tmp_path):
    source = SAVED[VFNET] / "model.safetensors"
    with safetensors.safe_open(source, "np") as file:
        metadata, weights = file.metadata(), safetensors.numpy.load_file(source)
    for content, message in [
        (source.read_bytes()[:2000], "not a whole .safetensors file"),
        (safetensors.numpy.save(weights), "not a sal360 model"),
        (safetensors.numpy.save(weights, metadata | {"format_version": "99"}), "format version 99"),
        (safetensors.numpy.save(dict(list(weights.items())[1:]), metadata), "do not fit"),
    ]:
        with pytest.raises(sal360_jax.InputError, match=message):
            sal360_jax.load(write(tmp_path / "bad.safetensors", content)).predict(smooth_picture(0))


def test_offline_the_message_says_which_file_to_put_where(tmp_path, monkeypatch):
    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setenv("SAL360_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    target = tmp_path / "resnet34.tv_in1k.safetensors"
    with pytest.raises(sal360_jax.InputError, match=f"model.safetensors and save it as {target}"):
        pretrained.published_weights(VFNetArchitecture())
    write(target, "another file")
    with pytest.raises(sal360_jax.InputError, match="SHA-256"):
        pretrained.published_weights(VFNetArchitecture())


def test_a_damaged_download_is_fetched_again_at_its_revision(tmp_path, monkeypatch):
    def download(repository, name, revision, force_download):
        return write(tmp_path / "blob", "sound") if force_download and revision == "abc" else tmp_path / "blob"

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    for cached in (None, str(tmp_path / "blob")):
        write(tmp_path / "blob", "damaged")
        monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_, path=cached, **__: path)
        published = Published("someone/net", "abc", hashlib.sha256(b"sound").hexdigest(), {})
        assert pretrained.fetch(published).read_text() == "sound"


def test_mrgan360_in_bfloat16_agrees_with_float32(scenes):
    picture = scenes / "val" / "images" / "val_000.jpg"
    maps = [sal360_jax.load(SAVED[MRGAN], precision=p).predict(picture) for p in ("float32", "bfloat16")]
    assert not np.array_equal(*maps) and correlation(*maps) > 0.999
