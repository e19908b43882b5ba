"""Moves weights between Flax's names and layouts and PyTorch's."""

import dataclasses
import inspect
import io
import os
import pickle
from collections.abc import Mapping

import numpy as np
import torch
from torch import nn

from sal360_jax import registry
from sal360_jax.data_pipeline.errors import InputError, require
from sal360_jax.inference.model_file import SavedModel, require_same_shapes
from sal360_jax.models.architectures import Architecture

# From the end of a PyTorch name to Flax's collection and leaf. The first that fits counts.
_ENDINGS = {
    ".conv.weight": ("params", "kernel"),
    ".norm.weight": ("params", "scale"),
    ".norm.bias": ("params", "bias"),
    ".norm.running_mean": ("batch_stats", "mean"),
    ".norm.running_var": ("batch_stats", "var"),
    ".weight": ("params", "kernel"),
    ".bias": ("params", "bias"),
    ".level_logits": ("params", "level_logits"),
}


def _flax_name(name: str) -> str | None:
    for ending, (collection, leaf) in _ENDINGS.items():
        if name.endswith(ending):
            return f"{collection}.{name.removesuffix(ending)}.{leaf}"
    return None


def to_flax(tensors: Mapping[str, torch.Tensor]) -> dict[str, np.ndarray]:
    """Takes a state dict, or gradients by the same names."""
    arrays = {_flax_name(name): tensor.detach().float().cpu().numpy() for name, tensor in tensors.items()}
    return {name: (x.transpose(2, 3, 1, 0) if x.ndim == 4 else x.T).copy() for name, x in arrays.items() if name}


def load_weights(module: nn.Module, weights: Mapping[str, np.ndarray]) -> None:
    state = module.state_dict()
    require_same_shapes(to_flax(state), weights, "the model")
    for name, tensor in state.items():
        if flax_name := _flax_name(name):
            x = np.asarray(weights[flax_name])
            tensor.copy_(torch.tensor(x.transpose(3, 2, 0, 1) if x.ndim == 4 else x.T))


def build(architecture: Architecture) -> nn.Module:
    kind = registry.resolve(registry.network(architecture.network).twin)
    require(kind, f"the network {architecture.network} has no PyTorch twin")
    require(getattr(architecture, "backbone", "resnet") == "resnet", "the PyTorch twin has no backbone but resnet")
    taken = inspect.signature(kind).parameters
    return kind(**{key: value for key, value in dataclasses.asdict(architecture).items() if key in taken})


def to_torch(model: SavedModel) -> nn.Module:
    module = build(model.architecture)
    load_weights(module, model.weights)
    return module.eval()


def from_torch(module: nn.Module, like: SavedModel, trained_on: str) -> SavedModel:
    """The inverse of `to_torch(like)`, with the weights that `module` has now."""
    weights = to_flax(module.state_dict())
    require_same_shapes(like.weights, weights, "the PyTorch module")
    return SavedModel(like.architecture, weights, trained_on, like.seen_pictures)


def encode_torch_file(model: SavedModel) -> bytes:
    buffer = io.BytesIO()
    torch.save({"metadata": model.metadata(), "state_dict": to_torch(model).state_dict()}, buffer)
    return buffer.getvalue()


def read_torch_file(path: str | os.PathLike[str]) -> SavedModel:
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
        metadata, weights = content["metadata"], to_flax(content["state_dict"])
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, TypeError, AttributeError):
        raise InputError(
            f"{path}: not a whole .pt file of `metadata` and `state_dict`, with nothing but data"
        ) from None
    model = SavedModel.from_metadata(metadata, weights, path)
    require_same_shapes(to_flax(build(model.architecture).state_dict()), model.weights, path)
    return model
