"""Loads a config file, applies the command line's overrides, and checks the result."""

import ast
import math
import runpy
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from data_pipeline.errors import InputError, did_you_mean, require
from sal360_jax.models.architectures import make_architecture

_POSITIVE = ("steps", "batch_size", "log_every", "checkpoint_every", "validate_every")
_CHOICES = {
    "precision": ("auto", "float32", "bfloat16"),
    "optimizer.name": ("sgd", "adam", "adamw"),
    "pretrain_optimizer.name": ("sgd", "adam", "adamw"),
    "validation_views": (6, 18, 54, 486),
    "test_views": (6, 18, 54, 486),
}


def load_config(spec: str, overrides: Mapping[str, str]) -> ConfigDict:
    """`spec` is FILE or FILE:VARIANT[,VARIANT]. `vfnet` and `mrgan360` name the installed files."""
    path, variants = split_spec(spec)
    try:
        get_config = runpy.run_path(str(_find(path)))["get_config"]
        config = get_config(variants) if variants else get_config()
    except InputError:
        raise
    except Exception as error:  # It is the user's code.
        raise InputError(
            f"{path}: not a Python file with a working get_config() ({type(error).__name__}: {error})"
        ) from None
    config.lock()
    defaults = flatten(config.to_dict())
    if "checkpoint_every" in overrides and "checkpoint_gap" in defaults:
        config.checkpoint_gap = 0.0  # The user gets every checkpoint that they ask for.
    for key, text in overrides.items():
        require(key in defaults, f"--config.{key}: no such setting{did_you_mean(key, defaults)}")
        config.update_from_flattened_dict({key: _parse(key, text, defaults[key])})
    _check(config)
    return config


def split_spec(spec: str) -> tuple[Path, str]:
    location = Path(spec)
    name, _, variants = location.name.partition(":")
    return location.parent / name, variants


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat


def _find(path: Path) -> Path:
    if path.is_file():
        return path
    installed = Path(str(resources.files("sal360_jax.configs"))) / f"{path.stem}.py"
    is_installed = str(path.parent) in (".", "configs") and path.stem in ("vfnet", "mrgan360")
    require(is_installed, f"{path}: no such config file; the installed ones are vfnet and mrgan360")
    return installed


def _parse(key: str, text: str, default: Any) -> Any:
    if isinstance(default, str):
        return text
    try:
        if isinstance(default, bool):
            return {"true": True, "1": True, "false": False, "0": False}[text.lower()]
        if isinstance(default, tuple):
            items = [item.strip(" '\"") for item in text.strip("()[]").split(",")]
            return tuple(type(default[0])(item) for item in items if item)
        value = ast.literal_eval(text)
        if isinstance(default, float) or value == int(value):
            return type(default)(value)
    except (KeyError, ValueError, SyntaxError, TypeError, OverflowError):
        pass
    raise InputError(f"--config.{key}: {text!r} is not a value like {default!r}")


def _check(config: ConfigDict) -> None:
    for key, value in flatten(config.to_dict()).items():
        if isinstance(value, int | float):
            require(math.isfinite(value), f"{key} must be finite")
            require(value >= 0 or key == "model.initial_logit", f"{key} must not be negative")
            require(value < 1 or not key.endswith(".momentum"), f"{key} must be below 1")
        require(key not in _POSITIVE or value > 0, f"{key} must be at least 1")
        require(value in _CHOICES.get(key, [value]), f"{key} must be one of {_CHOICES.get(key)}, not {value!r}")
    require(config.seed < 2**30, "seed must be below 2^30")
    require(0 < config.pretrain_share < 1, "pretrain_share must lie between 0 and 1")
    make_architecture(config.network, config.model.to_dict())
