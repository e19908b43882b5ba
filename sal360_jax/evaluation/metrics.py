"""The formulas from which the protocols are built. Arithmetic is float64; no result is NaN."""

from collections.abc import Callable, Iterator

import numpy as np
from jaxtyping import Float, Int

Map = Float[np.ndarray, "h w"]
Weights = Float[np.ndarray, "#h #w"]
Pixels = tuple[Int[np.ndarray, "n"], Int[np.ndarray, "n"]]  # The rows and columns of the distinct fixated pixels.
EPSILON = 2.0**-52
UNWEIGHTED = np.ones((1, 1))


def _row_blocks(*maps: np.ndarray) -> Iterator[list[np.ndarray]]:
    """A few rows at a time, which keeps temporary arrays in the processor's cache."""
    height, width = maps[0].shape
    rows = max(2**15 // width, 1)
    for start in range(0, height, rows):
        yield [(x if len(x) == 1 else x[start : start + rows]).astype(np.float64, copy=False) for x in maps]


def _total(terms: Callable[..., np.ndarray], weights: Weights, *maps: Map) -> float:
    """Σ weights · terms(*maps)"""
    total = 0.0
    for *blocks, w in _row_blocks(*maps, weights):
        values = terms(*blocks)
        total += (w * (values.sum(axis=1, keepdims=True) if w.shape[1] == 1 else values)).sum()
    return float(total)


def weighted_sum(x: Map, weights: Weights = UNWEIGHTED) -> float:
    return _total(lambda values: values, weights, x)


def _mean(x: Map, weights: Weights) -> float:
    return weighted_sum(x, weights) / (weights.sum() * (x.size // weights.size))


def is_constant(x: Map) -> bool:
    return bool(x.min() == x.max())


def kld(p: Map, q: Map, *, epsilon_inside: bool, counts: Weights = UNWEIGHTED) -> float:
    """Σ p·ln((p + ε)/(q + ε)) of maps scaled to unit sum, or MATLAB's Σ p·ln(ε + p/(q + ε)).

    `counts` says how often each pixel is read.
    """
    p_scale, q_scale = 1 / weighted_sum(p, counts), 1 / weighted_sum(q, counts)

    def terms(a: Map, b: Map) -> Map:
        a, b = a * p_scale, b * q_scale + EPSILON
        return a * np.log((a + EPSILON) / b if epsilon_inside else EPSILON + a / b)

    return _total(terms, counts, p, q)


def cc(a: Map, b: Map, weights: Weights = UNWEIGHTED) -> float:
    """Pearson's correlation; 0 if either map is constant."""
    if is_constant(a) or is_constant(b):
        return 0.0
    mean_a, mean_b = _mean(a, weights), _mean(b, weights)
    spread = np.sqrt(_squared_deviation(a, mean_a, weights)) * np.sqrt(_squared_deviation(b, mean_b, weights))
    return float(_total(lambda x, y: (x - mean_a) * (y - mean_b), weights, a, b) / spread) if spread else 0.0


def _squared_deviation(x: Map, mean: float, weights: Weights) -> float:
    return _total(lambda values: np.square(values - mean), weights, x)


def above_minimum(x: Map) -> Map:
    """The map less its lowest value; a constant map stays uniform."""
    return np.ones_like(x) if is_constant(x) else np.subtract(x, x.min(), dtype=np.float64)


def sim(a: Map, b: Map) -> float:
    """The intersection of the maps as histograms, each less its minimum."""
    a, b = above_minimum(a), above_minimum(b)
    a_scale, b_scale = 1 / weighted_sum(a), 1 / weighted_sum(b)
    return _total(lambda x, y: np.minimum(x * a_scale, y * b_scale), UNWEIGHTED, a, b)


def nss(x: Map, fixated: Pixels, *, ddof: int = 0, weights: Weights = UNWEIGHTED) -> float:
    """The mean standard score at the fixations; 0 for a constant map."""
    if is_constant(x):
        return 0.0
    mean = _mean(x, weights)
    variance = _squared_deviation(x, mean, weights) / (weights.sum() * (x.size // weights.size) - ddof)
    return float((x[fixated].mean(dtype=np.float64) - mean) / np.sqrt(variance))


def auc_judd(x: Map, fixated: Pixels, row_weights: Weights = UNWEIGHTED) -> float:
    """The area under the ROC curve that has one point for each fixated value.

    Fixations of equal value share the other pixels of that value evenly, so a constant map scores 0.5.
    """
    areas = np.broadcast_to(row_weights[:, 0], len(x))
    values, group, sizes = np.unique(x[fixated], return_inverse=True, return_counts=True)
    # The area below each fixated value, and below the next number after it.
    limits = np.stack([values, np.nextafter(values, np.inf)], axis=1).ravel()
    below = np.zeros(len(limits))
    rows_at_once = max(2**20 // x.shape[1], 1) if row_weights.size == 1 else 1
    for start in range(0, len(x), rows_at_once):
        below += areas[start] * np.sort(x[start : start + rows_at_once], axis=None).searchsorted(limits)
    fixated_area = np.bincount(group, areas[fixated[0]])
    negatives = areas.sum() * x.shape[1] - fixated_area.sum()
    if negatives <= 1e-9:
        return 0.5
    tied = below[1::2] - below[::2] - fixated_area
    at_least = negatives - (below[::2] - (np.cumsum(fixated_area) - fixated_area))
    # From the lowest fixation up, each of a group gives back its share of the tied area.
    rank = np.arange(len(group)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    false_rate = (np.repeat(at_least, sizes) - rank * np.repeat(tied / sizes, sizes))[::-1] / negatives
    true_rate = np.arange(1, len(group) + 1) / len(group)
    return float(np.trapezoid(np.r_[0, true_rate, 1], np.r_[0, false_rate, 1]))


def information_gain(x: Map, baseline: Map, fixated: Pixels, weights: Weights = UNWEIGHTED) -> float:
    """Bits per fixation."""
    p, b = (values[fixated].astype(np.float64) / weighted_sum(values, weights) for values in (x, baseline))
    return float(np.mean(np.log2(EPSILON + p) - np.log2(EPSILON + b)))
