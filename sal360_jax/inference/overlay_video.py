"""A video with its maps drawn over it."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import av
from av.video.reformatter import VideoReformatter

from sal360_jax.data_pipeline.threads import map_ahead
from sal360_jax.data_pipeline.video.reading import Shown, Video
from sal360_jax.data_pipeline.video.writing import Encoding, rewrite
from sal360_jax.geometry.panoramas import read_own_sphere
from sal360_jax.inference.map_files import overlay
from sal360_jax.inference.video import Map, Timeline, VideoMap


def write_overlay(video: Video, maps: Iterable[VideoMap], path: Path, height: int) -> None:
    """Every frame gets a map, which fades from one to the next within a shot. `height` must be even."""
    encoding, timeline = Encoding.of_drawings(video, height), Timeline(maps)

    def draw(pair: tuple[Shown, Map]) -> tuple[Shown, av.VideoFrame]:
        shown, saliency = pair
        pixels = overlay(read_own_sphere(video.picture(shown.frame, height), height, video.framing), saliency)
        return shown, encoding.conform(av.VideoFrame.from_ndarray(pixels, "rgb24"), VideoReformatter())

    def redraw(frames: Iterator[Shown]) -> Iterator[tuple[Shown, av.VideoFrame]]:
        return map_ahead(draw, ((shown, timeline.blended(shown.start)) for shown in frames))

    rewrite(video, path, encoding, redraw)
