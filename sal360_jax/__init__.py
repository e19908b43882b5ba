"""Saliency prediction for 360° pictures."""

import importlib
from typing import TYPE_CHECKING, Any

from sal360_jax.data_pipeline.errors import InputError

if TYPE_CHECKING:
    from sal360_jax.cli.process import configure_process
    from sal360_jax.evaluation.protocols import score
    from sal360_jax.geometry.cube import c2e, e2c
    from sal360_jax.inference.encoding import encode
    from sal360_jax.inference.loading import load
    from sal360_jax.inference.tiles import tiles
    from sal360_jax.ops.dispatch import reference_mode
    from sal360_jax.training.run import train

__all__ = [
    "InputError",
    "c2e",
    "configure_process",
    "e2c",
    "encode",
    "load",
    "reference_mode",
    "score",
    "tiles",
    "train",
]

# Imported on first use, so that commands that need no network do not wait for JAX.
_HOMES = {
    "c2e": "geometry.cube",
    "configure_process": "cli.process",
    "e2c": "geometry.cube",
    "encode": "inference.encoding",
    "load": "inference.loading",
    "reference_mode": "ops.dispatch",
    "score": "evaluation.protocols",
    "tiles": "inference.tiles",
    "train": "training.run",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
