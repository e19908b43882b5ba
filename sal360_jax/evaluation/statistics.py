"""How much better one model scores than another on the same pictures, and how sure that is."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float


class Difference(NamedTuple):
    mean: float
    low: float  # The ends of its 95% interval. They are NaN for a single picture.
    high: float


def paired_difference(differences: Float[np.ndarray, "seeds pictures"]) -> Difference:
    """The interval allows for other pictures and, if there are several seeds, for other seeds too.

    The two variances add, with Welch's degrees of freedom. For one seed that is the paired t interval.
    """
    import scipy.stats  # Slow to import, and training has no use for it.

    mean = float(differences.mean())
    if differences.shape[1] == 1:
        return Difference(mean, np.nan, np.nan)
    means = [each for each in (differences.mean(axis=0), differences.mean(axis=1)) if len(each) > 1]
    variances = np.array([each.var(ddof=1) / len(each) for each in means])
    if not variances.any():
        return Difference(mean, mean, mean)
    freedom = variances.sum() ** 2 / sum(v**2 / (len(each) - 1) for v, each in zip(variances, means, strict=True))
    low, high = scipy.stats.t.interval(0.95, freedom, mean, np.sqrt(variances.sum()))
    return Difference(mean, float(low), float(high))
