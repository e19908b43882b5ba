"""sal360 cross-validate"""

import argparse
import dataclasses
from collections.abc import Iterator
from pathlib import Path

from sal360_jax.cli import process
from sal360_jax.data_pipeline.dataset import Dataset
from sal360_jax.data_pipeline.errors import require
from sal360_jax.data_pipeline.folds import make_folds
from sal360_jax.data_pipeline.outputs import Outputs
from sal360_jax.evaluation import formats, latex, report
from sal360_jax.evaluation.ceiling import Halving
from sal360_jax.evaluation.evaluator import Guess, choose_protocol, model_guesses, seen_by
from sal360_jax.evaluation.scoreboard import Contender, score_all
from sal360_jax.evaluation.tables import PRIOR, START
from sal360_jax.inference.loading import make_predictor
from sal360_jax.inference.model_file import read_model
from sal360_jax.inference.predictor import EquatorPrior
from sal360_jax.training.config import load_config
from sal360_jax.training.experiments import train_folds
from sal360_jax.training.run import plan_run

TRAINED = "cross-validated"
_FILES = ("tables.txt", "scores.json", "scores.csv", "table.tex", "report.html")
_OVERLAP = "The folds share training pictures, so the intervals are somewhat too narrow, and p too small."


def run(arguments: argparse.Namespace) -> None:
    config = load_config(arguments.config, arguments.overrides)
    require(config.data.get("labelled"), "name the dataset, as in --config.data.labelled=DIR")
    require(not config.data.test, "the folds are the test sets, so leave data.test out")
    outputs = Outputs("cross-validate", overwrite=arguments.overwrite)
    for name in _FILES:
        outputs.check(arguments.out / name)
    process.quieten_training_libraries()
    plan = plan_run(config, arguments.config, arguments.overrides)
    whole = plan.data.training["labelled"]
    folds = make_folds(whole, arguments.folds)
    dataset = whole.only(sample for fold in folds for sample in fold.samples)
    halving = Halving(whole) if arguments.ceiling else None
    workdirs = train_folds(plan, folds, arguments.out, process.catching_signals, overwrite=arguments.overwrite)

    options = {"views": config.get("test_views"), "precision": config.precision}

    def guesses(fold: Dataset, workdir: Path) -> Iterator[Guess]:
        return model_guesses(make_predictor(read_model(workdir / "model.safetensors"), **options), fold)

    seen, start = [], {}
    if plan.start_model:
        predictor = make_predictor(plan.start_model, **options)
        seen = seen_by(predictor, dataset)
        start = {START: Contender(model_guesses(predictor, dataset), seen)}
    held_out = (guess for fold, workdir in zip(folds, workdirs, strict=True) for guess in guesses(fold, workdir))
    prior = Contender(model_guesses(EquatorPrior(), dataset), [], is_prior=True)
    contenders = {TRAINED: Contender(held_out, []), **start, PRIOR: prior}
    board = score_all(dataset, choose_protocol(whole), contenders, halving, with_panels=True)
    method = f"Each of {len(folds)} folds is scored with the last step of a run on the others"
    method += f", from {Path(config.init_from).name} ({START})" * bool(start)
    inherited = [f"The runs inherit what {START} learned from those pictures."] * bool(seen)
    board = dataclasses.replace(board, own_notes=(*inherited, f"{method}. {_OVERLAP}"))

    names = [[sample.name for sample in fold.samples] for fold in folds]
    contents = (
        f"{board}\n".encode(),
        formats.as_json(board, folds=names),
        formats.as_csv(board),
        latex.as_latex(board),
    )
    for name, content in zip(_FILES, (*contents, report.as_html(board)), strict=True):
        outputs.write(arguments.out / name, content)
    print(f"\n{board}\n\n{arguments.out} has this as {', '.join(_FILES)}.")
