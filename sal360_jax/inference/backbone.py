"""ResNet-34's ImageNet weights: torchvision's (BSD-3-Clause), as timm publishes them."""

import hashlib
import re
from pathlib import Path

import numpy as np
import safetensors.numpy

from data_pipeline.errors import InputError, require
from data_pipeline.files import cache_directory

REPOSITORY = "timm/resnet34.tv_in1k"
SHA256 = "0bb82595a564991a9d424708b33f5d843f5aaed7f6c0886ff10849ff97022235"
SCOPE = "encoder.backbone."
_UNITS = {"conv1": "first", "bn1": "first", "conv2": "second", "bn2": "second", "downsample": "shortcut"}
_LEAVES = {"weight": "params.{}.scale", "bias": "params.{}.bias"}
_LEAVES |= {"running_mean": "batch_stats.{}.mean", "running_var": "batch_stats.{}.var"}


def imagenet_weights() -> dict[str, np.ndarray]:
    """Downloaded on first use, and checked against its hash on every use."""
    path = _imagenet_file()
    with path.open("rb") as file:
        is_intact = hashlib.file_digest(file, "sha256").hexdigest() == SHA256
    require(is_intact, f"{path}: is not the {REPOSITORY} file with SHA-256 {SHA256}; delete it and try again")
    return read_backbone(path)


def _imagenet_file() -> Path:
    by_hand = cache_directory() / "resnet34.tv_in1k.safetensors"
    if by_hand.exists():
        return by_hand
    import huggingface_hub  # Slow to import.

    if isinstance(cached := huggingface_hub.try_to_load_from_cache(REPOSITORY, "model.safetensors"), str):
        return Path(cached)
    try:
        return Path(huggingface_hub.hf_hub_download(REPOSITORY, "model.safetensors"))
    except Exception as error:  # The hub's errors share no base class.
        raise InputError(
            f"could not download the ResNet-34 weights ({type(error).__name__}). Fetch "
            f"https://huggingface.co/{REPOSITORY}/resolve/main/model.safetensors and save it as {by_hand}"
        ) from None


def read_backbone(path: Path) -> dict[str, np.ndarray]:
    """A .safetensors file with torchvision's names, under VFNet's."""
    try:
        tensors = safetensors.numpy.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{path}: not a readable .safetensors file ({error})") from None
    weights = {}
    for name, tensor in tensors.items():
        match = re.fullmatch(r"(?:(layer\d)\.(\d+)\.)?(conv[12]|bn[12]|downsample)(?:\.\d)?\.(\w+)", name)
        if match and match[4] in _LEAVES:
            scope = SCOPE + (f"{match[1]}_{match[2]}.{_UNITS[match[3]]}" if match[1] else "stem")
            if tensor.ndim == 4:
                weights[f"params.{scope}.kernel"] = tensor.transpose(2, 3, 1, 0).astype(np.float32, copy=False)
            else:
                weights[_LEAVES[match[4]].format(scope)] = tensor.astype(np.float32)
    return weights
