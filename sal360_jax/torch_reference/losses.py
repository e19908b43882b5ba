"""Both papers' losses, one value for each image."""

import torch
import torch.nn.functional as F
from torch import Tensor


def _distribution(maps: Tensor) -> Tensor:
    return maps / (maps.sum((-2, -1), keepdim=True) + 1e-8) + 1e-8 / maps.shape[-1]


def _z_scores(maps: Tensor) -> Tensor:
    variance, mean = torch.var_mean(maps, dim=(-2, -1), correction=0, keepdim=True)
    return (maps - mean) / (variance + 1e-12).sqrt()


def kld(prediction: Tensor, truth: Tensor) -> Tensor:
    target = _distribution(truth).expand_as(prediction)
    return F.kl_div(_distribution(prediction).log(), target, reduction="none").sum((-2, -1))


def saliency_loss(prediction: Tensor, density: Tensor, fixated: Tensor) -> Tensor:
    """KLD − CC − NSS. A term whose label is empty is left out."""
    z = _z_scores(prediction)
    cc = (z * _z_scores(density)).mean((-2, -1))
    nss = (z * fixated).sum((-2, -1)) / fixated.sum((-2, -1)).clamp(min=1)
    return torch.where(density.amax((-2, -1)) > 1e-3, kld(prediction, density) - cc, 0) - nss


def consistency_loss(auxiliary: Tensor, main: Tensor) -> Tensor:
    return (kld(auxiliary, main.detach()) + (auxiliary - main.detach()).square().mean((-2, -1))).sum(dim=0)


def binary_cross_entropy(logits: Tensor, target: float) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, torch.full_like(logits, target), reduction="none")
