"""Pictures of viewports."""

import dataclasses
import math

import numpy as np

from sal360_jax.data_pipeline.framing import Framing
from sal360_jax.data_pipeline.pictures import read_picture
from sal360_jax.geometry import sphere
from sal360_jax.geometry.panoramas import tilt
from sal360_jax.geometry.remap import view_of
from sal360_jax.inference.map_files import Pixels
from sal360_jax.inference.viewports import Viewport

_LONGER_SIDE = 1024
_SPARE_DETAIL = 1.6  # A panorama that is finer than this must be shrunk first, or fine patterns would shimmer.


@dataclasses.dataclass(frozen=True)
class Thumbnail:
    """Its pixels are square, so its size decides how much it shows above and below."""

    horizontal_fov: float
    size: tuple[int, int]  # Width and height.

    @classmethod
    def of(cls, fov: tuple[float, float], size: tuple[int, int] | None) -> "Thumbnail":
        """With no `size`, it shows just that field of view."""
        sides = np.tan(np.radians(fov) / 2)
        width, height = (max(round(side * _LONGER_SIDE), 1) for side in sides / sides.max())
        return cls(fov[0], size or (width, height))

    @property
    def _focus(self) -> float:
        return self.size[0] / 2 / math.tan(math.radians(self.horizontal_fov) / 2)

    def source_height(self, own: int) -> int:
        """At which to read a panorama that has `own` rows."""
        needed = math.pi * self._focus
        return own if own <= _SPARE_DETAIL * needed else math.ceil(1.25 * needed)

    def cut(self, pixels: Pixels, framing: Framing, view: Viewport) -> Pixels:
        """From the picture's own sphere. It is upright in the world."""
        if (height := self.source_height(len(pixels))) != len(pixels):
            pixels = read_picture(pixels, (height, 2 * height))
        fov = self.horizontal_fov, 2 * math.degrees(math.atan(self.size[1] / 2 / self._focus))
        turn = tilt(framing).T @ sphere.rotation(view.yaw, view.pitch)
        return view_of(pixels, turn, self.size[::-1], fov).round().astype(np.uint8)
