"""A model as a serialized function that needs JAX alone."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, UInt8

from sal360_jax.inference.networks import NetworkPredictor


def export(predictor: NetworkPredictor) -> bytes:
    """From a uint8 panorama of the network's input size to a map with its peak at 1. The weights are included."""

    def predict(pixels: UInt8[Array, "h w 3"]) -> Float[Array, "rows columns"]:
        saliency = predictor.whole_function(pixels)
        return saliency / saliency.max()

    panorama = jax.ShapeDtypeStruct((predictor.height, 2 * predictor.height, 3), jnp.uint8)
    # A CPU's forms of convolution would magnify the rounding that accelerators apply to float32 by default.
    with jax.default_matmul_precision("float32"):
        return bytes(jax.export.export(jax.jit(predict), platforms=["cpu", "cuda", "tpu"])(panorama).serialize())
