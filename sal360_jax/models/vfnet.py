"""VFNet (Huang et al., 2023). Equation numbers are the paper's. Pictures are RGB from 0 to 1."""

import dataclasses
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from sal360_jax import registry
from sal360_jax.geometry.cube import c2e, e2c
from sal360_jax.models.architectures import VFNetArchitecture
from sal360_jax.models.layers import Conv, ConvNorm, Mode, dense, for_backbone, latitude_weights, sparing_memory
from sal360_jax.models.perturbations import PERTURBATIONS
from sal360_jax.models.side_by_side import side_by_side
from sal360_jax.ops.plain_convolution import Features
from sal360_jax.ops.pooling import spatial_max, spatial_mean
from sal360_jax.ops.resampling import upsample

Faces = Float[Array, "b 6 n n c"]
Saliency = Float[Array, "b h w"]


class FeatureEncoding(nn.Module):
    """FE: a backbone, which in the paper is a ResNet, under a feature pyramid."""

    architecture: VFNetArchitecture

    @nn.compact
    def __call__(self, images: Features, mode: Mode, *, freeze_backbone: bool) -> list[Features]:
        kind = registry.resolve(registry.backbone(self.architecture.backbone).module)
        backbone = kind(self.architecture, name="backbone")
        levels = backbone(images, dataclasses.replace(mode, train=False) if freeze_backbone else mode)
        pyramid = [ConvNorm(self.architecture.channels, 1, name=f"lateral{i}")(x, mode) for i, x in enumerate(levels)]
        for i in reversed(range(len(pyramid) - 1)):
            pyramid[i] += upsample(pyramid[i + 1], pyramid[i].shape[1:3], wrap=mode.wrap)
        return pyramid


class MultiScaleFusion(nn.Module):
    """MSF: atrous spatial pyramid pooling."""

    @nn.compact
    def __call__(self, x: Features, mode: Mode) -> Features:
        channels = x.shape[-1]
        branches = [ConvNorm(channels, 1, name="point")(x, mode)]
        branches += [ConvNorm(channels, dilation=rate, name=f"dilated{rate}")(x, mode) for rate in (6, 12, 18)]
        branches.append(dense(channels, spatial_mean(x), name="pooled"))
        return nn.relu(ConvNorm(channels, 1, name="project")([nn.relu(branch) for branch in branches], mode))


class VFAI(nn.Module):
    """Viewport feature adaptive integration (Eq. 1–5), or Table 2's `ac` or `mc` in its place."""

    fusion: str

    @nn.compact
    def __call__(self, panorama: Features, faces: Faces, mode: Mode) -> Features:
        channels = panorama.shape[-1]
        summed = panorama + c2e(faces, panorama.shape[1])
        if self.fusion == "ac":
            return nn.relu(ConvNorm(channels, name="fuse")(summed, mode))
        mixed = MultiScaleFusion(name="mix")(summed, mode)  # Eq. 1
        pooled = spatial_mean(mixed) + spatial_max(mixed)
        attention = nn.sigmoid(dense(channels, pooled, name="channel_attention"))  # Eq. 4
        if self.fusion == "vfai":
            attention = attention * self.viewport_attention(mixed)
        return MultiScaleFusion(name="fuse")(attention * mixed + mixed, mode)  # Eq. 5

    @nn.nowrap
    def viewport_attention(self, mixed: Features) -> Float[Array, "b h w 1"]:
        batch, height = mixed.shape[:2]
        faces = e2c(mixed, height // 2)
        scores = nn.relu(Conv(1, name="viewport_attention")(jax.lax.collapse(faces, 0, 2)))
        weights = nn.softmax(scores.reshape(batch, 6, -1).mean(axis=-1))  # Eq. 2
        return c2e(jnp.broadcast_to(weights[..., None, None, None], (*faces.shape[:-1], 1)), height)  # Eq. 3


class SaliencyInference(nn.Module):
    """SI (Eq. 7–9). The result is float32."""

    architecture: VFNetArchitecture

    @nn.compact
    def __call__(self, levels: Sequence[Features], mode: Mode) -> Saliency:
        height = self.architecture.height
        maps = []
        for i, x in enumerate(levels):  # Eq. 8
            x = nn.relu(ConvNorm(x.shape[-1], name=f"hidden{i}")(x, mode))
            logits = ConvNorm(1, 1, initial_bias=self.architecture.initial_logit, name=f"logit{i}")(x, mode)
            maps.append(nn.sigmoid(logits.astype(jnp.float32)))
        saliency = upsample(LevelSum(name="sum")(maps, mode), (height, 2 * height), wrap=mode.wrap)[..., 0]
        return saliency * latitude_weights(height, self.architecture.equator_bias)


class LevelSum(nn.Module):
    """The levels' sum at the finest one's size, under trainable weights that add up to 1 (Eq. 7 and 9)."""

    @nn.compact
    def __call__(self, levels: Sequence[Features], mode: Mode) -> Features:
        weights = nn.softmax(self.param("level_logits", nn.initializers.zeros, (len(levels),))).astype(levels[0].dtype)
        resized = (upsample(weights[i] * x, levels[0].shape[1:3], wrap=mode.wrap) for i, x in enumerate(levels))
        return sum(resized, jnp.zeros((), weights.dtype))


class VFNet(nn.Module):
    """All that prediction needs. Gives the main head's maps, and the features that the auxiliary heads read."""

    architecture: VFNetArchitecture

    @nn.compact
    def __call__(
        self, images: Float[Array, "b h w 3"], mode: Mode, *, freeze_backbone: bool = False
    ) -> tuple[Saliency, list[Features]]:
        wrapped = dataclasses.replace(mode, wrap=self.architecture.wrap)
        images = for_backbone(self.architecture.backbone, images)
        faces = jax.lax.collapse(e2c(images, images.shape[1] // 2), 0, 2)
        encode = FeatureEncoding(self.architecture, name="encoder")
        panorama_levels = encode(images, wrapped, freeze_backbone=freeze_backbone)
        face_levels = encode(faces, mode, freeze_backbone=freeze_backbone)
        fuse = sparing_memory(VFAI, mode)
        levels = [
            fuse(self.architecture.fusion, name=f"vfai{i}")(panorama, cube.reshape(-1, 6, *cube.shape[1:]), wrapped)
            for i, (panorama, cube) in enumerate(zip(panorama_levels, face_levels, strict=True))
        ]
        return SaliencyInference(self.architecture, name="head")(levels, wrapped), levels


class AuxiliaryHeads(nn.Module):
    """ASI: one saliency inference network behind each perturbation. Used in training only."""

    architecture: VFNetArchitecture
    perturbations: tuple[str, ...]
    multilevel: bool = True

    @nn.compact
    def __call__(self, keys: PRNGKeyArray, levels: Sequence[Features], mode: Mode) -> Float[Array, "heads b h w"]:
        """`keys` has one key for each image."""
        mode = dataclasses.replace(mode, wrap=self.architecture.wrap)
        if not self.multilevel:
            levels = [LevelSum(name="sum")(levels, mode)]
        inputs = {}
        for name in self.perturbations:
            own_keys = jax.vmap(jax.random.fold_in, (0, None))(keys, list(PERTURBATIONS).index(name))
            inputs[name] = jax.vmap(PERTURBATIONS[name])(own_keys, levels)
        heads = [SaliencyInference(self.architecture, name=name) for name in inputs]
        return side_by_side(heads, [*inputs.values()], mode)
