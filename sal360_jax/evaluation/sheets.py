"""One model's scores on each picture of a test set. They are kept, so that an experiment can resume."""

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from sal360_jax.data_pipeline.dataset import Dataset
from sal360_jax.data_pipeline.outputs import Outputs
from sal360_jax.evaluation.evaluator import Scores, model_cases
from sal360_jax.evaluation.stages import score_stages
from sal360_jax.geometry.sphere import PRIOR_WIDTH
from sal360_jax.inference.loading import make_predictor
from sal360_jax.inference.map_files import encode_picture
from sal360_jax.inference.model_file import SavedModel
from sal360_jax.inference.predictor import Predictor, StagedPredictor
from sal360_jax.models.architectures import MRGANArchitecture

# By protocol, and by the name of the map: FINAL, or those that `score_stages` gives. The pictures are in order.
Sheet = dict[str, dict[str, list[Scores]]]
FINAL = "final"


def score_sheet(predictor: Predictor, dataset: Dataset, protocols: Sequence[str]) -> Sheet:
    return {
        protocol: {FINAL: [case.scores() for case in model_cases(predictor, dataset, dataset.samples, protocol)]}
        for protocol in protocols
    }


def kept_sheet(
    model: SavedModel, dataset: Dataset, protocols: Sequence[str], views: int | None, folder: Path, outputs: Outputs
) -> Sheet:
    """MRGAN360's paper has no latitude prior, so its stages are scored without one, and the last also with one."""
    digest = hashlib.sha256(repr([model.architecture, model.calibration, dataset.fingerprint, views]).encode())
    for _, weights in sorted(model.weights.items()):
        digest.update(weights.tobytes())
    name = f"{dataset.root.absolute().name}-{dataset.fingerprint[:6]}"  # Two sets may share a name.
    path = folder / f"scores-{name}.json"
    kept = json.loads(path.read_bytes()) if outputs.origins.recorded(path) == outputs.command else {}
    if kept.get("of") == digest.hexdigest() and [*kept["scores"]] == [*protocols]:
        return kept["scores"]

    outputs.check(path)
    prior = PRIOR_WIDTH
    if isinstance(model.architecture, MRGANArchitecture):
        prior = model.architecture.equator_bias or prior
        model = dataclasses.replace(model, architecture=dataclasses.replace(model.architecture, equator_bias=0.0))
    predictor = make_predictor(model, views=views)
    if isinstance(predictor, StagedPredictor):
        sheet, picture = score_stages(predictor, dataset, protocols, prior=prior)
        outputs.write(folder / f"stages-{name}.png", encode_picture(picture, "PNG"))
    else:
        sheet = score_sheet(predictor, dataset, protocols)
    record = {"of": digest.hexdigest(), "pictures": [sample.name for sample in dataset.samples], "scores": sheet}
    outputs.write(path, json.dumps(record, indent=1).encode())
    return sheet
