"""The files of --viewports."""

import json
from typing import Any

import numpy as np
from tqdm import tqdm

from sal360_jax.cli.jobs import Job
from sal360_jax.data_pipeline.framing import Framing
from sal360_jax.geometry import sphere
from sal360_jax.geometry.panoramas import level_map, tilt
from sal360_jax.geometry.remap import view_of
from sal360_jax.inference.map_files import Pixels, encode_picture
from sal360_jax.inference.predictor import Map
from sal360_jax.inference.viewports import FIELD_OF_VIEW, best_viewports

MAP_SHAPE = (180, 360)  # Enough for views and tiles.
SOURCE_HEIGHT = 1024  # Of the panorama that thumbnails are cut from.
_THUMBNAIL_SHAPE = (342, 480)  # Square pixels in the viewports' field of view.


def find_views(
    job: Job, pixels: Pixels, saliency: Map, framing: Framing, count: int, prefix: str = ""
) -> tuple[list[dict[str, Any]], dict[str, bytes]]:
    """Entries, and thumbnails by their endings. Views are upright in the world, and listed by place on the picture."""
    files, entries = {}, []
    for rank, view in enumerate(best_viewports(level_map(saliency, framing), count), 1):
        turn, ending = tilt(framing).T @ sphere.rotation(view.yaw, view.pitch), f"{prefix}.view{rank}.jpg"
        thumbnail = view_of(pixels, turn, _THUMBNAIL_SHAPE, FIELD_OF_VIEW)
        files[ending] = encode_picture(thumbnail.round().astype(np.uint8), "JPEG", quality=90)
        entries.append(view._asdict() | {"thumbnail": job.output(ending).name})
        if framing.is_tilted:
            yaw, pitch = sphere.points_to_degrees(sphere.panorama_points(turn[:, 2])).round(1).tolist()
            entries[-1] |= {"yaw": yaw, "pitch": pitch, "level_yaw": view.yaw, "level_pitch": view.pitch}
    if len(entries) < count:
        tqdm.write(f"{job.source}: only {len(entries)} views fit without overlap.")
    return entries, files


def views_json(**entries: Any) -> bytes:
    listing = {"horizontal_fov": FIELD_OF_VIEW[0], "vertical_fov": FIELD_OF_VIEW[1], **entries}
    return json.dumps(listing, indent=2).encode()
