"""sal360 reproduce"""

import argparse
from collections.abc import Iterator, Mapping
from pathlib import Path

from ml_collections import ConfigDict

from data_pipeline.dataset import Dataset
from data_pipeline.errors import require
from data_pipeline.files import write_whole
from sal360_jax.evaluation import published
from sal360_jax.evaluation.evaluator import Scores, choose_protocol, mean_scores, model_cases
from sal360_jax.evaluation.stages import score_stages
from sal360_jax.evaluation.tables import format_table, plain_rows
from sal360_jax.inference.loading import load
from sal360_jax.inference.map_files import encode_picture
from sal360_jax.inference.networks import MRGANPredictor
from sal360_jax.training.config import load_config, split_spec
from sal360_jax.training.data import open_tests
from sal360_jax.training.run import train

ABLATIONS = {
    "vfnet": ["ac", "mc", "no_dropview", "no_multilevel", "no_bootstrap", "no_unlabelled"],
    "mrgan360": ["no_discriminator"],
}


def run(arguments: argparse.Namespace) -> None:
    config = load_config(arguments.config, arguments.overrides)
    tests = open_tests(config)
    require(tests, "name the test sets, as in --config.data.test=Salient360,Saliency-in-VR")
    path, variants = split_spec(arguments.config)
    specs = {published.PAPERS[config.network]: arguments.config}
    specs |= {name: f"{path}:{variants},{name}" for name in ABLATIONS[config.network]}
    configs = {name: load_config(spec, arguments.overrides) for name, spec in specs.items()}
    workdirs = {name: arguments.out / name.lower() for name in specs}
    for name, spec in specs.items():
        train(configs[name], spec, str(workdirs[name]), arguments.overrides.keys(), score_tests=False)
    text = "\n\n".join(
        [*(table for dataset in tests for table in _tables(config, dataset, workdirs)), published.CAVEAT]
    )
    write_whole(arguments.out / "tables.txt", f"{text}\n".encode())
    print(f"\n{text}")


def _tables(config: ConfigDict, dataset: Dataset, workdirs: Mapping[str, Path]) -> Iterator[str]:
    # MRGAN360's paper does not say which tool scored it.
    protocols = [choose_protocol(dataset), *(["salient360-2017"] if config.network == "mrgan360" else [])]
    rows: dict[str, dict[str, Scores]] = {protocol: {} for protocol in protocols}
    for name, model in ({name: str(path) for name, path in workdirs.items()} | {"equator prior": "equator"}).items():
        predictor = load(model, views=None if model == "equator" else config.get("test_views"))
        if isinstance(predictor, MRGANPredictor):
            stages, picture = score_stages(predictor, dataset, protocols)
            write_whole(Path(model) / f"stages-{dataset.root.absolute().name}.png", encode_picture(picture, "PNG"))
            for protocol, means in stages.items():
                rows[protocol] |= {name: [*means.values()][-1]} | (means if name == "MRGAN360" else {})
        else:
            for protocol in protocols:
                cases = model_cases(predictor, dataset, dataset.samples, protocol)
                rows[protocol][name] = mean_scores([case.scores() for case in cases])
    for protocol, measured in rows.items():
        table = format_table(plain_rows(measured | published.published_rows(dataset, config.network)))
        yield f"{dataset}, {len(dataset.samples)} images, protocol {protocol}\n{table}"
