"""VFNet's perturbations and auxiliary heads. Random numbers are arguments, so that a caller can fix them."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sal360_jax.torch_reference.geometry import c2e, e2c
from sal360_jax.torch_reference.vfnet import Head, Levels

NAMES = ("dropout", "spatial_dropout", "drop_block", "feature_drop", "feature_noise", "drop_view")
Draws = dict[str, list[Tensor]]  # U(0, 1) numbers for each perturbation and level.


def draw(levels: Levels) -> Draws:
    face = torch.rand_like(levels[0][:, :1, :1, :1], dtype=torch.float32)
    return {
        "dropout": [torch.rand_like(x) for x in levels],
        "spatial_dropout": [torch.rand_like(x[:, :, :1, :1]) for x in levels],
        "drop_block": [torch.rand_like(x[:, :1], dtype=torch.float32) for x in levels],
        "feature_drop": [torch.rand_like(face) for _ in levels],
        "feature_noise": [torch.rand_like(x) for x in levels],
        "drop_view": [face] * len(levels),
    }


def perturb(name: str, x: Tensor, uniform: Tensor) -> Tensor:
    height, width = x.shape[2:]
    if name in ("dropout", "spatial_dropout"):
        return 2 * x * (uniform >= 0.5)
    if name == "feature_noise":
        return x * (0.7 + 0.6 * uniform)
    if name == "feature_drop":
        activity = x.mean(dim=1, keepdim=True)
        return x * (activity < (0.7 + 0.2 * uniform) * activity.amax((2, 3), keepdim=True))
    if name == "drop_block":
        block = min(7, height, width)
        gamma = 0.1 / block**2 * height * width / ((height - block + 1) * (width - block + 1))
        seeds = (uniform[..., block - 1 :, block - 1 :] < gamma).float()
        kept = 1 - F.max_pool2d(F.pad(seeds, [block - 1] * 4), block, stride=1)
        return x * (kept * height * width / kept.sum((2, 3), keepdim=True).clamp(min=1)).to(x.dtype)
    kept = torch.arange(6, device=x.device) != (6 * uniform.view(-1, 1)).long()
    return c2e(e2c(x, (height // 2, height // 2)) * kept.view(-1, 1, 1, 1), height)


class AuxiliaryHeads(nn.ModuleDict):
    def __init__(self, channels: int = 64, height: int = 256, equator_bias: float = 0.0) -> None:
        super().__init__({name: Head(channels, height, equator_bias) for name in NAMES})

    def forward(self, levels: Levels, draws: Draws, wrap: bool) -> Tensor:
        maps = [
            head([perturb(name, *pair) for pair in zip(levels, draws[name], strict=True)], wrap)
            for name, head in self.items()
        ]
        return torch.stack(maps)
