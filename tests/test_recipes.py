"""The two recipes, through the commands."""

import json
import re

import numpy as np
import pytest
import stand_ins
from helpers import MRGAN, VFNET, make_recipe, read_rows, train_arguments
from PIL import Image

from sal360_jax.inference.model_file import read_model
from sal360_jax.recipes.mrgan360 import MRGANRecipe
from sal360_jax.training.config import load_config
from sal360_jax.training.data import open_data
from sal360_jax.training.first_state import state_shapes


@pytest.mark.slow
def test_with_no_data_it_learns_rendered_scenes_and_says_so(sal360, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, output, _ = sal360("train", "--config=vfnet:quick,no_unlabelled", "--config.steps", 120)
    assert status == 0 and "rendered scenes with simulated gaze" in output.splitlines()[0]
    (run,) = tmp_path.glob("runs/vfnet-quick-no_unlabelled-*")
    assert "simulated gaze" in read_model(run).trained_on
    sal360("scenes", "--out", "held-out")
    sal360("evaluate", "held-out", "--model", run, "--json", "scores.json")
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert scores["mean"]["cc"] > scores["equator"]["mean"]["cc"] + 0.2


@pytest.mark.parametrize("network", [VFNET, MRGAN])
def test_a_run_can_start_from_a_saved_model(sal360, trained, scenes, tmp_path, network):
    changes = {"init_from": trained(network), "steps": 1, "model__channels": None, "data__pretrain": None}
    assert sal360(*train_arguments(network, scenes, tmp_path, **changes))[0] == 0
    before, after = read_model(trained(network)), read_model(tmp_path)
    assert before.architecture == after.architecture
    assert (
        0 < max(np.abs(after.weights[k] - x).max() for k, x in before.weights.items() if k.startswith("params")) < 0.01
    )


def test_vfnet_learns_from_flat_photographs_on_a_frozen_backbone(sal360, trained, scenes, tmp_path):
    changes = {"data__pretrain": scenes / "flat", "data__labelled": None, "data__unlabelled": None}
    assert (
        sal360(*train_arguments(VFNET, scenes, tmp_path, init_from=trained(VFNET), freeze_backbone=True, **changes))[0]
        == 0
    )
    before, after = read_model(trained(VFNET)).weights, read_model(tmp_path).weights
    assert all(np.array_equal(before[name], after[name]) for name in before if ".backbone." in name)
    assert not any(np.array_equal(before[name], after[name]) for name in before if ".head." in name)


@pytest.mark.parametrize(
    "variant, absent, present",
    [
        ("ac", "mix", "vfai0.fuse.kernel"),
        ("mc", "viewport_attention", "channel_attention"),
        ("no_dropview", "drop_view", "drop_block"),
        ("no_multilevel", "dropout.hidden1", "auxiliary.params.sum"),
        ("no_unlabelled", "auxiliary", "viewport_attention"),
    ],
)
def test_ablations_change_the_network(variant, absent, present):
    recipe = make_recipe(f"vfnet:quick,{variant}")
    names = " ".join(state_shapes(recipe).weights)
    assert absent not in names and present in names


def test_the_short_schedule_leaves_the_discriminator_at_the_papers_rate():
    paper, short = (make_recipe(spec).discriminator_optimizer for spec in ("mrgan360", "mrgan360:short"))
    # Under the poly policy, the mean rate is the first one over 1 + power.
    rates = [
        each.settings.learning_rate
        * each.rate_factor("discriminator.params.fc1.kernel")
        / (1 + each.settings.poly_power)
        for each in (paper, short)
    ]
    assert rates == pytest.approx([5e-6, 5e-6], rel=0.06) and not short.rate_factor("model.params.stage.logit.kernel")


def test_mrgan360_takes_its_own_splits(tmp_path):
    root = str(stand_ins.salient360_2017(tmp_path))
    data = open_data(load_config(MRGAN, {"data.labelled": root, "data.validation": root}), MRGANRecipe)
    assert (data.training["labelled"].split, data.validation.split) == ("train30", "val10")


def test_stages_are_scored_and_drawn(sal360, trained, scenes, tmp_path):
    _, output, _ = sal360(
        "stages", scenes / "val", "--model", trained(MRGAN), "--views", 6, "--out", tmp_path / "s.png"
    )
    last = float(re.search(r"stage 2 +\S+ +(\S+)", output)[1])
    assert last == pytest.approx(read_rows(trained(MRGAN))[-1]["validation/cc"], abs=1e-3)
    assert Image.open(tmp_path / "s.png").size == (4 * 320, 3 * 160)
