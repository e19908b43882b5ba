"""A video with its maps drawn over it. FFmpeg's filters draw, since a trip through RGB arrays takes far longer."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import av
from av.filter import Graph

from sal360_jax.data_pipeline.video.reading import Shown, Video
from sal360_jax.data_pipeline.video.writing import Encoding, rewrite
from sal360_jax.inference.map_files import heat_layer
from sal360_jax.inference.video import Timeline, VideoMap

_TO_BT709 = "out_color_matrix=bt709:out_range=tv"


def write_overlay(video: Video, maps: Iterable[VideoMap], path: Path, height: int) -> None:
    """Every frame gets a map, which fades from one to the next within a shot. `height` must be even."""
    timeline = Timeline(maps)

    def redraw(frames: Iterator[Shown]) -> Iterator[tuple[Shown, av.VideoFrame]]:
        graph = None
        for shown in frames:
            layer = av.VideoFrame.from_ndarray(heat_layer(timeline.blended(shown.start)), "rgba")
            layer.pts, layer.time_base = shown.frame.pts, shown.frame.time_base
            graph = graph or _drawing(video, layer, height)
            graph.vpush(shown.frame, 0)
            graph.vpush(layer, 1)
            yield shown, graph.vpull()

    rewrite(video, path, Encoding.of_drawings(video, height), redraw)


def _drawing(video: Video, layer: av.VideoFrame, height: int) -> Graph:
    """Puts the first eye's view upright in its place on the sphere, and the layer over it."""
    graph, (down, across), (left, top, box_width, box_height) = Graph(), video.framing.eyes, video.framing.box
    rows, columns = (2 * max(round(size / 2), 1) for size in (box_height * height, box_width * 2 * height))
    stored = (columns * across, rows * down)[:: -1 if video.quarter_turns % 2 else 1]
    matrix = "bt709" if video.is_taken_for_bt709 else "auto"
    steps = [
        ("scale", f"{stored[0]}:{stored[1]}:in_color_matrix={matrix}:{_TO_BT709}"),
        ("format", "yuv420p"),
        *[("transpose", "cclock")] * video.quarter_turns,
        ("crop", f"{columns}:{rows}:0:0"),
        ("pad", f"{2 * height}:{height}:min({left * 2 * height}\\,ow-iw):min({top * height}\\,oh-ih)"),
    ]
    picture = [graph.add_buffer(video.first), *(graph.add(*step) for step in steps)]
    enlarging = f"{2 * height}:{height}:flags=bilinear:{_TO_BT709}"
    heat = [graph.add_buffer(layer), graph.add("scale", enlarging), graph.add("format", "yuva420p")]
    both = graph.add("overlay")
    graph.link_nodes(*picture, both, graph.add("buffersink")).link_nodes(*heat)
    heat[-1].link_to(both, 0, 1)
    graph.configure()
    return graph
