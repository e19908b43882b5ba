"""A video's maps over time."""

import collections
import contextlib
import dataclasses
from collections.abc import Generator, Iterable
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from sal360_jax.data_pipeline.threads import ahead
from sal360_jax.data_pipeline.video.reading import Video
from sal360_jax.data_pipeline.video.shots import Span, pick_frames
from sal360_jax.geometry.panoramas import Panorama, read_panorama
from sal360_jax.inference.steadying import steadied

if TYPE_CHECKING:
    from sal360_jax.inference.predictor import Predictor

Map = Float[np.ndarray, "h w"]
_AHEAD = 32  # Frames, at the network's size. So many keep the decoder busy while JAX starts.


@dataclasses.dataclass(frozen=True)
class VideoMap:
    time: float  # Of the frame that was mapped, in seconds from the first.
    start: float  # It stands for the frames from `start` until `end`.
    end: float
    shot: int  # From 1.
    saliency: Map


def raw_maps(predictor: "Predictor", video: Video, fps: float) -> Generator[tuple[Span, Map]]:
    """Steady, and ready for `predictor.finish`. The next frames are decoded while the network runs."""
    spans: collections.deque[Span] = collections.deque()

    def panoramas() -> Generator[Panorama]:
        height = predictor.height * (1 + video.framing.is_tilted)
        for span, frame in pick_frames(video, fps):
            spans.append(span)
            yield read_panorama(video.picture(frame, height), predictor.height, video.framing)

    predictor.expect(round(video.duration * min(fps, video.rate)))
    with contextlib.closing(ahead(panoramas(), _AHEAD)) as ready:
        yield from steadied((spans.popleft(), panorama.pixels, raw) for panorama, raw in predictor.run_many(ready))


def video_maps(predictor: "Predictor", video: Video, fps: float, shape: tuple[int, int] | None) -> Generator[VideoMap]:
    """If the file is damaged, the error follows the maps that could be made."""
    with contextlib.closing(raw_maps(predictor, video, fps)) as maps:
        for span, raw in maps:
            yield VideoMap(*span, predictor.finish(raw, video.framing, shape))
    video.require_whole()


class Timeline:
    """Gives the map at any time, of maps that it takes only as they are needed. Times must not go back."""

    def __init__(self, maps: Iterable[VideoMap]) -> None:
        self._rest = iter(maps)
        self._before = next(self._rest)
        self._after = next(self._rest, None)

    def nearest(self, time: float) -> VideoMap:
        while self._after and self._after.time <= time:
            self._before, self._after = self._after, next(self._rest, None)
        return self._after if self._after and self._after.start <= time else self._before

    def blended(self, time: float) -> Map:
        nearest, before, after = self.nearest(time), self._before, self._after
        if not after or after.shot != before.shot or time <= before.time:
            return nearest.saliency
        share = (time - before.time) / (after.time - before.time)
        return (1 - share) * before.saliency + share * after.saliency
