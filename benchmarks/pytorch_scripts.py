"""Whole programs in Pillow and PyTorch. Weights are random, so they do not even pay for loading any."""

import functools
import os
import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from benchmarks.pytorch import DEVICE, Form
from benchmarks.rows import log_every, run_steps
from sal360_jax.torch_reference.dino360 import MAP_SIZE, Dino360
from sal360_jax.torch_reference.perturbations import AuxiliaryHeads
from sal360_jax.torch_reference.steps import VFNetTrainer
from sal360_jax.torch_reference.vfnet import VFNet


def _read(path: Path, size: tuple[int, int] = (512, 256), *, draft: bool = False) -> Tensor:
    image = Image.open(path)
    if draft:
        image.draft("RGB", size)
    return torch.from_numpy(np.array(image.convert("RGB").resize(size))).permute(2, 0, 1) / 255


@torch.no_grad()
def predict(network: str, form: Form, folder: Path, out: Path) -> None:
    """The eager form is the plain script; the tuned one also decodes at reduced size."""
    module, size = (VFNet(wrap=True, equator_bias=35), (512, 256)) if network == "vfnet" else (Dino360(), (1120, 560))
    model = form.for_inference(module)
    for path in sorted(folder.iterdir()):
        with form.autocast():
            saliency = model(form.place(_read(path, size, draft=form.form != "eager")[None]))[0]
        saliency = F.interpolate(saliency[None], (512, 1024), mode="bilinear")[0, 0]
        levels = (saliency / saliency.max() * 65535).cpu().numpy().astype(np.uint16)
        Image.fromarray(levels).save(out / f"{path.stem}.png", compress_level=6 if form.form == "eager" else 1)


def _labelled(image: Path, size: tuple[int, int] = (512, 256)) -> tuple[Tensor, Tensor, Tensor]:
    root, fixated = image.parents[1], torch.zeros(256, 512)
    lon, lat = np.loadtxt(root / "fixations" / f"{image.stem}.csv", delimiter=",", skiprows=1).T
    fixated[((90 - lat) / 180 * 256).astype(int).clip(0, 255), ((lon + 180) / 360 * 512).astype(int) % 512] = 1
    return (
        _read(image, size),
        torch.from_numpy(np.array(Image.open(root / "maps" / f"{image.stem}.png")) / np.float32(65535)),
        fixated,
    )


def train(form: Form, folder: Path, out: Path) -> None:
    """Decodes once and keeps the data on the device."""
    trainer = VFNetTrainer(form.for_training(VFNet()), form.for_training(AuxiliaryHeads()))
    labelled = [
        torch.stack(parts).to(DEVICE)
        for parts in zip(*map(_labelled, (folder / "train/images").iterdir()), strict=True)
    ]
    unlabelled = torch.stack([_read(path) for path in (folder / "unlabelled/images").iterdir()]).to(DEVICE)

    def step() -> None:
        chosen = torch.randint(len(unlabelled), (4,), device=DEVICE)
        images, density, fixated = (part[chosen] for part in labelled)
        trainer.step((form.place(images), density, fixated), form.place(unlabelled[chosen]), 1.0)

    launch = form.launcher(step, gradients=True)
    for number in range(1, run_steps() + 1):
        launch()
        if number in (1, run_steps()) or number % log_every() == 0:
            if DEVICE == "cuda":
                torch.cuda.synchronize()
            print(f"step {number}/{run_steps()}", flush=True)
    torch.save([part.state_dict() for part in (trainer.model, trainer.auxiliary, trainer.optimizer)], out / "last.pt")


def _area(height: int) -> Tensor:
    return ((torch.arange(height, device=DEVICE) + 0.5) / height * torch.pi).sin()[:, None]


def _total(x: Tensor) -> Tensor:
    return x.sum((-2, -1), keepdim=True)


def _standard(x: Tensor, area: Tensor) -> Tensor:
    weights = area / area.sum() / x.shape[-1]
    centred = x - _total(x * weights)
    return centred / _total(centred**2 * weights).sqrt()


def _kld_and_cc(maps: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    area = _area(maps.shape[-2])
    p, q = (x * area / _total(x * area) + 1e-12 for x in (truth, maps))
    products = _standard(maps, area) * _standard(truth, area) * area / area.mean()
    return _total(p * (p / q).log()).mean(), products.mean()


def fine_tune(form: Form, folder: Path, out: Path) -> None:
    """As we do, it keeps the features of each panorama and its mirror image for later runs. It has no calibration."""
    model, kept = form.for_training(Dino360()), Path(os.environ["SAL360_CACHE"]) / "features.pt"
    images, densities, _ = zip(*(_labelled(p, (1120, 560)) for p in (folder / "train/images").iterdir()), strict=True)
    if not kept.exists():
        with torch.no_grad(), form.autocast():
            each = [model.features(form.place(view[None])) for x in images for view in (x, x.flip(2))]
        kept.parent.mkdir(exist_ok=True)
        torch.save([torch.cat(parts).movedim(2, 4).contiguous() for parts in zip(*each, strict=True)], kept)
    features = torch.load(kept, mmap=True)
    truth = F.interpolate(torch.stack(densities)[None], MAP_SIZE, mode="bilinear", antialias=True)[0].to(DEVICE)
    truth = torch.stack([truth, truth.flip(2)], dim=1).flatten(0, 1)
    optimizer = torch.optim.AdamW(model.readout.parameters(), 2e-4, weight_decay=0.05, fused=True)
    for _ in range(100):
        chosen = (2 * torch.randint(len(images), (2, 1)) + torch.arange(2)).flatten()
        dropout = F.dropout(torch.ones(len(chosen), 1, 1, 1, features[0].shape[4], device=DEVICE))
        with form.autocast():
            maps, _ = model.from_features([x[chosen].mul_(dropout).movedim(4, 2) for x in features], MAP_SIZE)
        kld, cc = _kld_and_cc(maps, truth[chosen])
        optimizer.zero_grad()
        (kld - cc).backward()
        optimizer.step()
    torch.save([model.state_dict(), optimizer.state_dict()], out / "last.pt")


@torch.no_grad()
def evaluate(form: Form, folder: Path, out: Path) -> None:
    """KLD, CC, SIM and NSS. We also give AUC, information gain, the prior's scores and intervals."""
    model, area, rows = form.for_inference(VFNet(wrap=True, equator_bias=35)), _area(256), []
    for path in sorted((folder / "images").iterdir()):
        image, truth, fixated = (x.to(DEVICE) for x in _labelled(path))
        with form.autocast():
            saliency = model(form.place(image[None]))[0][0]
        sim = torch.minimum(*(x * area / _total(x * area) for x in (saliency, truth))).sum()
        rows.append(torch.stack([*_kld_and_cc(saliency, truth), sim, _standard(saliency, area)[fixated > 0].mean()]))
    print(torch.stack(rows).mean(dim=0))


if __name__ == "__main__":
    program, name, source, target = sys.argv[1:]
    programs = {"train": train, "fine_tune": fine_tune, "evaluate": evaluate}
    programs.get(program, functools.partial(predict, program))(Form(name), Path(source), Path(target))
