"""Tells from the flags and the environment whether this process is one of several, and which GPUs are its own."""

import importlib.util
import os
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sal360_jax.data_pipeline.errors import require

Environment = Mapping[str, str]
Options = dict[str, Any]
_DEVICES = Path("/dev")


def cluster_options(
    coordinator: str | None, processes: int | None, process_id: int | None, environment: Environment
) -> Options:
    """The arguments for `jax.distributed.initialize`; none for a local run."""
    if (processes, process_id) == (None, None) and int(environment.get("OMPI_COMM_WORLD_SIZE", 1)) > 1:
        return _open_mpi(coordinator or environment.get("JAX_COORDINATOR_ADDRESS"), environment)
    if (coordinator, processes, process_id) != (None, None, None):
        return _given(coordinator, processes, process_id)
    # SLURM_STEP_NUM_TASKS is set by srun only, so a plain command inside an allocation stays local.
    if int(environment.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        return {} if _was_typed(environment) else {"cluster_detection_method": "slurm"} | _slurm_gpus(environment)
    return {"cluster_detection_method": None} if _tpu_processes(environment) > 1 else {}


def is_on_one_host(options: Options, environment: Environment) -> bool:
    is_one_node = options.get("cluster_detection_method") == "slurm" and environment.get("SLURM_STEP_NUM_NODES") == "1"
    return is_one_node or bool(options.get("coordinator_bind_address"))


def _given(coordinator: str | None, processes: int | None, process_id: int | None) -> Options:
    require(
        coordinator and ":" in coordinator and processes and process_id is not None and 0 <= process_id < processes,
        "a multi-host run needs --coordinator=HOST:PORT, --num-processes=N and --process-id from 0 to N - 1",
    )
    is_loopback = str(coordinator).startswith(("localhost:", "127.", "[::1]:"))
    return {
        "coordinator_address": coordinator,
        "coordinator_bind_address": coordinator if is_loopback else None,
        "num_processes": processes,
        "process_id": process_id,
        "cluster_detection_method": "deactivate",
    }


def _open_mpi(coordinator: str | None, environment: Environment) -> Options:
    size, rank, local_size, local_rank = (
        int(environment.get(f"OMPI_COMM_WORLD_{name}", 0)) for name in ("SIZE", "RANK", "LOCAL_SIZE", "LOCAL_RANK")
    )
    gpus = _own_gpus(environment, local_size or 1, local_rank)
    if not coordinator and local_size == size:
        job = environment.get("PMIX_NAMESPACE") or environment.get("OMPI_MCA_orte_hnp_uri", "")
        coordinator = f"127.0.0.1:{61440 + zlib.crc32(job.encode()) % 4096}"  # Above the ports that Linux hands out.
    if not coordinator and "OMPI_MCA_orte_hnp_uri" in environment:
        return {"cluster_detection_method": "ompi"} | gpus
    require(coordinator, "Open MPI 5 does not say where rank 0 runs; add --coordinator=HOST:PORT, with its host")
    return _given(coordinator, size, rank) | gpus


def _was_typed(environment: Environment) -> bool:
    """In `srun --pty bash` only the first task has a terminal, and its shell gives each command a process group."""
    has_terminal = "SLURM_PTY_PORT" in environment and environment.get("SLURM_PROCID", "0") == "0"
    return has_terminal and environment.get("SLURM_TASK_PID") != str(os.getpgrp())


def _slurm_gpus(environment: Environment) -> Options:
    # "4(x2),1" stands for two nodes of four tasks and one of one.
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", environment.get("SLURM_STEP_TASKS_PER_NODE", ""))
    counts = [int(count) for count, nodes in groups for _ in range(int(nodes or 1))]
    even = -(-int(environment["SLURM_STEP_NUM_TASKS"]) // int(environment.get("SLURM_STEP_NUM_NODES", 1)))
    tasks = counts[int(environment.get("SLURM_NODEID", 0))] if counts else even
    binding = environment.get("SLURM_GPU_BIND", "") + environment.get("SLURM_TRES_BIND", "")
    is_per_task = "SLURM_GPUS_PER_TASK" in environment or "gpu" in environment.get("SLURM_TRES_PER_TASK", "")
    is_bound = re.search("per_task|single|map_gpu|mask_gpu", binding) or (is_per_task and "none" not in binding)
    return _own_gpus(environment, 1 if is_bound else tasks, int(environment.get("SLURM_LOCALID", 0)))


def _own_gpus(environment: Environment, tasks: int, task: int) -> Options:
    """An even share of the visible GPUs, where JAX itself would take just the one of the task's number."""
    if environment.get("JAX_LOCAL_DEVICE_IDS"):
        return {}
    listed = environment.get("CUDA_VISIBLE_DEVICES", environment.get("ROCR_VISIBLE_DEVICES"))
    visible = len([*_DEVICES.glob("nvidia[0-9]*")]) if listed is None else len(listed.replace(",", " ").split())
    if tasks == 1 or visible < tasks:  # With fewer, the launcher has shared them out. An empty list restricts nothing.
        return {"local_device_ids": list(range(visible))}
    return {"local_device_ids": list(range(task * visible // tasks, (task + 1) * visible // tasks))}


def _tpu_processes(environment: Environment) -> int:
    if hosts := environment.get("TPU_PROCESS_ADDRESSES") or environment.get("TPU_WORKER_HOSTNAMES"):
        return len(hosts.split(",")) * int(environment.get("MEGASCALE_NUM_SLICES") or 1)
    has_chips = any(_DEVICES.glob("accel[0-9]*")) or any(_DEVICES.glob("vfio/[0-9]*"))
    is_tpu = has_chips and "tpu" in (environment.get("JAX_PLATFORMS") or "tpu") and importlib.util.find_spec("libtpu")
    return _processes_in_metadata() if is_tpu and "TPU_SKIP_MDS_QUERY" not in environment else 1


def _processes_in_metadata() -> int:
    """Only Google's metadata server tells a TPU VM whether it is part of a pod."""
    import requests
    from jax._src.clusters import GceTpuCluster  # JAX has no public way to count them without joining them.

    try:
        return GceTpuCluster.get_process_count() if GceTpuCluster.is_env_present() else 1
    except requests.ConnectionError:
        return 1
