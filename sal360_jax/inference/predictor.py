"""What every model does around its network: reading pictures, batching and sizing the maps."""

import abc
import itertools
import operator
import os
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float, UInt8

from sal360_jax import checks
from sal360_jax.checks import Size
from sal360_jax.data_pipeline.errors import require
from sal360_jax.data_pipeline.framing import Framing
from sal360_jax.data_pipeline.maps import resize_map
from sal360_jax.data_pipeline.pictures import MAX_PIXELS, Picture
from sal360_jax.data_pipeline.threads import map_ahead
from sal360_jax.data_pipeline.video import require_video_extra
from sal360_jax.geometry.density import unit_peak
from sal360_jax.geometry.panoramas import Panorama, read_panorama, to_own_sphere
from sal360_jax.geometry.sphere import AnyArray, equator_prior
from sal360_jax.inference.calibration import Calibration

if TYPE_CHECKING:
    from sal360_jax.inference.video import VideoMap

Map = Float[np.ndarray, "h w"]
DEFAULT_SIZE = (1024, 512)
DEFAULT_FPS = 2.0
PureFunction = Callable[[Any, Float[AnyArray, "n h w 3"]], Float[AnyArray, "n h w"]]


class Predictor(abc.ABC):
    """Maps are float32 densities per solid angle, with their peak at 1."""

    height: int  # Of the panoramas that the network reads.
    batch_size = 1
    seen_pictures = ""  # Hashes of those that it was trained on.
    calibration: Calibration | None = None

    @property
    def input_size(self) -> tuple[int, int]:
        """The (width, height) at which the network sees a panorama."""
        return 2 * self.height, self.height

    @abc.abstractmethod
    def pure(self) -> tuple[PureFunction, Any]:
        """`apply` and the weights. `apply(variables, pixels)` is `predict` at `input_size`, as a JAX function.

        Its pixels are floats from 0 to 1. It works under `jit`, `vmap`, `grad` and `jvp`.
        """

    @abc.abstractmethod
    def run(self, pixels: UInt8[np.ndarray, "b h w 3"]) -> Float[np.ndarray, "b rows columns"]:
        """The network's maps of panoramas, at its own size and scale."""

    @abc.abstractmethod
    def predict_flat(self, picture: Picture) -> Map:
        """The map of an ordinary photograph, at the network's own size. It spans the whole picture."""

    def expect(self, count: int) -> None:  # noqa: B027
        """Says how many panoramas are to come, which may decide how they are run."""

    def predict(self, picture: Picture, *, size: Size = DEFAULT_SIZE, projection: str = "auto") -> Map:
        """`picture` is a path, a PIL image or a uint8 array."""
        shape, panorama = checks.map_shape(size), read_panorama(picture, self.height, projection)
        return self.finish(self.run(panorama.pixels[None])[0], panorama.framing, shape)

    def predict_many(
        self, pictures: Iterable[Picture], *, size: Size = DEFAULT_SIZE, projection: str = "auto"
    ) -> Iterator[Map]:
        """The maps in order, lazily. The next pictures are decoded while the network runs."""
        shape, copies = checks.map_shape(size), checks.pictures(pictures)
        self.expect(operator.length_hint(pictures))
        panoramas = map_ahead(lambda picture: read_panorama(picture, self.height, projection), copies)
        return (self.finish(raw, panorama.framing, shape) for panorama, raw in self.run_many(panoramas))

    def predict_video(
        self,
        path: str | os.PathLike[str],
        *,
        fps: float = DEFAULT_FPS,
        size: Size = DEFAULT_SIZE,
        projection: str = "auto",
    ) -> Iterator["VideoMap"]:
        """`fps` steady maps for each second, lazily. If the file is damaged, the error follows those that were made."""
        require_video_extra(path)
        from sal360_jax.data_pipeline.video.reading import Video
        from sal360_jax.inference.video import video_maps

        return video_maps(self, Video(path, projection), checks.map_rate(fps), checks.map_shape(size))

    def run_many(self, panoramas: Iterable[Panorama]) -> Iterator[tuple[Panorama, Map]]:
        for batch in itertools.batched(panoramas, self.batch_size):
            yield from zip(batch, self.run(np.stack([panorama.pixels for panorama in batch])), strict=True)

    def finish(self, raw: Map, framing: Framing, shape: tuple[int, int] | None) -> Map:
        """Calibrates and sizes a map from `run`, and lays it over its picture. With no `shape` it has the picture's."""
        shape = shape or framing.sphere_shape
        require(shape[0] * shape[1] <= MAX_PIXELS, "a map of the picture's own size would pass 32768×16384 pixels")
        require(np.isfinite(raw).all(), "the prediction is not finite, so the model has diverged")
        raw = self.calibration.apply(unit_peak(raw), self.input_size[::-1]) if self.calibration else raw
        return unit_peak(to_own_sphere(self.resize(raw, shape), framing))

    def resize(self, raw: Map, shape: tuple[int, int]) -> Map:
        return resize_map(raw, shape, wrap=True)


class StagedPredictor(Predictor):
    """One that refines its map in stages."""

    @abc.abstractmethod
    def run_stages(self, pixels: UInt8[np.ndarray, "h w 3"]) -> Float[np.ndarray, "stages rows columns"]:
        """The last is what `run` gives."""


class EquatorPrior(Predictor):
    """exp(−|latitude| / 20°), whatever the picture shows: the baseline that a model has to beat."""

    height = 64

    def run(self, pixels: UInt8[np.ndarray, "b h w 3"]) -> Float[np.ndarray, "b h w"]:
        return np.broadcast_to(equator_prior(self.height), pixels.shape[:3])

    def pure(self) -> tuple[PureFunction, Any]:
        def apply(_: Any, pixels: Float[AnyArray, "n h w 3"]) -> Float[AnyArray, "n h w"]:
            checks.network_input(pixels, self.height)
            return pixels.__array_namespace__().broadcast_to(unit_peak(equator_prior(self.height)), pixels.shape[:3])

        return apply, {}

    def predict_flat(self, picture: Picture) -> Map:
        return self.at_shape((256, 256))

    def resize(self, raw: Map, shape: tuple[int, int]) -> Map:
        return self.at_shape(shape)

    @staticmethod
    def at_shape(shape: tuple[int, int]) -> Map:
        return np.broadcast_to(equator_prior(shape[0]).astype(np.float32), shape)
