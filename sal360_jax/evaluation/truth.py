"""A dataset's labels, in the form that the metrics take."""

import dataclasses

import numpy as np

from sal360_jax.data_pipeline.dataset import Dataset, Sample
from sal360_jax.data_pipeline.errors import require
from sal360_jax.data_pipeline.fixations import Points
from sal360_jax.data_pipeline.framing import is_panoramic
from sal360_jax.data_pipeline.outputs import Origins
from sal360_jax.evaluation.metrics import Map, Pixels
from sal360_jax.evaluation.protocols import fixated_pixels
from sal360_jax.geometry.density import FLAT_SIGMA, flat_density, sphere_density
from sal360_jax.geometry.panoramas import coverage, place_map, spans_the_sphere

_MAX_HEIGHT = 1024  # Of a density made from fixations; otherwise it has its picture's size.


@dataclasses.dataclass(frozen=True)
class Truth:
    density: Map
    fixated: Pixels | None


def density_from_fixations(dataset: Dataset, points: Points, shape: tuple[int, int], widening: float = 1.0) -> Map:
    if not dataset.is_flat:
        return sphere_density(points, shape, dataset.layout.sigma * widening)
    return flat_density(points, shape, FLAT_SIGMA * widening)


def read_labels(dataset: Dataset, sample: Sample) -> tuple[Points, Map | None]:
    """The fixations and the map, on a photograph or on a panorama's own sphere."""
    framing = dataset.framing(sample)
    points, values = sample.read_fixations(framing), sample.read_map()
    if values is not None:
        (height, width), (rows, columns) = values.shape, sample.shape
        fits_picture = abs(width * rows / (height * columns) - 1) < 0.05
        fits_sphere = framing and is_panoramic(values.shape)
        found = f"{sample.map}: is {width}×{height}"
        require(fits_picture or fits_sphere, f"{found}, not the shape of its {columns}×{rows} picture")
        if framing and fits_picture:
            # A true map may well be zero far from the gaze, so that does not show it to span the sphere.
            is_crop = framing.is_partial and framing.eyes == (1, 1)
            is_unclear = is_crop and fits_sphere and sample.map and Origins().command(sample.map) == "density"
            require(not is_unclear, f"{found}, and may span its partial picture or the sphere; use the fixations alone")
            values = place_map(values, framing) if is_crop or not spans_the_sphere(values, framing) else values
    if framing and framing.is_partial:
        left, top, across, down = framing.box
        is_inside = ((points[:, 0] - left) % 1 <= across) & (np.abs(points[:, 1] - top - down / 2) <= down / 2)
        has_gaze = is_inside.any() if values is None else values[coverage(framing, values.shape)].any()
        require(has_gaze, f"{sample.image}: its labels lie outside the part of the sphere that it shows")
    return points, values


def read_truth(dataset: Dataset, sample: Sample, protocol: str) -> Truth:
    (points, density), framing = read_labels(dataset, sample), dataset.framing(sample)
    if density is None:
        height, width = framing.sphere_shape if framing else sample.shape
        shrink = min(_MAX_HEIGHT / height, 1)
        shape = dataset.layout.map_shape or (round(height * shrink), round(width * shrink))
        density = density_from_fixations(dataset, points, shape)
    if dataset.layout.name == "salient360_2018" and protocol in ("salient360-2018", "salient360-toolbox"):
        # These tools place such files' fixations one pixel up and to the left, and 0 at the far edge.
        size = density.shape[::-1]
        points = (np.trunc(points * size - 1) % size + 0.5) / size
    return Truth(density, fixated_pixels(points, density.shape, wrap=not dataset.is_flat))
