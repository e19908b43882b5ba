"""One training step of each network, with the papers' optimizers."""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from sal360_jax.torch_reference import losses
from sal360_jax.torch_reference.mrgan360 import Discriminator, Generator
from sal360_jax.torch_reference.perturbations import AuxiliaryHeads, Draws, draw
from sal360_jax.torch_reference.vfnet import VFNet

Labelled = tuple[Tensor, Tensor, Tensor]  # Images, densities and binary fixation maps.


class VFNetTrainer:
    def __init__(self, model: VFNet, auxiliary: AuxiliaryHeads, learning_rate: float = 1e-3) -> None:
        self.model, self.auxiliary = model.train(), auxiliary.train()
        backbone = list(model.encoder.backbone.parameters())
        new = [p for name, p in model.named_parameters() if ".backbone." not in name] + list(auxiliary.parameters())
        self.parameters = backbone + new
        groups = [{"params": backbone, "lr": learning_rate}, {"params": new, "lr": 10 * learning_rate}]
        self.optimizer = torch.optim.SGD(groups, momentum=0.9, weight_decay=1e-4, fused=True)

    def loss(self, labelled: Labelled, unlabelled: Tensor | None, weight: float, draws: Draws | None = None) -> Tensor:
        """Eq. 14. `weight` is ω_U."""
        images, density, fixated = labelled
        maps, _ = self.model(images)
        loss = losses.saliency_loss(torch.where(maps < 0.7, maps, maps.detach()), density, fixated).mean()
        if unlabelled is None:
            return loss
        with _running_averages_frozen(self.model):
            maps, levels = self.model(unlabelled)
        perturbed = self.auxiliary(levels, draws or draw(levels), self.model.wrap)
        return loss + weight * losses.consistency_loss(perturbed, maps).mean()

    def step(self, labelled: Labelled, unlabelled: Tensor | None, weight: float, draws: Draws | None = None) -> Tensor:
        self.optimizer.zero_grad()
        loss = self.loss(labelled, unlabelled, weight, draws)
        with torch.autocast(loss.device.type, enabled=False):
            loss.backward()
        nn.utils.clip_grad_norm_(self.parameters, 5.0)
        self.optimizer.step()
        return loss.detach()


@contextlib.contextmanager
def _running_averages_frozen(model: nn.Module) -> Iterator[None]:
    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    for norm in norms:
        norm.track_running_stats = False
    yield
    for norm in norms:
        norm.track_running_stats = True


class MRGANTrainer:
    def __init__(self, generator: Generator, discriminator: Discriminator, learning_rate: float = 5e-6) -> None:
        self.generator, self.discriminator = generator, discriminator
        on_gpu = next(generator.parameters()).is_cuda
        self.optimizers = [
            torch.optim.Adam(network.parameters(), learning_rate, weight_decay=5e-7, fused=True, capturable=on_gpu)
            for network in (generator, discriminator)
        ]

    def losses(self, views: Labelled) -> tuple[Tensor, Tensor]:
        """The generator's (Eq. 9) and the discriminator's (Eq. 8), summed over the stages."""
        images, density, fixated = views
        maps = self.generator(images)
        fake = self.discriminator(images.repeat(len(maps), 1, 1, 1), maps.flatten(0, 1)).view(len(maps), -1)
        fake_loss = losses.binary_cross_entropy(fake, 0)
        real_loss = losses.binary_cross_entropy(self.discriminator(images, density), 1)
        content = losses.saliency_loss(maps, density, fixated)
        return (content - fake_loss).sum(dim=0).mean(), (real_loss + fake_loss).sum(dim=0).mean()

    def step(self, views: Labelled) -> tuple[Tensor, Tensor]:
        """Both updates start from one forward pass."""
        generator_loss, discriminator_loss = self.losses(views)
        with torch.autocast(generator_loss.device.type, enabled=False):
            discriminator_loss.backward(inputs=list(self.discriminator.parameters()), retain_graph=True)
            generator_loss.backward(inputs=list(self.generator.parameters()))
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()
        return generator_loss.detach(), discriminator_loss.detach()
