"""What the launchers' environments mean. Nothing here opens a connection."""

import os

import pytest

from sal360_jax import InputError
from sal360_jax.cli import cluster
from sal360_jax.cli.cluster import cluster_options


@pytest.fixture(autouse=True)
def devices(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "_DEVICES", tmp_path)
    return tmp_path


def detected(**environment):
    return cluster_options(None, None, None, {name: str(value) for name, value in environment.items()})


@pytest.mark.parametrize(
    "environment, method",
    [
        ({}, "local"),
        ({"SLURM_JOB_ID": 7, "SLURM_NTASKS": 4}, "local"),
        ({"SLURM_STEP_NUM_TASKS": 4}, "slurm"),
        ({"SLURM_STEP_NUM_TASKS": 4, "SLURM_PTY_PORT": 1, "SLURM_PROCID": 0, "SLURM_TASK_PID": -1}, "local"),
        ({"SLURM_STEP_NUM_TASKS": 4, "SLURM_PTY_PORT": 1, "SLURM_PROCID": 0, "SLURM_TASK_PID": os.getpgrp()}, "slurm"),
        ({"SLURM_STEP_NUM_TASKS": 4, "SLURM_PTY_PORT": 1, "SLURM_PROCID": 2}, "slurm"),
        ({"TPU_WORKER_HOSTNAMES": "localhost"}, "local"),
        ({"TPU_WORKER_HOSTNAMES": "a,b"}, None),
        ({"TPU_WORKER_HOSTNAMES": "a", "MEGASCALE_NUM_SLICES": 2}, None),
        ({"TPU_WORKER_HOSTNAMES": "a", "TPU_PROCESS_ADDRESSES": "a:1,a:2"}, None),
        ({"TPU_WORKER_HOSTNAMES": "a,b", "TPU_PROCESS_ADDRESSES": "a:1"}, "local"),
    ],
)
def test_a_cluster_is_joined_only_when_the_environment_says_so(environment, method):
    assert detected(**environment).get("cluster_detection_method", "local") == method


@pytest.mark.parametrize(
    "tasks, visible, extra, expected",
    [
        ("1(x2)", "0,1,2,3", {}, [[0, 1, 2, 3]]),
        ("4(x2)", "0,1,2,3", {}, [[0], [1], [2], [3]]),
        ("4,2", "4,5,6,7", {"SLURM_NODEID": 1}, [[0, 1], [2, 3]]),
        ("4(x2)", "2", {}, [[0]] * 4),
        ("2(x2)", "0,1", {"SLURM_GPUS_PER_TASK": 2}, [[0, 1]] * 2),
        ("2(x2)", "0,1", {"SLURM_GPU_BIND": "per_task:2"}, [[0, 1]] * 2),
        ("2(x2)", "0,1", {"SLURM_GPUS_PER_TASK": 1, "SLURM_GPU_BIND": "none"}, [[0], [1]]),
    ],
)
def test_slurms_tasks_share_out_all_gpus_of_a_node(tasks, visible, extra, expected):
    step = {"SLURM_STEP_NUM_TASKS": 8, "SLURM_STEP_TASKS_PER_NODE": tasks, "CUDA_VISIBLE_DEVICES": visible} | extra
    assert [detected(**step, SLURM_LOCALID=task)["local_device_ids"] for task in range(len(expected))] == expected
    assert "local_device_ids" not in detected(**step, JAX_LOCAL_DEVICE_IDS="1")


def test_open_mpi(devices):
    for name in ("nvidia0", "nvidia1", "nvidia2", "nvidia3", "nvidiactl"):
        (devices / name).touch()
    ranks = {
        f"OMPI_COMM_WORLD_{name}": value for name, value in [("RANK", "1"), ("LOCAL_RANK", "1"), ("LOCAL_SIZE", "2")]
    }
    one_host = detected(**ranks, OMPI_COMM_WORLD_SIZE=2)
    assert one_host["coordinator_bind_address"].startswith("127.0.0.1:")
    assert (one_host["num_processes"], one_host["process_id"], one_host["local_device_ids"]) == (2, 1, [2, 3])
    ranks["OMPI_COMM_WORLD_SIZE"] = "4"
    assert detected(**ranks, OMPI_MCA_orte_hnp_uri="1.0")["cluster_detection_method"] == "ompi"
    with pytest.raises(InputError, match="add --coordinator"):
        detected(**ranks)
    assert cluster_options("first:1", None, None, ranks)["num_processes"] == 4


@pytest.mark.parametrize(
    "workers, extra, joins", [("a", {}, False), ("a,b", {}, True), ("a,b", {"TPU_SKIP_MDS_QUERY": 1}, False)]
)
def test_a_tpu_host_joins_only_a_pod(devices, monkeypatch, workers, extra, joins):
    from jax._src.clusters import cloud_tpu_cluster

    (devices / "accel0").touch()
    metadata = {"agent-worker-number": "0", "worker-network-endpoints": workers, "tpu-env": ""}
    monkeypatch.setattr(cloud_tpu_cluster, "get_metadata", lambda key: (metadata[key], 200))
    monkeypatch.setattr(cloud_tpu_cluster, "running_in_cloud_tpu_vm", True)
    monkeypatch.delenv("TPU_SKIP_MDS_QUERY", raising=False)
    monkeypatch.setattr(cluster.importlib.util, "find_spec", lambda name: name == "libtpu")
    assert bool(detected(**extra)) == joins


def test_cluster_flags_come_together():
    with pytest.raises(InputError, match="--coordinator"):
        cluster_options(None, 2, 0, {})


@pytest.mark.parametrize(
    "coordinator, is_ours, stays", [("far:1", True, False), ("far:1", False, True), ("127.0.0.1:1", True, True)]
)
def test_hosts_use_only_a_compilation_cache_that_the_user_has_chosen(monkeypatch, coordinator, is_ours, stays):
    import jax

    from sal360_jax.cli import process

    changes = {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda **_: None)
    monkeypatch.setattr(jax.config, "update", changes.__setitem__)
    monkeypatch.setattr(process, "_own_cache", lambda: jax.config.jax_compilation_cache_dir if is_ours else "other")
    process.join_cluster(coordinator, 2, 0)
    assert changes.get("jax_enable_compilation_cache", True) == stays
