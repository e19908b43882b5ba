"""What commands write, and what they leave alone."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from helpers import MRGAN, SAVED, TOY, save, smooth_picture, train_arguments, write

from sal360_jax import InputError
from sal360_jax.data_pipeline.outputs import LEDGER, Outputs

PREDICT = ["predict", "gaze/images", "--model", "equator", "--size", "64x32"]
EVALUATE = ["evaluate", "gaze", "--model", "equator"]
TINY = ["--model", SAVED[MRGAN], "--views=6"]


@pytest.fixture(autouse=True)
def gaze(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(smooth_picture(0), tmp_path / "gaze/images/a.jpg")
    write(tmp_path / "gaze/fixations/a.csv", "lon,lat\n20,10\n-50,0\n")
    return tmp_path / "gaze"


@pytest.mark.parametrize(
    "name, arguments",
    [
        *((f"out/a.{ending}", [*PREDICT, "--out=out", "--format", ending]) for ending in ("png", "npy", "bin")),
        ("out/a.overlay.jpg", [*PREDICT, "--out=out", "--overlay"]),
        ("out/a.viewports.json", [*PREDICT, "--out=out", "--viewports=1"]),
        ("out/a.bin", ["density", "gaze/fixations", "--out=out", "--format=bin"]),
        ("a.json", [*EVALUATE, "--json=a.json"]),
        ("a.html", [*EVALUATE, "--report=a.html"]),
        ("a.png", ["stages", "gaze", *TINY, "--out=a.png"]),
        ("a.jax", ["export", *TINY[1:], "--out=a.jax"]),
        ("a.safetensors", ["convert", SAVED[MRGAN], "a.safetensors"]),
        ("out/fixations/test_000.csv", ["scenes", "--count=1", "--out=out"]),
    ],
)
def test_a_command_replaces_its_own_file_and_another_only_if_told(sal360, tmp_path, name, arguments):
    target = write(tmp_path / name, "mine")
    status, _, errors = sal360(*arguments)
    assert status == 1 and "--overwrite" in errors and target.read_text() == "mine"
    assert sal360(*arguments, "--overwrite")[0] == 0 and target.read_bytes() != b"mine"
    assert sal360(*arguments)[0] == 0
    edited = write(target, target.read_bytes() + b" ").read_bytes()
    status, _, errors = sal360(*arguments)
    assert status == 1 and "was changed" in errors and target.read_bytes() == edited


def test_a_moved_folder_of_outputs_is_still_known(sal360, tmp_path):
    assert sal360(*PREDICT, "--out=out", "--format=bin")[0] == 0
    with (shutil.move(tmp_path / "out", tmp_path / "moved") / LEDGER).open("a") as ledger:
        ledger.write('\n["cut sho')
    for size in (32, 16):
        assert sal360(*PREDICT, "--out=moved", "--format=bin", "--size", size)[0] == 0
        assert (tmp_path / "moved/a.bin").stat().st_size == 2 * size**2


def test_a_picture_that_has_only_its_comment_is_replaced(sal360, tmp_path):
    save(smooth_picture(1), tmp_path / "out/a.overlay.jpg", comment="Written by sal360")
    assert sal360(*PREDICT, "--out=out", "--overlay")[0] == 0


def test_no_input_and_no_other_commands_file_is_replaced(sal360, tmp_path):
    source = save(smooth_picture(0), tmp_path / "a.png")
    before = source.read_bytes()
    assert "this input" in sal360("predict", source, "--model=equator", "--out=.", "--overwrite")[2]
    assert source.read_bytes() == before
    assert sal360("density", "gaze/fixations", "--out=out", "--format=npy")[0] == 0
    assert "`sal360 density` wrote" in sal360(*PREDICT, "--out=out", "--format=npy")[2]


def test_a_file_that_appears_during_the_work_is_spared(tmp_path):
    outputs = Outputs("predict")
    outputs.check(tmp_path / "a.npy")
    with pytest.raises(InputError, match="no record"):
        outputs.write(write(tmp_path / "a.npy", "mine"), b"new")


@pytest.mark.parametrize("ending", ["png", "npy", "bin"])
def test_predictions_never_become_the_truth(sal360, gaze, ending):
    for out in ("gaze/maps", "gaze/Maps/test"):
        assert "true maps" in sal360(*PREDICT, "--out", out, "--format", ending, "--overwrite")[2]
    save(smooth_picture(0), gaze / "other/maps/b.jpg")
    assert "true maps" in sal360("predict", "gaze/other", "--out=gaze", "--model=equator")[2]
    # Beside pictures alone, maps/ is a fine place. Labels that come later do not change what it holds.
    shutil.move(gaze / "fixations", "later")
    assert [sal360(*PREDICT, "--out=gaze/maps", "--format", ending)[0] for _ in range(2)] == [0, 0]
    shutil.move("later", gaze / "fixations")
    assert "is a prediction" in sal360(*EVALUATE)[2]


def test_earlier_outputs_are_no_pictures(sal360, tmp_path):
    before = sal360(*EVALUATE)[1]
    assert sal360(*PREDICT, "--out=gaze/images", "--overlay")[0] == 0
    assert sal360(*EVALUATE)[1] == before
    assert "Wrote 1 map " in sal360(*PREDICT, "--out=elsewhere")[1]


@pytest.mark.parametrize(
    "name", ["test.json", "best.safetensors", "curves.png", "samples.png", "parameters.txt", "checkpoints/0/a.pt"]
)
def test_training_spares_a_users_file(sal360, scenes, tmp_path, name):
    mine = write(tmp_path / "run" / name, "mine")
    status, _, errors = sal360(*train_arguments(TOY, scenes, "run"))
    assert status == 1 and name.partition("/")[0] in errors and mine.read_text() == "mine"


def test_training_overwrites_if_told_and_spares_what_is_added_later(sal360, scenes, tmp_path):
    for name in ("config.json", "metrics.jsonl", "model.safetensors", "curves.png", "lock"):
        write(tmp_path / "run" / name, "mine\n")
    assert sal360(*train_arguments(TOY, scenes, "run"), "--overwrite")[0] == 0
    assert (tmp_path / "run/lock").read_text() == "mine\n"
    for name in ("test.json", "model.safetensors"):
        write(tmp_path / "run" / name, "later")
    assert sal360(*train_arguments(TOY, scenes, "run", data__test="gaze"))[0] == 0
    assert sorted(path.read_text() for path in tmp_path.glob("run/*-kept-*")) == ["later", "later", "mine\n"]


def test_a_run_without_a_ledger_resumes(sal360, trained, scenes, tmp_path):
    shutil.copytree(trained(TOY), tmp_path / "run", ignore=shutil.ignore_patterns(LEDGER, "parameters.txt"))
    assert sal360(*EVALUATE, "--json=run/scores.json")[0] == 0
    assert [sal360(*train_arguments(TOY, scenes, "run", steps=steps))[0] for steps in (9, 10)] == [0, 0]


@pytest.mark.parametrize(
    "arguments, message",
    [
        ([*EVALUATE, "--protocol=mit", "--protocol=sphere"], "given twice"),
        ([*PREDICT, "--out=out", "--format=npy", "--format=png"], "given twice"),
        ([*PREDICT, "--out=out", "--size=256x512"], "should be 512×256"),
        ([*PREDICT, "--out=gs://bucket/maps"], "not a local path"),
    ],
)
def test_slips_on_the_command_line(sal360, capsys, arguments, message):
    with pytest.raises(SystemExit):
        sal360(*arguments)
    assert message in capsys.readouterr().err


def test_export_refuses_a_name_that_promises_another_format(sal360):
    assert "must end in .onnx or .jax" in sal360("export", SAVED[MRGAN], "--out=model.pt")[2]


def test_a_tilde_is_the_home_folder(sal360, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert sal360(*PREDICT, "--out=~/maps", "--format=npy")[0] == 0
    assert np.load(tmp_path / "home/maps/a.npy").shape == (32, 64)


def test_a_table_can_be_redirected_in_any_code_page():
    command, environment = [sys.executable, "-m", "sal360_jax", *EVALUATE], os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert "KLD ↓" in subprocess.check_output(command, env=environment).decode()
