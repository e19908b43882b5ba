"""Fits a model's calibration to gaze."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import scipy.optimize
from jaxtyping import Float
from tqdm import tqdm

from sal360_jax.data_pipeline.dataset import Dataset
from sal360_jax.data_pipeline.errors import require
from sal360_jax.data_pipeline.maps import resize_map
from sal360_jax.data_pipeline.threads import map_ahead
from sal360_jax.evaluation.evaluator import read_sample
from sal360_jax.evaluation.truth import density_from_fixations, read_labels
from sal360_jax.geometry import panoramas, sphere
from sal360_jax.geometry.density import unit_peak
from sal360_jax.inference.calibration import BOUNDS, Calibration
from sal360_jax.inference.predictor import Predictor

Maps = Float[np.ndarray, "n h w"]
SHAPE = (64, 128)
_MOST_ROWS = 96  # Of the networks' maps, which are smooth.
_PULL = 0.03  # Towards the start. It counts against the sum over the pictures, so a few cannot move the numbers far.


@dataclasses.dataclass(frozen=True)
class Examples:
    """On the level sphere."""

    raw: Maps
    truths: Maps
    areas: Maps  # Each pixel's share of what its picture covers.

    def scores(self, calibration: Calibration | None) -> tuple[float, float]:
        """The mean CC and KLD."""
        if calibration:
            maps = calibration.apply(self.raw, SHAPE)
        else:
            maps = np.stack([resize_map(raw, SHAPE, wrap=True) for raw in self.raw])

        def mean(values: Maps) -> Maps:
            return (values * self.areas).sum(axis=(1, 2), keepdims=True)

        p, g = maps / mean(maps), self.truths / mean(self.truths)
        cc = mean((p - 1) * (g - 1)) / np.sqrt(mean((p - 1) ** 2) * mean((g - 1) ** 2) + 1e-20)
        return float(cc.mean()), float(mean(g * np.log((g + 1e-12) / (p + 1e-12))).mean())


def collect(predictor: Predictor, datasets: Sequence[Dataset]) -> Examples:
    truths, areas, area = [], [], np.cos(sphere.latitudes(SHAPE[0]))[:, None]
    for dataset in datasets:
        dataset.require_labels()
        require(not dataset.is_flat, f"{dataset}: holds flat pictures, and a calibration is for panoramas")
        for sample in dataset.samples:
            (points, label), framing = read_labels(dataset, sample), dataset.framing(sample)
            label = density_from_fixations(dataset, points, (256, 512)) if label is None else label
            covered = np.ones(SHAPE, np.float32)
            truth = resize_map(unit_peak(label), SHAPE, wrap=True)
            if framing:
                covered = covered * panoramas.coverage(framing, SHAPE)
                truth, covered = panoramas.level_map(truth, framing), panoramas.level_map(covered, framing)
            truths.append(truth)
            areas.append(covered * area / (covered * area).sum())
    samples, raws = [sample for dataset in datasets for sample in dataset.samples], []
    predictor.expect(len(samples))
    outputs = predictor.run_many(map_ahead(lambda sample: read_sample(sample, predictor.height), samples))
    for _, raw in tqdm(outputs, "Predicting", len(samples), leave=False, delay=1, disable=None):
        require(np.isfinite(raw).all(), "the prediction is not finite, so the model has diverged")
        rows = min(len(raw), _MOST_ROWS)
        raws.append(unit_peak(resize_map(raw, (rows, 2 * rows), wrap=True)))
    return Examples(*(np.array(maps, np.float64) for maps in (raws, truths, areas)))


def fit(examples: Examples, start: Calibration) -> Calibration:
    """Lowers KLD − CC."""
    is_angle = np.array([name == "centre" for name in BOUNDS])

    def encode(values: Sequence[float]) -> Float[np.ndarray, "numbers"]:
        """On scales on which a step of 1 is a large one for each."""
        return np.where(is_angle, np.divide(values, 10), np.log(np.where(is_angle, 1, values)))

    def decode(numbers: Float[np.ndarray, "numbers"]) -> Calibration:
        return Calibration(*np.where(is_angle, 10 * numbers, np.exp(numbers)).clip(lows, highs).tolist())

    def cost(numbers: Float[np.ndarray, "numbers"]) -> float:
        cc, kld = examples.scores(decode(numbers))
        return kld - cc + _PULL * np.square(numbers - first).sum() / len(examples.raw)

    (lows, highs), first = zip(*BOUNDS.values(), strict=True), encode(dataclasses.astuple(start))
    bounds = scipy.optimize.Bounds(encode(lows), encode(highs))
    best = scipy.optimize.minimize(cost, first, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-5}).x
    return Calibration(*(float(f"{value:.4g}") for value in dataclasses.astuple(decode(best))))
