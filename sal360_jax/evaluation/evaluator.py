"""Scores a model on a dataset."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from sal360_jax.data_pipeline.dataset import Dataset, Sample
from sal360_jax.data_pipeline.errors import require
from sal360_jax.data_pipeline.framing import Framing, not_a_panorama
from sal360_jax.data_pipeline.leakage import is_among
from sal360_jax.data_pipeline.pictures import read_picture
from sal360_jax.data_pipeline.threads import map_ahead
from sal360_jax.evaluation.metrics import Map
from sal360_jax.evaluation.protocols import METRICS, equator_baseline, score_pixels
from sal360_jax.evaluation.truth import Truth, read_truth
from sal360_jax.geometry.panoramas import Panorama, read_own_sphere, read_panorama
from sal360_jax.inference.map_files import Pixels, overlay
from sal360_jax.inference.predictor import Predictor

Scores = dict[str, float]


@dataclasses.dataclass(frozen=True)
class Case:
    """One image's prediction beside its labels."""

    dataset: Dataset
    sample: Sample
    protocol: str
    truth: Truth
    prediction: Map

    @property
    def framing(self) -> Framing | None:
        return self.dataset.framing(self.sample)

    def scores(self) -> Scores:
        truth = self.truth
        return score_pixels(self.prediction, truth.density, truth.fixated, self.protocol, self.framing)

    def with_equator_prior(self) -> "Case":
        return dataclasses.replace(self, prediction=equator_baseline(self.truth.density.shape, self.framing))

    def finished(self, predictor: Predictor, raw: Map) -> "Case":
        """With the map that `predict` would make of the network's, at the truth's size."""
        shape = self.truth.density.shape
        return dataclasses.replace(self, prediction=predictor.finish(raw, self.framing or Framing(shape), shape))

    def panels(self, width: int = 448, others: Sequence[Map] = ()) -> list[Pixels]:
        """The picture, and over it the truth, the prediction and any other maps."""
        picture, wrap = self.picture(width), not self.dataset.is_flat
        return [picture, *(overlay(picture, x, wrap=wrap) for x in (self.truth.density, self.prediction, *others))]

    def picture(self, width: int) -> Pixels:
        """As it lies under its maps."""
        if not self.dataset.is_flat and self.sample.framing:
            return read_own_sphere(self.sample.image, width // 2, self.sample.projection)
        return read_picture(self.sample.image, (width * 3 // 4 if self.dataset.is_flat else width // 2, width))


class Guess(NamedTuple):
    """A map of one picture."""

    values: Map
    predictor: Predictor | None = None  # The one that has yet to finish it, if it is a network's.


def choose_protocol(dataset: Dataset, protocol: str | None = None) -> str:
    protocol = protocol or ("mit" if dataset.is_flat else dataset.layout.protocol)
    require(protocol == "mit" or not dataset.is_flat, f"{dataset}: holds flat pictures, which only `mit` can score")
    return protocol


def model_guesses(predictor: Predictor, dataset: Dataset, samples: Sequence[Sample] | None = None) -> Iterator[Guess]:
    samples = dataset.samples if samples is None else samples
    if dataset.is_flat:
        return (Guess(predictor.predict_flat(sample.image)) for sample in samples)
    predictor.expect(len(samples))
    panoramas = map_ahead(lambda sample: read_sample(sample, predictor.height), samples)
    return (Guess(saliency, predictor) for _, saliency in predictor.run_many(panoramas))


def model_cases(predictor: Predictor, dataset: Dataset, samples: Sequence[Sample], protocol: str) -> Iterator[Case]:
    return cases(dataset, samples, protocol, model_guesses(predictor, dataset, samples))


def seen_by(predictor: Predictor, dataset: Dataset) -> list[str]:
    """The pictures that it was trained or calibrated on."""
    samples = dataset.samples if predictor.seen_pictures else ()
    found = map_ahead(lambda sample: is_among(sample.image, predictor.seen_pictures), samples)
    return [sample.name for sample, is_seen in zip(samples, found, strict=True) if is_seen]


def read_sample(sample: Sample, height: int) -> Panorama:
    return read_panorama(sample.image, height, sample.projection)


def cases(dataset: Dataset, samples: Sequence[Sample], protocol: str, guesses: Iterable[Guess]) -> Iterator[Case]:
    for sample, guess in with_progress(samples, guesses):
        yield from side_by_side(dataset, sample, protocol, [guess])


def with_progress(samples: Sequence[Sample], *guesses: Iterable[Guess]) -> Iterable[tuple[Any, ...]]:
    return tqdm(zip(samples, *guesses, strict=True), "Scoring", len(samples), leave=False, delay=1, disable=None)


def side_by_side(dataset: Dataset, sample: Sample, protocol: str, guesses: Sequence[Guess]) -> list[Case]:
    """Several maps of one picture, whose labels are read once."""
    is_finite = all(np.isfinite(guess.values).all() for guess in guesses)
    require(is_finite, f"{sample.image}: its prediction is not finite, so the model has diverged")
    require_scorable(sample, protocol)
    case = functools.partial(Case, dataset, sample, protocol, read_truth(dataset, sample, protocol))
    return [case(values).finished(maker, values) if maker else case(values) for values, maker in guesses]


def require_scorable(sample: Sample, protocol: str) -> None:
    if protocol == "mit":
        return
    if not sample.framing:
        raise not_a_panorama(sample.image, sample.shape)
    is_whole = protocol == "sphere" or not sample.framing.is_partial
    require(
        is_whole, f"{sample.image}: shows a part of the sphere, which {protocol} cannot score; use --protocol sphere"
    )


def mean_scores(images: Sequence[Scores]) -> Scores:
    """Each metric's mean over the images whose labels give it."""
    return {metric: float(np.mean(values)) for metric, values in _columns(images).items()}


def bootstrap_intervals(images: Sequence[Scores], resamples: int = 2000) -> dict[str, tuple[float, float]]:
    """95% percentile intervals of the means, from seeded resamples of the images."""

    def interval(values: np.ndarray) -> tuple[float, float]:
        random = np.random.default_rng(0)  # SciPy's `bootstrap` takes longer to import than five pictures to score.
        low, high = np.percentile([random.choice(values, len(values)).mean() for _ in range(resamples)], [2.5, 97.5])
        return float(low), float(high)

    return {metric: interval(values) for metric, values in _columns(images).items()}


def _columns(images: Sequence[Scores]) -> dict[str, np.ndarray]:
    columns = {metric: np.array([scores[metric] for scores in images if metric in scores]) for metric in METRICS}
    return {metric: values for metric, values in columns.items() if len(values)}
