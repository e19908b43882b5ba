"""sal360 evaluate"""

import argparse
import collections
import os
from pathlib import Path

from sal360_jax import registry
from sal360_jax.data_pipeline.dataset import Dataset
from sal360_jax.data_pipeline.errors import require
from sal360_jax.data_pipeline.layouts import open_dataset
from sal360_jax.data_pipeline.outputs import Outputs
from sal360_jax.evaluation import formats, latex, report
from sal360_jax.evaluation.ceiling import Halving
from sal360_jax.evaluation.evaluator import choose_protocol, model_guesses, seen_by
from sal360_jax.evaluation.predictions import folder_guesses
from sal360_jax.evaluation.scoreboard import CEILING, Contender, score_all
from sal360_jax.evaluation.tables import PRIOR
from sal360_jax.inference.loading import load
from sal360_jax.inference.model_file import read_model

Source = str | Path  # A model, or a folder of predictions.
MAX_SOURCES = 32


def run(arguments: argparse.Namespace) -> None:
    sources = [*dict.fromkeys(arguments.sources or ())]
    require(sources, "give what to score, with --model or --predictions")
    require(len(sources) <= MAX_SOURCES, f"at most {MAX_SOURCES} models are compared at once")
    files = [
        (arguments.json, [".json"], formats.as_json),
        (arguments.csv, [".csv"], formats.as_csv),
        (arguments.latex, [".tex"], latex.as_latex),
        (arguments.report, [".html", ".htm"], report.as_html),
    ]
    dataset = open_dataset(arguments.dataset, arguments.split, prefer=["test", "val"], projection=arguments.projection)
    outputs = Outputs("evaluate", overwrite=arguments.overwrite, inputs=[p for s in dataset.samples for p in s.gaze])
    for target, suffixes, _ in files:
        if target:
            outputs.check(target, suffixes)
    dataset.require_labels()
    protocol = choose_protocol(dataset, arguments.protocol)
    halving = Halving(dataset) if arguments.ceiling else None

    options = {key: value for key in ("views", "stages") if (value := getattr(arguments, key)) is not None}
    # They go to the models that have them. If none has, `load` says so.
    takers = [source for source in sources if options and _has_options(source)] or sources
    contenders = {
        name: _contender(source, dataset, options if source in takers else {})
        for name, source in zip(_names(sources), sources, strict=True)
    }
    board = score_all(dataset, protocol, contenders, halving, with_panels=bool(arguments.report))
    print(board)
    for target, _, encode in files:
        if target:
            outputs.write(target, encode(board))


def _has_options(source: Source) -> bool:
    is_model = isinstance(source, str) and source != "equator"
    return is_model and bool(registry.network(read_model(source).architecture.network).load_options)


def _contender(source: Source, dataset: Dataset, options: dict[str, int]) -> Contender:
    if isinstance(source, Path):
        return Contender(folder_guesses(source, dataset), [])
    predictor = load(source, views=options.get("views"), stages=options.get("stages"))
    return Contender(model_guesses(predictor, dataset), seen_by(predictor, dataset), source == "equator")


def _names(sources: list[Source]) -> list[str]:
    """The ends of their paths: as little of each as tells them apart."""
    paths = [
        Path(source) if _is_built_in(source) else Path(os.path.normpath(Path(source).absolute())) for source in sources
    ]
    require(len({*map(str, paths)}) == len(paths), "the same model or folder is given twice")
    depths = [1] * len(paths)
    while True:
        names = [" ".join("/".join(path.parts[-depth:]).split()) for path, depth in zip(paths, depths, strict=True)]
        counts = collections.Counter([*names, PRIOR, CEILING])
        deeper = [d + (counts[name] > 1 and d < len(p.parts)) for name, d, p in zip(names, depths, paths, strict=True)]
        if deeper == depths:
            require(max(counts.values()) == 1, "two models' paths differ only in their spaces; rename one")
            return names
        depths = deeper


def _is_built_in(source: Source) -> bool:
    return isinstance(source, str) and (source == "equator" or source in registry.SHIPPED_MODELS)
