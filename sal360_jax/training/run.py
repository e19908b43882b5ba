"""Sets a run up, or takes it up where it stopped, and hands its phases to the loop."""

import contextlib
import copy
import dataclasses
import functools
import itertools
import logging
import os
import sys
import sysconfig
from collections.abc import Collection, Mapping
from pathlib import Path

import jax
from clu import parameter_overview
from etils import epath
from ml_collections import ConfigDict

from sal360_jax import registry
from sal360_jax.data_pipeline.errors import remark, require
from sal360_jax.data_pipeline.files import is_remote
from sal360_jax.data_pipeline.leakage import add_hashes
from sal360_jax.inference.loading import load
from sal360_jax.inference.model_file import SavedModel, read_model
from sal360_jax.inference.predictor import Predictor
from sal360_jax.models.architectures import make_architecture
from sal360_jax.ops import dispatch
from sal360_jax.training import devices, workdir
from sal360_jax.training.checkpoints import Checkpoints
from sal360_jax.training.config import apply_overrides, load_config
from sal360_jax.training.data import RunData, check_held_out, make_streams, open_data
from sal360_jax.training.features import with_features
from sal360_jax.training.first_state import first_state, state_shapes
from sal360_jax.training.history import History
from sal360_jax.training.loop import run_phase
from sal360_jax.training.own_code import as_record, registered_code
from sal360_jax.training.recipe import MODEL, Recipe, State
from sal360_jax.training.results import Results
from sal360_jax.training.signals import SignalCatcher, Signals

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Plan:
    """A run whose settings and folders have been checked."""

    spec: str
    overridden: Collection[str]  # The settings that the user gave on the command line.
    recipe: Recipe
    data: RunData
    start_model: SavedModel | None


def train(
    config: ConfigDict | str | os.PathLike[str],
    workdir: str | os.PathLike[str] | None = None,
    *,
    overrides: Mapping[str, object] | None = None,
    overwrite: bool = False,
) -> Predictor:
    """Does what train.py does, resuming included, and gives the trained model.

    `config` is what a config file's `get_config()` returns, or what --config takes. It is left as it is.
    `overrides` are the --config.KEY=VALUE of the command line, which even `init_from` does not replace.
    """
    given = {key: str(value) for key, value in (overrides or {}).items()}
    if isinstance(config, ConfigDict):
        spec, config = config.network, apply_overrides(copy.deepcopy(config), given)
    else:
        spec, config = str(config), load_config(str(config), given)
    directory = os.fspath(workdir) if workdir else None
    plan = plan_run(config, spec, given)
    path = run_training(plan, directory, lambda: contextlib.nullcontext(Signals()), overwrite=overwrite)
    devices.wait_for_all()
    return load(path, precision=config.precision)


def plan_run(config: ConfigDict, spec: str, overridden: Collection[str]) -> Plan:
    require(sys.platform != "win32", "training needs array-record, which has no build for Windows; use WSL 2")
    kind = registry.resolve(registry.network(config.network).recipe)
    data = open_data(config, kind)
    start_model = _adopt_architecture(config, overridden) if config.init_from else None
    recipe = kind(config, set(data.training))
    if start_model and start_model.calibration:
        if recipe.keeps_calibration:
            recipe.calibration = start_model.calibration
        else:
            remark(f"The calibration of {config.init_from} is not carried over; calibrate the trained model again.")
    return Plan(spec, overridden, recipe, data, start_model)


def run_training(
    plan: Plan,
    directory: str | None,
    catching_signals: SignalCatcher,
    *,
    overwrite: bool = False,
    score_tests: bool = True,
) -> epath.Path:
    """Returns the work directory."""
    recipe, config, start_model = plan.recipe, plan.recipe.config, plan.start_model
    data, held_out, held_out_thumbnails = check_held_out(plan.data)
    phases, mesh = recipe.phases(), devices.make_mesh()
    sources = {role: source for phase in phases for role, source in phase.sources.items()}
    for role in data.training.keys() - sources.keys():
        del data.training[role]
        log.info("This recipe makes no use of the %s data.", role)
    streams, seen = make_streams(data, sources, held_out, held_out_thumbnails)

    record = as_record(config.to_dict()) | {"data_content": {role: data.training[role].fingerprint for role in sources}}
    record["own_code"] = registered_code(config.network, config.model.get("backbone"))
    record["python"] = sysconfig.get_python_version()
    directory = directory or workdir.default_workdir(plan.spec, record)
    path = epath.Path(directory if is_remote(directory) else Path(directory).expanduser().absolute())
    with contextlib.ExitStack() as stack:
        if devices.is_primary():
            stack.enter_context(workdir.claim(path))
        devices.wait_for_all()
        earlier = workdir.read_record(path, overwrite=overwrite)
        files = workdir.ResultFiles(path, overwrite=overwrite)
        checkpoints = stack.enter_context(Checkpoints(path / "checkpoints", is_own=earlier is not None))
        step = checkpoints.latest_step()
        workdir.require_resumable(path, step, overwrite=overwrite)
        record = _settle(config, record, earlier if step else None, path, "batch_size" in plan.overridden)
        bounds = [0, *([record["pretrain_steps"]] if len(phases) > 1 else []), config.steps]
        require(bounds[-2] < config.steps, f"steps={config.steps} leaves none after the {bounds[-2]} of pre-training")
        require(step <= config.steps, f"{path}: is already at step {step}, past steps={config.steps}")

        if step:
            step, state = checkpoints.restore(state_shapes(recipe))
            log.info("Resuming from step %d.", step)
        else:
            if start_model:
                recipe.check_start(start_model.weights, plan.overridden)
            state = first_state(recipe, start_model)
        for role in streams if step < config.steps else ():
            if extractor := recipe.extractor(role, state.weights):
                streams[role] = with_features(streams[role], extractor)
        devices.wait_for_all()
        history = stack.enter_context(History(path, step)) if devices.is_primary() else None
        if history:
            files.make_room(is_resumed=step > 0)
            workdir.write_record(path, record)
            table = parameter_overview.get_parameter_overview(_parameters(state, ""), include_stats=False)
            files.write("parameters.txt", f"{table}\n".encode())
        log.info("Training %s in %s. Data: %s.", _describe(config, state), path, data.description)

        hashes = add_hashes(start_model.seen_pictures if start_model else "", seen)
        results = Results(path, config, recipe, data, checkpoints, history, files, hashes)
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


def _parameters(state: State, prefix: str) -> dict[str, jax.Array]:
    return {name: x for name, x in state.weights.items() if name.startswith(prefix) and ".params." in name}


def _describe(config: ConfigDict, state: State) -> str:
    count = parameter_overview.count_parameters(_parameters(state, MODEL))
    hardware = f"{jax.device_count()} × {jax.devices()[0].device_kind}"
    return f"{config.network} ({count:,} parameters) on {hardware} ({dispatch.current()})"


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
    wanted = dataclasses.asdict(make_architecture(network, config.model.to_dict()))
    changes = []
    for key, value in dataclasses.asdict(model.architecture).items():
        is_kept = key not in model.architecture.defining or wanted[key] == value
        require(is_kept, f"{config.init_from}: has model.{key}={value}, and this config has {wanted[key]}")
        if f"model.{key}" not in overridden and wanted[key] != value:
            with config.model.unlocked():
                config.model[key] = value
            changes.append(f"model.{key}={value} (the config has {wanted[key]})")
    if changes:
        remark(f"From {config.init_from}, the run takes {', '.join(changes)}. --config.model.KEY=VALUE sets another.")
    return model
