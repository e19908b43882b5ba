"""The JAX side against its PyTorch twin, in float32 unless said."""

import functools
import os

import jax
import numpy as np
import pytest
import torch
from helpers import MRGAN, SAVED, VFNET, make_recipe, random_batch, random_state, relative_error, save, smooth_picture

import sal360_jax
from sal360_jax.geometry.views import CUBE_ANGLES
from sal360_jax.inference.loading import make_predictor
from sal360_jax.inference.model_file import SavedModel, read_model
from sal360_jax.models.perturbations import PERTURBATIONS, uniform_draws
from sal360_jax.recipes import examples
from sal360_jax.torch_reference import conversion, mrgan360
from sal360_jax.torch_reference.comparison import layer_differences, relative_difference
from sal360_jax.torch_reference.perturbations import AuxiliaryHeads
from sal360_jax.torch_reference.steps import MRGANTrainer, VFNetTrainer
from sal360_jax.training.recipe import AXIS, Clock

TOLERANCE = 1e-4
in_each_form = pytest.mark.parametrize(
    "each_form",
    ["cpu", "gpu", pytest.param("reference", marks=[pytest.mark.slow, pytest.mark.thorough])],
    indirect=True,
)
SMALL_VFNET = {
    "backbone": "",
    "precision": "float32",
    "model.height": "64",
    "model.blocks": "1,2,1,1",
    "model.width": "4",
    "model.channels": "4",
}
SMALL_MRGAN = {"model.view_height": "24", "model.view_width": "32", "model.channels": "8", "model.stages": "3"}


def part(weights, prefix):
    return {name.removeprefix(f"{prefix}."): np.asarray(x) for name, x in weights.items() if name.startswith(prefix)}


def random_model(spec, settings):
    recipe = make_recipe(spec, settings, ["pretrain"])
    return SavedModel(recipe.architecture, part(random_state(recipe).weights, "model"), "nothing")


def channels_first(x):
    return torch.tensor(np.asarray(x)).permute(0, 3, 1, 2)


def as_torch(example):
    return (
        channels_first(example.image),
        torch.tensor(np.asarray(example.density)),
        torch.tensor(np.asarray(example.fixated)),
    )


def assert_agree(ours, theirs):
    assert relative_error(ours, {name: theirs[name] for name in ours}) < TOLERANCE


def on_one_device(function):
    mapped = jax.pmap(function, AXIS)
    return lambda *arguments: jax.tree.map(
        lambda x: np.asarray(x)[0], mapped(*jax.tree.map(lambda x: np.asarray(x)[None], arguments))
    )


@pytest.mark.parametrize(
    "spec, settings",
    [
        (VFNET, SMALL_VFNET),
        ("vfnet:shipped,mc", SMALL_VFNET),
        ("vfnet:ac", SMALL_VFNET),
        (MRGAN, SMALL_MRGAN),
        ("mrgan360:rnn", SMALL_MRGAN),
        ("mrgan360:lstm", SMALL_MRGAN),
    ],
)
def test_every_layer_agrees(spec, settings):
    differences = layer_differences(random_model(spec, settings), smooth_picture(0))
    assert len(differences) > 30
    assert max(differences.values()) < TOLERANCE


def test_dense_projection_agrees():
    model, pixels = random_model(MRGAN, SMALL_MRGAN), np.asarray(smooth_picture(0, (128, 64)))[None]
    with torch.no_grad():
        theirs = mrgan360.dense_projection(
            conversion.to_torch(model), channels_first(pixels) / 255, (24, 32), CUBE_ANGLES[18]
        )
    assert relative_difference(make_predictor(model, views=18).run(pixels)[0], theirs) < TOLERANCE


def same_draws(records, levels):
    """The random numbers that the JAX step will use, as the twin takes them."""
    shapes = {
        "spatial_dropout": [(1, 1, c) for _, _, c in levels],
        "drop_block": [(h, w, 1) for h, w, _ in levels],
        "feature_drop": [(1, 1, 1)] * 4,
    }

    def draw(record, name):
        key = jax.random.fold_in(examples.record_key(record, 1), list(PERTURBATIONS).index(name))
        if name == "drop_view":
            return [(jax.random.randint(key, (1, 1, 1), 0, 6) + 0.5) / 6] * 4
        return uniform_draws(key, shapes.get(name, levels))

    return {
        name: [*map(channels_first, jax.vmap(functools.partial(draw, name=name))(records))] for name in PERTURBATIONS
    }


def gradients_of(*named_modules):
    return {
        f"{prefix}.{name}": x
        for prefix, module in named_modules
        for name, x in conversion.to_flax({name: p.grad for name, p in module.named_parameters()}).items()
    }


def changes(weights, start, named_modules):
    theirs = {
        f"{p}.{name}": x for p, module in named_modules for name, x in conversion.to_flax(module.state_dict()).items()
    }
    names = [name for name in weights if not name.startswith("auxiliary.batch_stats")]
    for group in ("params", "batch_stats"):
        if chosen := [name for name in names if group in name]:
            yield [{name: side[name] - start[name] for name in chosen} for side in (weights, theirs)]


@in_each_form
def test_vfnet_losses_gradients_and_three_steps_agree(each_form):
    settings = SMALL_VFNET | {"optimizer.warmup_steps": "0", "optimizer.poly_power": "0", "augment.flip": "false"}
    recipe = make_recipe(VFNET, settings)
    state, batch, clock = random_state(recipe), random_batch(recipe.phases()[0], 4), Clock(np.float32(5), np.float32(9))
    start = state.weights
    modules = [("model", conversion.build(recipe.architecture)), ("auxiliary", AuxiliaryHeads(4, 64))]
    for prefix, module in modules:
        conversion.load_weights(module, part(start, prefix))
    # In float32 the twin's own gradient is 3% off on so small a network, and on some CPUs far more.
    trainer = VFNetTrainer(modules[0][1].double(), modules[1][1].double())
    labelled = as_torch(jax.vmap(functools.partial(examples.whole_picture, wrap=True))(batch["labelled"]))
    draws = same_draws(batch["unlabelled"], [(16 >> i, 32 >> i, 4) for i in range(4)])
    unlabelled = channels_first(batch["unlabelled"]["image"]).double() / 255
    arguments = (tuple(x.double() for x in labelled), unlabelled, 1.0, draws)

    step = on_one_device(recipe.step)
    for _ in range(3):
        before, (state, metrics) = state, step(state, batch, clock)
        assert metrics["loss"] == pytest.approx(trainer.step(*arguments).item(), rel=TOLERANCE)
        # SGD's momentum gains the clipped gradient and the weight decay.
        old, new = (each.optimizers["vfnet"][2].trace for each in (before, state))
        gradients = {name: new[name] - 0.9 * old[name] - 1e-4 * before.weights[name] for name in new}
        assert_agree(gradients, gradients_of(*modules))
    for ours, theirs in changes(state.weights, start, modules):
        assert_agree(ours, theirs)


@in_each_form
def test_mrgan360_losses_gradients_and_three_steps_agree(each_form):
    # A larger rate than the paper's, whose updates would drown in float32's rounding of the weights.
    settings = SMALL_MRGAN | {"precision": "float32", "discriminator_width": "4", "optimizer.learning_rate": "1e-3"}
    recipe = make_recipe(MRGAN, settings)
    state, batch = random_state(recipe), random_batch(recipe.phases()[1], 3)
    # Random weights give nearly flat maps, on which CC's gradient is mostly rounding. These give a trained contrast.
    amplified = (".w.kernel", ".decode.kernel", ".logit.kernel")
    state.weights.update({name: 4 * x for name, x in state.weights.items() if name.endswith(amplified)})
    start = state.weights
    modules = [("model", conversion.build(recipe.architecture)), ("discriminator", mrgan360.Discriminator((24, 32), 4))]
    for prefix, module in modules:
        conversion.load_weights(module, part(start, prefix))
    trainer = MRGANTrainer(modules[0][1], modules[1][1], 1e-3)
    views = jax.vmap(functools.partial(examples.panorama_view, shape=(24, 32)))(batch["labelled"])

    gradients = on_one_device(lambda weights, views: recipe.gradients(weights, views, adversarial=True)[0])(
        start, views
    )
    for loss, named in zip(trainer.losses(as_torch(views)), modules, strict=True):
        ours = {name: x for name, x in gradients.items() if name.startswith(named[0])}
        loss.backward(inputs=list(named[1].parameters()), retain_graph=True)
        assert_agree(ours, gradients_of(named))
        named[1].zero_grad()
    step = on_one_device(recipe.finetune_step)
    for _ in range(3):
        state, metrics = step(state, batch, Clock(np.float32(0), np.float32(9)))
        theirs = [loss.item() for loss in trainer.step(as_torch(views))]
        assert [metrics["loss"], metrics["discriminator"]] == pytest.approx(theirs, rel=TOLERANCE)
    for ours, theirs in changes(state.weights, start, modules):
        assert_agree(ours, theirs)


@pytest.mark.parametrize("network", [VFNET, MRGAN])
def test_conversion_there_and_back_changes_nothing(sal360, tmp_path, network):
    assert sal360("convert", SAVED[network], tmp_path / "m.pt")[0] == 0
    assert sal360("convert", tmp_path / "m.pt", tmp_path / "m.safetensors")[0] == 0
    before, after = read_model(SAVED[network]), read_model(tmp_path / "m.safetensors")
    assert before.metadata() == after.metadata()
    np.testing.assert_equal(before.weights, after.weights)
    assert "this input" in sal360("convert", *[tmp_path / "m.safetensors"] * 2, "--compact")[2]
    output = sal360("compare", tmp_path / "m.pt", save(smooth_picture(0), tmp_path / "a.jpg"))[1]
    assert float(output.split("The worst is ")[1].split(",")[0]) < TOLERANCE


def test_a_pt_file_cannot_run_code(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"metadata": MakesFolder()}, tmp_path / "m.pt")
    with pytest.raises(sal360_jax.InputError, match="nothing but data"):
        conversion.read_torch_file(tmp_path / "m.pt")
    assert not (tmp_path / "made").exists()
