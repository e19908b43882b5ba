"""Spreads a step over all devices: weights are replicated, and the batch is split."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from jax.experimental import multihost_utils
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array

from sal360_jax.data_pipeline.errors import require
from sal360_jax.ops import dispatch
from sal360_jax.training.packing import Packed, pack
from sal360_jax.training.recipe import AXIS, Batch, Clock, Metrics, Phase, State

_PATIENCE_MS = 6 * 3600 * 1000  # Enough to prepare a large dataset. A process that dies is noticed much sooner.
_barrier_numbers = itertools.count()


def is_primary() -> bool:
    return jax.process_index() == 0


def wait_for_all() -> None:
    """Follows work whose length differs between hosts, since collectives give up on a peer that is 30 s late."""
    ocp.multihost.get_barrier_sync_fn()(key=f"sal360-{next(_barrier_numbers)}", timeout_ms=_PATIENCE_MS)


def as_on_primary(value: bool) -> bool:
    """Lets all processes act alike on something that each sees differently, such as the time."""
    return bool(multihost_utils.broadcast_one_to_all(value)) if jax.process_count() > 1 else value


def is_same_everywhere(value: int) -> bool:
    return jax.process_count() == 1 or bool((multihost_utils.process_allgather(np.int32(value)) == value).all())


def make_mesh() -> Mesh:
    devices = sorted(jax.devices(), key=lambda device: (device.process_index, device.id))
    return Mesh(np.array(devices), (AXIS,), axis_types=(AxisType.Auto,))


def fit_batch(batch_size: int, devices: int, *, set_by_user: bool) -> int:
    """Rounds a recipe's batch up to a multiple of the device count."""
    rounded = math.ceil(batch_size / devices) * devices
    nearby = ", ".join(str(size) for size in (rounded - devices, rounded, rounded + devices) if size)
    fits = rounded == batch_size or not set_by_user
    require(fits, f"batch_size={batch_size} does not divide over {devices} devices; sizes that do: {nearby}, ...")
    return rounded


def local_rows(batch_size: int, mesh: Mesh) -> list[int]:
    """The rows of the global batch that this process loads.

    A run resumed on devices that its batch does not divide repeats every row equally, which changes no mean.
    """
    rows = np.repeat(np.arange(batch_size), math.lcm(batch_size, mesh.size) // batch_size).reshape(mesh.size, -1)
    return rows[[device.process_index == jax.process_index() for device in mesh.devices]].ravel().tolist()


def replicate(tree: Any, mesh: Mesh) -> Any:
    """`tree` must be the same in every process."""
    sharding = NamedSharding(mesh, PartitionSpec())
    return jax.tree.map(lambda x: jax.make_array_from_process_local_data(sharding, np.asarray(x), np.shape(x)), tree)


def shard(local: Any, mesh: Mesh) -> Any:
    return jax.make_array_from_process_local_data(NamedSharding(mesh, PartitionSpec(AXIS)), local)


def parallel_step(phase: Phase, mesh: Mesh | AbstractMesh) -> jax.stages.Wrapped:
    """The phase's step, which also tells every process the highest signal that any has caught."""
    return _parallel(phase.step, mesh)


@functools.lru_cache(2)  # Runs with the same recipe, such as folds, then compile each of its phases once.
def _parallel(own_step: Callable[..., tuple[State, Metrics]], mesh: Mesh | AbstractMesh) -> jax.stages.Wrapped:
    def step(packed: Packed, batch: Batch, clock: Clock, signals: Array) -> tuple[Packed, Metrics, Array]:
        state, metrics = own_step(packed.unpack(), batch, clock)
        return pack(state), metrics, jax.lax.pmax(signals[0], AXIS)

    whole, split = PartitionSpec(), PartitionSpec(AXIS)
    # Without the variance check, gradients and collectives mean what they do under `jax.pmap`.
    mapped = jax.shard_map(step, mesh=mesh, in_specs=(whole, split, whole, split), out_specs=whole, check_vma=False)
    return dispatch.jit(mapped, donate_argnums=0)
