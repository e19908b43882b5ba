"""sal360 fixations"""

import argparse
import dataclasses
import functools
import io
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from sal360_jax.cli.jobs import Job, plan_jobs
from sal360_jax.cli.main import complain
from sal360_jax.data_pipeline.errors import InputError, counted, first_few, remark, require
from sal360_jax.data_pipeline.eye_tracking import detection
from sal360_jax.data_pipeline.eye_tracking.detection import Scanpath, Track
from sal360_jax.data_pipeline.eye_tracking.logs import Reading, read_log, turned_right
from sal360_jax.data_pipeline.eye_tracking.options import description
from sal360_jax.data_pipeline.eye_tracking.poses import Directions
from sal360_jax.data_pipeline.eye_tracking.study import Names, Stimuli
from sal360_jax.data_pipeline.files import find_files, name_key
from sal360_jax.data_pipeline.fixations import GAZE_SUFFIXES, Points
from sal360_jax.data_pipeline.labels import file_name
from sal360_jax.data_pipeline.outputs import BY_PRODUCTS, Outputs
from sal360_jax.data_pipeline.text import encode_csv
from sal360_jax.evaluation import scanpaths
from sal360_jax.geometry.panoramas import read_own_sphere
from sal360_jax.geometry.sphere import panorama_points, points_to_degrees
from sal360_jax.inference.map_files import Pixels, encode_picture

HEADER = ("observer", "lon", "lat", "start", "duration")
Rows = list[tuple[Any, ...]]


class _Viewing(NamedTuple):
    """A trial, with all that is known of it."""

    observer: str
    stimulus: str
    picture: Path | None
    track: Track
    scanpath: Scanpath


def run(arguments: argparse.Namespace) -> int:
    jobs, errors = plan_jobs(arguments.inputs, (*GAZE_SUFFIXES, ".log"), arguments.out, makers=["scenes"])
    study, done = _Study(arguments, [job.source for job in jobs]), 0
    for failure in errors:
        complain(failure)
    for job in jobs:
        try:
            study.add(job)
            done += 1
        except (InputError, OSError) as error:
            complain(error)
    if done and study.is_dataset:
        study.write_dataset()
    if done:
        print(f"Read {done} of {counted(len(jobs), 'log')}. Check the pictures in {arguments.out / 'scanpaths'}.")
    return int(bool(errors) or done < len(jobs))


@dataclasses.dataclass
class _Pool:
    """All observers' fixations on one picture."""

    name: str
    picture: Path | None
    rows: Rows = dataclasses.field(default_factory=list)


class _Study:
    def __init__(self, arguments: argparse.Namespace, logs: list[Path]) -> None:
        self.arguments, self.out = arguments, arguments.out
        require(arguments.threshold is None or 0 < arguments.threshold < math.inf, "--threshold must be above 0")
        self.min_duration = detection.MIN_DURATION if arguments.min_duration is None else arguments.min_duration
        require(0 <= self.min_duration < 10, "--min-duration is in seconds, from 0 to below 10, as in 0.08")
        require(math.isfinite(arguments.yaw_offset), "--yaw-offset must be a number of degrees")
        self.reading = _reading(arguments)
        self.names = arguments.names and Names(arguments.names)
        self.stimuli = arguments.stimuli and Stimuli(arguments.stimuli)
        self.is_dataset = bool(arguments.stimulus_column or "{stimulus}" in (arguments.names or ""))
        self.data, self.by_products = (
            Outputs(name, overwrite=arguments.overwrite, inputs=logs) for name in ("fixations", BY_PRODUCTS)
        )
        self.pools: dict[str, _Pool] = {}
        self.stems: dict[str, Path] = {}
        self.background = functools.lru_cache(64)(self._background)

    def add(self, job: Job) -> None:
        if not self.is_dataset:
            self.data.check(job.output(".csv"))
        viewings, stem = self._viewings(job.source), job.stem.relative_to(self.out)
        for viewing in viewings:
            column_parts = [viewing.observer] * (len({each.observer for each in viewings}) > 1)
            column_parts += [viewing.stimulus] * bool(self.arguments.stimulus_column)
            own = stem.with_name("_".join([stem.name, *map(file_name, column_parts)]))
            other = self.stems.setdefault(name_key(str(own)), job.source)
            require(other == job.source, f"{job.source}: its output would overwrite that of {other}")
            self._write_by_products(own, viewing)
        if self.is_dataset:
            for viewing in viewings:
                pool = self.pools.setdefault(name_key(viewing.stimulus), _Pool(viewing.stimulus, viewing.picture))
                pool.rows += self._rows(viewing)
        else:
            self.data.write(job.output(".csv"), encode_csv([HEADER, *(row for v in viewings for row in self._rows(v))]))

    def write_dataset(self) -> None:
        tables = {self.out / "fixations" / f"{pool.name}.csv": pool for pool in self.pools.values() if pool.rows}
        copies = {self.out / "images" / pool.picture.name: pool.picture for pool in tables.values() if pool.picture}
        copies = {copy: picture for copy, picture in copies.items() if copy.resolve() != picture.resolve()}
        for path in tables:
            self.data.check(path)
        for copy, picture in copies.items():
            self.data.write(copy, picture.read_bytes())
        for path, pool in tables.items():
            self.data.write(path, encode_csv([HEADER, *pool.rows]))
        if older := [path.name for path in find_files(self.out / "fixations", GAZE_SUFFIXES) if path not in tables]:
            remark(f"{self.out / 'fixations'}: also holds tables that these logs did not make: {first_few(older)}")
        observers = {row[0] for pool in tables.values() for row in pool.rows}
        rest = "" if self.stimuli else f" Put the pictures in {self.out / 'images'}, or give them as --stimuli."
        print(f"{self.out} is a dataset of {counted(len(tables), 'picture')} and {counted(len(observers), 'observer')}.{rest}")

    def _viewings(self, path: Path) -> list[_Viewing]:
        """Also reports on the log."""
        named = self.names.read(path) if self.names else {}
        kind, trials = read_log(path, self.reading)
        threshold = self.arguments.threshold or (detection.EYE_THRESHOLD if kind.eyes else detection.HEAD_THRESHOLD)
        viewings = []
        for observer, stimulus, samples in trials:
            observer = observer if self.reading.observer_column else named.get("observer", observer)
            stimulus, picture = stimulus or named.get("stimulus", ""), None
            if self.stimuli and self.arguments.stimulus_column and not self.stimuli.find(stimulus):
                remark(f"Left out the rows of {stimulus!r}, since {self.stimuli.location} has no picture of that name.")
                continue
            if self.stimuli:
                picture = self.stimuli.named(stimulus, path) if stimulus else self.stimuli.of_log(path)
            track = detection.valid_track(samples, str(path))
            scanpath = detection.find_fixations(track, threshold, self.min_duration)
            viewings.append(_Viewing(observer or path.stem, picture.stem if picture else stimulus, picture, track, scanpath))
        require(viewings, f"{path}: names none of the pictures in {self.arguments.stimuli}")
        tracks = [viewing.track for viewing in viewings]
        count = sum(len(viewing.scanpath.start) for viewing in viewings)
        print(f"{path}: {kind.name}{'' if kind.eyes else ', head only'}, {_quality(tracks)}, {counted(count, 'fixation')}")
        for doubt in detection.doubts(tracks) if kind.eyes else ():
            remark(f"{path}: {doubt}.")
        if not count:
            remark(f"{path}: nowhere does the gaze stay below {threshold:g}°/s for {self.min_duration:g} s without a gap.")
        return viewings

    def _points(self, directions: Directions) -> Points:
        mirrored = directions * np.float32([-1 if self.arguments.mirror else 1, 1, 1])
        return panorama_points(turned_right(mirrored, self.arguments.yaw_offset)).astype(float).clip(0, 1)

    def _rows(self, viewing: _Viewing) -> Rows:
        directions, start, duration = viewing.scanpath
        values = np.column_stack([points_to_degrees(self._points(directions)).round(3), start.round(4), duration.round(4)])
        return [(viewing.observer, *row) for row in (values + 0).tolist()]

    def _write_by_products(self, stem: Path, viewing: _Viewing) -> None:
        samples, scanpath = viewing.track.samples, viewing.scanpath
        points = self._points(samples.gaze)
        title = f"{stem.name}: {counted(len(scanpath.start), 'fixation')}, from yellow to pink"
        background = self.background(viewing.picture)
        pixels = scanpaths.draw_scanpath(background, points, self._points(scanpath.directions), scanpath.duration, title)
        self.by_products.write(self.out / "scanpaths" / f"{stem}.jpg", encode_picture(pixels, "JPEG", quality=90))
        if self.arguments.samples:
            lon, lat = points_to_degrees(points).round(3).T + 0
            text = io.BytesIO()
            text.write(b"time,lon,lat\n")
            table = pa.table({"time": samples.time.round(6), "lon": lon, "lat": lat})
            pyarrow.csv.write_csv(table, text, pyarrow.csv.WriteOptions(include_header=False))
            self.by_products.write(self.out / "samples" / f"{stem}.csv", text.getvalue())

    def _background(self, picture: Path | None) -> Pixels | None:
        return read_own_sphere(picture, scanpaths.HEIGHT, self.arguments.projection) if picture else None


def _reading(given: argparse.Namespace) -> Reading:
    described = description(
        given.time, given.head_euler, given.head_quaternion, given.gaze or (), given.gaze_frame, given.axes, given.valid or ()
    )
    return Reading(described, given.head_only, given.eye, given.stimulus_column, given.observer_column, given.yaw_column)


def _quality(tracks: list[Track]) -> str:
    rows = [track.rows for track in tracks]
    lost = sum(track.lost for track in tracks) / sum(rows)
    return f"{tracks[np.argmax(rows)].rate:.0f} Hz, {lost:.1%} lost"
