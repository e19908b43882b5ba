"""Several runs as one experiment, which resumes where it stopped."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from sal360_jax.data_pipeline.errors import remark
from sal360_jax.training.config import flatten, load_config
from sal360_jax.training.own_code import as_record
from sal360_jax.training.run import plan_run, run_training
from sal360_jax.training.signals import SignalCatcher


class Run(NamedTuple):
    spec: str  # FILE or FILE:VARIANT[,VARIANT]
    overrides: Mapping[str, str]


def train_all(
    runs: Mapping[str, Run], out: Path, catching_signals: SignalCatcher, *, overwrite: bool = False
) -> dict[str, Path]:
    """Gives each distinct run's work directory. All are checked before any starts. No test set is scored."""
    plans, settings = {}, dict[str, dict[str, Any]]()
    for name, run in runs.items():
        plan = plan_run(load_config(*run), run.spec, run.overrides)
        idle, given = plan.recipe.idle_settings(), flatten(as_record(plan.recipe.config.to_dict()))
        own = {key: value for key, value in given.items() if not key.startswith(idle)}
        if twin := next((other for other, theirs in settings.items() if theirs == own), None):
            remark(f"{name} is left out: with this data and these settings it is the same run as {twin}.")
        else:
            plans[name], settings[name] = plan, own
    workdirs = {name: out / name.lower() for name in plans}
    for name, plan in plans.items():
        run_training(plan, str(workdirs[name]), catching_signals, overwrite=overwrite, score_tests=False)
    return workdirs
