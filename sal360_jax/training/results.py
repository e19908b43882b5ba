"""What a run leaves in its work directory as it goes."""

import dataclasses
import json
import logging
import time
from typing import Any

import numpy as np
from etils import epath
from ml_collections import ConfigDict

from sal360_jax.data_pipeline.dataset import Dataset
from sal360_jax.data_pipeline.errors import require
from sal360_jax.evaluation.evaluator import Scores
from sal360_jax.inference.loading import flax_predictor
from sal360_jax.inference.model_file import SavedModel, encode_model
from sal360_jax.training.checkpoints import Checkpoints
from sal360_jax.training.data import RunData
from sal360_jax.training.devices import as_on_primary
from sal360_jax.training.history import LABELS, History
from sal360_jax.training.recipe import Recipe, State
from sal360_jax.training.validation import validate
from sal360_jax.training.workdir import ResultFiles

log = logging.getLogger(__name__)


@dataclasses.dataclass
class Results:
    """Every process calls these methods; only the primary has a `history`, and writes anything but checkpoints."""

    workdir: epath.Path
    config: ConfigDict
    recipe: Recipe
    data: RunData
    checkpoints: Checkpoints
    history: History | None
    files: ResultFiles
    seen_pictures: str
    saved_at: float = dataclasses.field(default_factory=time.monotonic)

    def record(self, row: dict[str, Any]) -> None:
        if self.history:
            self.history.add(row)
        shown = {name: value for name, value in row.items() if name not in LABELS}
        log.info("%s step %d/%d: %s", row["phase"], row["step"], self.config.steps, _listed(shown))

    def require_finite(self, step: int, state: State) -> None:
        is_finite = all(np.isfinite(np.asarray(value)).all() for value in state.weights.values())
        require(is_finite, self.diverged(f"the weights are not finite after step {step}"))

    def validate(self, state: State) -> dict[str, Any]:
        """Draws sample predictions, and keeps the model with the best CC so far on this validation data."""
        model, dataset = self._model(state), self.data.validation
        if dataset is None:  # Training pictures then serve as samples, and their scores are not reported.
            training = self.data.training.get("labelled") or self.data.training["pretrain"]
            dataset = training.only(training.samples[:2])
        scores, samples = self._score(model, dataset, self.config.get("validation_views"))
        if self.history:
            self.files.write("samples.png", samples)
        if self.data.validation is None:
            return {}
        if self.history:
            earlier = [
                row["validation/cc"] for row in self.history.rows if row.get("validated_on") == dataset.fingerprint
            ]
            if scores["cc"] > max(earlier, default=-1):
                self.files.write("best.safetensors", encode_model(model))
        return {f"validation/{metric}": value for metric, value in scores.items()} | {
            "validated_on": dataset.fingerprint
        }

    def is_time_to_save(self) -> bool:
        gap = self.config.get("checkpoint_gap")
        return not gap or as_on_primary(time.monotonic() - self.saved_at >= gap)

    def save(self, step: int, state: State) -> None:
        if self.history:
            self.history.flush()
        self.checkpoints.save(step, state)
        self.publish(state)
        self.saved_at = time.monotonic()

    def publish(self, state: State) -> None:
        """Writes the model and the curves."""
        if self.history:
            self.files.write("model.safetensors", encode_model(self._model(state)))
            self.files.write("curves.png", self.history.draw_curves())

    def test(self, state: State) -> None:
        model = self._model(state)
        tests = {str(d): self._score(model, d, self.config.get("test_views"))[0] for d in self.data.tests}
        for name, scores in tests.items():
            log.info("Test on %s: %s", name, _listed(scores))
        if self.history:
            self.files.write("test.json", json.dumps(tests, indent=2).encode())

    def diverged(self, cause: str) -> str:
        step = self.checkpoints.latest_step()
        kept = f"the checkpoint of step {step} is kept" if step else "there is no checkpoint yet"
        return f"{self.workdir}: {cause}, so training has stopped; {kept}. A lower learning rate may help"

    def _model(self, state: State) -> SavedModel:
        start = f", starting from {epath.Path(self.config.init_from).name}" if self.config.init_from else ""
        trained_on, recipe = self.data.description + start, self.recipe
        return SavedModel(
            recipe.architecture, state.model_weights(), trained_on, self.seen_pictures, recipe.calibration
        )

    def _score(self, model: SavedModel, dataset: Dataset, views: int | None) -> tuple[Scores, bytes]:
        return validate(flax_predictor(model, views=views, precision=self.config.precision), dataset)


def _listed(values: Scores) -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in values.items())
