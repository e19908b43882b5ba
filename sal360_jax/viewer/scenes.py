"""What the viewer needs of one panorama or video. loading.js has the same types."""

import base64
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from sal360_jax.data_pipeline.framing import Framing
from sal360_jax.data_pipeline.maps import resize_map
from sal360_jax.geometry.density import unit_peak
from sal360_jax.geometry.panoramas import tilt
from sal360_jax.inference.map_files import Pixels, encode_picture
from sal360_jax.inference.predictor import Map
from sal360_jax.inference.viewports import Viewport

Scene = dict[str, Any]
MAP_SHAPE = (180, 360)


def make_scene(
    pixels: Pixels,
    maps: Iterable[tuple[str, Map]],
    framing: Framing,
    shots: Iterable[tuple[float, Sequence[Viewport]]] = ((0, ()),),
) -> Scene:
    """The pixels and maps are on the picture's own sphere. A shot is its start and its best views."""
    return {
        "picture": as_text(encode_picture(pixels, "JPEG", quality=85)),
        "maps": [(name, map_as_text(values)) for name, values in maps],
        "pose": tilt(framing).ravel().tolist(),  # WebGL reads by columns, and so gets its inverse.
        "shots": [{"start": start, "views": [view._asdict() for view in views]} for start, views in shots],
    }


def map_as_text(values: Map) -> str:
    levels = unit_peak(resize_map(values, MAP_SHAPE, wrap=True)) * 255
    return as_text(encode_picture(levels.round().astype(np.uint8), "PNG", compress_level=3))


def as_text(content: bytes) -> str:
    return base64.b64encode(content).decode()
