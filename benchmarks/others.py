"""py360convert's side of the projection rows. It uses OpenCV, its fastest form, when that is installed."""

from pathlib import Path

import py360convert

from benchmarks.inputs import pixels
from benchmarks.rows import Call


class Cases:
    def __init__(self, form: str, inputs: Path) -> None:
        self.panorama, self.faces = pixels(1024, 2048, 3), list(pixels(6, 512, 512, 3))

    def peak_device_bytes(self) -> int:
        return 0

    def e2c(self) -> Call:
        return lambda: py360convert.e2c(self.panorama, 512, cube_format="list")

    def c2e(self) -> Call:
        return lambda: py360convert.c2e(self.faces, 1024, 2048, cube_format="list")
