"""From a sample's files to what the networks learn from: a level picture, and its labels in the same place."""

import functools

import numpy as np

from sal360_jax.data_pipeline.dataset import Dataset, Sample
from sal360_jax.data_pipeline.leakage import thumbnail
from sal360_jax.data_pipeline.maps import resize_map
from sal360_jax.data_pipeline.pictures import read_picture
from sal360_jax.data_pipeline.prepared import Decoder, Record
from sal360_jax.evaluation.evaluator import read_sample
from sal360_jax.evaluation.truth import density_from_fixations, read_labels
from sal360_jax.geometry import density, panoramas

_VERSION = 2  # Part of the cached copy's name. Raise it when the same files come to give other records.


def decoder(dataset: Dataset, shape: tuple[int, int], *, labelled: bool) -> Decoder:
    kind = f"flat{density.FLAT_SIGMA}" if dataset.is_flat else f"sphere{dataset.layout.sigma}"
    name = f"{kind}-{'labelled' if labelled else 'unlabelled'}-{_VERSION}"
    return Decoder(functools.partial(_decode, dataset, shape, labelled), shape, labelled, name)


def _decode(dataset: Dataset, shape: tuple[int, int], labelled: bool, sample: Sample) -> Record:
    framing = dataset.framing(sample)
    image = read_picture(read_sample(sample, shape[0]).pixels if framing else sample.image, shape)
    # Held-out pictures are compared as they are stored, from 64 rows or more.
    is_moved = framing and (framing.is_partial or framing.is_tilted or framing.eyes != (1, 1))
    record = {"image": image, "thumbnail": thumbnail(sample.image if is_moved or shape[0] < 64 else image)}
    if not labelled:
        return record
    points, label = read_labels(dataset, sample)
    points = panoramas.level_points(points, framing) if framing else points
    if label is None:
        values = density_from_fixations(dataset, points, shape)
    else:
        values = resize_map(label / label.max(), shape, wrap=framing is not None)
        values = panoramas.level_map(values, framing) if framing else values
    return record | {"density": density.unit_peak(values), "fixations": points.astype(np.float32)}
