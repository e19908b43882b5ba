"""How much better one model scores than another on the same pictures, and how sure that is."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

_ROUNDING = 1e-6  # Scores closer than this are equal: a test would only find the direction of their rounding.


class Difference(NamedTuple):
    mean: float
    low: float  # The ends of its 95% interval. Like p, they are NaN for a single picture.
    high: float
    p: float  # The chance of a mean so far from 0, between equally good models.


def paired_difference(differences: Float[np.ndarray, "seeds pictures"]) -> Difference:
    """The interval allows for other pictures and, if there are several seeds, for other seeds too.

    The two variances add, with Welch's degrees of freedom. For one seed that is the paired t test.
    """
    import scipy.stats  # Slow to import, and training has no use for it.

    mean = float(differences.mean())
    if differences.shape[1] == 1:
        return Difference(mean, np.nan, np.nan, np.nan)
    means = [each for each in (differences.mean(axis=0), differences.mean(axis=1)) if len(each) > 1]
    variances = np.array([each.var(ddof=1) / len(each) for each in means])
    if np.abs(differences).max() < _ROUNDING:
        return Difference(mean, mean, mean, 1.0)
    if not variances.any():
        return Difference(mean, mean, mean, 0.0)
    freedom = variances.sum() ** 2 / sum(v**2 / (len(each) - 1) for v, each in zip(variances, means, strict=True))
    error = np.sqrt(variances.sum())
    low, high = scipy.stats.t.interval(0.95, freedom, mean, error)
    return Difference(mean, float(low), float(high), float(2 * scipy.stats.t.sf(abs(mean) / error, freedom)))


def holm(tests: Sequence[Difference]) -> list[Difference]:
    """With each p raised, so that the chance of any false finding among them is that of one in a single test."""
    p = np.array([test.p for test in tests])
    order = np.argsort(p)
    p[order] = np.minimum(np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1)), 1)
    return [test._replace(p=float(corrected)) for test, corrected in zip(tests, p, strict=True)]
