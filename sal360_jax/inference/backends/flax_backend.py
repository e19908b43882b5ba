"""What all predictors on Flax modules share. Compiled code serves every model of one architecture."""

import abc
import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.errors import FlaxError
from flax.traverse_util import unflatten_dict
from jaxtyping import Array, Float, Num, UInt8

from sal360_jax import checks
from sal360_jax.data_pipeline.errors import InputError
from sal360_jax.data_pipeline.pictures import Picture, read_picture
from sal360_jax.data_pipeline.threads import map_ahead, require_own_process
from sal360_jax.geometry.cube import c2e, e2c
from sal360_jax.geometry.sphere import AnyArray
from sal360_jax.inference.model_file import SavedModel
from sal360_jax.inference.predictor import Map, Predictor, PureFunction
from sal360_jax.ops import dispatch
from sal360_jax.ops.pooling import spatial_max
from sal360_jax.ops.resampling import upsample

Levels = Num[AnyArray, "b h w 3"]  # Pixels from 0 to 255, of any type.


class FlaxPredictor(Predictor):
    """A subclass needs only `maps`, and may give `run` a faster way to the same result."""

    def __init__(self, model: SavedModel, precision: str = "auto") -> None:
        require_own_process()
        self.architecture = model.architecture
        self.trained_on, self.seen_pictures = model.trained_on, model.seen_pictures
        self.calibration = model.calibration
        self.height = model.architecture.height
        self.dtype = dispatch.compute_dtype(precision)
        self.variables = jax.device_put(unflatten_dict(model.weights, sep="."))

    @abc.abstractmethod
    def maps(self, variables: Any, pixels: Levels) -> Float[Array, "b rows columns"]:
        """`run` as a function that JAX can trace."""

    def calibrated_maps(self, variables: Any, pixels: Levels) -> Float[Array, "b rows columns"]:
        maps = self.maps(variables, pixels)
        return self.calibration.apply(_unit_peak(maps[..., None]), self.input_size[::-1]) if self.calibration else maps

    def run(self, pixels: UInt8[np.ndarray, "b h w 3"]) -> Float[np.ndarray, "b rows columns"]:
        with self.running():
            return np.asarray(self._compiled_maps(self.variables, pixels))

    @functools.cached_property
    def _compiled_maps(self) -> Callable[..., Array]:
        return dispatch.jit(self.maps)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """The context in which to start work. It fixes the forms, so that `jit` follows SAL360_REFERENCE too."""
        require_own_process()
        forms = dispatch.current()
        # Unless told, accelerators multiply float32 with fewer digits than it has.
        would_round = self.dtype == jnp.float32 and forms.device != "cpu"
        with (
            dispatch.using(forms),
            jax.default_matmul_precision("float32") if would_round else contextlib.nullcontext(),
        ):
            yield

    def predict_flat(self, picture: Picture) -> Map:
        """Shows the photograph on all faces of the cube, and reads the front one."""
        size = self.height // 2
        faces = np.broadcast_to(read_picture(picture, (size, size)), (6, size, size, 3))
        with self.running():
            pixels = np.asarray(c2e(faces, self.height)).round().astype(np.uint8)
            return np.asarray(e2c(self.run(pixels[None])[0, ..., None], size))[0, ..., 0]

    def pure(self) -> tuple[PureFunction, Any]:
        def finished(variables: Any, pixels: Float[Array, "n h w 3"]) -> Float[Array, "n h w"]:
            maps = self.calibrated_maps(variables, 255 * pixels)[..., None]
            return _unit_peak(upsample(maps, pixels.shape[1:3], wrap=True))

        def derivative(primals: Any, tangents: Any) -> Any:
            with dispatch.reference_mode():  # The faster forms have gradients, but no other derivatives.
                return jax.jvp(finished, primals, tangents)

        function = jax.custom_jvp(finished)
        function.defjvp(derivative)
        traced = jax.jit(function)

        def apply(variables: Any, pixels: Float[Array, "n h w 3"]) -> Float[Array, "n h w"]:
            checks.network_input(pixels, self.height)
            # The Hopper kernels have no `vmap`.
            with self.running(), dispatch.using(dataclasses.replace(dispatch.current(), hopper=False)):
                return traced(variables, jnp.asarray(pixels, jnp.float32))

        return apply, jax.tree.map(lambda x: x, self.variables)  # The caller may change this copy's dictionaries.


def _unit_peak(maps: Float[Array, "b h w 1"]) -> Float[Array, "b h w"]:
    return (maps / jnp.maximum(spatial_max(maps), jnp.finfo(maps.dtype).tiny))[..., 0]


def apply_module(module: Any, variables: Any, *arguments: Any, **options: Any) -> Any:
    try:
        return module.apply(variables, *arguments, **options)
    except FlaxError as error:
        raise InputError(f"the model's weights do not fit its architecture ({str(error).split(' (http')[0]})") from None


def in_parts(network: Callable[[Any], Array], images: AnyArray, count: int) -> Array:
    """On a CPU, one part in each of several threads keeps the cores busier, and stays in their caches."""
    forms = dispatch.current()
    if forms.device != "cpu" or len(images) == 1:
        return network(images)

    def run(part: np.ndarray) -> np.ndarray:
        with dispatch.using(forms):
            return np.asarray(network(part))

    size = math.ceil(len(images) / count)
    parts = np.split(np.asarray(images), range(size, len(images), size))
    return jnp.asarray(np.concatenate(list(map_ahead(run, parts))))
