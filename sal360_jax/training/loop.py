"""The training loop, for any recipe."""

import logging
import signal
import time
from collections.abc import Mapping

import jax
import numpy as np
from clu.metrics import Average, Collection
from jax.sharding import Mesh
from tqdm import tqdm

from sal360_jax.data_pipeline.errors import require
from sal360_jax.data_pipeline.loader import Stream, batches
from sal360_jax.training import devices
from sal360_jax.training.compiling import pausing_garbage_collection, release_freed_memory
from sal360_jax.training.packing import pack
from sal360_jax.training.recipe import Clock, Phase, State
from sal360_jax.training.results import Results
from sal360_jax.training.signals import Signals

log = logging.getLogger(__name__)


def run_phase(
    phase: Phase,
    span: range,
    start: int,
    state: State,
    *,
    streams: Mapping[str, Stream],
    mesh: Mesh,
    results: Results,
    signals: Signals,
) -> State:
    """Takes the steps of `span`, counted over the whole run, from `start` on. States are NumPy's on both sides."""
    config, packed = results.config, devices.replicate(pack(state), mesh)
    loader = batches(
        {role: streams[role] for role in phase.sources},
        seed=config.seed,
        batch_size=config.batch_size,
        rows=devices.local_rows(config.batch_size, mesh),
        steps=range(start - span.start, len(span)),
    )
    # A step's outcome is read after the next one is launched, so that the devices never wait for the host.
    unread, window, stop_signal, window_start = [], [], 0, time.perf_counter()
    has_validation = results.data.validation is not None
    hidden = None if devices.is_primary() else True
    with tqdm(desc=phase.name, total=config.steps, initial=start, unit="step", leave=False, disable=hidden) as bar:
        for step, batch in enumerate(loader, start + 1):
            clock = devices.replicate(Clock(*np.array([step - 1 - span.start, len(span)], np.float32)), mesh)
            flags = np.full(len(mesh.local_devices), max(signals.caught, default=0), np.int32)
            batch, flags = devices.shard((batch, flags), mesh)
            if step == start + 1:
                with signals.nothing_to_save(), pausing_garbage_collection():
                    step_function = devices.parallel_step(phase, mesh).lower(packed, batch, clock, flags).compile()
                    release_freed_memory()
                    devices.wait_for_all()
            packed, *outcome = step_function(packed, batch, clock, flags)
            unread.append((step, outcome))

            is_last = step == span.stop
            saves = is_last or (step % config.checkpoint_every == 0 and results.is_time_to_save())
            # Without validation data it only draws samples, which is no more urgent than a checkpoint.
            validates = is_last or (step % config.validate_every == 0 and (has_validation or results.is_time_to_save()))
            logs = validates or saves or step % config.log_every == 0 or step == start + 1
            while len(unread) > (0 if logs or stop_signal else 1):
                done, (metrics, caught) = jax.device_get(unread.pop(0))
                require(np.isfinite(sum(metrics.values())), results.diverged(f"the loss is not finite at step {done}"))
                stop_signal = max(stop_signal, int(caught))
                window.append(metrics)
                bar.update()

            if logs or stop_signal:
                row = {"step": step, "phase": phase.name} | _means(window)
                row["seconds_per_step"] = (time.perf_counter() - window_start) / len(window)
                if validates or saves or stop_signal:
                    state = jax.tree.map(np.array, packed).unpack()  # A copy, since the next step reuses the memory.
                    results.require_finite(step, state)
                results.record(row | (results.validate(state) if is_last or (validates and not stop_signal) else {}))
                if saves or stop_signal:
                    results.save(step, state)
                if stop_signal:
                    log.warning(
                        "Saved step %d on %s. The same command resumes.", step, signal.Signals(stop_signal).name
                    )
                    raise SystemExit(128 + stop_signal)
                window, window_start = [], time.perf_counter()
    return state


def _means(window: list[dict[str, np.ndarray]]) -> dict[str, float]:
    kind = Collection.create(**{name: Average.from_output(name) for name in window[0]})
    steps = jax.tree.map(lambda *values: np.array(values), *window)
    return {name: float(mean) for name, mean in kind.single_from_model_output(**steps).compute().items()}
