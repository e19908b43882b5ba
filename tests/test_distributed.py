"""Real processes on loopback, each with simulated CPU devices."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time

import four_devices
import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from helpers import (
    MRGAN,
    QUICK_COMPILATION,
    ROOT,
    TOY,
    VFNET,
    make_recipe,
    random_batch,
    read_rows,
    relative_error,
    tiny_recipe,
    train_arguments,
    write,
)
from jax.sharding import AbstractMesh, AxisType, NamedSharding, PartitionSpec

from sal360_jax import InputError
from sal360_jax.inference.model_file import read_model
from sal360_jax.ops import dispatch
from sal360_jax.training.devices import fit_batch, parallel_step
from sal360_jax.training.first_state import first_state
from sal360_jax.training.packing import pack
from sal360_jax.training.recipe import AXIS, Clock


@contextlib.contextmanager
def launched(arguments, *, devices, processes=1, program=ROOT / "train.py"):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        cluster = [f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", f"--num-processes={processes}"]
    running = [
        subprocess.Popen(
            [sys.executable, program, *arguments[1:], *([*cluster, f"--process-id={i}"] if processes > 1 else [])],
            env=os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "XLA_FLAGS": QUICK_COMPILATION},
        )
        for i in range(processes)
    ]
    try:
        yield running
    finally:
        for process in running:
            process.kill()
            process.wait()


def statuses(running):
    return [process.wait(timeout=600) for process in running]


def wait_until(condition, running):
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline and all(process.poll() is None for process in running)
        time.sleep(0.005)


def optimizer_memory(workdir):
    """The running means of all steps' gradients."""
    state = ocp.PyTreeCheckpointer().restore(workdir / "checkpoints" / "8" / "state")
    return np.concatenate([x.ravel() for name, x in sorted(state.items()) if name.startswith("optimizers") and x.ndim])


def assert_same_run(workdir, reference):
    assert relative_error(optimizer_memory(workdir), optimizer_memory(reference)) < 1e-4
    for row, expected in zip(read_rows(workdir), read_rows(reference), strict=True):
        del row["seconds_per_step"], expected["seconds_per_step"]
        assert row == pytest.approx(expected, abs=1e-4)
    start = first_state(tiny_recipe(TOY)).model_weights()
    changes = [{name: read_model(run).weights[name] - x for name, x in start.items()} for run in (workdir, reference)]
    assert relative_error(*changes) < 1e-4


@pytest.mark.parametrize("processes, devices", [(1, 4), (2, 2)])
def test_a_run_does_not_depend_on_the_devices(trained, scenes, tmp_path, processes, devices):
    with launched(train_arguments(TOY, scenes, tmp_path), devices=devices, processes=processes) as running:
        assert statuses(running) == [0] * processes
    assert_same_run(tmp_path, trained(TOY))


# `ac` has every kind of layer that exchanges anything, in a third of the operations.
@pytest.mark.parametrize(
    "network, variant",
    [(VFNET, "ac"), (MRGAN, ""), pytest.param(VFNET, "", marks=[pytest.mark.slow, pytest.mark.thorough])],
)
def test_a_networks_step_is_the_same_on_one_device_on_four_and_under_pmap(network, variant, tmp_path):
    with launched(["", network, variant, tmp_path], devices=4, program=ROOT / "tests" / "four_devices.py") as running:
        expected = four_devices.under_the_loop(*four_devices.set_up(network, variant))
        assert statuses(running) == [0]
    for way in ("under_the_loop", "under_pmap"):
        errors = {name: relative_error(np.load(tmp_path / f"{way}.npz")[name], x) for name, x in expected.items()}
        assert max(errors.values()) < 1e-3, (way, errors)


@pytest.mark.parametrize("devices", [1, 3])  # Three do not divide the batch of four.
def test_a_run_killed_in_a_save_on_two_processes_ends_as_an_unbroken_one(trained, scenes, tmp_path, devices):
    arguments = train_arguments(TOY, scenes, tmp_path)
    with launched(arguments, devices=2, processes=2) as running:
        wait_until(lambda: any(tmp_path.glob("checkpoints/4*")), running)
    assert len(read_rows(tmp_path)) < 8
    with launched(arguments, devices=devices) as running:
        assert statuses(running) == [0]
    assert_same_run(tmp_path, trained(TOY))


@pytest.mark.parametrize("number, processes, devices", [(signal.SIGINT, 1, 1), (signal.SIGTERM, 2, 2)])
def test_a_signal_to_one_process_saves_and_stops_all(scenes, tmp_path, number, processes, devices):
    arguments = train_arguments(
        TOY, scenes, tmp_path, steps=10**6, checkpoint_every=10**6, validate_every=10**6, log_every=50
    )
    with launched(arguments, devices=devices, processes=processes) as running:
        wait_until(lambda: (tmp_path / "metrics.jsonl").exists() and (tmp_path / "metrics.jsonl").read_text(), running)
        running[-1].send_signal(number)
        assert statuses(running) == [128 + number] * processes
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == [str(read_rows(tmp_path)[-1]["step"])]


ENDLESS_COMPILATION = """
import hashlib, sys, jax
from sal360_jax.cli.main import main

def compile(*_):
    open(sys.argv[-1].partition("=")[2] + "/compiling", "w")
    hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)  # Like XLA, it lets no Python handler run for many minutes.

jax.stages.Lowered.compile = compile
main(["train", *sys.argv[1:]])
"""


def test_a_signal_does_not_wait_for_the_compiler(scenes, tmp_path):
    program = write(tmp_path / "program.py", ENDLESS_COMPILATION)
    with launched(
        [*train_arguments(TOY, scenes, tmp_path), f"--workdir={tmp_path}"], devices=1, program=program
    ) as running:
        wait_until((tmp_path / "compiling").exists, running)
        running[0].terminate()
        assert running[0].wait(timeout=120) == 143


@pytest.fixture
def tpu_forms():
    with dispatch.using(dispatch.Forms("tpu")):  # The accelerators' forms, and bfloat16.
        yield


@pytest.mark.slow
@pytest.mark.parametrize("network", [VFNET, MRGAN])
def test_full_size_steps_lower_for_32_tpu_devices(tpu_forms, network):
    recipe = make_recipe(network, {"batch_size": 32})
    mesh = AbstractMesh((32,), (AXIS,), axis_types=(AxisType.Auto,))

    def abstract(tree, *axes):
        sharding = NamedSharding(mesh, PartitionSpec(*axes))
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((32, *x.shape[1:]) if axes else x.shape, x.dtype, sharding=sharding), tree
        )

    state = jax.eval_shape(lambda: pack(recipe.initial_state(jax.random.key(0))))
    state, clock = abstract((state, Clock(*np.float32([0, 1]))))
    for phase in recipe.phases():
        batch, signals = abstract((random_batch(phase, 1), np.int32([0])), AXIS)
        text = (
            parallel_step(phase, mesh).trace(state, batch, clock, signals).lower(lowering_platforms=("tpu",)).as_text()
        )
        assert "num_partitions = 32" in text and "all_reduce" in text and "bf16" in text


def test_only_a_batch_that_the_user_set_is_refused():
    assert fit_batch(6, 4, set_by_user=False) == 8
    with pytest.raises(InputError, match="sizes that do: 4, 8, 12"):
        fit_batch(6, 4, set_by_user=True)
