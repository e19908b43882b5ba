"""Tells an encoder where to spend its bits."""

import itertools
import math
from collections.abc import Iterable, Iterator

import av
import numpy as np
from av.filter import Graph
from av.video.reformatter import VideoReformatter
from jaxtyping import Int

from sal360_jax.data_pipeline.maps import resize_map
from sal360_jax.data_pipeline.video.reading import Shown, Video
from sal360_jax.data_pipeline.video.writing import Encoding
from sal360_jax.geometry import sphere
from sal360_jax.inference.tiles import tiles_of
from sal360_jax.inference.video import Map, Timeline, VideoMap

MAP_SHAPE = (90, 180)
_MARGIN = 0.25  # The share of the weight that follows what a headset shows. The rest follows the gaze.
_MARGIN_GRID = (18, 36)
_FINEST, _COARSEST = -9, 15  # Steps of the quantiser, at a strength of 1.
_MOST_BLOCKS = 2048  # Each region costs a filter, and a frame's time grows with their square.


def quantiser_offsets(saliency: Map, video: Video, block: int, strength: float) -> Int[np.ndarray, "rows columns"]:
    """For the blocks of a frame as it is stored.

    Squared error doubles every 3 steps. So −3·log2(weight / mean weight) leaves the weighted error as it was, in the
    fewest bits.
    """
    area = np.cos(sphere.latitudes(len(saliency)))[:, None]
    in_view = resize_map(tiles_of(saliency, _MARGIN_GRID, video.framing).visibility, saliency.shape, wrap=True)
    looked_at, shown = (part * area / (part * area).mean() for part in (saliency, in_view))
    weights = (1 - _MARGIN) * looked_at + _MARGIN * shown

    # Each block is the mean of 3 × 3 points.
    sizes = video.first.width, video.first.height
    across, down = ((np.arange(3 * math.ceil(size / block)) + 0.5) * block / 3 / size for size in sizes)
    points = video.upright_points(np.stack(np.meshgrid(across, down), axis=-1).clip(0, 1 - 1e-6))
    found = weights[sphere.pixel_indices(video.framing.to_sphere(points.reshape(-1, 2)), weights.shape, wrap=True)]
    blocks = found.reshape(len(down) // 3, 3, -1, 3).mean(axis=(1, 3))
    offsets = (-3 * np.log2(blocks / blocks.mean() + 1e-9)).clip(_FINEST, _COARSEST)
    return np.round(strength * offsets).astype(int)


def with_regions(
    frames: Iterable[Shown], maps: Iterable[VideoMap], video: Video, encoding: Encoding, strength: float
) -> Iterator[tuple[Shown, av.VideoFrame]]:
    """Marks each frame with the regions of its map. With no `strength`, no map is asked for."""
    like, scaler, timeline = encoding.like, VideoReformatter(), Timeline(maps) if strength else None
    block = 16 * math.ceil(math.sqrt(like.width * like.height / _MOST_BLOCKS) / 16)
    current = None
    for shown in frames:
        frame = encoding.conform(shown.frame, scaler)
        if timeline:
            if (nearest := timeline.nearest(shown.start)) is not current:
                current = nearest
                marker = _marker(quantiser_offsets(nearest.saliency, video, block, strength), block, frame)
            marker.vpush(frame)
            frame = marker.vpull()
        yield shown, frame


def _marker(offsets: Int[np.ndarray, "rows columns"], block: int, like: av.VideoFrame) -> Graph:
    """A region for each run of equal blocks. FFmpeg counts offsets as shares of the quantiser's range."""
    graph, steps = Graph(), 51 + 6 * (like.format.components[0].bits - 8)
    graph.threads = 1
    filters = [graph.add_buffer(like)]
    for row, values in enumerate(offsets.tolist()):
        column = 0
        for offset, run in itertools.groupby(values):
            length = len(list(run))
            if offset:
                place = f"{column * block}:{row * block}:{length * block}:{block}"
                filters.append(graph.add("addroi", f"{place}:{offset}/{steps}"))
            column += length
    graph.link_nodes(*filters, graph.add("buffersink")).configure()
    return graph
