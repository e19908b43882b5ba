"""Dino360 as a predictor."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, UInt8

from sal360_jax.data_pipeline.pictures import Picture, read_picture
from sal360_jax.data_pipeline.threads import WORKERS
from sal360_jax.inference.backends.flax_backend import FlaxPredictor, Levels, apply_module, in_parts
from sal360_jax.inference.model_file import SavedModel
from sal360_jax.inference.predictor import Map
from sal360_jax.models.architectures import Dino360Architecture
from sal360_jax.models.dino360 import PHOTO_SHAPE, Dino360
from sal360_jax.ops import dispatch


def _maps(architecture: Dino360Architecture, dtype: DTypeLike, variables: Any, pixels: Levels) -> Float[Array, "b h w"]:
    return apply_module(Dino360(architecture), variables, (pixels / 255).astype(dtype))


def _photo_maps(architecture: Dino360Architecture, dtype: DTypeLike, variables: Any, pixels: Levels) -> Array:
    return apply_module(Dino360(architecture), variables, (pixels / 255).astype(dtype), method="photo_maps")


_compiled_maps, _compiled_photo_maps = (dispatch.jit(each, static_argnums=(0, 1)) for each in (_maps, _photo_maps))


class Dino360Predictor(FlaxPredictor):
    architecture: Dino360Architecture

    def __init__(self, model: SavedModel, precision: str = "auto") -> None:
        super().__init__(model, precision)
        self.batch_size = min(WORKERS, 2) if dispatch.current().device == "cpu" else 1

    def maps(self, variables: Any, pixels: Levels) -> Float[Array, "b h w"]:
        return _maps(self.architecture, self.dtype, variables, pixels)

    def run(self, pixels: UInt8[np.ndarray, "b h w 3"]) -> Float[np.ndarray, "b rows columns"]:
        with self.running():
            network = functools.partial(_compiled_maps, self.architecture, self.dtype, self.variables)
            return np.asarray(in_parts(network, pixels, len(pixels)))

    def predict_flat(self, picture: Picture) -> Map:
        with self.running():
            pixels = jnp.asarray(read_picture(picture, PHOTO_SHAPE)[None])
            return np.asarray(_compiled_photo_maps(self.architecture, self.dtype, self.variables, pixels))[0]
