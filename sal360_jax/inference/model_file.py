"""The .safetensors file that holds all that prediction needs."""

import dataclasses
import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy
from etils import epath

from sal360_jax import registry
from sal360_jax.data_pipeline import leakage
from sal360_jax.data_pipeline.errors import InputError, first_few, require
from sal360_jax.data_pipeline.files import write_whole
from sal360_jax.inference import pretrained
from sal360_jax.inference.calibration import Calibration
from sal360_jax.models.architectures import Architecture, make_architecture

FORMAT_VERSION = 2  # Adds the calibration. A file without one is still of version 1.
SHIPPED = epath.Path(__file__).parent / "weights"


@dataclasses.dataclass(frozen=True)
class SavedModel:
    architecture: Architecture
    weights: dict[str, np.ndarray]  # Flax's variables, with their paths joined by dots.
    trained_on: str
    seen_pictures: str = ""  # Hashes of the training pictures: see `data_pipeline.leakage`.
    calibration: Calibration | None = None
    is_compact: bool = False  # Whether its file was.

    def metadata(self) -> dict[str, str]:
        optional = {
            "seen_pictures": self.seen_pictures,
            "calibration": self.calibration and json.dumps(vars(self.calibration)),
        }
        return {
            "format_version": str(FORMAT_VERSION if self.calibration else 1),
            "network": self.architecture.network,
            "architecture": json.dumps(dataclasses.asdict(self.architecture)),
            "trained_on": self.trained_on,
        } | {key: text for key, text in optional.items() if text}

    @classmethod
    def from_metadata(
        cls, metadata: Mapping[str, str], weights: Mapping[str, np.ndarray], name: object
    ) -> "SavedModel":
        try:
            version = int(metadata["format_version"])
            require(version <= FORMAT_VERSION, f"has format version {version}; upgrade sal360-jax to open it")
            architecture = make_architecture(metadata["network"], json.loads(metadata["architecture"]))
            leakage.decode_hashes(metadata.get("seen_pictures", ""))
            calibration = Calibration(**json.loads(metadata["calibration"])) if "calibration" in metadata else None
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        except (KeyError, TypeError, ValueError, AttributeError):
            raise InputError(f"{name}: not a sal360 model (it does not describe its architecture)") from None
        own = {key: value.astype(np.float32, copy=False) for key, value in weights.items()}
        require(all(np.isfinite(value).all() for value in own.values()), f"{name}: holds non-finite weights")
        published = pretrained.published_for(architecture)
        is_compact = published and metadata.get("backbone") == published.repository
        borrowed = pretrained.published_weights(architecture) if is_compact else {}
        return cls(
            architecture,
            borrowed | own,
            metadata.get("trained_on", ""),
            metadata.get("seen_pictures", ""),
            calibration,
            bool(is_compact),
        )


def write_model(model: SavedModel, path: str | os.PathLike[str], *, compact: bool = False) -> None:
    write_whole(path, encode_model(model, compact=compact))


def encode_model(model: SavedModel, *, compact: bool = False) -> bytes:
    """`compact` stores kernels as float16, and only names the backbone if it is as published."""
    weights, metadata = model.weights, model.metadata()
    if compact and (published := pretrained.published_for(model.architecture)):
        backbone = pretrained.published_weights(model.architecture)
        if all(np.array_equal(weights[key], value) for key, value in backbone.items()):
            weights = {key: value for key, value in weights.items() if key not in backbone}
            metadata["backbone"] = published.repository
    tensors = {
        key: np.ascontiguousarray(value, np.float16 if compact and value.ndim > 1 else np.float32)
        for key, value in weights.items()
    }
    return safetensors.numpy.save(tensors, metadata)


def read_model(name: str | os.PathLike[str]) -> SavedModel:
    """`name` is a shipped model's, a work directory or a .safetensors file."""
    path = find_model(name)
    content = path.read_bytes()
    try:
        weights = safetensors.numpy.load(content)
    except (safetensors.SafetensorError, KeyError) as error:
        raise InputError(f"{path}: not a whole .safetensors file ({error})") from None
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    return SavedModel.from_metadata(header.get("__metadata__") or {}, weights, path)


def find_model(name: str | os.PathLike[str]) -> epath.Path:
    if isinstance(name, str) and name in registry.SHIPPED_MODELS:
        return SHIPPED / f"{name}.safetensors"
    path = epath.Path(name).expanduser()
    if path.is_dir():
        require((path / "model.safetensors").exists(), f"{path}: holds no model.safetensors")
        return path / "model.safetensors"
    choices = ", ".join([*registry.SHIPPED_MODELS, "equator"])
    require(path.exists(), f"{name}: no such model; give {choices}, a work directory or a .safetensors file")
    return path


def require_same_shapes(expected: Mapping[str, Any], found: Mapping[str, Any], name: object) -> None:
    wrong = [key for key in {**expected, **found} if np.shape(expected.get(key, 0)) != np.shape(found.get(key, 0))]
    require(not wrong, f"{name}: its weights do not fit the architecture: {first_few(wrong, 3)}")
