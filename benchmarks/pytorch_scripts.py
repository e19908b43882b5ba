"""Whole programs in Pillow and PyTorch. Weights are random, so they do not even pay for loading any."""

import functools
import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from benchmarks.pytorch import DEVICE, Form
from benchmarks.rows import log_every, run_steps
from sal360_jax.torch_reference.dino360 import Dino360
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


def _labelled(image: Path) -> tuple[Tensor, Tensor, Tensor]:
    root, fixated = image.parents[1], torch.zeros(256, 512)
    lon, lat = np.loadtxt(root / "fixations" / f"{image.stem}.csv", delimiter=",", skiprows=1).T
    fixated[((90 - lat) / 180 * 256).astype(int).clip(0, 255), ((lon + 180) / 360 * 512).astype(int) % 512] = 1
    return (
        _read(image),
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


if __name__ == "__main__":
    program, name, source, target = sys.argv[1:]
    (train if program == "train" else functools.partial(predict, program))(Form(name), Path(source), Path(target))
