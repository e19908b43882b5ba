"""sal360 reproduce"""

import argparse
from collections.abc import Iterator, Mapping
from pathlib import Path

from ml_collections import ConfigDict

from sal360_jax import registry
from sal360_jax.cli import process
from sal360_jax.data_pipeline.dataset import Dataset
from sal360_jax.data_pipeline.errors import require
from sal360_jax.data_pipeline.outputs import Outputs
from sal360_jax.evaluation import published
from sal360_jax.evaluation.evaluator import Scores, choose_protocol, mean_scores, model_cases
from sal360_jax.evaluation.stages import score_stages
from sal360_jax.evaluation.tables import format_table, plain_rows
from sal360_jax.inference.loading import load
from sal360_jax.inference.map_files import encode_picture
from sal360_jax.inference.predictor import StagedPredictor
from sal360_jax.training.config import load_config, split_spec
from sal360_jax.training.data import open_tests
from sal360_jax.training.experiments import Run, train_all


def run(arguments: argparse.Namespace) -> None:
    config = load_config(arguments.config, arguments.overrides)
    tests = open_tests(config)
    require(tests, "name the test sets, as in --config.data.test=Salient360,Saliency-in-VR")
    path, variants = split_spec(arguments.config)
    network = registry.network(config.network)
    specs = {network.title: arguments.config} | {name: f"{path}:{variants},{name}" for name in network.ablations}
    runs = {name: Run(spec, arguments.overrides) for name, spec in specs.items()}
    outputs = Outputs("reproduce", overwrite=arguments.overwrite)
    outputs.check(arguments.out / "tables.txt")
    process.quieten_training_libraries()
    workdirs = train_all(runs, arguments.out, process.catching_signals, overwrite=arguments.overwrite)
    parts = [table for dataset in tests for table in _tables(config, dataset, workdirs, outputs)]
    if same := [name for name in runs if name not in workdirs]:
        parts.append(f"Not run, since this data and these settings leave them nothing to change: {', '.join(same)}.")
    text = "\n\n".join([*parts, published.CAVEAT])
    outputs.write(arguments.out / "tables.txt", f"{text}\n".encode())
    print(f"\n{text}")


def _tables(config: ConfigDict, dataset: Dataset, workdirs: Mapping[str, Path], outputs: Outputs) -> Iterator[str]:
    network = registry.network(config.network)
    protocols = [choose_protocol(dataset), *network.protocols]
    rows: dict[str, dict[str, Scores]] = {protocol: {} for protocol in protocols}
    for name, model in ({name: str(path) for name, path in workdirs.items()} | {"equator prior": "equator"}).items():
        predictor = load(model, views=None if model == "equator" else config.get("test_views"))
        if isinstance(predictor, StagedPredictor):
            stages, picture = score_stages(predictor, dataset, protocols)
            outputs.write(Path(model) / f"stages-{dataset.root.absolute().name}.png", encode_picture(picture, "PNG"))
            for protocol, means in stages.items():
                rows[protocol] |= {name: [*means.values()][-1]} | (means if name == network.title else {})
        else:
            for protocol in protocols:
                cases = model_cases(predictor, dataset, dataset.samples, protocol)
                rows[protocol][name] = mean_scores([case.scores() for case in cases])
    for protocol, measured in rows.items():
        table = format_table(plain_rows(measured | published.published_rows(dataset, config.network)))
        yield f"{dataset}, {len(dataset.samples)} images, protocol {protocol}\n{table}"
