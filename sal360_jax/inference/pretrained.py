"""A backbone's first weights: those that its authors published, or a file of the user's."""

from pathlib import Path

import numpy as np
import safetensors.numpy

from sal360_jax import registry
from sal360_jax.data_pipeline.errors import InputError, require
from sal360_jax.data_pipeline.files import cache_directory, file_sha256
from sal360_jax.models.architectures import Architecture

SCOPE = "encoder.backbone."  # Where a backbone's variables lie in a model's.
_FILE = "model.safetensors"


def published_for(architecture: Architecture) -> registry.Published | None:
    """The weights that fit this architecture's backbone, if it has one and there are any."""
    name = getattr(architecture, "backbone", None)
    published = registry.backbone(name).published if name else None
    fits = published and all(getattr(architecture, key) == value for key, value in published.settings.items())
    return published if fits else None


def published_weights(architecture: Architecture) -> dict[str, np.ndarray]:
    """Downloaded on first use, and checked against their hash on every use."""
    published = published_for(architecture)
    if not published:
        raise InputError('no published weights fit this backbone at this size; set backbone to "" or to a file')
    return read_backbone(architecture, fetch(published))


def fetch(published: registry.Published) -> Path:
    repository, revision = published.repository, published.revision
    by_hand = cache_directory() / f"{repository.rpartition('/')[2]}.safetensors"
    wrong = f"is not the {repository} file with SHA-256 {published.sha256}"
    if by_hand.exists():
        require(_is_intact(by_hand, published), f"{by_hand}: {wrong}; delete it and try again")
        return by_hand
    import huggingface_hub  # Slow to import.

    cached = huggingface_hub.try_to_load_from_cache(repository, _FILE, revision=revision)
    if isinstance(cached, str) and _is_intact(Path(cached), published):
        return Path(cached)
    advice = f"Fetch https://huggingface.co/{repository}/resolve/{revision}/{_FILE} and save it as {by_hand}"
    # Unless forced, the hub links to the damaged copy that it already has.
    for force in [True] if isinstance(cached, str) else [False, True]:
        try:
            path = Path(huggingface_hub.hf_hub_download(repository, _FILE, revision=revision, force_download=force))
        except Exception as error:  # The hub's errors share no base class.
            raise InputError(f"could not download the backbone's weights ({type(error).__name__}). {advice}") from None
        if _is_intact(path, published):
            return path
    raise InputError(f"the download {wrong}. {advice}")


def _is_intact(path: Path, published: registry.Published) -> bool:
    return file_sha256(path) == published.sha256


def read_backbone(architecture: Architecture, path: Path) -> dict[str, np.ndarray]:
    """A .safetensors file's tensors, under the model's names."""
    try:
        tensors = safetensors.numpy.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{path}: not a readable .safetensors file ({error})") from None
    name = vars(architecture)["backbone"]
    weights = registry.resolve(registry.backbone(name).import_weights)(tensors)
    require(weights, f"{path}: holds no weights under the names that the {name} backbone knows")
    return {key.replace(".", f".{SCOPE}", 1): x.astype(np.float32, copy=False) for key, x in weights.items()}
