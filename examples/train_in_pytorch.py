"""Trains VFNet's PyTorch twin in a plain loop, and brings the weights back as a model file.

    sal360 scenes --out scenes
    python examples/train_in_pytorch.py scenes tuned.safetensors
    sal360 evaluate scenes --model tuned.safetensors

That last score is of the training pictures. Score other ones to learn whether the model has gained.
"""

import argparse
from pathlib import Path

import numpy as np
import torch

from sal360_jax.data_pipeline.layouts import open_dataset
from sal360_jax.inference.model_file import read_model, write_model
from sal360_jax.torch_reference.conversion import from_torch, to_torch
from sal360_jax.torch_reference.losses import kld
from sal360_jax.training.records import decoder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path, help="panoramas with gaze, few enough to hold in memory")
    parser.add_argument("out", type=Path, help="a new .safetensors file")
    parser.add_argument("--model", default="vfnet", help="the VFNet to start from")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--learning-rate", type=float, default=3e-4)
    arguments = parser.parse_args()
    if arguments.out.exists():
        parser.error(f"{arguments.out} exists already")

    start, dataset = read_model(arguments.model), open_dataset(arguments.dataset, prefer=["train"])
    dataset.require_labels()
    height = start.architecture.height
    decode = decoder(dataset, (height, 2 * height), labelled=True).decode
    records = [decode(sample) for sample in dataset.samples]
    images = torch.tensor(np.stack([record["image"] for record in records])).permute(0, 3, 1, 2).contiguous() / 255
    densities = torch.tensor(np.stack([record["density"] for record in records]))

    # It stays in evaluation mode, since batches this small would upset BatchNorm's statistics.
    network = to_torch(start)
    network.get_submodule("encoder.backbone").requires_grad_(False)
    optimizer = torch.optim.Adam(network.parameters(), arguments.learning_rate)
    torch.manual_seed(0)
    for step in range(arguments.steps):
        chosen = torch.randperm(len(images))[:4]
        saliency, _ = network(images[chosen])
        loss = kld(saliency, densities[chosen]).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"step {step}: KLD {loss.item():.3f}")

    write_model(from_torch(network, start, f"{start.trained_on}; then {arguments.dataset.name}"), arguments.out)


if __name__ == "__main__":
    main()
