"""Sets a run up, or takes it up where it stopped, and hands its phases to the loop."""

import contextlib
import dataclasses
import functools
import itertools
import logging
from collections.abc import Collection
from pathlib import Path

import jax
from clu import parameter_overview
from etils import epath
from ml_collections import ConfigDict

from data_pipeline.errors import require
from data_pipeline.files import is_remote
from sal360_jax import runtime
from sal360_jax.inference.model_file import SavedModel, read_model
from sal360_jax.training import devices, workdir
from sal360_jax.training.checkpoints import Checkpoints
from sal360_jax.training.data import make_streams, open_data
from sal360_jax.training.first_state import first_state
from sal360_jax.training.history import History
from sal360_jax.training.loop import catching_signals, run_phase
from sal360_jax.training.mrgan360_recipe import MRGANRecipe
from sal360_jax.training.recipe import MODEL, Recipe, State
from sal360_jax.training.results import Results
from sal360_jax.training.vfnet_recipe import VFNetRecipe

log = logging.getLogger(__name__)
RECIPES: dict[str, type[Recipe]] = {"vfnet": VFNetRecipe, "mrgan360": MRGANRecipe}


def train(
    config: ConfigDict, spec: str, directory: str | None, overridden: Collection[str], *, score_tests: bool = True
) -> epath.Path:
    """`overridden` names the settings that the user gave on the command line. Returns the work directory."""
    runtime.configure_jax()
    data = open_data(config, RECIPES[config.network])
    start_model = _adopt_architecture(config, overridden) if config.init_from else None
    recipe = RECIPES[config.network](config, set(data.training))
    phases, mesh = recipe.phases(), devices.make_mesh()
    sources = {role: source for phase in phases for role, source in phase.sources.items()}
    for role in data.training.keys() - sources.keys():
        del data.training[role]
        log.info("This recipe makes no use of the %s data.", role)
    streams = make_streams(data, sources)

    record = config.to_dict() | {"data_content": {role: data.training[role].fingerprint for role in sources}}
    directory = directory or workdir.default_workdir(spec, record)
    path = epath.Path(directory if is_remote(directory) else Path(directory).expanduser().absolute())
    with contextlib.ExitStack() as stack:
        if devices.is_primary():
            stack.enter_context(workdir.claim(path))
        devices.wait_for_all()
        earlier = workdir.read_record(path)
        checkpoints = stack.enter_context(Checkpoints(path / "checkpoints"))
        step = checkpoints.latest_step()
        workdir.require_resumable(path, earlier, step)
        record = _settle(config, record, earlier if step else None, path, "batch_size" in overridden)
        bounds = [0, *([record["pretrain_steps"]] if len(phases) > 1 else []), config.steps]
        require(bounds[-2] < config.steps, f"steps={config.steps} leaves none after the {bounds[-2]} of pre-training")
        require(step <= config.steps, f"{path}: is already at step {step}, past steps={config.steps}")

        if step:
            log.info("Resuming from step %d.", step)
            state = checkpoints.restore(step, jax.eval_shape(recipe.initial_state, jax.random.key(0)))
        else:
            state = first_state(recipe, start_model)
        devices.wait_for_all()
        history = stack.enter_context(History(path, step)) if devices.is_primary() else None
        if history:
            workdir.write_record(path, record)
        log.info("Training %s in %s. Data: %s.", _describe(config, state), path, data.description)

        results = Results(path, config, recipe.architecture, data, checkpoints, history)
        with catching_signals() as signals:
            run = functools.partial(run_phase, streams=streams, mesh=mesh, results=results, signals=signals)
            for phase, (first, end) in zip(phases, itertools.pairwise(bounds), strict=True):
                if end > step:
                    state = run(phase, range(first, end), max(step, first), state)
        if step == config.steps:  # A kill may have left the model behind the last checkpoint.
            results.publish(state)
        if score_tests and data.tests:
            results.test(state)
    log.info("Done. The model is %s", path / "model.safetensors")
    return path


def _describe(config: ConfigDict, state: State) -> str:
    parameters = {name: x for name, x in state.weights.items() if name.startswith(MODEL + "params")}
    hardware = f"{jax.device_count()} × {jax.devices()[0].device_kind}"
    return f"{config.network} ({parameter_overview.count_parameters(parameters):,} parameters) on {hardware}"


def _settle(
    config: ConfigDict,
    record: workdir.RunRecord,
    earlier: workdir.RunRecord | None,
    path: epath.Path,
    batch_is_set: bool,
) -> workdir.RunRecord:
    """Fixes the batch and the length of pre-training. A resumed run keeps both, whatever the devices and `steps`."""
    if earlier:
        config.batch_size = config.batch_size if batch_is_set else earlier["batch_size"]
        record = record | {"batch_size": config.batch_size, "pretrain_steps": earlier["pretrain_steps"]}
        workdir.require_same_run(path, earlier, record)
        return record
    config.batch_size = devices.fit_batch(config.batch_size, jax.device_count(), set_by_user=batch_is_set)
    if config.batch_size != record["batch_size"]:
        log.info(
            "The recipe's batch of %d is rounded up to %d for %d devices.",
            record["batch_size"],
            config.batch_size,
            jax.device_count(),
        )
    return record | {
        "batch_size": config.batch_size,
        "pretrain_steps": max(round(config.pretrain_share * config.steps), 1),
    }


def _adopt_architecture(config: ConfigDict, overridden: Collection[str]) -> SavedModel:
    """Reads `init_from`, whose architecture replaces the config's, apart from what the command line sets."""
    require(config.init_from != "equator", "init_from: the equator prior has no weights to start from")
    model = read_model(config.init_from)
    network = model.architecture.network
    require(
        network == config.network, f"{config.init_from}: is a {network} model, and this config trains {config.network}"
    )
    for key, value in dataclasses.asdict(model.architecture).items():
        # These two make an ablation what it is, so they must not change unasked.
        is_kept = key not in ("fusion", "cell") or config.model[key] == value
        require(is_kept, f"{config.init_from}: has model.{key}={value}, and this config has {config.model[key]}")
        if f"model.{key}" not in overridden:
            config.model[key] = value
    return model
