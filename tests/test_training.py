"""The engine, mostly on the toy network."""

import errno
import json
import re
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import stand_ins
from etils import epath
from helpers import MRGAN, ROOT, TOY, VFNET, read_rows, save, smooth_picture, train_arguments, write
from PIL import Image
from tensorboardX.proto import event_pb2

from sal360_jax import InputError
from sal360_jax.data_pipeline import locks
from sal360_jax.data_pipeline.errors import require
from sal360_jax.inference.model_file import read_model
from sal360_jax.training import checkpoints, history, workdir
from sal360_jax.training.config import flatten, load_config


@pytest.mark.parametrize("network, phases", [(VFNET, ["train"] * 8), (MRGAN, ["pretrain"] * 3 + ["finetune"] * 5)])
def test_a_run_fills_its_work_directory(trained, network, phases):
    rows = read_rows(trained(network))
    assert [(row["step"], row["phase"]) for row in rows] == list(enumerate(phases, 1))
    assert "validation/cc" in rows[-1]
    assert json.loads((trained(network) / "config.json").read_text())["network"] == network
    assert all(Image.open(trained(network) / name).width > 500 for name in ("curves.png", "samples.png"))
    events = next((trained(network) / "tensorboard").iterdir()).read_bytes()
    assert event_pb2.Event.FromString(events[12 : 12 + int.from_bytes(events[:8], "little")]).file_version
    assert b"loss" in events
    table = (trained(network) / "parameters.txt").read_text()
    assert all(name in table for name in read_model(trained(network)).weights if name.startswith("params"))


def test_more_steps_resume_and_forget_rows_past_the_checkpoint(sal360, trained, scenes, tmp_path):
    run = shutil.copytree(trained(TOY), tmp_path / "run")
    moved = shutil.copytree(scenes, tmp_path / "moved")
    with (run / "metrics.jsonl").open("a") as file:
        file.write('{"step": 9, "loss": 0}\n{"step": 10, "lo')
    status, output, _ = sal360(*train_arguments(TOY, moved, run, steps=10))
    assert status == 0 and "Resuming from step 8" in output
    assert read_rows(run)[:8] == read_rows(trained(TOY))
    assert [(row["step"], row["phase"]) for row in read_rows(run)[8:]] == [(9, "train"), (10, "train")]
    assert sal360(*train_arguments(TOY, moved, run, steps=10, data__validation=None, data__test=moved / "val"))[0] == 0
    (tested,) = json.loads((run / "test.json").read_text()).values()
    assert tested["cc"] == pytest.approx(read_rows(run)[-1]["validation/cc"])


@pytest.mark.parametrize("gap, expected", [(None, [2, 3, 4, 6, 8]), (3600, [3, 8])])
def test_checkpoints_keep_their_gap_but_phases_end_with_one(sal360, scenes, tmp_path, monkeypatch, gap, expected):
    saved = []
    monkeypatch.setattr(checkpoints.Checkpoints, "save", lambda _, step, state: saved.append(step))
    assert sal360(*train_arguments(TOY, scenes, tmp_path, checkpoint_gap=gap))[0] == 0
    assert saved == expected


def test_asking_for_checkpoints_lifts_the_gap():
    assert [load_config(VFNET, asked).checkpoint_gap for asked in ({}, {"checkpoint_every": "5"})] == [60, 0]


def test_resuming_something_else_is_refused(sal360, trained, scenes):
    before = (trained(TOY) / "config.json").read_text()
    for network, changes, message in [
        (TOY, {"model__channels": 8}, "model.channels (was 4, now 8)"),
        (TOY, {"batch_size": 2}, "batch_size (was 4, now 2)"),
        (TOY, {"data__labelled": scenes / "val", "data__validation": None}, "the content of data.labelled"),
        (TOY, {"steps": 4}, "already at step 8"),
        (MRGAN, {}, "network (was 'toy', now 'mrgan360')"),
    ]:
        status, _, errors = sal360(*train_arguments(network, scenes, trained(TOY), **changes))
        assert status == 1 and message in errors
    assert (trained(TOY) / "config.json").read_text() == before


def test_a_work_directory_in_use_is_refused(sal360, scenes, tmp_path):
    with workdir.claim(epath.Path(tmp_path)):
        assert "in use by another run" in sal360(*train_arguments(TOY, scenes, tmp_path))[2]


def test_the_lock_for_object_stores_tells_the_living_from_the_dead(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "HEARTBEAT_SECONDS", 0.3)
    lock = epath.Path(write(tmp_path / "lock", "left by a killed run"))
    threads = threading.active_count()
    with locks.heartbeat(lock), pytest.raises(TimeoutError), locks.heartbeat(lock):
        pass
    assert not lock.exists() and threading.active_count() <= threads


def test_without_flock_another_hosts_lock_lapses(tmp_path, monkeypatch):
    def no_flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", no_flock)
    monkeypatch.setattr(locks, "HEARTBEAT_SECONDS", 0.4)
    with locks.locked(tmp_path / "lock"):
        marker = (tmp_path / "lock.lease").read_text()
        with ThreadPoolExecutor() as pool, pytest.raises(TimeoutError):
            pool.submit(locks.locked(tmp_path / "lock", wait=False).__enter__).result()
    assert socket.gethostname() in marker
    write(tmp_path / "lock.lease", marker.replace(socket.gethostname(), "another-host"))
    with locks.locked(tmp_path / "lock", wait=False):
        assert "another-host" not in (tmp_path / "lock.lease").read_text()


def test_an_object_store_is_not_written_at_every_line(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "is_remote", lambda _: True)
    with history.History(epath.Path(tmp_path), 0) as record:
        for step in range(1, 9):
            record.add({"step": step, "loss": 1.0})
        assert not read_rows(tmp_path)
    assert len(read_rows(tmp_path)) == 8


def flip_a_weight(run, step):
    """Orbax's own checks cover its indexes, and not the arrays."""
    folder = run / "checkpoints" / str(step) / "state"
    arrays = checkpoints.ocp.PyTreeCheckpointer().restore(folder)
    name = next(name for name in arrays if name.endswith("kernel"))
    arrays[name] = (arrays[name].view(np.uint32) ^ 1).view(np.float32)
    checkpoints.ocp.PyTreeCheckpointer().save(folder, arrays, force=True)


@pytest.mark.parametrize(
    "damage, cause",
    [(flip_a_weight, "checksum"), (lambda run, step: write(run / f"checkpoints/{step}/format/metadata", "{"), "")],
)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(sal360, trained, scenes, tmp_path, damage, cause):
    run = shutil.copytree(trained(TOY), tmp_path / "run")
    damage(run, 8)
    status, output, _ = sal360(*train_arguments(TOY, scenes, run))
    assert status == 0 and re.search(f"8: is damaged.*{cause}.*falls back to step 6", output)
    np.testing.assert_equal(read_model(run).weights, read_model(trained(TOY)).weights)
    assert len([*run.glob("damaged-checkpoint-8*")]) == 1
    for step in (6, 8):
        damage(run, step)
    assert "No checkpoint is sound" in sal360(*train_arguments(TOY, scenes, run))[2]
    assert sorted(path.name for path in (run / "checkpoints").iterdir()) == ["6", "8"]


def test_damage_to_orbaxs_own_notes_costs_nothing(sal360, trained, scenes, tmp_path):
    notes = shutil.copytree(trained(TOY), tmp_path / "run") / "checkpoints" / "8" / "_CHECKPOINT_METADATA"
    write(notes, notes.read_text().replace("timestamp", "timestemp"))
    assert "Resuming from step 8" in sal360(*train_arguments(TOY, scenes, tmp_path / "run", steps=12))[1]


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "metrics.jsonl", "checkpoints/3/weights"])
def test_a_folder_with_other_results_is_not_taken_over(sal360, scenes, tmp_path, name):
    write(tmp_path / name, "{}")
    assert sal360(*train_arguments(TOY, scenes, tmp_path))[0] == 1
    assert (tmp_path / name).read_text() == "{}"


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_good_checkpoint(sal360, scenes, tmp_path):
    # Weight decay at this rate multiplies the weights by about 1e8 a step.
    status, _, errors = sal360(*train_arguments(TOY, scenes, tmp_path, optimizer__learning_rate=1e12))
    failed, kept = map(int, re.search(r"not finite.* step (\d).*checkpoint of step (\d) is kept", errors).groups())
    assert status == 1 and kept < failed <= kept + 2
    assert all(np.isfinite(x).all() for x in read_model(tmp_path).weights.values())


def test_a_full_disk_stops_the_run_and_keeps_the_last_good_checkpoint(sal360, trained, scenes, tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(28, "No space left on device")

    run = shutil.copytree(trained(TOY), tmp_path / "run")
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints.ocp.JsonCheckpointHandler, "async_save", full)
        status, _, errors = sal360(*train_arguments(TOY, scenes, run, steps=10))
    assert status == 1 and "could not save step 10" in errors and "no space left" in errors
    assert "Resuming from step 8" in sal360(*train_arguments(TOY, scenes, run, steps=10))[1]


def test_held_out_pictures_are_dropped_if_unlabelled_and_refused_if_labelled(sal360, scenes, tmp_path, monkeypatch):
    data = shutil.copytree(scenes, tmp_path / "data")
    small = Image.open(data / "val" / "images" / "val_001.jpg").resize((200, 100))
    save(small, data / "unlabelled" / "images" / "leak.png")
    monkeypatch.setattr(
        "sal360_jax.training.run.first_state", lambda *_: require(False, "enough")
    )  # It has read its data by then.
    _, output, errors = sal360(*train_arguments(VFNET, data, tmp_path / "a"))
    assert "enough" in errors and re.search("Dropped .*leak.png is .*val_001.jpg", output)
    save(small, data / "train" / "images" / "train_002.jpg")
    status, _, errors = sal360(*train_arguments(VFNET, data, tmp_path / "b"))
    assert status == 1 and re.search("train_002.jpg is .*val_001.jpg", errors)


def test_a_datasets_own_test_split_is_held_out_unasked(sal360, scenes, tmp_path):
    root = stand_ins.salient360_2017(tmp_path / "data")
    shutil.copy(root / "Eval" / "Images" / "P8.jpg", root / "Images" / "P31.jpg")
    assert "P31.jpg is" in sal360(*train_arguments(VFNET, scenes, tmp_path / "run", data__labelled=root))[2]


def test_mistakes_get_one_line_that_names_the_cause(sal360, scenes, tmp_path):
    (tmp_path / "empty").mkdir()
    partial, blank = (shutil.copytree(scenes / "train", tmp_path / name) for name in ("partial", "blank"))
    save(smooth_picture(0), partial / "images" / "lonely.jpg")
    save(np.zeros((8, 16), np.uint8), blank / "maps" / "train_001.png")
    for network, changes, message in [
        (VFNET, {"data__labelled": tmp_path / "gone"}, "gone: no such folder"),
        (VFNET, {"data__labelled": tmp_path / "empty"}, "empty: the folder holds no pictures"),
        (VFNET, {"data__labelled": partial}, "no map and no fixations for lonely.jpg"),
        (VFNET, {"data__labelled": blank}, "train_001.png: the label is zero everywhere"),
        (VFNET, {"data__validation": blank}, "train_001.png: the label is zero everywhere"),
        (VFNET, {"data__labelled": scenes / "flat"}, "data.labelled takes 2:1 panoramas"),
        (VFNET, {"data__labelled": None}, "give data.labelled"),
        (VFNET, {"data__labeled": "x"}, "did you mean data.labelled?"),
        (VFNET, {"steps": "many"}, "--config.steps: 'many' is not a value like"),
        (VFNET, {"optimizer__momentum": 5}, "must be below 1"),
        (VFNET, {"photo_wall__zoom": ""}, "two numbers"),
        (VFNET, {"steps": 0}, "steps must be at least 1"),
        (VFNET, {"model__height": 100}, "multiple of 64"),
        (VFNET, {"init_from": tmp_path / "gone"}, "no such model"),
        (VFNET, {"model__blocks": "a,b"}, "is not a value like (1, 1, 1, 1)"),
        (VFNET, {"steps": 2.5}, "is not a value like"),
        (VFNET, {"freeze_backbone": "maybe"}, "is not a value like False"),
        (VFNET, {"loss": "kld"}, "only in a config file"),
        (VFNET, {"model__backbone": "vit"}, "unknown backbone 'vit'"),
        (VFNET, {"backbone": "imagenet"}, "no published weights fit"),
        (MRGAN, {"data__pretrain": None}, "data.pretrain or init_from"),
    ]:
        status, _, errors = sal360(*train_arguments(network, scenes, tmp_path / "run", **changes))
        assert status == 1 and message in errors and errors.count("\n") == 1
        assert not (tmp_path / "run").exists()


def test_the_default_directory_differs_by_config_variant_and_data():
    record = {"seed": 0, "steps": 5, "data_content": {"labelled": "a"}}
    same = [("vfnet", record), ("configs/vfnet.py", record | {"steps": 9})]
    others = [("vfnet:ac", record), ("mrgan360", record), ("vfnet", record | {"data_content": {"labelled": "b"}})]
    assert len({workdir.default_workdir(*case) for case in same + others}) == 4


def test_an_unknown_variant_or_file_is_named():
    for spec, message in [
        ("vfnet:fast", "no variant 'fast'; this config has quick"),
        ("other/vfnet.py", "no such config"),
        (str(ROOT / "LICENSE"), "not a Python file"),
    ]:
        with pytest.raises(InputError, match=message):
            load_config(spec, {})


def test_overrides_take_the_type_of_their_setting():
    given = {"steps": "1e4", "augment.yaw": "True", "photo_wall.zoom": "[1, 2]", "consistency.perturbations": "dropout"}
    given |= {"model.blocks": "1,2,1,1", "data.labelled": "my data=1", "model.initial_logit": "-2", "backbone": ""}
    found = flatten(load_config("vfnet", given).to_dict())
    expected = [10000, True, (1.0, 2.0), ("dropout",), (1, 2, 1, 1), "my data=1", -2.0, ""]
    assert repr([found[key] for key in given]) == repr(expected)


def test_an_error_in_a_config_is_given_with_its_line(tmp_path):
    with pytest.raises(InputError, match="mine.py, line 2.*ZeroDivisionError"):
        load_config(str(write(tmp_path / "mine.py", "def get_config():\n    return 1 / 0\n")), {})
