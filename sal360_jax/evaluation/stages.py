"""MRGAN360's stages one by one: Table III and Fig. 5."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from sal360_jax.data_pipeline.dataset import Dataset
from sal360_jax.data_pipeline.errors import require
from sal360_jax.evaluation.evaluator import Case, Guess, Scores, cases, read_sample
from sal360_jax.evaluation.truth import read_truth
from sal360_jax.geometry.sphere import equator_prior
from sal360_jax.inference.map_files import Pixels
from sal360_jax.inference.predictor import StagedPredictor

WITH_PRIOR = "with prior"
_SHOWN_IMAGES = 3


def score_stages(
    predictor: StagedPredictor, dataset: Dataset, protocols: Sequence[str], *, prior: float = 0.0
) -> tuple[dict[str, dict[str, list[Scores]]], Pixels]:
    """Each image's scores by protocol and stage, and a picture with a row for each of the first images.

    With a `prior`, the last stage is also scored times exp(−|latitude| / that many degrees).
    """
    require(not dataset.is_flat, f"{dataset}: stages are scored on panoramas")
    dataset.require_labels()
    scores: dict[str, dict[str, list[Scores]]] = {protocol: {} for protocol in protocols}
    stacks = (predictor.run_stages(read_sample(sample, predictor.height).pixels) for sample in dataset.samples)
    strips: list[Pixels] = []
    for case in cases(dataset, dataset.samples, protocols[0], map(Guess, stacks)):
        names = [f"stage {number}" for number in range(1, len(case.prediction) + 1)]
        maps = [*case.prediction]
        if prior:
            names.append(WITH_PRIOR)
            maps.append(maps[-1] * equator_prior(len(maps[-1]), prior).astype(np.float32))
        for protocol in protocols:
            truth = case.truth if protocol == case.protocol else read_truth(dataset, case.sample, protocol)
            stages = [
                dataclasses.replace(case, protocol=protocol, truth=truth).finished(predictor, saliency)
                for saliency in maps
            ]
            for name, stage in zip(names, stages, strict=True):
                scores[protocol].setdefault(name, []).append(stage.scores())
        if len(strips) < _SHOWN_IMAGES:
            strips.append(_strip(stages, names))
    return scores, np.vstack(strips)


def _strip(stages: Sequence[Case], names: Sequence[str], width: int = 320) -> Pixels:
    panels = [stage.panels(width) for stage in stages]
    strip = Image.fromarray(np.hstack([panels[0][0], *(prediction for *_, prediction in panels), panels[0][1]]))
    for column, name in enumerate(["picture", *names, "truth"]):
        ImageDraw.Draw(strip).text(
            (column * width + 6, 4), name, "white", font_size=14, stroke_width=2, stroke_fill="black"
        )
    return np.asarray(strip)
