"""Dino360, with its calibration. Pictures are RGB from 0 to 1."""

import math
from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from sal360_jax.torch_reference.vfnet import wrap_sides

PATCH, CELL, MAP_SIZE = 14, 7, (80, 160)


class LayerNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.scale, self.bias = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        return F.layer_norm(x, self.scale.shape, self.scale, self.bias, 1e-6)


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1, self.qkv, self.project = LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.norm2, self.expand, self.contract = (
            LayerNorm(width),
            nn.Linear(width, 4 * width),
            nn.Linear(4 * width, width),
        )
        self.attention_gain, self.mlp_gain = nn.Parameter(torch.ones(width)), nn.Parameter(torch.ones(width))

    def forward(self, x: Float[Tensor, "b n c"]) -> Float[Tensor, "b n c"]:
        heads = self.qkv(self.norm1(x)).unflatten(2, (3, max(x.shape[2] // 64, 1), -1)).permute(2, 0, 3, 1, 4)
        x = x + self.attention_gain * self.project(F.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2))
        return x + self.mlp_gain * self.contract(F.gelu(self.expand(self.norm2(x))))


class ViT(nn.Module):
    def __init__(self, blocks: Sequence[int], width: int) -> None:
        super().__init__()
        self.blocks, self.embed = blocks, nn.Linear(3 * PATCH**2, width)
        self.positions, self.tokens = nn.Parameter(torch.zeros(37, 37, width)), nn.Parameter(torch.zeros(5, width))
        for index in range(sum(blocks)):
            self.add_module(f"block{index}", Block(width))

    def forward(self, images: Float[Tensor, "b 3 h w"]) -> list[Float[Tensor, "b c rows columns"]]:
        patches = images.unfold(2, PATCH, PATCH).unfold(3, PATCH, PATCH).permute(0, 2, 3, 4, 5, 1).flatten(3)
        grid = patches.shape[1:3]
        positions = F.interpolate(self.positions.movedim(2, 0)[None], grid, mode="bicubic", antialias=True)
        x = self.embed(patches.flatten(1, 2)) + positions.flatten(2).mT
        x, levels, blocks = torch.cat([self.tokens.expand(len(x), -1, -1), x], dim=1), [], iter(range(sum(self.blocks)))
        for count in self.blocks:
            for _ in range(count):
                x = getattr(self, f"block{next(blocks)}")(x)
            levels.append(x[:, 5:].mT.unflatten(2, grid))
        return levels


class Encoder(nn.Module):
    def __init__(self, blocks: Sequence[int], width: int) -> None:
        super().__init__()
        self.backbone = ViT(blocks, width)
        self.pixel_mean = nn.Buffer(torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1), persistent=False)
        self.pixel_std = nn.Buffer(torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        levels = self.backbone((images - self.pixel_mean) / self.pixel_std)
        return torch.cat([F.layer_norm(x.movedim(1, 3), x.shape[1:2]) for x in levels], dim=3).movedim(3, 1)


class ReadOut(nn.Module):
    def __init__(self, inputs: int, channels: int) -> None:
        super().__init__()
        self.reduce, self.logits = nn.Linear(inputs, channels), nn.Linear(channels // 2, 4)
        self.mix = nn.Conv2d(channels, channels // 2, 3, padding=1, padding_mode="replicate")

    def forward(self, features: Tensor) -> Float[Tensor, "b h w"]:
        grid = features.shape[2:]
        x = F.gelu(self.mix(F.gelu(self.reduce(features.flatten(2).mT)).mT.unflatten(2, grid)))
        return F.pixel_shuffle(self.logits(x.flatten(2).mT).mT.unflatten(2, grid), 2)[:, 0]


class Dino360(nn.Module):
    """Gives maps of the pictures' size with their peak at 1, and the logits of each scale."""

    def __init__(
        self,
        widths: Sequence[int] = (336, 560, 1120),
        windows: Sequence[int] = (1, 2, 5),
        rows: Sequence[int] = (168, 168, 252),
        blocks: Sequence[int] = (3, 3, 3, 3),
        width: int = 384,
        channels: int = 64,
        calibration: Mapping[str, float] | None = None,
    ) -> None:
        super().__init__()
        self.scales, self.calibration = list(zip(widths, windows, rows, strict=True)), calibration
        self.encoder, self.readout = Encoder(blocks, width), ReadOut(len(blocks) * width, channels)

    def forward(self, images: Float[Tensor, "b 3 h w"]) -> tuple[Float[Tensor, "b h w"], list[Tensor]]:
        return self.from_features(self.features(images), images.shape[2:])

    def features(self, images: Float[Tensor, "b 3 h w"]) -> list[Float[Tensor, "b windows c rows columns"]]:
        return [self._encode(images, *scale) for scale in self.scales]

    def from_features(
        self, features: Sequence[Tensor], size: Sequence[int]
    ) -> tuple[Float[Tensor, "b h w"], list[Tensor]]:
        logits = [self._read_out(x, *scale) for x, scale in zip(features, self.scales, strict=True)]
        offsets, parts = _centres(MAP_SIZE[0], logits[0]).abs()[:, None], logits[:1]
        stand_in = (logits[0] + logits[0].mean((1, 2), keepdim=True)) / 2
        for own, (width, _, rows) in zip(logits[1:], self.scales[1:], strict=True):
            parts.append(torch.lerp(stand_in, own, ((rows - offsets * width) / (4 * PATCH)).clamp(0, 1)))
        shares = [math.sqrt(width) for width, _, _ in self.scales]
        total = torch.stack([share / sum(shares) * part for share, part in zip(shares, parts, strict=True)]).sum(0)
        saliency = (total - total.amax((1, 2), keepdim=True)).exp()
        saliency = calibrate(saliency, size, **self.calibration) if self.calibration else _resize(saliency, size)
        return saliency / saliency.amax((1, 2), keepdim=True), logits

    def _encode(self, images: Tensor, width: int, count: int, rows: int) -> Tensor:
        top, stride = (width // 2 - rows) // 2, width // count
        band = F.interpolate(images, (width // 2, width), mode="bilinear", antialias=True)[:, :, top : top + rows]
        windows = wrap_sides(band, PATCH).unfold(3, stride + 2 * PATCH, stride).permute(0, 3, 1, 2, 4)
        return self.encoder(windows.flatten(0, 1)).unflatten(0, (-1, count))

    def _read_out(self, features: Tensor, width: int, count: int, rows: int) -> Float[Tensor, "b h w"]:
        top, stride = (width // 2 - rows) // 2, width // count
        logits = self.readout(features.flatten(0, 1)).unflatten(0, (-1, count)).to(self.readout.logits.weight.dtype)
        columns = torch.arange(logits.shape[3], device=logits.device)
        fade = (torch.minimum(columns, columns.flip(0)) + 0.5).clamp(max=4) / 4
        joined = logits.new_zeros(len(logits), logits.shape[2], width // CELL)
        for index in range(count):
            joined = joined.index_add(
                2, (columns + (index * stride - PATCH) // CELL) % (width // CELL), fade * logits[:, index]
            )
        return _resize(F.pad(joined[:, None], (0, 0, top // CELL, top // CELL), mode="replicate")[:, 0], MAP_SIZE)


def _centres(count: int, like: Tensor) -> Tensor:
    """From −1/2 to 1/2."""
    return (torch.arange(count, dtype=like.dtype, device=like.device) + 0.5) / count - 0.5


def _resize(maps: Float[Tensor, "b h w"], size: Sequence[int]) -> Float[Tensor, "b rows columns"]:
    """Bilinear, across the seam."""
    rows, columns = torch.meshgrid(2 * _centres(size[0], maps), 2 * _centres(size[1], maps), indexing="ij")
    grid = torch.stack([columns * maps.shape[2] / (maps.shape[2] + 2), rows], dim=2).expand(len(maps), -1, -1, -1)
    return F.grid_sample(wrap_sides(maps[:, None], 1), grid, padding_mode="border", align_corners=False)[:, 0]


def calibrate(
    raw: Float[Tensor, "b h w"],
    size: Sequence[int],
    *,
    contrast: float,
    blur: float,
    softening: float,
    centre: float,
    above: float,
    below: float,
    pole: float,
    floor: float,
    floor_width: float,
) -> Float[Tensor, "b rows columns"]:
    """Of any network's maps that have their peak at 1."""

    def blurring(source: int, target: int, span: int) -> Tensor:
        distance = (span * (_centres(target, raw)[:, None] - _centres(source, raw)) + 180) % 360 - 180
        exponent = -(distance**2) / (2 * (blur**2 + (span / source / 2) ** 2))
        return exponent.masked_fill(exponent <= -18, -math.inf).softmax(dim=1)

    latitude = -180 * _centres(size[0], raw)[:, None]
    area, offset = latitude.deg2rad().cos(), latitude - centre
    blurred = blurring(raw.shape[1], size[0], 180) @ (raw + 1e-6) ** contrast @ blurring(raw.shape[2], size[1], 360).T
    attended = blurred**softening * ((-offset.abs() / torch.where(offset > 0, above, below)).exp() + pole)
    terms = [
        x * area.mean() / (x * area).mean((-2, -1), keepdim=True)
        for x in (attended, (-offset.abs() / floor_width).exp())
    ]
    return terms[0] + floor * terms[1]
