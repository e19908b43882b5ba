"""Each official tool's metrics under its own name, and `sphere`, which weights every metric by area."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from sal360_jax import checks
from sal360_jax.data_pipeline.errors import require
from sal360_jax.data_pipeline.framing import Framing
from sal360_jax.data_pipeline.maps import checked_map, require_like, resize_map
from sal360_jax.evaluation import metrics
from sal360_jax.evaluation.metrics import EPSILON, Map, Pixels
from sal360_jax.geometry import sphere
from sal360_jax.geometry.panoramas import coverage, to_own_sphere
from sal360_jax.inference.predictor import EquatorPrior

Scores = Iterator[tuple[str, float]]
METRICS = ("kld", "cc", "sim", "nss", "auc_judd", "information_gain")


class Ground(NamedTuple):
    """Where on the sphere the maps lie."""

    prior: Map  # The baseline of the information gain.
    area: Float[np.ndarray, "h 1"]


def _sphere(prediction: Map, truth: Map | None, fixated: Pixels | None, ground: Ground) -> Scores:
    return _row_weighted(prediction, truth, fixated, ground.prior, ground.area, fixation_weights=ground.area)


def _toolbox(prediction: Map, truth: Map | None, fixated: Pixels | None, ground: Ground) -> Scores:
    return _row_weighted(
        prediction, truth, fixated, ground.prior, _sine_weights(len(prediction)), fixation_weights=metrics.UNWEIGHTED
    )


def _row_weighted(
    prediction: Map, truth: Map | None, fixated: Pixels | None, prior: Map, weights: Map, *, fixation_weights: Map
) -> Scores:
    if truth is not None:
        g, p = weights * truth, weights * prediction
        yield "kld", metrics.kld(g, p, epsilon_inside=True)
        yield "cc", metrics.cc(truth, prediction, weights)
        yield "sim", metrics.sim(g, p)
    if fixated:
        yield "nss", metrics.nss(prediction, fixated, weights=fixation_weights)
        yield "auc_judd", metrics.auc_judd(prediction, fixated, fixation_weights)
        yield "information_gain", metrics.information_gain(prediction, prior, fixated, fixation_weights)


def _salient360_2017(prediction: Map, truth: Map | None, fixated: Pixels | None, ground: Ground) -> Scores:
    if truth is not None:
        counts = _spiral_counts(truth.shape)
        yield "kld", _symmetric_kld(truth, prediction, epsilon_inside=False, counts=counts)
        yield "cc", metrics.cc(truth, prediction, counts)
    if fixated:
        yield "nss", metrics.nss(prediction, fixated, ddof=1)
        yield "auc_judd", metrics.auc_judd(prediction, fixated)
        yield "information_gain", metrics.information_gain(prediction, ground.prior, fixated)


def _salient360_2018(prediction: Map, truth: Map | None, fixated: Pixels | None, ground: Ground) -> Scores:
    weights = _sine_weights(len(prediction))
    p = weights * prediction + EPSILON
    if truth is not None:
        g = weights * truth + EPSILON
        yield "kld", _symmetric_kld(g, p, epsilon_inside=True)
        yield "cc", metrics.cc(g, p)
        yield "sim", metrics.sim(g, p)
    if fixated:
        yield "nss", metrics.nss(p, fixated)
        yield "auc_judd", 0.5 if metrics.is_constant(prediction) else metrics.auc_judd(p, fixated)
        yield "information_gain", metrics.information_gain(prediction, ground.prior, fixated)


def _mit(prediction: Map, truth: Map | None, fixated: Pixels | None, ground: Ground) -> Scores:
    if truth is not None:
        yield "kld", metrics.kld(truth, prediction, epsilon_inside=False)
        yield "cc", metrics.cc(truth, prediction)
        yield "sim", metrics.sim(truth, prediction)
    if fixated:
        yield "nss", metrics.nss(prediction, fixated, ddof=1)
        yield "auc_judd", metrics.auc_judd(prediction, fixated)
        p, b = metrics.above_minimum(prediction), metrics.above_minimum(ground.prior)
        yield "information_gain", metrics.information_gain(p, b, fixated)


PROTOCOLS: dict[str, Callable[[Map, Map | None, Pixels | None, Ground], Scores]] = {
    "sphere": _sphere,
    "salient360-2017": _salient360_2017,
    "salient360-2018": _salient360_2018,
    "salient360-toolbox": _toolbox,
    "mit": _mit,
}


def equator_baseline(shape: tuple[int, int], framing: Framing | None) -> Map:
    """It follows the horizon, wherever a tilted camera has put that."""
    prior = EquatorPrior.at_shape(shape)
    return to_own_sphere(prior, framing) if framing else prior


def _sine_weights(height: int) -> Float[np.ndarray, "height 1"]:
    return np.sin(np.linspace(0, np.pi, height))[:, None]


def _symmetric_kld(a: Map, b: Map, *, epsilon_inside: bool, counts: Map = metrics.UNWEIGHTED) -> float:
    return sum(metrics.kld(p, q, epsilon_inside=epsilon_inside, counts=counts) for p, q in [(a, b), (b, a)]) / 2


@functools.lru_cache(1)
def _spiral_counts(shape: tuple[int, int]) -> Map:
    """How many of the 2017 tool's 1,256,637 evenly spread points fall in each pixel."""
    height, width = shape
    k = np.arange(int(4e5 * np.pi))
    z = 1 - 2 * k / k[-1]
    rows = np.minimum(height * (np.arcsin(z) / np.pi + 0.5), height - 1).astype(int)
    # Two points lie on a row boundary if 3 divides the height. The original rounds them to the smaller row.
    if height % 3 == 0:
        rows[z == 0.5], rows[z == -0.5] = 2 * height // 3 - 1, height // 3 - 1
    columns = (width * (k * (3 - np.sqrt(5)) / 2 % 1)).astype(int)
    return np.bincount(rows * width + columns, minlength=height * width).reshape(shape)


def score(saliency: Map, truth: Map | None = None, fixations: Any = None, protocol: str = "sphere") -> dict[str, float]:
    """The metrics that the labels allow: kld, cc and sim need `truth`, and the rest need `fixations`.

    `fixations` is [n, 2] (lon, lat) in degrees, or a map that is not zero where there is one.
    `saliency` is resized to the size of `truth`.
    """
    saliency = checked_map(saliency, "saliency")
    truth = None if truth is None else checked_map(truth, "truth")
    require(truth is None or truth.any(), "truth: the label is zero everywhere")
    shape = saliency.shape if truth is None else truth.shape
    if protocol != "mit":
        require(shape[0] <= shape[1], f"a panorama's map is [height, width], not {list(shape)}; transpose it")
        require_like(saliency.shape, shape, "saliency")
    points = checks.fixation_points(fixations, shape)
    require(truth is not None or len(points), "scoring needs a true map, fixations or both")
    return score_pixels(saliency, truth, fixated_pixels(points, shape, wrap=True), protocol, Framing(shape))


def fixated_pixels(points: Float[np.ndarray, "n 2"], shape: tuple[int, int], *, wrap: bool) -> Pixels | None:
    if not len(points):
        return None
    rows, columns = sphere.pixel_indices(points, shape, wrap=wrap)
    return np.divmod(np.unique(rows * shape[1] + columns), shape[1])


def score_pixels(
    saliency: Map, truth: Map | None, fixated: Pixels | None, protocol: str, framing: Framing | None
) -> dict[str, float]:
    """A photograph has no `framing`."""
    require(protocol in PROTOCOLS, f"unknown protocol {protocol!r}: choose from {', '.join(PROTOCOLS)}")
    if truth is not None:
        saliency = resize_map(saliency, truth.shape, wrap=framing is not None)
    ground = Ground(equator_baseline(saliency.shape, framing), np.cos(sphere.latitudes(len(saliency)))[:, None])
    if framing and framing.is_partial:
        # Where the picture does not reach, all maps agree on zero, which would flatter any of them.
        covered = coverage(framing, saliency.shape)
        rows, columns = covered.any(axis=1), covered.any(axis=0)
        saliency, truth = saliency[rows][:, columns], None if truth is None else truth[rows][:, columns]
        ground = Ground(ground.prior[rows][:, columns], ground.area[rows])
        if fixated:
            marks = np.zeros_like(covered)
            marks[fixated] = True
            down, across = np.nonzero(marks[rows][:, columns])
            fixated = (down, across) if len(down) else None
    # A map of zeros prefers no place, like any other constant one.
    return dict(PROTOCOLS[protocol](saliency if saliency.any() else np.ones_like(saliency), truth, fixated, ground))
