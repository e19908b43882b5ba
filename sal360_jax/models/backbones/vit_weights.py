"""The names that `transformers` gives to DINOv2's weights, and ours."""

import math
from collections.abc import Mapping

import numpy as np

_LAYERS = {
    "norm1": "norm1",
    "attention.output.dense": "project",
    "norm2": "norm2",
    "mlp.fc1": "expand",
    "mlp.fc2": "contract",
}


def from_transformers(tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    if "embeddings.register_tokens" not in tensors:
        return {}
    (positions,), patch = tensors["embeddings.position_embeddings"], "embeddings.patch_embeddings.projection"
    side, width = math.isqrt(len(positions)), positions.shape[1]
    weights = {
        "positions": positions[1:].reshape(side, side, width),
        # The class token has a position of its own, which never changes.
        "tokens": np.vstack(
            [tensors["embeddings.cls_token"][0] + positions[0], tensors["embeddings.register_tokens"][0]]
        ),
        "embed.kernel": tensors[f"{patch}.weight"].transpose(2, 3, 1, 0).reshape(-1, width),
        "embed.bias": tensors[f"{patch}.bias"],
    }
    for index in range(sum(name.endswith(".norm1.bias") for name in tensors)):
        source, block = f"encoder.layer.{index}", f"block{index}"
        for theirs, ours in [("weight", "kernel"), ("bias", "bias")]:
            parts = [tensors[f"{source}.attention.attention.{part}.{theirs}"] for part in ("query", "key", "value")]
            weights[f"{block}.qkv.{ours}"] = np.concatenate(parts).T
            for layer, name in _LAYERS.items():
                leaf = "scale" if name.startswith("norm") and ours == "kernel" else ours
                weights[f"{block}.{name}.{leaf}"] = tensors[f"{source}.{layer}.{theirs}"].T
        weights[f"{block}.attention_gain"] = tensors[f"{source}.layer_scale1.lambda1"]
        weights[f"{block}.mlp_gain"] = tensors[f"{source}.layer_scale2.lambda1"]
    return {f"params.{name}": x for name, x in weights.items()}
