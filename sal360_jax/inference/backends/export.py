"""A model as a serialized function that needs JAX alone."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, UInt8

from sal360_jax.inference.backends.flax_backend import FlaxPredictor
from sal360_jax.ops import dispatch


def export(predictor: FlaxPredictor) -> bytes:
    """From a uint8 panorama of the network's input size to a map with its peak at 1. The weights are included."""

    def predict(pixels: UInt8[Array, "h w 3"]) -> Float[Array, "rows columns"]:
        saliency = predictor.calibrated_maps(predictor.variables, pixels[None])[0]
        return saliency / saliency.max()

    panorama = jax.ShapeDtypeStruct((predictor.height, 2 * predictor.height, 3), jnp.uint8)
    # The same file whichever machine writes it. The plain forms, one view at a time, suit any device that runs it.
    with dispatch.using(dispatch.Forms("cpu", plain=True)), jax.default_matmul_precision("float32"):
        return bytes(jax.export.export(jax.jit(predict), platforms=["cpu", "cuda", "tpu"])(panorama).serialize())
