"""DINOv2's vision transformer, with registers (Oquab et al., 2023; Darcet et al., 2023)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from sal360_jax.models.architectures import PATCH, Dino360Architecture, VFNetArchitecture
from sal360_jax.models.layers import Mode
from sal360_jax.ops.plain_convolution import Features
from sal360_jax.ops.resampling import upsample

Tokens = Float[Array, "b n c"]
_HEAD_WIDTH = 64
_EXTRA_TOKENS = 5  # The class token and four registers.
_POSITIONS = 37  # On each side.


# Jitted, so that an export finds them by name.
@jax.jit
def softmax_of_rows(x: Array) -> Array:
    return nn.softmax(x.astype(jnp.float32)).astype(x.dtype)


@jax.jit
def exact_gelu(x: Array) -> Array:
    return nn.gelu(x, approximate=False)


class Block(nn.Module):
    @nn.compact
    def __call__(self, x: Tokens) -> Tokens:
        batch, count, width = x.shape
        heads = max(width // _HEAD_WIDTH, 1)
        inputs = nn.Dense(3 * width, dtype=x.dtype, name="qkv")(nn.LayerNorm(dtype=x.dtype, name="norm1")(x))
        query, key, value = inputs.reshape(batch, count, 3, heads, -1).transpose(2, 0, 3, 1, 4)
        weights = softmax_of_rows(query * query.shape[-1] ** -0.5 @ key.mT)
        attended = (weights @ value).swapaxes(1, 2).reshape(x.shape)
        x += self._gain("attention_gain", x) * nn.Dense(width, dtype=x.dtype, name="project")(attended)

        hidden = nn.Dense(4 * width, dtype=x.dtype, name="expand")(nn.LayerNorm(dtype=x.dtype, name="norm2")(x))
        hidden = exact_gelu(hidden)
        return x + self._gain("mlp_gain", x) * nn.Dense(width, dtype=x.dtype, name="contract")(hidden)

    @nn.nowrap
    def _gain(self, name: str, like: Tokens) -> Float[Array, "c"]:
        return self.param(name, nn.initializers.ones, like.shape[-1:]).astype(like.dtype)


class ViT(nn.Module):
    """Gives the patches' features after each group of `blocks`, at 1/14 of the picture's size."""

    architecture: Dino360Architecture | VFNetArchitecture

    def __call__(self, images: Features) -> list[Features]:
        return self.levels(images)

    @nn.compact
    def levels(self, images: Features) -> list[Features]:
        width, normal = self.architecture.width, nn.initializers.normal(0.02)
        batch, rows, columns = len(images), images.shape[1] // PATCH, images.shape[2] // PATCH
        patches = images.reshape(batch, rows, PATCH, columns, -1).swapaxes(2, 3).reshape(batch, rows, columns, -1)
        positions = self.param("positions", normal, (_POSITIONS, _POSITIONS, width))
        positions = jax.image.resize(positions, (rows, columns, width), "cubic").astype(images.dtype)
        x = nn.Dense(width, dtype=images.dtype, name="embed")(patches) + positions
        extra = self.param("tokens", normal, (_EXTRA_TOKENS, width)).astype(x.dtype)
        x = jnp.concatenate([jnp.broadcast_to(extra, (batch, *extra.shape)), jax.lax.collapse(x, 1, 3)], axis=1)
        levels = []
        for level, count in enumerate(self.architecture.blocks):
            first = sum(self.architecture.blocks[:level])
            for index in range(first, first + count):
                x = Block(name=f"block{index}")(x)
            levels.append(x[:, _EXTRA_TOKENS:].reshape(batch, rows, columns, width))
        return levels


class ViTPyramid(ViT):
    """As VFNet's backbone: the four levels at 1/4, 1/8, 1/16 and 1/32 of the picture's size."""

    def __call__(self, images: Features, mode: Mode) -> list[Features]:  # type: ignore[override]
        batch, height, width, _ = images.shape
        patches = jax.image.resize(images, (batch, height * PATCH // 16, width * PATCH // 16, 3), "linear")
        *finer, coarsest = (jax.nn.standardize(x) for x in self.levels(patches))
        finer = [upsample(x, (height >> i, width >> i), wrap=mode.wrap) for i, x in enumerate(finer, 2)]
        return [*finer, coarsest.reshape(batch, height // 32, 2, width // 32, 2, -1).mean(axis=(2, 4))]
