"""The two networks as predictors. Their compiled code is shared by all models of one architecture."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.errors import FlaxError
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.typing import DTypeLike
from jaxtyping import Array, Float, UInt8
from tqdm import tqdm

from data_pipeline.errors import InputError, require
from data_pipeline.pictures import Picture, read_picture
from data_pipeline.threads import WORKERS, map_ahead
from sal360_jax import runtime
from sal360_jax.geometry.cube import FACE_ROTATIONS, c2e, e2c
from sal360_jax.geometry.sphere import rotate
from sal360_jax.geometry.views import CUBE_ANGLES, brightest_side, cube_rotations, perspective_view
from sal360_jax.inference.model_file import SavedModel
from sal360_jax.inference.predictor import Map, Predictor
from sal360_jax.models import hopper
from sal360_jax.models.architectures import MRGANArchitecture, VFNetArchitecture
from sal360_jax.models.layers import FOLDED, Mode, latitude_weights
from sal360_jax.models.mrgan360 import Generator
from sal360_jax.models.vfnet import VFNet

_compiled = functools.partial(jax.jit, static_argnums=(0, 1))


def _apply(module: Any, variables: Any, *arguments: Any, **options: Any) -> Any:
    try:
        return module.apply(variables, *arguments, **options)
    except FlaxError as error:
        raise InputError(f"the model's weights do not fit its architecture ({str(error).split(' (http')[0]})") from None


@_compiled
def vfnet_maps(
    architecture: VFNetArchitecture, dtype: DTypeLike, variables: Any, pixels: UInt8[Array, "b h w 3"]
) -> Float[Array, "b h w"]:
    def network(images: UInt8[Array, "b h w 3"]) -> Float[Array, "b h w"]:
        return _apply(VFNet(architecture), variables, (images / 255).astype(dtype), Mode())[0]

    if not architecture.wrap:
        return network(pixels)
    # Strides and cube faces make the network a little sensitive to yaw. Always showing it a scene from the same side
    # makes the map independent of where the camera happened to point.
    column, turn = jax.vmap(brightest_side)(pixels), jax.vmap(functools.partial(jnp.roll, axis=1))
    return turn(network(turn(pixels, -column)), column)


@_compiled
def _fold_batch_norm(architecture: VFNetArchitecture, dtype: DTypeLike, variables: Any) -> Any:
    images = jnp.zeros((1, architecture.height, 2 * architecture.height, 3), dtype)
    folded = _apply(VFNet(architecture), variables, images, Mode(), mutable=FOLDED)[1]
    layers = {path[:-1] for path in flatten_dict(folded[FOLDED])}
    rest = {path: x for path, x in flatten_dict(variables["params"]).items() if path[:-1] not in layers}
    return folded | {"params": unflatten_dict(rest)}


@_compiled
def view_maps(
    generator: Generator, dtype: DTypeLike, variables: Any, views: UInt8[Array, "b h w 3"]
) -> Float[Array, "b h w stages"]:
    def network(views: UInt8[Array, "b h w 3"]) -> Float[Array, "b h w stages"]:
        return jnp.moveaxis(_apply(generator, variables, (views / 255).astype(dtype)), 0, -1)

    if jax.default_backend() != "cpu" or len(views) == 1:
        return network(views)
    # Views taken in turn within one call share its scratch memory, which is slow to map.
    return jax.lax.map(lambda view: network(view[None])[0], views)


def _in_parts(network: Callable[[Any], Array], images: Array, count: int) -> Array:
    """On a CPU, one part in each of several threads keeps the cores busier, and stays in their caches."""
    if jax.default_backend() != "cpu" or len(images) == 1 or isinstance(images, jax.core.Tracer):
        return network(images)
    size = math.ceil(len(images) / count)
    parts = np.split(np.asarray(images), range(size, len(images), size))
    return jnp.asarray(np.concatenate(list(map_ahead(lambda part: np.asarray(network(part)), parts))))


class NetworkPredictor(Predictor):
    def __init__(self, model: SavedModel, precision: str) -> None:
        runtime.configure_jax()
        self.architecture = model.architecture
        self.trained_on = model.trained_on
        self.height = model.architecture.height
        self.dtype = runtime.compute_dtype(precision)
        self.variables = jax.device_put(unflatten_dict(model.weights, sep="."))

    def whole_function(self, pixels: UInt8[Array, "h w 3"]) -> Float[Array, "rows columns"]:
        """`run` for one panorama, as a function that JAX can trace for any kind of device."""
        raise NotImplementedError


class VFNetPredictor(NetworkPredictor):
    def __init__(self, model: SavedModel, precision: str = "auto") -> None:
        super().__init__(model, precision)
        self.batch_size = WORKERS if jax.default_backend() == "cpu" else 16

    @functools.cached_property
    def _folded(self) -> Any:
        return _fold_batch_norm(self.architecture, self.dtype, self.variables)

    def forward(self, pixels: UInt8[Array, "b h w 3"]) -> Float[Array, "b h w"]:
        network = functools.partial(vfnet_maps, self.architecture, self.dtype, self._folded)
        return _in_parts(network, pixels, len(pixels))

    def run(self, pixels: UInt8[np.ndarray, "b h w 3"]) -> Float[np.ndarray, "b h w"]:
        # On an accelerator a short batch is filled up, so that it needs no compilation of its own.
        count = len(pixels) if jax.default_backend() == "cpu" or len(pixels) == 1 else max(len(pixels), self.batch_size)
        return np.asarray(self.forward(jnp.asarray(np.resize(pixels, (count, *pixels.shape[1:])))))[: len(pixels)]

    def whole_function(self, pixels: UInt8[Array, "h w 3"]) -> Float[Array, "h w"]:
        return vfnet_maps(self.architecture, self.dtype, self.variables, pixels[None])[0]

    def predict_flat(self, picture: Picture) -> Map:
        """Shows the photograph on all faces of the cube, and reads the front one."""
        size = self.height // 2
        faces = np.broadcast_to(read_picture(picture, (size, size)), (6, size, size, 3))
        pixels = np.asarray(c2e(faces, self.height)).round().astype(np.uint8)
        return np.asarray(e2c(self.run(pixels[None])[0, ..., None], size))[0, ..., 0]


class MRGANPredictor(NetworkPredictor):
    architecture: MRGANArchitecture

    def __init__(self, model: SavedModel, precision: str = "auto", views: int = 54) -> None:
        require(views in CUBE_ANGLES, f"the number of views must be one of {', '.join(map(str, CUBE_ANGLES))}")
        super().__init__(model, precision)
        self.turns = cube_rotations(views).astype(np.float32)
        self.generator = Generator(self.architecture, hopper.suits(self.architecture, self.dtype))
        if self.generator.fused:  # Only the plain form checks that the weights fit.
            view = jax.ShapeDtypeStruct((1, *self.architecture.view_shape, 3), np.uint8)
            view_maps.eval_shape(Generator(self.architecture), self.dtype, self.variables, view)

    def forward(self, views: UInt8[Array, "b h w 3"], *, portable: bool = False) -> Float[Array, "b h w stages"]:
        generator = Generator(self.architecture) if portable else self.generator
        return _in_parts(functools.partial(view_maps, generator, self.dtype, self.variables), views, WORKERS)

    def _cube(
        self, pixels: UInt8[Array, "h w 3"], turn: Float[Array, "3 3"], *, portable: bool = False
    ) -> Float[Array, "rows columns stages"]:
        """Out to the six views of one turned cube, through the generator, and back."""
        views = perspective_view(pixels, rotate(turn, FACE_ROTATIONS.mT).mT, self.architecture.view_shape)
        height = self.architecture.view_width
        maps = c2e(self.forward(views, portable=portable), height, turn)
        return maps * latitude_weights(height, self.architecture.equator_bias)[..., None]

    def run_stages(self, pixels: UInt8[np.ndarray, "h w 3"]) -> Float[np.ndarray, "stages rows columns"]:
        """Dense cubic projection (§III-B). One cube at a time, so that memory does not grow with the views."""
        panorama, total = jnp.asarray(pixels), jnp.zeros(())
        for turn in tqdm(self.turns, "Views", unit="view", unit_scale=6, leave=False, delay=1, disable=None):
            total = (total + self._cube(panorama, turn)).block_until_ready()
        return np.moveaxis(np.asarray(total), -1, 0) / len(self.turns)

    def run(self, pixels: UInt8[np.ndarray, "b h w 3"]) -> Float[np.ndarray, "b rows columns"]:
        return np.stack([self.run_stages(panorama)[-1] for panorama in pixels])

    def whole_function(self, pixels: UInt8[Array, "h w 3"]) -> Float[Array, "rows columns"]:
        return jax.lax.map(lambda turn: self._cube(pixels, turn, portable=True)[..., -1], self.turns).mean(axis=0)

    def predict_flat(self, picture: Picture) -> Map:
        pixels = read_picture(picture, self.architecture.view_shape)
        return np.asarray(self.forward(jnp.asarray(pixels[None])))[0, ..., -1]
