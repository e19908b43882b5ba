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
from sal360_jax.inference.calibration import Calibration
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
} | {
    f".{leaf}": ("params", leaf)
    for leaf in ("level_logits", "scale", "positions", "tokens", "attention_gain", "mlp_gain")
}


def _flax_name(name: str) -> str | None:
    for ending, (collection, leaf) in _ENDINGS.items():
        if name.endswith(ending):
            return f"{collection}.{name.removesuffix(ending)}.{leaf}"
    return None


def _axes(flax_name: str, x: np.ndarray) -> tuple[int, ...]:
    """Where PyTorch has each of Flax's axes."""
    return (*range(2, x.ndim), 1, 0) if flax_name.endswith(".kernel") else tuple(range(x.ndim))


def to_flax(tensors: Mapping[str, torch.Tensor]) -> dict[str, np.ndarray]:
    """Takes a state dict, or gradients by the same names."""
    arrays = {_flax_name(name): tensor.detach().float().cpu().numpy() for name, tensor in tensors.items()}
    return {name: x.transpose(_axes(name, x)).copy() for name, x in arrays.items() if name}


def load_weights(module: nn.Module, weights: Mapping[str, np.ndarray]) -> None:
    state = module.state_dict()
    require_same_shapes(to_flax(state), weights, "the model")
    for name, tensor in state.items():
        if flax_name := _flax_name(name):
            x = np.asarray(weights[flax_name])
            tensor.copy_(torch.tensor(x.transpose(*np.argsort(_axes(flax_name, x)))))


def build(architecture: Architecture, calibration: Calibration | None = None) -> nn.Module:
    kind = registry.resolve(registry.network(architecture.network).twin)
    require(kind, f"the network {architecture.network} has no PyTorch twin")
    has_twin = architecture.network != "vfnet" or vars(architecture)["backbone"] == "resnet"
    require(has_twin, "VFNet's PyTorch twin has no backbone but resnet")
    settings = dataclasses.asdict(architecture) | {"calibration": calibration and vars(calibration)}
    return kind(**{key: value for key, value in settings.items() if key in inspect.signature(kind).parameters})


def to_torch(model: SavedModel) -> nn.Module:
    module = build(model.architecture, model.calibration)
    load_weights(module, model.weights)
    return module.eval()


def from_torch(module: nn.Module, like: SavedModel, trained_on: str) -> SavedModel:
    """The inverse of `to_torch(like)`, with the weights that `module` has now."""
    weights = to_flax(module.state_dict())
    require_same_shapes(like.weights, weights, "the PyTorch module")
    return dataclasses.replace(like, weights=weights, trained_on=trained_on)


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
