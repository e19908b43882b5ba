"""Loads a config file, applies the command line's overrides, and checks the result."""

import math
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from absl import flags
from ml_collections import ConfigDict, config_flags

from sal360_jax import registry
from sal360_jax.data_pipeline.errors import InputError, did_you_mean, require
from sal360_jax.data_pipeline.framing import PROJECTIONS
from sal360_jax.models.architectures import make_architecture
from sal360_jax.user_code import blamed_on, run_file

_FUNCTIONS = ("loss", "optimizer.custom", "pretrain_optimizer.custom")
_POSITIVE = ("steps", "batch_size", "log_every", "checkpoint_every", "validate_every")
_CHOICES = {
    "precision": ("auto", "float32", "bfloat16"),
    "data.projection": PROJECTIONS,
    "optimizer.name": ("sgd", "adam", "adamw"),
    "pretrain_optimizer.name": ("sgd", "adam", "adamw"),
    "validation_views": (6, 18, 54, 486),
    "test_views": (6, 18, 54, 486),
}


def load_config(spec: str, overrides: Mapping[str, str]) -> ConfigDict:
    """`spec` is FILE or FILE:VARIANT[,VARIANT]. A built-in network's name stands for its installed file."""
    path, variants = split_spec(spec)
    path = _find(path)
    names = run_file(path)
    require("get_config" in names, f"{path}: not a Python file with a get_config()")
    with blamed_on(path):
        config = names["get_config"](variants) if variants else names["get_config"]()
    require(isinstance(config, ConfigDict), f"{path}: its get_config() must return a ConfigDict")
    return apply_overrides(config, overrides)


def apply_overrides(config: ConfigDict, overrides: Mapping[str, str]) -> ConfigDict:
    """Changes `config` itself, and checks it."""
    config.lock()
    defaults = flatten(config.to_dict())
    if "checkpoint_every" in overrides and "checkpoint_gap" in defaults:
        config.checkpoint_gap = 0.0  # The user gets every checkpoint that they ask for.
    for key, text in overrides.items():
        require(key in defaults, f"--config.{key}: no such setting{did_you_mean(key, defaults)}")
        _override(config, key, text, defaults[key])
    _check(config)
    return config


def split_spec(spec: str) -> tuple[Path, str]:
    location = Path(spec).expanduser()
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
    folder = Path(str(resources.files("sal360_jax.configs")))
    installed = [name for name in registry.NETWORKS if (folder / f"{name}.py").exists()]
    is_installed = str(path.parent) in (".", "configs") and path.stem in installed
    require(is_installed, f"{path}: no such config file; the installed ones are {', '.join(installed)}")
    return folder / f"{path.stem}.py"


def _override(config: ConfigDict, key: str, text: str, default: Any) -> None:
    require(default is not None and not callable(default), f"--config.{key}: can be set only in a config file")
    try:
        # Flags of its own, so that the program's stay as they are.
        line, own = ["sal360", f"--config.{key}={_as_literal(text, default)}"], flags.FlagValues()
        config_flags.DEFINE_config_dict("config", config, flag_values=own, sys_argv=line)
        own(line)
    except (flags.Error, ValueError, TypeError, LookupError):
        raise InputError(f"--config.{key}: {text!r} is not a value like {default!r}") from None


def _as_literal(text: str, default: Any) -> object:
    """config_flags takes neither `dropout,drop_view` for a tuple, nor 1e4 for a whole number."""
    if isinstance(default, tuple):
        items = [item.strip(" '\"") for item in text.strip("()[]").split(",")]
        return tuple(type(default[0])(item) for item in items if item)
    return int(float(text)) if type(default) is int and float(text).is_integer() else text


def _check(config: ConfigDict) -> None:
    for key, value in flatten(config.to_dict()).items():
        if isinstance(value, int | float):
            require(math.isfinite(value), f"{key} must be finite")
            require(value >= 0 or key.startswith("model."), f"{key} must not be negative")
            require(value < 1 or not key.endswith(".momentum"), f"{key} must be below 1")
        require(key not in _FUNCTIONS or value is None or callable(value), f"{key} must be a function, or None")
        require(key not in _POSITIVE or value > 0, f"{key} must be at least 1")
        require(value in _CHOICES.get(key, [value]), f"{key} must be one of {_CHOICES.get(key)}, not {value!r}")
    require(config.seed < 2**30, "seed must be below 2^30")
    require(0 < config.pretrain_share < 1, "pretrain_share must lie between 0 and 1")
    make_architecture(config.network, config.model.to_dict())
