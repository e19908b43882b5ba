"""Dino360, its backbone and calibration, at a tiny size. test_shipped.py has the real model."""

import dataclasses
import json
import shutil

import jax
import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers
from flax.traverse_util import unflatten_dict
from helpers import DATA, MRGAN, SAVED, TOY, read_rows, smooth_picture, sphere_directions

import sal360_jax
from sal360_jax import InputError
from sal360_jax.evaluation import fitting
from sal360_jax.inference import pretrained
from sal360_jax.inference.calibration import Calibration
from sal360_jax.inference.model_file import read_model, write_model
from sal360_jax.models.architectures import Dino360Architecture, Scale, make_architecture
from sal360_jax.models.backbones.vit import ViT
from sal360_jax.models.backbones.vit_weights import from_transformers
from sal360_jax.models.dino360 import MAP_SHAPE, cut_windows, join_windows
from sal360_jax.models.layers import Mode
from sal360_jax.models.vfnet import VFNet
from sal360_jax.torch_reference.comparison import layer_differences, relative_difference
from sal360_jax.torch_reference.conversion import to_torch
from sal360_jax.training.config import load_config

RELEASED = DATA / "format-2"
TINY = {"model.widths": "56,168", "model.windows": "1,3", "model.rows": "28,56", "model.blocks": "1,1"}
TINY |= {"model.width": 8, "model.channels": 8, "backbone": "", "batch_size": 2, "log_every": 1}
CALIBRATION = Calibration(1.5, 6.0, 0.6, 5.0, 30.0, 50.0, 0.05, 0.2, 40.0)


def assert_same_layers(reference, weights, architecture):
    images = np.asarray(smooth_picture(0, (126, 70)), np.float32)[None] / 64 - 2
    with torch.no_grad():
        expected = reference.eval()(torch.tensor(images).permute(0, 3, 1, 2), output_hidden_states=True).hidden_states
    apply = jax.jit(lambda variables: ViT(architecture).apply(variables, images, capture_intermediates=True))
    levels, captured = apply(unflatten_dict(weights, sep="."))
    for index, theirs in enumerate(expected[1:]):
        assert relative_difference(captured["intermediates"][f"block{index}"]["__call__"][0], theirs) < 1e-4
    assert relative_difference(levels[-1].reshape(1, 45, -1), expected[-1][:, 5:]) < 1e-4


def test_every_layer_is_that_of_transformers(tmp_path):
    sizes = {"hidden_size": 128, "num_attention_heads": 2, "num_hidden_layers": 3, "image_size": 518, "patch_size": 14}
    reference = transformers.Dinov2WithRegistersModel(transformers.Dinov2WithRegistersConfig(**sizes))
    torch.manual_seed(0)
    for parameter in reference.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    reference.save_pretrained(tmp_path)
    weights = from_transformers(safetensors.numpy.load_file(tmp_path / "model.safetensors"))
    assert_same_layers(reference, weights, Dino360Architecture(blocks=(1, 2), width=128))


@pytest.mark.slow
def test_so_it_is_with_the_published_weights(dinov2):
    published = pretrained.published_for(Dino360Architecture())
    reference = transformers.AutoModel.from_pretrained(published.repository, revision=published.revision)
    weights = {name.replace(pretrained.SCOPE, ""): x for name, x in dinov2.items()}
    assert_same_layers(reference, weights, Dino360Architecture())


def test_vfnet_takes_it_as_a_backbone():
    config = load_config("vfnet:dinov2", {})
    architecture = make_architecture("vfnet", config.model.to_dict())
    assert pretrained.published_for(architecture)
    images = np.zeros((1, 256, 512, 3), np.float32)
    (maps, levels), _ = jax.eval_shape(
        lambda key: VFNet(architecture).init_with_output(key, images, Mode()), jax.random.key(0)
    )
    assert maps.shape == (1, 256, 512) and [level.shape[1] for level in levels] == [64, 32, 16, 8]


@pytest.mark.parametrize("scale", [Scale(336, 1, 168), Scale(1120, 5, 280)])
def test_windows_go_back_where_they_came_from(scale):
    field = (sphere_directions(560) @ (0.5, 0.3, 0.8)).astype(np.float32)
    windows = cut_windows(np.repeat(field[None, ..., None], 3, axis=3), scale)[..., 0]
    cells = windows.reshape(scale.windows, scale.rows // 7, 7, -1, 7).mean(axis=(2, 4))
    expected = sphere_directions(MAP_SHAPE[0]) @ (0.5, 0.3, 0.8)
    np.testing.assert_allclose(join_windows(cells, scale)[0, 21:-21], expected[21:-21], atol=0.01)


@pytest.fixture(scope="module")
def model():
    return sal360_jax.load(RELEASED / "dino360.safetensors")


def test_a_released_file_predicts_as_it_did(model):
    np.testing.assert_allclose(model.predict(smooth_picture(0), size=32), np.load(RELEASED / "dino360.npy"), atol=1e-3)


def test_pure_export_and_the_twin_give_what_predict_gives(model, sal360, tmp_path):
    pixels, path = np.array(smooth_picture(0, model.input_size)), RELEASED / "dino360.safetensors"
    apply, variables = model.pure()
    expected = model.predict(pixels, size=model.input_size)
    np.testing.assert_allclose(apply(variables, pixels[None] / np.float32(255))[0], expected, atol=1e-4)
    assert (
        sal360("convert", path, tmp_path / "a.pt")[0]
        == sal360("convert", tmp_path / "a.pt", tmp_path / "a.safetensors")[0]
        == 0
    )
    with torch.no_grad():
        twin = to_torch(read_model(tmp_path / "a.safetensors"))(torch.tensor(pixels).permute(2, 0, 1)[None] / 255)[0][0]
    np.testing.assert_allclose(twin, expected, atol=1e-4)
    assert sal360("export", path, "--out", tmp_path / "a.jax")[0] == 0
    exported = jax.export.deserialize(bytearray((tmp_path / "a.jax").read_bytes())).call(pixels)
    np.testing.assert_allclose(exported, expected, atol=1e-5)

    differences = layer_differences(read_model(path), pixels)
    assert {"encoder.backbone.block1", "readout.mix", "readout"} <= differences.keys() and max(
        differences.values()
    ) < 1e-4


def test_its_derivatives_agree_with_a_difference(model):
    apply, variables = model.pure()
    pixels, other = (np.asarray(smooth_picture(seed, model.input_size), "f")[None] / 255 for seed in range(2))
    value = jax.jit(jax.value_and_grad(lambda step: (apply(variables, pixels + step * other) * other[..., 0]).mean()))
    assert float(value(0.0)[1]) == pytest.approx(float(value(0.003)[0] - value(-0.003)[0]) / 0.006, rel=0.05)


def test_features_are_computed_once_and_training_learns(scenes, tmp_path, monkeypatch):
    monkeypatch.setenv("SAL360_CACHE", str(tmp_path / "cache"))
    data = {"data.pretrain": scenes / "flat", "data.labelled": scenes / "train", "data.validation": scenes / "val"}
    settings = (
        TINY | data | {"steps": 60, "pretrain_share": 0.5, "optimizer.learning_rate": 0.02, "optimizer.warmup_steps": 1}
    )
    sal360_jax.train("dino360", tmp_path / "run", overrides=settings)
    for phase in ("pretrain", "train"):
        losses = [row["loss"] for row in read_rows(tmp_path / "run") if row["phase"] == phase]
        assert np.mean(losses[-6:]) < np.mean(losses[:6])
    stored = {path: path.stat().st_mtime_ns for path in tmp_path.glob("cache/features/*/*.npy")}
    assert len(stored) == 6 + 5

    # Fine-tuning finds the same features, and keeps the calibration and the backbone.
    start = dataclasses.replace(read_model(tmp_path / "run"), calibration=CALIBRATION)
    write_model(start, tmp_path / "start.safetensors")
    changes = {"init_from": tmp_path / "start.safetensors", "data.labelled": scenes / "train", "steps": 2}
    assert sal360_jax.train("dino360:finetune", tmp_path / "tuned", overrides=changes).calibration == CALIBRATION
    assert {path: path.stat().st_mtime_ns for path in tmp_path.glob("cache/features/*/*.npy")} == stored
    moved = [
        name for name, x in read_model(tmp_path / "tuned").weights.items() if not np.array_equal(x, start.weights[name])
    ]
    assert moved and all(name.startswith("params.readout") for name in moved)


def test_the_calibration_blurs_by_degrees_and_across_the_seam():
    spot = np.zeros((64, 128))
    spot[31:33, [0, -1]] = 1
    row = Calibration(blur=10, floor=0.005, above=300, below=300).apply(spot, (180, 360))[90]
    assert row[:60] == pytest.approx(row[:-61:-1])
    assert row[:30] / row[0] == pytest.approx(np.exp(-((np.arange(30) + 0.5) ** 2) / 200), abs=0.03)


def test_a_fit_finds_the_calibration_that_made_the_truth():
    raw = np.stack([np.asarray(smooth_picture(seed, (128, 64)).convert("L")) / 255 for seed in range(10)]) ** 4
    area = np.broadcast_to(np.sqrt(1 - sphere_directions(64)[..., 1] ** 2), raw.shape)
    examples = fitting.Examples(raw, CALIBRATION.apply(raw, fitting.SHAPE), area / area[0].sum())
    found = fitting.fit(examples, Calibration())
    cc, kld = examples.scores(found)
    assert cc > 0.995 > 0.9 > examples.scores(None)[0] and kld < 0.005 and found.centre == pytest.approx(5, abs=1.5)
    official = sal360_jax.score(raw[0], examples.truths[0])
    one = fitting.Examples(raw[:1], examples.truths[:1], examples.areas[:1])
    assert one.scores(None) == pytest.approx((official["cc"], official["kld"]), rel=1e-3)


def test_calibrate_helps_on_other_pictures(sal360, trained, scenes, tmp_path):
    out = tmp_path / "calibrated.safetensors"
    status, output, _ = sal360("calibrate", trained(TOY), scenes / "train", "--out", out)
    assert status == 0 and "5 panoramas of train" in output and read_model(out).metadata()["format_version"] == "2"
    np.testing.assert_equal(read_model(out).weights, read_model(trained(TOY)).weights)
    means = []
    for model in (trained(TOY), out):
        assert sal360("evaluate", scenes / "val", "--model", model, "--json", tmp_path / "a.json")[0] == 0
        means.append(json.loads((tmp_path / "a.json").read_text())["mean"])
    assert means[1]["kld"] < means[0]["kld"] and means[1]["cc"] > means[0]["cc"]


def test_calibrate_refuses_what_it_must_not_use(sal360, scenes, tmp_path):
    shutil.copytree(scenes / "val", tmp_path / "data/test")
    mine = shutil.copy(SAVED[MRGAN] / "model.safetensors", tmp_path / "mine.safetensors")
    for dataset, out, message in [
        (tmp_path / "data", "a.safetensors", "only held-out"),
        (scenes / "flat", "a.safetensors", "flat pictures"),
        (scenes / "unlabelled", "a.safetensors", "no labels"),
        (scenes / "train", "mine.safetensors", "this input"),
    ]:
        assert message in sal360("calibrate", mine, dataset, "--out", tmp_path / out)[2]
    with pytest.raises(InputError, match="blur must be from"):
        Calibration(blur=float("nan"))


def test_the_twin_runs_in_mixed_precision():
    twin, images = to_torch(read_model(RELEASED / "dino360.safetensors")), torch.rand(1, 3, 84, 168)
    with torch.no_grad():
        expected = twin(images)[0]
        with torch.autocast("cpu", torch.bfloat16):
            np.testing.assert_allclose(twin(images)[0].float(), expected, atol=0.1)
