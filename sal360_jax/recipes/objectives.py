"""The losses. Each gives one float32 value for each image, and 0 where it is undefined."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from sal360_jax.geometry.sphere import pixel_indices

Maps = Float[Array, "... h w"]
Losses = Float[Array, "..."]
EPSILON = 1e-8
_PIXELS = (-2, -1)
# Truths have a peak of 1 on the whole picture. Below this, a view holds only the tails of the blur.
_FAINTEST_DENSITY = 1e-3


def kld(prediction: Maps, truth: Maps) -> Losses:
    p, g = (x / (x.sum(_PIXELS, keepdims=True) + EPSILON) + EPSILON / x.shape[-1] for x in (prediction, truth))
    return (g * (jnp.log(g) - jnp.log(p))).sum(_PIXELS)


def _standardise(x: Maps, weights: ArrayLike = 1.0) -> Maps:
    centred = x - (weights * x).mean(_PIXELS, keepdims=True)
    return centred * jax.lax.rsqrt((weights * jnp.square(centred)).mean(_PIXELS, keepdims=True) + EPSILON**1.5)


def cc(prediction: Maps, truth: Maps, area: Float[np.ndarray, "h 1"] | None = None) -> Losses:
    weights = 1.0 if area is None else area / area.mean()
    return (weights * _standardise(prediction, weights) * _standardise(truth, weights)).mean(_PIXELS)


def nss(prediction: Maps, fixated: Maps) -> Losses:
    return (_standardise(prediction) * fixated).sum(_PIXELS) / jnp.maximum(fixated.sum(_PIXELS), 1)


def saliency_loss(prediction: Maps, density: Maps, fixated: Maps) -> Losses:
    """KLD − CC − NSS: VFNet's Eq. 10 and MRGAN360's Eq. 7."""
    has_density = density.max(_PIXELS) > _FAINTEST_DENSITY
    return has_density * (kld(prediction, density) - cc(prediction, density)) - nss(prediction, fixated)


def content_loss(own: Callable[..., Array] | None) -> Callable[[Maps, Maps, Maps], Losses]:
    """`saliency_loss`, unless a config brings its `own`, which need take only one image's three maps."""
    return jnp.vectorize(own, signature="(h,w),(h,w),(h,w)->()") if own else saliency_loss


def bootstrap(prediction: Maps, threshold: float) -> Maps:
    """VFNet's Eq. 11: pixels at the threshold or above keep their value, and pass no gradient."""
    return jnp.where(prediction < threshold, prediction, jax.lax.stop_gradient(prediction))


def consistency_loss(auxiliary: Float[Array, "heads b h w"], main: Float[Array, "b h w"]) -> Float[Array, "b"]:
    """VFNet's Eq. 12 and 13."""
    pseudo_label = jax.lax.stop_gradient(main)
    return (kld(auxiliary, pseudo_label) + jnp.square(auxiliary - pseudo_label).mean(_PIXELS)).sum(axis=0)


def consistency_ramp(progress: Float[Array, ""], ramp: float) -> Float[Array, ""]:
    """ω_U of VFNet's Eq. 14. Both arguments are shares of the phase."""
    return jnp.exp(-5 * jnp.square(1 - jnp.minimum(progress / max(ramp, EPSILON), 1)))


def generator_loss(fake_logits: Float[Array, "stages b"]) -> Float[Array, "b"]:
    """log(1 − D(x, G(x))) of MRGAN360's Eq. 9, summed over the stages."""
    return jax.nn.log_sigmoid(-fake_logits).sum(axis=0)


def discriminator_loss(real_logits: Float[Array, "b"], fake_logits: Float[Array, "stages b"]) -> Float[Array, "b"]:
    """The negative of MRGAN360's Eq. 8, summed over the stages."""
    return -(jax.nn.log_sigmoid(real_logits) + jax.nn.log_sigmoid(-fake_logits)).sum(axis=0)


def fixation_map(points: Float[Array, "n 2"], shape: tuple[int, int], *, wrap: bool) -> Float[Array, "h w"]:
    """1 in each pixel that holds a point. Points that are NaN are padding."""
    rows, columns = pixel_indices(jnp.nan_to_num(points), shape, wrap=wrap)
    return jnp.zeros(shape).at[rows, columns].max(jnp.isfinite(points[:, 0]).astype(jnp.float32))
