"""Runs that would look sound and not be."""

import json
import re
import shutil

import numpy as np
import pytest
import stand_ins
from helpers import MRGAN, SAVED, TOY, VFNET, config_spec, read_rows, save, smooth_picture, train_arguments, write
from PIL import Image

from sal360_jax import InputError
from sal360_jax.data_pipeline.layouts import open_dataset
from sal360_jax.data_pipeline.masks import find_masks
from sal360_jax.training import experiments
from sal360_jax.training.config import load_config
from sal360_jax.training.run import plan_run


def plan(spec, **settings):
    given = {key.replace("__", "."): str(value) for key, value in settings.items()}
    return plan_run(load_config(spec, given), spec, given)


@pytest.mark.parametrize("held_out", ["test", "Testing", "test_set", "validation", "360-SOD-te", "lab/eval"])
def test_a_held_out_folder_is_not_trained_on(tmp_path, held_out):
    for seed, folder in enumerate(["training", "driving test", held_out]):
        save(smooth_picture(seed), tmp_path / "images" / folder / "a.jpg")
    assert [sample.name for sample in open_dataset(tmp_path, prefer=["train"]).samples] == [
        "driving test/a",
        "training/a",
    ]


def test_a_test_split_alone_is_trained_on_only_if_asked(scenes, tmp_path):
    shutil.copytree(scenes / "val", tmp_path / "test")
    with pytest.raises(InputError, match="only held-out pictures"):
        plan("vfnet:quick", data__labelled=tmp_path)
    assert len(plan("vfnet:quick", data__labelled=f"{tmp_path}:all").data.training["labelled"].samples) == 3


@pytest.mark.parametrize(
    "name, form",
    [
        ("gts/{}.png", lambda picture: picture.convert("L").point(lambda value: 255 * (value > 128))),
        ("x/other{}.png", lambda picture: picture.convert("L").point(lambda value: 255 * (value > 128)).convert("RGB")),
        ("y/{}.jpg", lambda picture: picture.convert("L")),
        ("labels/{}.png", lambda picture: picture.quantize(5)),
        ("SegmentationClass/{}.png", lambda picture: np.asarray(picture.quantize(5), np.uint16)),
        ("imgs/mask_10{}.png", lambda picture: picture.convert("L")),
        ("imgs/{}_mask.png", lambda picture: picture.convert("1")),
    ],
)
def test_masks_and_maps_are_no_unlabelled_pictures(scenes, tmp_path, name, form):
    pictures = [save(smooth_picture(seed), tmp_path / f"imgs/{seed}.jpg") for seed in range(2)]
    for seed in range(2):
        save(form(smooth_picture(seed)), tmp_path / name.format(seed))
    data = plan("vfnet:quick", data__labelled=scenes / "train", data__unlabelled=tmp_path).data
    assert [sample.image for sample in data.training["unlabelled"].samples] == pictures


def test_grey_pictures_and_equal_names_are_no_masks(tmp_path):
    paths = [save(smooth_picture(seed), tmp_path / f"{folder}/0.jpg") for seed, folder in enumerate("ab")]
    assert not find_masks([*paths, save(smooth_picture(2).convert("L"), tmp_path / "grey/1.jpg")])


def test_test_pictures_choose_no_model(sal360, scenes, tmp_path):
    root = stand_ins.salient360_2017(tmp_path / "data")
    roles = {f"data__{role}": root for role in ("labelled", "validation", "test")}
    status, _, errors = sal360(*train_arguments(TOY, scenes, tmp_path / "a", **roles))
    assert status == 0 and ":val10" in errors and not (tmp_path / "a/best.safetensors").exists()

    test = shutil.copytree(scenes / "val", tmp_path / "copy", ignore=shutil.ignore_patterns("val_000.*"))
    rest = shutil.copytree(scenes / "val", tmp_path / "rest", ignore=shutil.ignore_patterns("val_00[12].*"))
    status, _, errors = sal360(*train_arguments(TOY, scenes, tmp_path / "b", data__test=test))
    assert status == 0 and "2 test pictures" in errors
    assert read_rows(tmp_path / "b")[-1]["validated_on"] == open_dataset(rest).fingerprint


def test_a_score_on_training_pictures_says_so(sal360, trained, scenes, tmp_path):
    root = shutil.copytree(scenes / "val", tmp_path / "mixed")
    save(Image.open(scenes / "train/images/train_002.jpg").resize((300, 150)), root / "images/val_001.jpg", quality=60)
    assert sal360("convert", trained(TOY), tmp_path / "copy.safetensors", "--compact")[0] == 0
    output = sal360("evaluate", root, "--model", tmp_path / "copy.safetensors", "--json", tmp_path / "a.json")[1]
    assert "calibrated on 1 picture of these (val_001)" in output
    assert json.loads((tmp_path / "a.json").read_text())["trained_on"] == ["val_001"]


def test_init_from_says_which_settings_it_replaces(sal360, scenes, tmp_path):
    errors = sal360(*train_arguments(MRGAN, scenes, tmp_path, init_from="mrgan360"))[2]
    assert re.search(r"model.equator_bias=20.0 \(the config has 0.0\)", errors)


def test_a_chosen_backbone_is_not_silently_dropped(scenes, monkeypatch):
    chosen = plan("vfnet:quick", data__labelled=scenes / "train", init_from=SAVED[VFNET], backbone="mine.safetensors")
    own = {name: x for name, x in chosen.start_model.weights.items() if ".backbone." in name}
    monkeypatch.setattr("sal360_jax.inference.pretrained.read_backbone", lambda *_: own)
    chosen.recipe.check_start(chosen.start_model.weights, ())
    with pytest.raises(InputError, match="has a backbone of its own"):
        chosen.recipe.check_start({name: x + np.float32(0.01) for name, x in own.items()}, ())


@pytest.mark.parametrize(
    "network, settings, expected",
    [
        (VFNET, {"data.labelled": "train"}, ["", "no_bootstrap"]),
        (
            VFNET,
            {"data.labelled": "train", "data.unlabelled": "unlabelled"},
            ["", "no_bootstrap", "no_dropview", "no_unlabelled"],
        ),
        (MRGAN, {"data.pretrain": "flat"}, [""]),
    ],
)
def test_an_ablation_that_changes_nothing_is_not_run(scenes, tmp_path, monkeypatch, network, settings, expected):
    variants = ["", "no_discriminator"] if network == MRGAN else ["", "no_bootstrap", "no_dropview", "no_unlabelled"]
    given = {key: str(scenes / part) for key, part in settings.items()}
    runs = {f"x{name}": experiments.Run(f"{config_spec(network)},{name}".rstrip(","), given) for name in variants}
    monkeypatch.setattr(experiments, "run_training", lambda *_, **__: None)
    assert [name[1:] for name in experiments.train_all(runs, tmp_path, None)] == expected


def test_labels_and_pictures_that_find_no_partner(sal360, scenes, tmp_path):
    root = shutil.copytree(scenes / "val", tmp_path / "data")
    truth = save(smooth_picture(0).convert("L"), root / "maps/val_001_FixMap.png")
    save(smooth_picture(0).convert("L"), root / "maps/deleted.png")
    assert [sample.map for sample in open_dataset(root).samples] == [None, truth, None]
    assert re.search("left out 1 label.*deleted.png", sal360("evaluate", root, "--model=equator")[2])
    for name in ("val_002_fixPts.png", "val_002.exr"):
        stray = write(root / "maps" / name, "")
        assert f"{name}: is no picture's map" in sal360("evaluate", root, "--model=equator")[2]
        stray.unlink()
    write((root / "images/val_000.jpg").rename(root / "images/val_000.psd"), "8BPS")
    assert "val_000.psd: not a readable" in sal360("evaluate", root, "--model=equator")[2]
