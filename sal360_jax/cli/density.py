"""sal360 density"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from sal360_jax.cli.jobs import Job, plan_jobs, safe_jobs
from sal360_jax.cli.main import complain
from sal360_jax.data_pipeline.errors import InputError, counted, remark, require
from sal360_jax.data_pipeline.files import name_key
from sal360_jax.data_pipeline.fixations import GAZE_SUFFIXES, Points
from sal360_jax.data_pipeline.framing import is_panoramic
from sal360_jax.data_pipeline.gaze import read_stimuli
from sal360_jax.data_pipeline.outputs import TRUTH_SIGNATURE, Outputs
from sal360_jax.geometry.density import sphere_density
from sal360_jax.inference.map_files import encode_map


def run(arguments: argparse.Namespace) -> int:
    require(0 < arguments.sigma <= 180, "--sigma must be above 0 and at most 180 degrees")
    image_shape = arguments.image_size[::-1] if arguments.image_size else None
    require(not image_shape or is_panoramic(image_shape), "--image-size must be a 2:1 panorama's")
    tables, errors = plan_jobs(arguments.inputs, GAZE_SUFFIXES, arguments.out)
    outputs = Outputs("density", overwrite=arguments.overwrite, inputs=[table.source for table in tables])
    gaze = dict(_gaze_by_map(tables, image_shape, errors))
    ending, written = f".{arguments.format}", 0
    jobs, refusals = safe_jobs([*gaze], lambda _: [ending], outputs)
    for job in jobs:
        if len(gaze[job]):
            density = sphere_density(gaze[job], arguments.size[::-1], arguments.sigma)
            outputs.write(job.output(ending), encode_map(density, arguments.format, TRUTH_SIGNATURE))
            written += 1
        else:
            errors.append(InputError(f"{job.source}: holds no fixations for {job.output(ending).name}"))
    for failure in errors + refusals:
        complain(failure)
    if written:
        print(f"Wrote {counted(written, 'map')} to {arguments.out}.")
    return int(bool(errors or refusals))


def _gaze_by_map(
    tables: list[Job], image_shape: tuple[int, int] | None, errors: list[InputError]
) -> Iterator[tuple[Job, Points]]:
    """A table for one picture names its map. Tables for several, such as one for each observer, are pooled."""
    pooled: dict[str, tuple[Job, list[Points]]] = {}
    alone: list[tuple[Job, str, Points]] = []
    for table in tables:
        try:
            parts = read_stimuli(table.source, image_shape)
        except InputError as error:
            errors.append(error)
            continue
        for name, (points, *_) in parts.items():
            job = Job(table.source, Path(table.stem.parent, name))
            if len(parts) == 1:
                alone.append((table, name_key(str(job.stem)), points))
            else:
                pooled.setdefault(name_key(str(job.stem)), (job, []))[1].append(points)
    for table, key, points in alone:
        if key in pooled:  # An observer who saw only one of the pictures.
            pooled[key][1].append(points)
        else:
            yield table, points
    if pooled:
        remark(f"Each picture's map pools the {counted(len(tables), 'table')} given here, and no earlier run's.")
    yield from ((job, np.concatenate(parts)) for job, parts in pooled.values())
