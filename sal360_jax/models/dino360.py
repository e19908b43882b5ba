"""Dino360: a small read-out of frozen DINOv2 features, which sees a panorama at several sizes. RGB is from 0 to 1."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from sal360_jax.geometry.density import centre_bias
from sal360_jax.geometry.sphere import pixel_centres
from sal360_jax.models.architectures import PATCH, Dino360Architecture, Scale
from sal360_jax.models.backbones.vit import ViT
from sal360_jax.models.layers import for_backbone
from sal360_jax.ops.plain_convolution import Features
from sal360_jax.ops.pooling import spatial_max
from sal360_jax.ops.resampling import upsample

Logits = Float[Array, "b h w"]
MAP_SHAPE = (80, 160)
PHOTO_SHAPE = (168, 224)
_CELL = PATCH // 2  # The pixels on a side of each logit.


class Encoder(nn.Module):
    """Each patch's features at four depths, normalised."""

    architecture: Dino360Architecture

    @nn.compact
    def __call__(self, images: Features) -> Features:
        images = for_backbone(self.architecture.backbone, images)
        levels = ViT(self.architecture, name="backbone")(images)
        normalised = [jax.nn.standardize(x.astype(jnp.float32)) for x in levels]
        return jnp.concatenate(normalised, axis=-1).astype(images.dtype)


class ReadOut(nn.Module):
    """The logarithm of a density, on a grid twice as fine as the patches."""

    channels: int

    @nn.compact
    def __call__(self, features: Features) -> Logits:
        batch, rows, columns, _ = features.shape
        x = nn.gelu(nn.Dense(self.channels, dtype=features.dtype, name="reduce")(features), approximate=False)
        # Repeating the edges leaves no sign of where a window ends.
        x = jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], mode="edge")
        x = nn.gelu(
            nn.Conv(self.channels // 2, (3, 3), padding="VALID", dtype=x.dtype, name="mix")(x), approximate=False
        )
        x = nn.Dense(4, dtype=jnp.float32, name="logits")(x)
        return x.reshape(batch, rows, columns, 2, 2).swapaxes(2, 3).reshape(batch, 2 * rows, 2 * columns)


class Dino360(nn.Module):
    """Gives float32 maps with their peak at 1, before the calibration."""

    architecture: Dino360Architecture

    def setup(self) -> None:
        self.encoder, self.readout = Encoder(self.architecture), ReadOut(self.architecture.channels)

    def __call__(self, panoramas: Float[Array, "b h w 3"]) -> Float[Array, "b rows columns"]:
        return self.from_features(self.features(panoramas))

    def features(self, panoramas: Float[Array, "b h w 3"]) -> list[Features]:
        """Of each scale's windows. This is all that the backbone does."""
        return [self.encoder(cut_windows(panoramas, scale)) for scale in self.architecture.scales]

    def from_features(self, features: Sequence[Features]) -> Float[Array, "b rows columns"]:
        scales = self.architecture.scales
        logits = [join_windows(self.readout(x), scale) for x, scale in zip(features, scales, strict=True)]
        # Finer scales count for more. Beyond their bands the first stands in, at half strength, being unconfirmed.
        shares = np.sqrt(self.architecture.widths, dtype=np.float32)
        shares, stand_in = shares / shares.sum(), (logits[0] + logits[0].mean(axis=(1, 2), keepdims=True)) / 2
        total = shares[0] * logits[0]
        for own, scale, share in zip(logits[1:], scales[1:], shares[1:], strict=True):
            total += share * (stand_in + _reach(scale) * (own - stand_in))
        return jnp.exp(total - spatial_max(total[..., None])[..., 0])

    def photo_features(self, photos: Features) -> Features:
        return self.encoder(photos)

    def photo_logits(self, features: Features) -> Logits:
        """People look at the middle of any photograph. That is added here, so that the read-out need not learn it."""
        logits = self.readout(features)
        return logits + np.log(centre_bias(*logits.shape[1:])).astype(np.float32)

    def photo_maps(self, photos: Features) -> Float[Array, "b rows columns"]:
        return jax.nn.softmax(self.photo_logits(self.photo_features(photos)), axis=(1, 2))


def cut_windows(panoramas: Float[Array, "b h w 3"], scale: Scale) -> Features:
    """A band along the equator, as windows that reach a patch into their neighbours, also across the seam."""
    top, stride = (scale.width // 2 - scale.rows) // 2, scale.width // scale.windows
    band = jax.image.resize(panoramas, (len(panoramas), scale.width // 2, scale.width, 3), "linear")[
        :, top : top + scale.rows
    ]
    band = jnp.pad(band, [(0, 0), (0, 0), (PATCH, PATCH), (0, 0)], mode="wrap")
    windows = [band[:, :, start : start + stride + 2 * PATCH] for start in range(0, scale.width, stride)]
    return jax.lax.collapse(jnp.stack(windows, axis=1), 0, 2)


def join_windows(logits: Logits, scale: Scale) -> Logits:
    """Fades each window into the next, and puts the band in its place on a map."""
    overlap, top = 2 * PATCH // _CELL, (scale.width // 2 - scale.rows) // 2 // _CELL
    logits = logits.reshape(-1, scale.windows, *logits.shape[1:])
    fade, before = pixel_centres(overlap).astype(np.float32), jnp.roll(logits[..., -overlap:], 1, axis=1)
    own = jnp.concatenate([fade * logits[..., :overlap] + (1 - fade) * before, logits[..., overlap:-overlap]], axis=-1)
    band = jnp.roll(jax.lax.collapse(own.swapaxes(1, 2), 2), -overlap // 2, axis=2)
    whole = jnp.pad(band, [(0, 0), (top, top), (0, 0)], mode="edge")
    return upsample(whole[..., None], MAP_SHAPE, wrap=True)[..., 0]


def _reach(scale: Scale) -> Float[np.ndarray, "rows 1"]:
    """1 within the scale's band, falling to 0 over its outermost patches."""
    from_edge = scale.rows / 2 - np.abs(pixel_centres(MAP_SHAPE[0]) - 0.5) * scale.width / 2
    return (from_edge / (2 * PATCH)).clip(0, 1).astype(np.float32)[:, None]
