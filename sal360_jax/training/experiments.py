"""Several runs as one experiment, which resumes where it stopped."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sal360_jax.data_pipeline.dataset import Dataset
from sal360_jax.data_pipeline.errors import remark
from sal360_jax.training.config import flatten, load_config
from sal360_jax.training.own_code import as_record
from sal360_jax.training.run import Plan, plan_run, run_training
from sal360_jax.training.signals import SignalCatcher


class Run(NamedTuple):
    spec: str  # FILE or FILE:VARIANT[,VARIANT]
    overrides: Mapping[str, str]


def train_all(
    runs: Mapping[str, Run], out: Path, catching_signals: SignalCatcher, *, seeds: int = 1, overwrite: bool = False
) -> dict[str, list[Path]]:
    """Gives each distinct run's work directories, one for each seed. All runs are checked before any starts.

    The seeds count up from each config's own. No test set is scored.
    """
    first_seeds, settings = {}, dict[str, dict[str, Any]]()
    for name, run in runs.items():
        plan = plan_run(load_config(*run), run.spec, run.overrides)
        idle, given = plan.recipe.idle_settings(), flatten(as_record(plan.recipe.config.to_dict()))
        own = {key: value for key, value in given.items() if not key.startswith(idle)}
        if twin := next((other for other, theirs in settings.items() if theirs == own), None):
            remark(f"{name} is left out: with this data and these settings it is the same run as {twin}.")
        else:
            first_seeds[name], settings[name] = plan.recipe.config.seed, own
    workdirs: dict[str, list[Path]] = {name: [] for name in first_seeds}
    for number, (name, first) in itertools.product(range(seeds), first_seeds.items()):
        spec, overrides = runs[name].spec, {**runs[name].overrides, "seed": str(first + number)}
        workdirs[name].append(out / (name.lower() + f"-seed{first + number}" * (number > 0)))
        plan = plan_run(load_config(spec, overrides), spec, overrides)
        run_training(plan, str(workdirs[name][-1]), catching_signals, overwrite=overwrite, score_tests=False)
    return workdirs


def train_folds(
    plan: Plan, folds: Sequence[Dataset], out: Path, catching_signals: SignalCatcher, *, overwrite: bool = False
) -> list[Path]:
    """Gives the work directories of a run without each fold. They share one recipe, and so its compiled steps."""
    workdirs = [out / f"fold-{number}" for number in range(1, len(folds) + 1)]
    for fold, workdir in zip(folds, workdirs, strict=True):
        own = dataclasses.replace(plan, data=plan.data.without(fold))
        run_training(own, str(workdir), catching_signals, overwrite=overwrite, score_tests=False)
    return workdirs
