"""VFNet (Huang et al., 2023). Pictures are RGB from 0 to 1."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from sal360_jax.torch_reference.geometry import c2e, e2c, equator_prior

Levels = list[Tensor]


class ConvNorm(nn.Module):
    def __init__(self, inputs: int, outputs: int, size: int = 3, stride: int = 1, dilation: int = 1) -> None:
        super().__init__()
        self.margin = dilation * (size // 2)
        self.conv = nn.Conv2d(inputs, outputs, size, stride, self.margin, dilation, bias=False)
        self.norm: nn.Module = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor, wrap: bool) -> Tensor:
        if not (wrap and self.margin):
            return self.norm(self.conv(x))
        conv = self.conv
        return self.norm(
            F.conv2d(wrap_sides(x, self.margin), conv.weight, conv.bias, conv.stride, (self.margin, 0), conv.dilation)
        )


def wrap_sides(x: Tensor, margin: int) -> Tensor:
    """Circular padding that may be wider than the map."""
    turns = torch.cat([x] * -(-margin // x.shape[3]), dim=3) if margin > x.shape[3] else x
    return torch.cat([turns[..., -margin:], x, turns[..., :margin]], dim=3)


def resize(x: Tensor, size: Sequence[int], wrap: bool) -> Tensor:
    factor = size[1] // x.shape[3]
    if not wrap:
        return F.interpolate(x, tuple(size), mode="bilinear")
    return F.interpolate(wrap_sides(x, 1), scale_factor=factor, mode="bilinear")[..., factor:-factor]


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first, self.second = ConvNorm(inputs, outputs, stride=stride), ConvNorm(outputs, outputs)
        self.shortcut = ConvNorm(inputs, outputs, 1, stride) if stride > 1 else None

    def forward(self, x: Tensor, wrap: bool) -> Tensor:
        y = self.second(F.relu(self.first(x, wrap)), wrap)
        return F.relu(y + (self.shortcut(x, wrap) if self.shortcut else x))


class ResNet(nn.Module):
    def __init__(self, blocks: Sequence[int], width: int) -> None:
        super().__init__()
        self.blocks, self.stem = blocks, ConvNorm(3, width, 7, 2)
        for level, count in enumerate(blocks):
            for index in range(count):
                stride = 2 if level > 0 and index == 0 else 1
                self.add_module(
                    f"layer{level + 1}_{index}", BasicBlock((width << level) // stride, width << level, stride)
                )

    def forward(self, x: Tensor, wrap: bool) -> Levels:
        x = F.relu(self.stem(x, wrap))
        x = F.max_pool2d(wrap_sides(x, 1), 3, 2, (1, 0)) if wrap else F.max_pool2d(x, 3, 2, 1)
        levels = []
        for level, count in enumerate(self.blocks):
            for index in range(count):
                x = getattr(self, f"layer{level + 1}_{index}")(x, wrap)
            levels.append(x)
        return levels


class Encoder(nn.Module):
    def __init__(self, blocks: Sequence[int], width: int, channels: int) -> None:
        super().__init__()
        self.backbone = ResNet(blocks, width)
        for level in range(4):
            self.add_module(f"lateral{level}", ConvNorm(width << level, channels, 1))

    def forward(self, x: Tensor, wrap: bool) -> Levels:
        laterals = [getattr(self, f"lateral{i}")(level, wrap) for i, level in enumerate(self.backbone(x, wrap))]
        pyramid = [laterals.pop()]
        for lateral in reversed(laterals):
            pyramid.insert(0, lateral + resize(pyramid[0], lateral.shape[2:], wrap))
        return pyramid


class MSF(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.point = ConvNorm(channels, channels, 1)
        self.dilated6, self.dilated12, self.dilated18 = (ConvNorm(channels, channels, dilation=d) for d in (6, 12, 18))
        self.pooled = nn.Linear(channels, channels)
        self.project = ConvNorm(5 * channels, channels, 1)

    def forward(self, x: Tensor, wrap: bool) -> Tensor:
        local = [branch(x, wrap) for branch in (self.point, self.dilated6, self.dilated12, self.dilated18)]
        whole = torch.empty_like(local[0]).copy_(self.pooled(x.mean((2, 3)))[..., None, None])  # Keeps the layout.
        return F.relu(self.project(F.relu(torch.cat([*local, whole], dim=1)), wrap))


class VFAI(nn.Module):
    def __init__(self, channels: int, fusion: str) -> None:
        super().__init__()
        self.fusion = fusion
        if fusion != "ac":
            self.mix, self.channel_attention = MSF(channels), nn.Linear(channels, channels)
        if fusion == "vfai":
            self.viewport_attention = nn.Conv2d(channels, 1, 3, padding=1)
        self.fuse = ConvNorm(channels, channels) if fusion == "ac" else MSF(channels)

    def forward(self, panorama: Tensor, faces: Tensor, wrap: bool) -> Tensor:
        height = panorama.shape[2]
        x = panorama + c2e(faces, height)
        if self.fusion == "ac":
            return F.relu(self.fuse(x, wrap))
        x = self.mix(x, wrap)
        attended = x * self.channel_attention(x.mean((2, 3)) + x.amax((2, 3))).sigmoid()[..., None, None]
        if self.fusion == "vfai":
            scores = F.relu(self.viewport_attention(e2c(x, (height // 2, height // 2))))
            weights = scores.mean((1, 2, 3)).view(-1, 6).softmax(dim=1)
            attended = attended * c2e(weights.view(-1, 1, 1, 1).expand_as(scores), height)
        return self.fuse(attended + x, wrap)


class LevelSum(nn.Module):
    def __init__(self, count: int) -> None:
        super().__init__()
        self.level_logits = nn.Parameter(torch.zeros(count))

    def forward(self, levels: Levels, wrap: bool) -> Tensor:
        weights = self.level_logits.softmax(dim=0)
        return torch.stack([resize(weights[i] * x, levels[0].shape[2:], wrap) for i, x in enumerate(levels)]).sum(dim=0)


class Head(nn.Module):
    def __init__(self, channels: int, height: int, equator_bias: float, levels: int = 4) -> None:
        super().__init__()
        self.size, self.sum = (height, 2 * height), LevelSum(levels)
        self.prior = nn.Buffer(equator_prior(height, equator_bias), persistent=False) if equator_bias else None
        for level in range(levels):
            self.add_module(f"hidden{level}", ConvNorm(channels, channels))
            self.add_module(f"logit{level}", ConvNorm(channels, 1, 1))

    def forward(self, levels: Levels, wrap: bool) -> Float[Tensor, "b h w"]:
        hidden = [F.relu(getattr(self, f"hidden{i}")(x, wrap)) for i, x in enumerate(levels)]
        maps = [getattr(self, f"logit{i}")(x, wrap).float().sigmoid() for i, x in enumerate(hidden)]
        saliency = resize(self.sum(maps, wrap), self.size, wrap)[:, 0]
        return saliency if self.prior is None else saliency * self.prior


class VFNet(nn.Module):
    def __init__(
        self,
        height: int = 256,
        blocks: Sequence[int] = (3, 4, 6, 3),
        width: int = 64,
        channels: int = 64,
        fusion: str = "vfai",
        wrap: bool = False,
        equator_bias: float = 0.0,
    ) -> None:
        super().__init__()
        self.wrap, self.encoder = wrap, Encoder(blocks, width, channels)
        for level in range(4):
            self.add_module(f"vfai{level}", VFAI(channels, fusion))
        self.head = Head(channels, height, equator_bias)
        self.pixel_mean = nn.Buffer(torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1), persistent=False)
        self.pixel_std = nn.Buffer(torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1), persistent=False)

    def forward(self, images: Float[Tensor, "b 3 h w"]) -> tuple[Float[Tensor, "b h w"], Levels]:
        images = (images - self.pixel_mean) / self.pixel_std
        size = images.shape[2] // 2
        pairs = zip(self.encoder(images, self.wrap), self.encoder(e2c(images, (size, size)), False), strict=True)
        levels = [getattr(self, f"vfai{i}")(panorama, faces, self.wrap) for i, (panorama, faces) in enumerate(pairs)]
        return self.head(levels, self.wrap), levels
