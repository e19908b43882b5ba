"""From one log of a study to its observers' scanpaths on their pictures."""

import dataclasses
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sal360_jax.data_pipeline.errors import counted, remark, require
from sal360_jax.data_pipeline.eye_tracking import detection
from sal360_jax.data_pipeline.eye_tracking.detection import Scanpath, Track
from sal360_jax.data_pipeline.eye_tracking.logs import Reading, Trial, read_log
from sal360_jax.data_pipeline.eye_tracking.naming import Names, Stimuli, observer_of
from sal360_jax.data_pipeline.eye_tracking.poses import Directions, turned_right

_LEAST_FIXATING = 0.4  # People who look at a picture spend about twice this share of the time in fixations.


class Viewing(NamedTuple):
    observer: str
    stimulus: str
    picture: Path | None
    track: Track
    scanpath: Scanpath


@dataclasses.dataclass(frozen=True)
class Study:
    reading: Reading
    names: Names | None
    stimuli: Stimuli | None
    threshold: float | None
    min_duration: float
    mirror: bool
    yaw_offset: float

    def __post_init__(self) -> None:
        require(self.threshold is None or 0 < self.threshold < math.inf, "--threshold must be above 0")
        require(0 <= self.min_duration < 10, "--min-duration is in seconds, from 0 to below 10, as in 0.08")
        require(math.isfinite(self.yaw_offset), "--yaw-offset must be a number of degrees")

    @property
    def names_stimuli(self) -> bool:
        return bool(self.reading.stimulus_column or (self.names and "{stimulus}" in self.names.pattern))

    def placed(self, directions: Directions) -> Directions:
        """From the world's frame to the picture's."""
        return turned_right(directions * np.array([-1 if self.mirror else 1, 1, 1], np.float32), self.yaw_offset)

    def read(self, path: Path) -> tuple[list[Viewing], str]:
        """Also gives a line on the log's quality."""
        named = self.names.read(path) if self.names else {}
        kind, trials = read_log(path, self.reading)
        threshold = self.threshold or (detection.EYE_THRESHOLD if kind.eyes else detection.HEAD_THRESHOLD)
        viewings = [self._viewing(path, trial, named, threshold) for trial in trials if self._is_wanted(trial)]
        require(viewings, f"{path}: its column {self.reading.stimulus_column!r} names none of the --stimuli")
        tracks, count = [each.track for each in viewings], sum(len(each.scanpath.start) for each in viewings)
        for doubt in detection.doubts(tracks) if kind.eyes else ():
            remark(f"{path}: {doubt}.")
        durations = np.concatenate([each.scanpath.duration for each in viewings])
        share = durations.sum() / sum(len(track.samples.time) / track.rate for track in tracks) if count else 0
        if share < (_LEAST_FIXATING if kind.eyes else 1e-9):
            slow = f"stays below {threshold:g}°/s for {self.min_duration:g} s without a gap"
            remark(f"{path}: only {share:.0%} of its valid time {slow}; see its scanpath.")
        rate = max(tracks, key=lambda track: track.rows).rate
        lost = sum(track.lost for track in tracks) / sum(track.rows for track in tracks)
        assumed = f" ({kind.axes} axes{f', gaze in the {kind.frame} frame' * bool(kind.eyes)})"
        source = kind.name + assumed * ("time" in self.reading.described) + ", head only" * (not kind.eyes)
        return viewings, f"{path}: {source}, {rate:.0f} Hz, {lost:.1%} lost, {counted(count, 'fixation')}"

    def _is_wanted(self, trial: Trial) -> bool:
        """A column also names what is shown between pictures, such as a fixation cross."""
        is_unknown = self.stimuli and trial.stimulus and not self.stimuli.find(trial.stimulus)
        if is_unknown:
            remark(f"Left out the rows of {trial.stimulus!r}, since --stimuli has no picture of that name.")
        return not is_unknown

    def _viewing(self, path: Path, trial: Trial, named: dict[str, str], threshold: float) -> Viewing:
        observer = trial.observer if self.reading.observer_column else named.get("observer", trial.observer)
        stimulus = trial.stimulus or named.get("stimulus", "")
        picture = self.stimuli.shown_in(path, stimulus) if self.stimuli else None
        track = detection.valid_track(trial.samples, str(path))
        scanpath = detection.find_fixations(track, threshold, self.min_duration)
        observer = observer or (observer_of(path, stimulus) if self.names_stimuli else path.stem)
        return Viewing(observer, picture.stem if picture else stimulus, picture, track, scanpath)
