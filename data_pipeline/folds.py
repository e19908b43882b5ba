"""Deals a dataset's pictures into folds, so that no scene is in two."""

import numpy as np

from sal360_jax.data_pipeline.dataset import Dataset
from sal360_jax.data_pipeline.errors import counted, first_few, remark, require
from sal360_jax.data_pipeline.leakage import scene_groups, thumbnail
from sal360_jax.data_pipeline.threads import map_ahead

MAX_PICTURES = 10_000  # Each is compared with every other.


def make_folds(dataset: Dataset, count: int) -> list[Dataset]:
    """They depend on the pictures alone, and not on a run's seed, so that any two configs meet the same folds."""
    samples = dataset.samples
    require(count >= 2, "--folds must be at least 2")
    require(len(samples) <= MAX_PICTURES, f"{dataset}: more than the limit of {MAX_PICTURES:,} pictures for folds")
    groups = scene_groups(np.array([*map_ahead(lambda sample: thumbnail(sample.image), samples)]))
    require(
        len(groups) >= count, f"{dataset}: has {counted(len(groups), 'distinct picture')}, too few for {count} folds"
    )
    if copies := [" and ".join(samples[number].name for number in group) for group in groups if len(group) > 1]:
        remark(f"{dataset}: near-copies stay in one fold: {first_few(copies)}")
    folds: list[list[int]] = [[] for _ in range(count)]
    shuffled = [groups[index] for index in np.random.RandomState(0).permutation(len(groups))]  # Its stream is frozen.
    for group in sorted(shuffled, key=len, reverse=True):
        min(folds, key=len).extend(group)
    return [dataset.only(samples[number] for number in sorted(fold)) for fold in folds]
