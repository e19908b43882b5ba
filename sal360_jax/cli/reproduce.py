"""sal360 reproduce"""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path

from ml_collections import ConfigDict

from sal360_jax import registry
from sal360_jax.cli import process
from sal360_jax.data_pipeline.dataset import Dataset
from sal360_jax.data_pipeline.errors import require
from sal360_jax.data_pipeline.outputs import Outputs
from sal360_jax.evaluation import published
from sal360_jax.evaluation.comparison import Models, experiment_tables
from sal360_jax.evaluation.evaluator import choose_protocol
from sal360_jax.evaluation.sheets import kept_sheet, score_sheet
from sal360_jax.evaluation.tables import PRIOR, START
from sal360_jax.inference.model_file import read_model
from sal360_jax.inference.predictor import EquatorPrior
from sal360_jax.training.config import load_config, split_spec
from sal360_jax.training.data import open_tests
from sal360_jax.training.experiments import Run, train_all


def run(arguments: argparse.Namespace) -> None:
    config = load_config(arguments.config, arguments.overrides)
    tests = open_tests(config)
    require(tests, "name the test sets, as in --config.data.test=Salient360,Saliency-in-VR")
    path, variants = split_spec(arguments.config)
    network = registry.network(config.network)
    ablations = network.ablations if arguments.ablations is None else arguments.ablations
    specs = {network.title: arguments.config} | {name: f"{path}:{variants},{name}" for name in ablations}
    runs = {name: Run(spec, arguments.overrides) for name, spec in specs.items()}
    outputs = Outputs("reproduce", overwrite=arguments.overwrite)
    outputs.check(arguments.out / "tables.txt")
    process.quieten_training_libraries()
    workdirs = train_all(
        runs, arguments.out, process.catching_signals, seeds=arguments.seeds, overwrite=arguments.overwrite
    )
    scored = [(dataset, _score(config, dataset, workdirs, arguments.out, outputs)) for dataset in tests]
    parts = list(experiment_tables(scored, config.network))
    if arguments.seeds > 1:
        parts.append(f"Each trained row is the mean of {arguments.seeds} seeds, and the intervals allow for them.")
    if same := [name for name in runs if name not in workdirs]:
        parts.append(f"Not run, since this data and these settings leave them nothing to change: {', '.join(same)}.")
    if any(published.published_rows(dataset, config.network) for dataset in tests):
        parts.append(published.CAVEAT)
    text = "\n\n".join(parts)
    outputs.write(arguments.out / "tables.txt", f"{text}\n".encode())
    print(f"\n{text}")


def _score(
    config: ConfigDict, dataset: Dataset, workdirs: Mapping[str, Sequence[Path]], out: Path, outputs: Outputs
) -> Models:
    is_the_papers = published.published_rows(dataset, config.network)
    protocols = [choose_protocol(dataset), *(registry.network(config.network).protocols if is_the_papers else ())]
    sources = {name: [(folder, folder) for folder in folders] for name, folders in workdirs.items()}
    sources |= {START: [(config.init_from, out / START)]} if config.init_from else {}
    views = config.get("test_views")
    models = {
        name: [kept_sheet(read_model(model), dataset, protocols, views, folder, outputs) for model, folder in seeds]
        for name, seeds in sources.items()
    }
    return models | {PRIOR: [score_sheet(EquatorPrior(), dataset, protocols)]}
