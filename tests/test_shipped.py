import numpy as np
import pytest
import scipy.stats
import torch
from helpers import DATA, SHARED, correlation, needs_shared, read_rows
from PIL import Image

import sal360_jax
from sal360_jax.data_pipeline.layouts import open_dataset
from sal360_jax.geometry.sphere import pixel_indices
from sal360_jax.geometry.views import brightest_side
from sal360_jax.inference.model_file import find_model, read_model
from sal360_jax.models.layers import Mode
from sal360_jax.models.vfnet import VFNet
from sal360_jax.ops import dispatch
from sal360_jax.torch_reference.comparison import relative_difference
from sal360_jax.torch_reference.conversion import to_torch
from sal360_jax.training.config import load_config

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def model(imagenet):
    return sal360_jax.load("vfnet")


@pytest.fixture(scope="module")
def scene(scenes):
    return np.asarray(Image.open(scenes / "val" / "images" / "val_000.jpg"))


def test_it_is_small_and_its_config_describes_it(model):
    assert find_model("vfnet").stat().length < 5e6
    assert vars(model.architecture) == load_config("vfnet:shipped", {}).model.to_dict()


@pytest.mark.parametrize("columns", [3, 64, 201])
def test_turning_the_picture_turns_the_map(model, scene, columns):
    turned = model.predict(np.roll(scene, columns, axis=1))
    assert correlation(turned, np.roll(model.predict(scene), 2 * columns, axis=1)) > 0.99


def test_the_bare_network_turns_with_the_picture_too(model, scene):
    """`predict` turns a picture back first, and so would pass the test above with any network."""
    network = dispatch.jit(lambda variables, images: VFNet(model.architecture).apply(variables, images, Mode())[0][0])
    maps = {
        n: np.roll(network(model.variables, np.roll(scene, n, 1)[None] / np.float32(255)), -n, 1) for n in (0, 128, 201)
    }
    # A quarter turn moves whole strides and faces, and spins only the top and bottom. Without `wrap` this is 0.1.
    assert relative_difference(maps[128], maps[0]) < 0.03
    assert correlation(maps[201], maps[0]) > 0.97


def test_the_seam_is_like_any_other_pair_of_columns(model, scene):
    scene = np.roll(scene, -int(brightest_side(scene)), axis=1)  # Puts the network's own seam at the edge.
    saliency = model.predict(scene)
    steps = np.abs(saliency - np.roll(saliency, 1, axis=1)).mean(axis=0)
    assert steps[0] < 1.5 * max(steps[4], steps[-4])


def test_the_tuned_predictor_equals_the_pytorch_twin(model, scene):
    scene = np.roll(scene, -int(brightest_side(scene)), axis=1)  # As `predict` turns it.
    with torch.no_grad():
        expected = to_torch(read_model("vfnet"))(torch.tensor(scene).permute(2, 0, 1)[None] / 255)[0]
    assert relative_difference(model.run(scene[None]), expected) < 1e-4


@pytest.mark.parametrize("name, options", [("vfnet", {}), ("mrgan360", {"views": 6})])
def test_the_maps_are_those_of_the_release_in_every_form(imagenet, each_form, name, options):
    model = sal360_jax.load(name, precision="float32", **options)
    saliency = model.predict(DATA / "shipped" / "scene.png", size=(64, 32))
    np.testing.assert_allclose(saliency, np.load(DATA / "shipped" / f"{name}.npy"), atol=1e-4)


def test_bfloat16_agrees_with_float32(model, scene):
    assert correlation(sal360_jax.load("vfnet", precision="bfloat16").predict(scene), model.predict(scene)) > 0.999


@needs_shared
def test_its_scores_on_real_gaze(model):
    samples = open_dataset(SHARED / "vr_scenes").samples
    scores = [sal360_jax.score(model.predict(sample.image), sample.read_map()) for sample in samples]
    assert np.mean([image["cc"] for image in scores]) >= 0.68
    assert np.mean([image["kld"] for image in scores]) <= 0.43


def test_mrgan360_is_small_and_its_config_describes_it():
    assert find_model("mrgan360").stat().length < 5e5
    assert vars(read_model("mrgan360").architecture) == load_config("mrgan360:shipped", {}).model.to_dict()


@needs_shared
def test_mrgan360_finds_the_gaze_on_held_out_photographs():
    model, samples = sal360_jax.load("mrgan360"), open_dataset(SHARED / "flat_gaze" / "val").samples[::17]
    z_scores = []
    for sample in samples:
        saliency = model.predict_flat(sample.image)
        z_scores.append(
            scipy.stats.zscore(saliency, axis=None)[
                pixel_indices(sample.read_fixations(), saliency.shape, wrap=False)
            ].mean()
        )
    assert np.mean(z_scores) > 1.5


@pytest.mark.thorough
def test_it_can_be_fine_tuned_and_made_compact_again(sal360, imagenet, scenes, tmp_path):
    flags = [f"--config.data.labelled={scenes / 'train'}", "--config.steps=1", "--config.model.height=64"]
    assert sal360("train", "--config=vfnet:finetune", f"--workdir={tmp_path}", *flags)[0] == 0
    assert np.isfinite(read_rows(tmp_path)[0]["loss"])
    assert sal360("convert", tmp_path, tmp_path / "small.safetensors", "--compact")[0] == 0
    assert (tmp_path / "small.safetensors").stat().st_size < 5e6
    whole, compact = read_model(tmp_path).weights, read_model(tmp_path / "small.safetensors").weights
    for name, value in whole.items():
        np.testing.assert_allclose(compact[name], value, rtol=1e-3, atol=1e-7)


@pytest.fixture(scope="module")
def default(dinov2):
    return sal360_jax.load()


def test_the_default_is_small_calibrated_and_described_by_its_config(default):
    assert find_model("dino360").stat().length < 5e6 and default.calibration
    assert vars(default.architecture) == load_config("dino360", {}).model.to_dict()


def test_the_default_equals_its_twin_and_follows_any_heading_without_a_seam(default, scene):
    pixels = np.array(Image.fromarray(scene).resize(default.input_size))
    saliency = default.predict(pixels, size="input")
    with torch.no_grad():
        twin = to_torch(read_model("dino360"))(torch.tensor(pixels).permute(2, 0, 1)[None] / 255)[0][0]
    np.testing.assert_allclose(saliency, twin, atol=1e-3)
    for columns in (7, 333):
        turned = default.predict(np.roll(pixels, columns, axis=1), size="input")
        assert correlation(turned, np.roll(saliency, columns, axis=1)) > 0.97
        steps = np.abs(turned - np.roll(turned, 1, axis=1)).mean(axis=0)
        assert steps[0] < 1.5 * max(steps[4], steps[-4])


@needs_shared
def test_the_defaults_scores_on_real_gaze(default):
    samples = open_dataset(SHARED / "salient_stills").samples
    scores = [sal360_jax.score(default.predict(sample.image), sample.read_map()) for sample in samples]
    assert np.mean([image["cc"] for image in scores]) >= 0.72
    assert np.mean([image["kld"] for image in scores]) <= 0.33
