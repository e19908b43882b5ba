"""The best views of a panorama, and the files of --viewports and --initial-view."""

import argparse
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

from sal360_jax.cli.jobs import Job
from sal360_jax.data_pipeline.framing import Framing, read_pose
from sal360_jax.data_pipeline.tagging import tagged_copy
from sal360_jax.geometry import sphere
from sal360_jax.geometry.panoramas import coverage, level_map, tilt
from sal360_jax.inference.initial_view import Direction, angles_of, photo_sphere_fields, viewer_settings
from sal360_jax.inference.map_files import Pixels, encode_picture
from sal360_jax.inference.predictor import Map
from sal360_jax.inference.thumbnails import Thumbnail
from sal360_jax.inference.viewports import Viewport, best_viewports

MAP_SHAPE = (180, 360)  # Enough for views and tiles.
_MARKED = 3  # In the viewer, unless --viewports says.


class Views:
    """Of one picture or video."""

    def __init__(self, job: Job, framing: Framing, arguments: argparse.Namespace) -> None:
        self._job, self._framing, self._fov = job, framing, arguments.viewport_fov
        self._count = arguments.viewports or _MARKED
        self._thumbnail = Thumbnail.of(arguments.viewport_fov, arguments.viewport_size)

    @property
    def source_height(self) -> int:
        """Of the pixels that `thumbnails` wants."""
        return self._thumbnail.source_height(max(self._framing.sphere_shape[1] // 2, 1))

    def find(self, saliency: Map) -> list[Viewport]:
        framing = self._framing
        covered = level_map(coverage(framing, MAP_SHAPE).astype(np.float32), framing) if framing.is_partial else None
        return best_viewports(level_map(saliency, framing), self._count, self._fov, covered)

    def thumbnails(
        self, views: Sequence[Viewport], pixels: Pixels, prefix: str = ""
    ) -> tuple[list[dict[str, Any]], dict[str, bytes]]:
        """The views' entries, which give their centres on the picture, and their files by ending."""
        files, entries = {}, []
        for rank, view in enumerate(views, 1):
            ending = f"{prefix}.view{rank}.jpg"
            files[ending] = encode_picture(self._thumbnail.cut(pixels, self._framing, view), "JPEG", quality=90)
            entries.append(view._asdict() | {"thumbnail": self._job.output(ending).name})
            if self._framing.is_tilted:
                yaw, pitch = angles_of(self._direction(view))
                entries[-1] |= {"yaw": yaw, "pitch": pitch, "level_yaw": view.yaw, "level_pitch": view.pitch}
        if len(entries) < self._count:
            tqdm.write(f"{self._job.source}: only {len(entries)} views fit without overlap.")
        return entries, files

    def as_json(self, **entries: Any) -> bytes:
        return json.dumps({"horizontal_fov": self._fov[0], "vertical_fov": self._fov[1], **entries}, indent=2).encode()

    def for_viewers(self, view: Viewport) -> dict[str, Any]:
        return viewer_settings(self._direction(view), self._fov, read_pose(self._job.source), self._framing)

    def tagged(self, view: Viewport) -> bytes:
        fields = photo_sphere_fields(self._direction(view), self._fov, read_pose(self._job.source))
        return tagged_copy(self._job.source, self._framing, fields)

    def _direction(self, view: Viewport) -> Direction:
        return tilt(self._framing).T @ sphere.rotation(view.yaw, view.pitch)[:, 2]
