"""Saliency prediction for 360° pictures."""

import importlib
from typing import TYPE_CHECKING, Any

from data_pipeline.errors import InputError

if TYPE_CHECKING:
    from sal360_jax.evaluation.protocols import score
    from sal360_jax.geometry.cube import c2e, e2c
    from sal360_jax.inference.loading import load

__all__ = ["InputError", "c2e", "e2c", "load", "score"]

# Imported on first use, so that commands that need no network do not wait for JAX.
_HOMES = {"c2e": "geometry.cube", "e2c": "geometry.cube", "load": "inference.loading", "score": "evaluation.protocols"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
