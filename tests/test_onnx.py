"""Translation to ONNX, the exported file, and prediction through ONNX Runtime."""

import dataclasses
import gzip
import json
import os
import pickle
import shutil
import types

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest
from helpers import DATA, MRGAN, ROOT, SAVED, TOY, VFNET, run_python, smooth_picture
from jax import lax

import sal360_jax
from sal360_jax import InputError, registry
from sal360_jax.geometry.views import brightest_side
from sal360_jax.inference import loading
from sal360_jax.inference.backends import onnx_backend
from sal360_jax.inference.backends.export import weightless_graph
from sal360_jax.inference.model_file import read_model
from sal360_jax.inference.onnx import rewrites, rules
from sal360_jax.inference.onnx.translation import to_onnx
from sal360_jax.ops import dispatch

KERNEL = np.random.default_rng(0).normal(size=(3, 2, 2, 6)).astype(np.float32)


def through_onnx(function, batch):
    shape = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("N"), *batch.shape[1:]), batch.dtype)
    with sal360_jax.reference_mode():
        graph = to_onnx(jax.vmap(function), {"x": shape}, "y")
    onnx.checker.check_model(graph, full_check=True)
    return onnx_backend.open_session(graph.SerializeToString()).run(None, {"x": batch})[0]


def place(x):
    """A whole number that depends on the picture, and is often outside it."""
    return (x[0, 0, 0] * 9).astype(int)


# Each takes float [6, 12, 4].
FUNCTIONS = {
    "activations": lambda x: nn.relu(x) + nn.gelu(x) + nn.gelu(x, False) + nn.silu(x) + nn.elu(x) + nn.softplus(x),
    "arithmetic": lambda x: (
        x**3 + (abs(x) + 1) ** -2 + lax.rsqrt(x * x + 1) + jnp.round(x * 3) + x % 0.7 + x.clip(0, 1)
    ),
    "whole numbers": lambda x: (
        (x * 9).astype(int) // 4 + (x * 9).astype(int) % -3 + (place(x) & 5) + x.argmax(1)[:, None]
    ),
    "logic": lambda x: jnp.where((x > 0) & ~(x[::-1] >= 1) | jnp.where(x < 1, x != 0, x <= 2), x, 2),
    "angles": lambda x: jnp.arctan2(jnp.round(x), jnp.round(x[::-1])),
    "small numbers": lambda x: 1e8 * (nn.softplus(x - 18) + jnp.expm1(x * 1e-8)),
    "reductions": lambda x: x.mean(0) + x.max((0, 1)) + x.min() + x.var(axis=-1).sum() + nn.softmax(x, 1)[2],
    "slices": lambda x: jnp.stack(jnp.split(x[1::2, ::-3], 2, axis=2), 1),
    "padding": lambda x: sum(
        jnp.pad(x, [(0, 2), (3, 1), (0, 0)], mode) for mode in ("constant", "edge", "wrap", "reflect")
    ),
    "roll": lambda x: jnp.roll(x, place(x), axis=1),
    "moving slice": lambda x: lax.dynamic_slice(x, (place(x), 1, 0), (2, 3, 4)),
    "take": lambda x: x.at[:, place(x) + np.arange(3)].get(mode="fill", fill_value=7),
    "take along": lambda x: jnp.take_along_axis(x, x.argmax(1, keepdims=True), 1),
    "products": lambda x: (
        jnp.einsum("hwc,Hwc->cHh", x, x) + x[:, 0, 0] @ x[:, 1, 1] + (x @ KERNEL[0].reshape(4, 6))[:, 0]
    ),
    "convolution": lambda x: lax.conv_general_dilated(
        x[None], KERNEL, (2, 1), [(1, 2), (0, 3)], None, (1, 2), ("NHWC", "HWIO", "NHWC"), feature_group_count=2
    ),
    "pooling": lambda x: nn.max_pool(x[None], (3, 2), (2, 2), "SAME") + nn.avg_pool(x[None], (3, 3), (2, 2), "SAME"),
    "resizing": lambda x: jax.image.resize(x, (9, 5, 4), "cubic") + jax.image.resize(x, (9, 5, 4), "nearest"),
    "scan": lambda x: lax.scan(lambda total, row: (total * row + 1, total), x[0], x, reverse=True)[1],
    "projections": lambda x: sal360_jax.c2e(sal360_jax.e2c(x, 4), 5),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_graph_computes_what_its_function_does(name):
    batch = np.random.default_rng(1).normal(size=(5, 6, 12, 4)).astype(np.float32)
    expected = jax.jit(jax.vmap(FUNCTIONS[name]))(batch)
    np.testing.assert_allclose(through_onnx(FUNCTIONS[name], batch), expected, rtol=1e-4, atol=1e-5, strict=True)


def test_an_operation_without_a_rule_is_named():
    with pytest.raises(InputError, match="`sort`"):
        through_onnx(jnp.sort, np.zeros((1, 3), np.float32))


@pytest.mark.parametrize(
    "rule, message",
    [(lambda _, x, **__: x, "would be wrong by"), (lambda _, x, **__: x * x.astype("uint32").sum(), "cannot run")],
)
def test_a_faulty_translation_writes_no_file(sal360, trained, tmp_path, monkeypatch, rule, message):
    monkeypatch.setitem(rewrites.PRIMITIVES, "tanh", rule)
    monkeypatch.delitem(rules.PRIMITIVES, "tanh")
    status, _, error = sal360("export", trained(TOY), "--out", tmp_path / "model.onnx")
    assert status == 1 and message in error and not (tmp_path / "model.onnx").exists()


def test_both_runtimes_turn_even_and_symmetric_pictures_alike():
    pictures = np.full((66, 8, 64, 3), 90, np.uint8)
    for column in range(64):  # The middle of two bright columns is a tie.
        pictures[column, :, [column - 1, column]] = 250
    pictures[64, :, 5::16] = 250
    for found in (jax.vmap(brightest_side)(pictures), through_onnx(brightest_side, pictures)):
        assert (found % 64).tolist() == [*range(64), 0, 0]


USE_EXPORT = """
import sys, numpy as np, onnxruntime
session = onnxruntime.InferenceSession("model.onnx")
print([(each.name, each.type, each.shape) for each in session.get_inputs() + session.get_outputs()])
np.save("out.npy", session.run(None, {"pixels": np.load("in.npy")})[0])
"""


@pytest.mark.parametrize("name", [SAVED[VFNET], SAVED[MRGAN], DATA / "format-2" / "dino360.safetensors", "equator"])
def test_an_export_gives_what_predict_gives(sal360, tmp_path, name):
    model = sal360_jax.load(name)
    pixels = np.stack([smooth_picture(seed, model.input_size) for seed in range(3)])
    np.save(tmp_path / "in.npy", pixels)
    assert sal360("export", name, "--out", tmp_path / "model.onnx")[0] == 0
    ends, size = run_python(USE_EXPORT, cwd=tmp_path), ["N", *pixels.shape[1:3]]
    assert ends.strip() == str([("pixels", "tensor(uint8)", [*size, 3]), ("saliency", "tensor(float)", size)])
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), [*model.predict_many(pixels, size="input")], atol=1e-4)
    assert {node.domain for node in onnx.load(tmp_path / "model.onnx").graph.node} == {""}


@pytest.fixture
def with_graph(tmp_path, monkeypatch):
    """A tiny VFNet for which the package holds a graph, in a program that has not asked for JAX."""
    model = read_model(SAVED[VFNET])
    (tmp_path / "origins.json").write_text(json.dumps({VFNET: onnx_backend.origin(model)}))
    (tmp_path / "vfnet.onnx.gz").write_bytes(gzip.compress(weightless_graph(model)))
    monkeypatch.setattr(onnx_backend, "GRAPHS", tmp_path)
    for module in (loading, onnx_backend):
        monkeypatch.setattr(module, "is_jax_wanted", lambda: False)
    return model


def test_jax_takes_over_once_compiling_pays(with_graph, tmp_path, monkeypatch):
    monkeypatch.setitem(registry.NETWORKS, VFNET, dataclasses.replace(registry.NETWORKS[VFNET], compiles_after=2))
    flax, picture = loading.flax_predictor(with_graph), smooth_picture(0)
    one_by_one, at_once = (
        onnx_backend.OnnxPredictor(with_graph, tmp_path / "vfnet.onnx.gz", lambda: flax) for _ in "ab"
    )
    expected, maps = flax.predict(picture), [one_by_one.predict(picture) for _ in range(3)]
    np.testing.assert_allclose(maps, [expected] * 3, atol=1e-4)
    assert [np.array_equal(each, expected) for each in maps] == [False, False, True]
    assert all(np.array_equal(each, expected) for each in at_once.predict_many([picture] * 3))


def test_jax_gets_no_larger_batch_than_it_compiles_for(with_graph, monkeypatch):
    model, sizes = loading.make_predictor(with_graph), []
    model.flax = types.SimpleNamespace(batch_size=2, run=lambda pixels: sizes.append(len(pixels)) or pixels[..., 0])
    monkeypatch.setattr(onnx_backend, "is_jax_wanted", lambda: True)
    pixels = np.stack([smooth_picture(seed, model.input_size) for seed in range(5)])
    np.testing.assert_array_equal(model.run(pixels), pixels[..., 0])
    assert sizes == [2, 2, 1]


def test_such_a_model_can_be_sent_to_a_worker_and_exported_for_jax(with_graph, sal360, tmp_path):
    model, picture = sal360_jax.load(SAVED[VFNET]), smooth_picture(0)
    saliency = model.predict(picture)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(picture), saliency)
    assert sal360("export", SAVED[VFNET], "--out", tmp_path / "model.jax")[0] == 0


def test_a_graph_serves_only_the_network_that_it_was_derived_from(with_graph, tmp_path, monkeypatch):
    assert isinstance(loading.make_predictor(with_graph), onnx_backend.OnnxPredictor)
    assert not isinstance(loading.make_predictor(with_graph, precision="bfloat16"), onnx_backend.OnnxPredictor)
    changes = {"architecture": dataclasses.replace(with_graph.architecture, equator_bias=9.0), "weights": {}}
    assert not any(onnx_backend.shipped_graph(dataclasses.replace(with_graph, **{k: x})) for k, x in changes.items())

    monkeypatch.setattr(onnx_backend, "_PACKAGE", shutil.copytree(ROOT / "sal360_jax", tmp_path / "copy"))
    source = tmp_path / "copy" / "models" / "vfnet.py"
    source.write_text(source.read_text("utf-8"), "utf-8", newline="\r\n")
    source.with_name(".#vfnet.py").symlink_to("gone")  # As Emacs marks a file with unsaved edits.
    assert onnx_backend.shipped_graph(with_graph)
    source.write_text(source.read_text("utf-8").replace("nn.relu", "nn.gelu"), "utf-8")
    assert not onnx_backend.shipped_graph(with_graph)


CHOICES = """
import os, sys
from sal360_jax.inference.backends.onnx_backend import is_jax_wanted
found = [is_jax_wanted()]
os.environ["SAL360_REFERENCE"] = "1"
found.append(is_jax_wanted())
del os.environ["SAL360_REFERENCE"]
import sal360_jax
with sal360_jax.reference_mode():
    found.append(is_jax_wanted())
found.append(is_jax_wanted())
import sal360_jax.models.vfnet
print(found + [is_jax_wanted()])
"""


def test_what_makes_jax_the_runtime():
    assert run_python(CHOICES).strip() == str([False, True, True, False, True])


@pytest.mark.parametrize("platforms, count, compiles", [("", 32, False), ("", 33, True), ("cpu", 33, False)])
def test_an_accelerator_gets_the_long_jobs(with_graph, tmp_path, monkeypatch, platforms, count, compiles):
    (tmp_path / "jax_plugins").mkdir()  # As installing a GPU's plug-in does.
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("JAX_PLATFORMS", platforms)
    model = loading.make_predictor(with_graph)
    assert len([*model.predict_many([smooth_picture(0)] * count, size=32)]) == count
    assert ("flax" in vars(model)) == compiles


def test_an_accelerator_gives_the_same_map_in_full_precision(with_graph):
    model, picture = loading.make_predictor(with_graph), smooth_picture(0)
    with dispatch.using(dispatch.Forms("gpu")):
        np.testing.assert_allclose(model.flax.predict(picture), model.predict(picture), atol=1e-4)
        apply, variables = model.pure()
        assert "HIGHEST" in str(jax.make_jaxpr(apply)(variables, np.zeros((1, *model.input_size[::-1], 3))))


def test_the_runtimes_reports_are_turned_off_before_it_is_imported(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    monkeypatch.setattr(onnx_backend.importlib, "import_module", lambda _: os.environ.get("ORT_DISABLE_TELEMETRY"))
    assert onnx_backend.runtime() == "1"


WITHOUT_JAX = (
    "import sys; sys.modules['jax'] = None; from sal360_jax.cli.main import main; sys.exit(main(sys.argv[1:]))"
)


@pytest.mark.parametrize("name, backbone", [("vfnet", "imagenet"), ("dino360", "dinov2")])
def test_the_shipped_graphs_are_current_and_give_the_released_maps_without_jax(request, tmp_path, name, backbone):
    request.getfixturevalue(backbone)
    assert onnx_backend.shipped_graph(read_model(name)), "the networks' code has changed; run `make graphs`"
    picture = DATA / "shipped" / "scene.png"
    options = ["--model", name, "--out", tmp_path, "--format=npy", "--size=64x32", "--overlay", "--viewports=1"]
    run_python(WITHOUT_JAX, "predict", picture, *options, env=os.environ | {"JAX_PLATFORMS": "cpu"})
    np.testing.assert_allclose(np.load(tmp_path / "scene.npy"), np.load(DATA / "shipped" / f"{name}.npy"), atol=1e-4)
