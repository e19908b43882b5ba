"""sal360 predict, on one video."""

import argparse
import collections
import contextlib
import glob
import itertools
import json
import re
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from sal360_jax.cli.jobs import Job
from sal360_jax.cli.views import MAP_SHAPE, Views
from sal360_jax.data_pipeline.errors import InputError
from sal360_jax.data_pipeline.outputs import Outputs
from sal360_jax.data_pipeline.video.reading import Video
from sal360_jax.data_pipeline.video.shots import Span
from sal360_jax.geometry.panoramas import read_own_sphere
from sal360_jax.inference.map_files import Pixels, encode_map
from sal360_jax.inference.overlay_video import write_overlay
from sal360_jax.inference.predictor import Map, Predictor
from sal360_jax.inference.tiles import Segments, tiles_json, tiles_of
from sal360_jax.inference.video import VideoMap, raw_maps
from sal360_jax.inference.viewports import Viewport
from sal360_jax.viewer.gallery import Film, Gallery, picture_height

_OVERLAY_HEIGHT = 960  # At most, unless --size asks for more.


class VideoJob:
    """Writes each file as soon as it can, and holds no map for longer."""

    def __init__(self, job: Job, arguments: argparse.Namespace, outputs: Outputs, gallery: Gallery | None) -> None:
        self._job, self._arguments, self._outputs = job, arguments, outputs
        self._video = Video(job.source, arguments.projection)
        self._shape = None if arguments.size == "input" else arguments.size[::-1]
        self._segments, self._views = Segments(arguments.segment), Views(job, self._video.framing, arguments)
        self._film = Film(gallery, job.name_under(arguments.out)) if gallery else None
        self._shots: list[tuple[float, list[Viewport]]] = []
        self._shot_entries: list[dict[str, Any]] = []
        self._spans: list[Span] = []
        self._shot_sum = np.zeros(MAP_SHAPE)
        self._is_mapped = False
        self._folder = job.output(".maps") if job.stem.is_file() else job.stem  # That may be the video itself.
        maps = [path for path in self._folder.glob("*") if re.fullmatch(rf"\d{{6,}}\.{arguments.format}", path.name)]
        thumbnails = (
            job.stem.parent.glob(f"{glob.escape(job.stem.name)}.shot*.view*.jpg") if arguments.viewports else ()
        )
        self._earlier = {*maps, *thumbnails}  # Those that this run has not replaced.
        for path in self._earlier:
            outputs.check(path)

    @property
    def count(self) -> int:
        return len(self._spans)

    def run(self, predictor: Predictor) -> None:
        """A damaged video gets its files as far as it can be read, and then the error."""
        arguments, job, failure = self._arguments, self._job, None
        try:
            with contextlib.closing(self._written_maps(predictor)) as maps:
                failure = self._try_overlay(maps) if arguments.overlay else None
                collections.deque(maps, 0)
        finally:
            self._list_maps()
        if self._is_mapped:
            if arguments.tiles:
                self._write(job.output(".tiles.json"), tiles_json(self._segments.finished(), arguments.tiles[::-1]))
            if arguments.viewports or self._film:
                self._finish_shot()
            if arguments.viewports:
                self._write(job.output(".viewports.json"), self._views.as_json(shots=self._shot_entries))
            if self._film:
                framing = self._video.framing
                self._film.finish(
                    job.source, self._video.lead, self._sphere_at(0, picture_height(framing)), framing, self._shots
                )
            self._outputs.discard(self._earlier)
        if failure:
            raise failure
        self._video.require_whole()

    def _try_overlay(self, maps: Iterator[VideoMap]) -> InputError | None:
        """The maps go on without it."""
        try:
            with self._outputs.writing(self._job.output(".overlay.mp4")) as partial:
                write_overlay(self._video, maps, partial, self._overlay_height())
        except InputError as error:
            return error
        return None

    def _write(self, path: Path, content: bytes) -> None:
        self._outputs.write(path, content)
        self._earlier.discard(path)

    def _written_maps(self, predictor: Predictor) -> Generator[VideoMap]:
        arguments, framing = self._arguments, self._video.framing
        with contextlib.closing(raw_maps(predictor, self._video, arguments.fps)) as maps:
            for span, raw in maps:
                saliency = predictor.finish(raw, framing, self._shape)
                self._write(self._folder / self._name(self.count), encode_map(saliency, arguments.format))
                small = predictor.finish(raw, framing, MAP_SHAPE)
                if arguments.tiles:
                    self._segments.add(span.start, span.end, tiles_of(small, arguments.tiles[::-1], framing))
                if arguments.viewports or self._film:
                    self._add_to_shot(span, small)
                if self._film:
                    self._film.add_map(span.start, small)
                self._spans.append(span)
                yield VideoMap(*span, small)
        self._is_mapped = True

    def _name(self, number: int) -> str:
        return f"{number:06}.{self._arguments.format}"

    def _list_maps(self) -> None:
        if not self._spans:
            return
        entries = (
            {"time": round(span.time, 6), "map": f"{self._folder.name}/{self._name(number)}"}
            | {"start": round(span.start, 6), "end": round(span.end, 6), "shot": span.shot}
            for number, span in enumerate(self._spans)
        )
        lines = ",\n".join(map(json.dumps, entries))
        self._outputs.write(self._job.output(".frames.json"), f'{{"frames": [\n{lines}\n]}}\n'.encode())

    def _overlay_height(self) -> int:
        own = self._video.framing.sphere_shape[1] // 2
        return max(min(own, max(_OVERLAY_HEIGHT, self._shape[0] if self._shape else own)) // 2 * 2, 2)

    def _add_to_shot(self, span: Span, saliency: Map) -> None:
        if self._spans and span.shot != self._spans[-1].shot:
            self._finish_shot()
        self._shot_sum += (span.end - span.start) * saliency / saliency.mean()

    def _finish_shot(self) -> None:
        """Its views hold the most attention over the whole shot. The thumbnails show its middle."""
        shot, views = self._spans[-1].shot, self._views.find(self._shot_sum)
        spans = list(itertools.takewhile(lambda span: span.shot == shot, reversed(self._spans)))[::-1]
        self._shots.append((spans[0].start, views))
        self._shot_sum = np.zeros(MAP_SHAPE)
        if self._arguments.viewports:
            times = {"start": spans[0].start, "end": spans[-1].end, "time": spans[len(spans) // 2].time}
            pixels = self._sphere_at(times["time"], self._views.source_height)
            entries, files = self._views.thumbnails(views, pixels, f".shot{shot}")
            for ending, content in files.items():
                self._write(self._job.output(ending), content)
            self._shot_entries.append({key: round(value, 6) for key, value in times.items()} | {"viewports": entries})

    def _sphere_at(self, time: float, height: int) -> Pixels:
        return read_own_sphere(self._video.picture(self._video.frame_at(time), height), height, self._video.framing)
