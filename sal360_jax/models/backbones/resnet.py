"""ResNet with basic blocks (He et al., 2016), padded as torchvision's is so that its weights fit."""

import flax.linen as nn
import jax.numpy as jnp

from sal360_jax.models.architectures import VFNetArchitecture
from sal360_jax.models.layers import ConvNorm, Mode, sparing_memory
from sal360_jax.ops.plain_convolution import Features, pad_axis


class BasicBlock(nn.Module):
    features: int
    stride: int

    @nn.compact
    def __call__(self, x: Features, mode: Mode) -> Features:
        y = nn.relu(ConvNorm(self.features, stride=self.stride, name="first")(x, mode))
        y = ConvNorm(self.features, name="second")(y, mode)
        if x.shape != y.shape:
            x = ConvNorm(self.features, 1, stride=self.stride, name="shortcut")(x, mode)
        return nn.relu(x + y)


class ResNet(nn.Module):
    """Gives features at 1/4, 1/8, 1/16 and 1/32 of the picture's size."""

    architecture: VFNetArchitecture

    @nn.compact
    def __call__(self, images: Features, mode: Mode) -> list[Features]:
        width, block = self.architecture.width, sparing_memory(BasicBlock, mode)
        x = _max_pool(nn.relu(ConvNorm(width, 7, stride=2, name="stem")(images, mode)), wrap=mode.wrap)
        levels = []
        for level, count in enumerate(self.architecture.blocks):
            for index in range(count):
                stride = 2 if level and not index else 1
                x = block(width * 2**level, stride, name=f"layer{level + 1}_{index}")(x, mode)
            levels.append(x)
        return levels


def _max_pool(x: Features, *, wrap: bool) -> Features:
    """3×3 with stride 2. Padding with zeros is right because `x` comes from a ReLU."""
    x = pad_axis(pad_axis(x, 1, 1), 2, 1, wrap=wrap)
    x = jnp.maximum(jnp.maximum(x[:, :-2:2], x[:, 1:-1:2]), x[:, 2::2])
    return jnp.maximum(jnp.maximum(x[:, :, :-2:2], x[:, :, 1:-1:2]), x[:, :, 2::2])
