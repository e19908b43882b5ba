"""Runs a model in both frameworks, and compares every layer's output."""

import collections
import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import torch
from flax.traverse_util import flatten_dict, unflatten_dict

from sal360_jax.data_pipeline.pictures import Picture
from sal360_jax.geometry.panoramas import read_panorama
from sal360_jax.geometry.views import perspective_view
from sal360_jax.inference.model_file import SavedModel
from sal360_jax.models.architectures import Dino360Architecture, MRGANArchitecture
from sal360_jax.models.dino360 import Dino360
from sal360_jax.models.layers import Mode
from sal360_jax.models.mrgan360 import Stage, first_states
from sal360_jax.models.vfnet import VFNet
from sal360_jax.torch_reference.conversion import to_torch


def relative_difference(ours: Any, reference: Any) -> float:
    ours, reference = np.asarray(ours), np.asarray(reference)
    return float(np.abs(ours - reference).max() / max(np.abs(reference).max(), 1e-30))


def layer_differences(model: SavedModel, picture: Picture) -> dict[str, float]:
    """In the order in which layers finish. One that runs several times has its worst; MRGAN360 sees the front view."""
    images = read_panorama(picture, model.architecture.height).pixels[None] / np.float32(255)
    if isinstance(model.architecture, MRGANArchitecture):
        images = np.array(perspective_view(images, np.eye(3), model.architecture.view_shape))
    differences, torch_outputs = {}, _torch_outputs(model, images)
    jax_outputs: dict[str, list[Any]] = collections.defaultdict(list)
    with jax.default_matmul_precision("float32"):
        for captured in _jax_outputs(model, images):
            for name, calls in flatten_dict(captured, sep=".").items():
                jax_outputs[name.removesuffix(".__call__")] += [jax.tree.leaves(output)[0] for output in calls]
    for name, outputs in torch_outputs.items():
        if name in jax_outputs:
            pairs = zip(jax_outputs[name][-len(outputs) :], outputs, strict=True)  # The twin's first stage skips U.
            differences[name] = max(relative_difference(np.reshape(ours, x.shape), x) for ours, x in pairs)
    return differences


def _torch_outputs(model: SavedModel, images: np.ndarray) -> dict[str, list[np.ndarray]]:
    outputs = collections.defaultdict(list)

    def keep(name: str, _module: Any, _inputs: Any, output: Any) -> None:
        first = jax.tree.leaves(output)[0]
        outputs[name].append((first.movedim(1, -1) if first.ndim == 4 else first).numpy())

    network = to_torch(model)
    for name, module in network.named_modules():
        module.register_forward_hook(functools.partial(keep, name))
    with torch.no_grad():
        network(torch.tensor(images).permute(0, 3, 1, 2))
    return outputs


def _jax_outputs(model: SavedModel, images: np.ndarray) -> Iterator[Any]:
    variables = unflatten_dict(model.weights, sep=".")
    architecture: Any = model.architecture
    if isinstance(architecture, Dino360Architecture):
        capture = functools.partial(Dino360(architecture).apply, capture_intermediates=True)
        yield jax.jit(capture)(variables, images)[1]["intermediates"]
        return
    if not isinstance(architecture, MRGANArchitecture):
        apply = functools.partial(VFNet(architecture).apply, mode=Mode(), capture_intermediates=True)
        yield jax.jit(apply)(variables, images)[1]["intermediates"]
        return
    # A scan hides its layers, so the stages are run one by one.
    stage = jax.jit(functools.partial(Stage(architecture).apply, capture_intermediates=True))
    saliency, states = 1.0, first_states(architecture, images)
    for _ in range(architecture.stages):
        (saliency, states), captured = stage({"params": variables["params"]["stage"]}, images * saliency, states)
        yield {"stage": captured["intermediates"]}
