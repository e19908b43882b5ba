"""How well one half of the observers predicts the other, which says how much is left for a model to gain."""

import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sal360_jax.data_pipeline.dataset import Dataset, Sample
from sal360_jax.data_pipeline.errors import require
from sal360_jax.data_pipeline.fixations import Points
from sal360_jax.data_pipeline.maps import resize_map
from sal360_jax.evaluation import metrics
from sal360_jax.evaluation.evaluator import Case, Scores, mean_scores
from sal360_jax.evaluation.metrics import Map
from sal360_jax.evaluation.protocols import equator_baseline, fixated_pixels, score_pixels
from sal360_jax.evaluation.truth import density_from_fixations, read_labels
from sal360_jax.geometry.sphere import latitudes

SPLITS = 3
_HEIGHT = 256
# A few people's map is zero where others will look. So it is mixed with a wider one, and with the equator prior.
_WIDER, _SHARES = 3.0, (0.6, 0.3, 0.1)


class HalfScores(NamedTuple):
    observers: Scores
    models: list[Scores]  # Against the same halves.


class Halving:
    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        first = next((sample for sample in dataset.samples if next(self._halves(sample), None)), None)
        require(first, f"{dataset}: --ceiling needs fixations of two or more observers, named in a column `observer`")
        self.widening = self._fit_widening(first) if first and first.map else 1.0

    def score(self, cases: Sequence[Case]) -> HalfScores | None:
        """The cases are several models' of one picture. None if it has too few observers."""
        case, rows = cases[0], []
        shape = _small(case.truth.density)
        maps = [resize_map(each.prediction, shape, wrap=not self.dataset.is_flat) for each in cases]
        for halves in self._halves(case.sample):
            densities = [self._density(points, shape, self.widening) for points in halves]
            for own, other in [(0, 1), (1, 0)]:
                wide = self._density(halves[own], (shape[0] // 2 or 1, shape[1] // 2 or 1), _WIDER * self.widening)
                parts = (
                    densities[own],
                    resize_map(wide, shape, wrap=not self.dataset.is_flat),
                    equator_baseline(shape, case.framing),
                )
                guess = np.tensordot(_SHARES, [part / self._mean(part) for part in parts], 1)
                fixated = fixated_pixels(halves[other], shape, wrap=not self.dataset.is_flat)
                rows.append(
                    [score_pixels(x, densities[other], fixated, case.protocol, case.framing) for x in (guess, *maps)]
                )
        means = [mean_scores(column) for column in zip(*rows, strict=True)]
        return HalfScores(means[0], means[1:]) if means else None

    def _halves(self, sample: Sample) -> Iterator[tuple[Points, Points]]:
        points, _, observers = sample.read_gaze(self.dataset.framing(sample))
        if observers is None or len(names := np.setdiff1d(observers, [""])) < 2:
            return
        random = np.random.default_rng(zlib.crc32(ascii(sample.name).encode()))
        for _ in range(SPLITS):
            first, second = np.array_split(random.permutation(names), 2)
            yield points[np.isin(observers, first)], points[np.isin(observers, second)]

    def _density(self, points: Points, shape: tuple[int, int], widening: float) -> Map:
        return density_from_fixations(self.dataset, points, shape, widening)

    def _mean(self, values: Map) -> float:
        return float(
            np.average(values.mean(axis=1), weights=None if self.dataset.is_flat else np.cos(latitudes(len(values))))
        )

    def _fit_widening(self, sample: Sample) -> float:
        """A half's map must be as blurred as the dataset's own, which do not say how blurred they are."""
        import scipy.optimize

        points, stored = read_labels(self.dataset, sample)
        assert stored is not None
        stored = resize_map(stored, _small(stored), wrap=not self.dataset.is_flat)
        found = scipy.optimize.minimize_scalar(
            lambda power: -metrics.cc(stored, self._density(points, stored.shape, 2**power)),
            bounds=(-2, 3),
            options={"xatol": 0.05},
        )
        return float(2**found.x)


def _small(values: Map) -> tuple[int, int]:
    shrink = min(_HEIGHT / len(values), 1)
    return round(len(values) * shrink), max(round(values.shape[1] * shrink), 1)
