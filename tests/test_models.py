import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import flatten_dict, unflatten_dict
from helpers import obvious_conv, random_like, smooth_picture

from sal360_jax import e2c, reference_mode
from sal360_jax.inference import pretrained
from sal360_jax.models import perturbations
from sal360_jax.models.architectures import MRGANArchitecture, VFNetArchitecture
from sal360_jax.models.backbones.resnet import ResNet
from sal360_jax.models.layers import FOLDED, ConvNorm, Mode
from sal360_jax.models.mrgan360 import Generator
from sal360_jax.ops import dispatch


def test_batch_norm_keeps_groups_apart():
    x = np.random.default_rng(0).normal(size=(4, 4, 4, 2)) * np.array([1, 1, 9, 9]).reshape(4, 1, 1, 1)
    x = x.astype("f")
    layer = ConvNorm(3)
    variables = layer.init(jax.random.key(0), x, Mode())
    together, statistics = layer.apply(variables, x, Mode(train=True, groups=2), mutable=["batch_stats"])
    (first, own), (second, _) = (
        layer.apply(variables, part, Mode(train=True), mutable=["batch_stats"]) for part in np.split(x, 2)
    )
    np.testing.assert_allclose(together, np.concatenate([first, second]), atol=1e-5)
    np.testing.assert_allclose(jax.tree.leaves(statistics), jax.tree.leaves(own), atol=1e-6)


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_a_folded_layer_serves_maps_of_both_sizes(device):
    class Twice(nn.Module):
        @nn.compact
        def __call__(self, x):
            layer = ConvNorm(128)
            return layer(x, Mode()), layer(x[:, :2, :2], Mode())  # Only the first suits Winograd's tiles.

    x = np.random.default_rng(0).normal(size=(1, 4, 4, 128)).astype("f")
    variables = unflatten_dict(
        random_like(flatten_dict(jax.eval_shape(Twice().init, jax.random.key(0), x), sep=".")), "."
    )
    with reference_mode():
        expected = jax.jit(Twice().apply)(variables, x)
    with dispatch.using(dispatch.Forms(device)):
        found = jax.jit(lambda variables: Twice().apply(Twice().apply(variables, x, mutable=FOLDED)[1], x))(variables)
    for ours, plain in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, plain, atol=1e-4)


@pytest.mark.slow
def test_encoder_matches_a_pytorch_resnet34_with_imagenet_weights(imagenet):
    import torch
    import transformers
    from safetensors.torch import load_file

    config = transformers.ResNetConfig(depths=[3, 4, 6, 3], hidden_sizes=[64, 128, 256, 512], layer_type="basic")
    reference = transformers.ResNetModel(config).eval()
    tensors, state = load_file(pretrained.fetch(pretrained.published_for(VFNetArchitecture()))), {}
    for name in reference.state_dict():
        *path, kind, leaf = name.split(".")
        unit = "conv" if kind == "convolution" else "bn"
        if path[0] == "embedder":
            source = f"{unit}1"
        else:
            part = f"downsample.{int(unit == 'bn')}" if path[5] == "shortcut" else f"{unit}{int(path[6]) + 1}"
            source = f"layer{int(path[2]) + 1}.{path[4]}.{part}"
        state[name] = tensors.get(f"{source}.{leaf}", torch.tensor(0))
    reference.load_state_dict(state)

    x = np.asarray(smooth_picture(0, (128, 64)), np.float32)[None] / 64 - 2
    with torch.no_grad():
        expected = reference(torch.tensor(x).permute(0, 3, 1, 2), output_hidden_states=True).hidden_states[1:]
    variables = {name: tree["encoder"]["backbone"] for name, tree in unflatten_dict(imagenet, sep=".").items()}
    levels = jax.jit(lambda variables: ResNet(VFNetArchitecture()).apply(variables, x, Mode()))(variables)
    for ours, theirs in zip(levels, expected, strict=True):
        np.testing.assert_allclose(ours, theirs.permute(0, 2, 3, 1), atol=1e-4 * theirs.max().item())


def perturbed(name, levels, count=64):
    keys = jax.random.split(jax.random.key(0), count)
    return jax.device_get(jax.jit(jax.vmap(perturbations.PERTURBATIONS[name], (0, None)))(keys, levels))


ONES = [np.ones((16, 32, 8), "f"), np.ones((8, 16, 8), "f")]


@pytest.mark.parametrize("name", ["dropout", "spatial_dropout", "drop_block", "feature_noise"])
def test_perturbations_keep_the_mean_and_depend_on_the_key(name):
    for x in perturbed(name, ONES):
        assert x.mean() == pytest.approx(1, abs=0.1)
        assert x.std(axis=0).mean() > 0.1


def test_drop_block_drops_about_a_tenth():
    assert (perturbed("drop_block", ONES, 400)[0] == 0).mean() == pytest.approx(0.1, abs=0.025)


def test_feature_drop_removes_the_most_active_places():
    ramp = np.linspace(0.01, 1, 100, dtype="f").reshape(1, 100, 1)
    (x,) = perturbed("feature_drop", [ramp])
    assert x[:, :, :69].all() and not x[:, :, 90:].any()


def test_drop_view_zeroes_the_same_face_at_every_level():
    fine, coarse = (np.asarray(e2c(x, 3))[:, :, 1, 1, 0] for x in perturbed("drop_view", ONES))
    np.testing.assert_allclose(np.sort(fine), np.broadcast_to([0, 1, 1, 1, 1, 1], fine.shape), atol=1e-5)
    np.testing.assert_allclose(coarse, fine, atol=1e-5)
    assert set(fine.argmin(axis=1)) == set(range(6))


def generator_shapes(architecture):
    return flatten_dict(
        jax.eval_shape(Generator(architecture).init, jax.random.key(0), jnp.zeros((1, 8, 8, 3))), sep="."
    )


def test_the_generator_has_180907_parameters():
    assert sum(x.size for x in generator_shapes(MRGANArchitecture()).values()) == 180_907


@pytest.mark.parametrize("stages", [1, 4])
def test_the_scan_equals_a_plain_loop_over_the_equations(stages):
    architecture = MRGANArchitecture(channels=8, dilations=(1, 2, 4), stages=stages)
    variables = unflatten_dict(random_like(generator_shapes(architecture)), sep=".")
    p, first = variables["params"]["stage"], np.random.default_rng(0).uniform(size=(2, 16, 24, 3)).astype("f")

    def activate(x, se):
        squeezed = jax.nn.relu(x.mean((1, 2), keepdims=True) @ se["squeeze"]["kernel"] + se["squeeze"]["bias"])
        return jax.nn.leaky_relu(x * jax.nn.sigmoid(squeezed @ se["excite"]["kernel"] + se["excite"]["bias"]), 0.2)

    image, states, expected = first, [np.zeros((2, 16, 24, 8), "f")] * 3, []
    for _ in range(stages):
        x = image
        for j, dilation in enumerate(architecture.dilations):
            cell, h = p[f"cell{j}"], states[j]
            w_z, w_r, w_n = (obvious_conv(x, w, dilation=dilation) for w in np.split(cell["w"]["kernel"], 3, axis=-1))
            (b_z, b_r, b_n), (u_z, u_r) = np.split(cell["w"]["bias"], 3), np.split(cell["u"]["kernel"], 2, axis=-1)
            z = jax.nn.sigmoid(w_z + obvious_conv(h, u_z) + b_z)  # Eq. 3
            r = jax.nn.sigmoid(w_r + obvious_conv(h, u_r) + b_r)  # Eq. 4
            n = jnp.tanh(w_n + obvious_conv(r * h, cell["u_n"]["kernel"]) + b_n)  # Eq. 5
            x = states[j] = activate((1 - z) * h + z * n, p[f"se{j}"])  # Eq. 6
        x = activate(obvious_conv(x, p["decode"]["kernel"]) + p["decode"]["bias"], p["se_decode"])
        output = jax.nn.sigmoid(x @ p["logit"]["kernel"][0, 0] + p["logit"]["bias"])  # Eq. 1
        image = first * output  # Eq. 2
        expected.append(output[..., 0])
    for forms in (dispatch.Forms("cpu"), dispatch.Forms("cpu", plain=True)):
        with dispatch.using(forms):
            np.testing.assert_allclose(jax.jit(Generator(architecture).apply)(variables, first), expected, atol=1e-5)


def test_in_reference_mode_all_stages_are_one_scan():
    generator, images = Generator(MRGANArchitecture(dilations=(1, 2), stages=5)), jnp.zeros((1, 8, 8, 3))
    with reference_mode():
        program = jax.make_jaxpr(generator.apply)(jax.eval_shape(generator.init, jax.random.key(0), images), images)
    assert [equation.params["length"] for equation in program.eqns if equation.primitive.name == "scan"] == [5]
    assert not any("conv_general" in equation.primitive.name for equation in program.eqns)
    assert "custom_vjp" not in str(program)
