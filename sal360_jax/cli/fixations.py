"""sal360 fixations"""

import argparse
import collections
import csv
import functools
import io
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from sal360_jax.cli.jobs import Job, plan_jobs
from sal360_jax.cli.main import complain
from sal360_jax.data_pipeline.errors import InputError, counted, first_few, remark, require
from sal360_jax.data_pipeline.eye_tracking.logs import Reading
from sal360_jax.data_pipeline.eye_tracking.naming import Names, Stimuli
from sal360_jax.data_pipeline.eye_tracking.options import description
from sal360_jax.data_pipeline.eye_tracking.poses import Directions
from sal360_jax.data_pipeline.eye_tracking.study import Study, Viewing
from sal360_jax.data_pipeline.files import find_files, name_key
from sal360_jax.data_pipeline.fixations import GAZE_SUFFIXES, Points
from sal360_jax.data_pipeline.labels import file_name
from sal360_jax.data_pipeline.outputs import BY_PRODUCTS, Outputs
from sal360_jax.data_pipeline.text import encode_csv
from sal360_jax.evaluation import scanpaths
from sal360_jax.geometry.panoramas import read_own_sphere
from sal360_jax.geometry.sphere import panorama_points, points_to_degrees
from sal360_jax.inference.map_files import encode_picture

HEADER = ("observer", "lon", "lat", "start", "duration")


def run(arguments: argparse.Namespace) -> int:
    study = _study(arguments)
    jobs, errors = plan_jobs(arguments.inputs, (*GAZE_SUFFIXES, ".log"), arguments.out, makers=["scenes"])
    writer, done = _Writer(study, arguments, [job.source for job in jobs]), 0
    for failure in errors:
        complain(failure)
    for job in jobs:
        try:
            viewings, quality = study.read(job.source)
            writer.add(job, viewings)
        except (InputError, OSError) as error:
            complain(error)
        else:
            print(quality)
            done += 1
    if done and study.names_stimuli:
        writer.write_dataset()
    if done:
        print(f"Read {done} of {counted(len(jobs), 'log')}. Check the pictures in {arguments.out / 'scanpaths'}.")
    return int(bool(errors) or done < len(jobs))


def _study(given: argparse.Namespace) -> Study:
    described = description(
        given.time, given.head_euler, given.head_quaternion, given.gaze, given.gaze_frame, given.axes, given.valid
    )
    return Study(
        Reading(described, given.head_only, given.eye, given.stimulus_column, given.observer_column, given.yaw_column),
        Names(given.names) if given.names else None,
        Stimuli(given.stimuli) if given.stimuli else None,
        given.threshold,
        given.min_duration,
        given.mirror,
        given.yaw_offset,
    )


class _Writer:
    """Writes a table for each log or, once all are read, for each picture."""

    def __init__(self, study: Study, arguments: argparse.Namespace, logs: list[Path]) -> None:
        self.study, self.out, self.with_samples = study, arguments.out, arguments.samples
        self.data = Outputs("fixations", overwrite=arguments.overwrite, inputs=logs)
        self.by_products = Outputs(BY_PRODUCTS, overwrite=arguments.overwrite, inputs=logs)
        self.background = functools.lru_cache(64)(
            lambda picture: picture and read_own_sphere(picture, scanpaths.HEIGHT, arguments.projection)
        )
        self.logs_by_stem: dict[str, Path] = {}
        self.stimuli: dict[str, tuple[str, Path | None]] = {}  # By `name_key`, like the rows.
        self.rows: dict[str, list[tuple[Any, ...]]] = collections.defaultdict(list)

    def add(self, job: Job, viewings: list[Viewing]) -> None:
        stem, has_observers = job.stem.relative_to(self.out), len({each.observer for each in viewings}) > 1
        if not self.study.names_stimuli:
            self.data.check(job.output(".csv"))
        for viewing in viewings:
            tags = [viewing.observer] * has_observers + [viewing.stimulus] * bool(self.study.reading.stimulus_column)
            own = stem.with_name("_".join([stem.name, *map(file_name, tags)]))
            other = self.logs_by_stem.setdefault(name_key(str(own)), job.source)
            require(other == job.source, f"{job.source}: its output would overwrite that of {other}")
            self._write_by_products(own, viewing)
        if not self.study.names_stimuli:
            self.data.write(job.output(".csv"), encode_csv([HEADER, *(r for v in viewings for r in self._rows(v))]))
        for viewing in viewings if self.study.names_stimuli else ():
            self.stimuli.setdefault(name_key(viewing.stimulus), (viewing.stimulus, viewing.picture))
            self.rows[name_key(viewing.stimulus)] += self._rows(viewing)

    def write_dataset(self) -> None:
        folder, kept = self.out / "fixations", [key for key in self.stimuli if self.rows[key]]
        tables = {folder / f"{self.stimuli[key][0]}.csv": encode_csv([HEADER, *self.rows[key]]) for key in kept}
        for path, content in tables.items():
            self.data.check(path)
            gone = sorted(_observers(path.read_bytes()) - _observers(content)) if path.exists() else []
            way_out = "give all of the study's logs in one command, or add --overwrite to leave those out"
            require(not gone or self.data.overwrite, f"{path}: would lose the gaze of {first_few(gone)}; {way_out}")
        for picture in filter(None, (self.stimuli[key][1] for key in kept)):
            if not picture.resolve().is_relative_to((self.out / "images").resolve()):
                self.data.write(self.out / "images" / picture.name, picture.read_bytes())
        for path, content in tables.items():
            self.data.write(path, content)
        if empty := [name for key, (name, _) in self.stimuli.items() if key not in kept]:
            remark(f"Left out of the dataset, since they got no fixation: {first_few(empty)}")
        if older := [path.name for path in find_files(folder, GAZE_SUFFIXES) if path not in tables]:
            remark(f"{folder}: also holds tables that these logs did not make: {first_few(older)}")
        observers = counted(len({row[0] for key in kept for row in self.rows[key]}), "observer")
        rest = "" if self.study.stimuli else f" Put the pictures in {self.out / 'images'}, or give them as --stimuli."
        print(f"{self.out} is a dataset of {counted(len(tables), 'picture')} and {observers}.{rest}")

    def _points(self, directions: Directions) -> Points:
        return panorama_points(self.study.placed(directions)).astype(float).clip(0, 1)

    def _rows(self, viewing: Viewing) -> list[tuple[Any, ...]]:
        directions, start, duration = viewing.scanpath
        angles = points_to_degrees(self._points(directions)).round(3) + 0  # Without negative zeros.
        return [(viewing.observer, *row) for row in np.column_stack([angles, start, duration]).round(4).tolist()]

    def _write_by_products(self, stem: Path, viewing: Viewing) -> None:
        samples, (directions, _, durations) = viewing.track.samples, viewing.scanpath
        points, background = self._points(samples.gaze), self.background(viewing.picture)
        pixels = scanpaths.draw_scanpath(background, points, self._points(directions), durations, stem.name)
        self.by_products.write(self.out / "scanpaths" / f"{stem}.jpg", encode_picture(pixels, "JPEG", quality=90))
        if self.with_samples:
            lon, lat = points_to_degrees(points).round(3).T + 0
            table, text = pa.table({"time": samples.time.round(6), "lon": lon, "lat": lat}), io.BytesIO()
            pyarrow.csv.write_csv(table, text, pyarrow.csv.WriteOptions(include_header=False))
            self.by_products.write(self.out / "samples" / f"{stem}.csv", b"time,lon,lat\n" + text.getvalue())


def _observers(table: bytes) -> set[str]:
    return {row[0] for row in csv.reader(io.StringIO(table.decode(errors="replace"), newline="")) if row}
