"""sal360 evaluate"""

import argparse
import json
from pathlib import Path

from sal360_jax.data_pipeline.errors import counted, first_few
from sal360_jax.data_pipeline.layouts import open_dataset
from sal360_jax.data_pipeline.leakage import is_among
from sal360_jax.data_pipeline.outputs import Outputs
from sal360_jax.data_pipeline.threads import map_ahead
from sal360_jax.evaluation import evaluator, published, report, tables
from sal360_jax.evaluation.predictions import folder_cases
from sal360_jax.inference.loading import load


def run(arguments: argparse.Namespace) -> None:
    outputs = Outputs("evaluate", overwrite=arguments.overwrite)
    for target, suffixes in [(arguments.json, [".json"]), (arguments.report, [".html", ".htm"])]:
        if target:
            outputs.check(target, suffixes)
    dataset = open_dataset(arguments.dataset, arguments.split, prefer=["test", "val"], projection=arguments.projection)
    dataset.require_labels()
    protocol = evaluator.choose_protocol(dataset, arguments.protocol)
    seen: list[str] = []
    if arguments.predictions:
        cases = folder_cases(arguments.predictions, dataset, protocol)
    else:
        predictor = load(arguments.model, views=arguments.views, stages=arguments.stages)
        cases = evaluator.model_cases(predictor, dataset, dataset.samples, protocol)
        if predictor.seen_pictures:
            found = map_ahead(lambda sample: is_among(sample.image, predictor.seen_pictures), dataset.samples)
            seen = [sample.name for sample, is_seen in zip(dataset.samples, found, strict=True) if is_seen]

    scores, prior_scores, panels = {}, [], {}
    for case in cases:
        scores[case.sample.name] = case.scores()
        prior_scores.append(case.with_equator_prior().scores())
        if arguments.report:
            panels[case.sample.name] = report.inline_panels(case)

    name = Path(arguments.predictions or arguments.model).absolute().name
    title = f"{name} on {dataset.root.absolute().name} ({dataset.split}, {len(scores)} images), protocol {protocol}"
    images, quoted = list(scores.values()), published.published_rows(dataset)
    rows = tables.mean_rows(name, images) + tables.mean_rows("equator prior", prior_scores) + tables.plain_rows(quoted)
    notes = [
        f"IG is bits gained over the equator prior. {tables.ABSENT} marks what the labels or the protocol do not give."
    ]
    notes += [published.CAVEAT] * bool(quoted)
    if seen:
        trained = f"The model was trained or calibrated on {counted(len(seen), 'picture')} of these ({first_few(seen)})"
        notes.insert(0, f"{trained}, so the scores say little of how it does on new ones.")
    print(title, "", tables.format_table(rows), "", *notes, sep="\n")
    if arguments.json:
        summary = {"protocol": protocol, "split": dataset.split, **_summary(images), "equator": _summary(prior_scores)}
        outputs.write(arguments.json, json.dumps(summary | {"images": scores, "trained_on": seen}, indent=2).encode())
    if arguments.report:
        outputs.write(arguments.report, report.render_report(title, rows, notes, scores, panels))


def _summary(images: list[evaluator.Scores]) -> dict[str, object]:
    return {"mean": evaluator.mean_scores(images), "interval": evaluator.bootstrap_intervals(images)}
