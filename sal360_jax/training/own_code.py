"""Describes the code that a config brings, so that after an edit it makes another run and does not resume the old."""

import functools
import hashlib
import inspect
import re
import sys
import types
from collections.abc import Mapping
from typing import Any

import numpy as np

from sal360_jax import registry

# Their source is left out, so that an upgrade does not stop a run from resuming.
_LIBRARIES = {"flax", "jax", "jaxlib", "jaxtyping", "ml_collections", "numpy", "optax", "sal360_jax", "scipy"}
_PLAIN = (bool, int, float, str, type(None))


def as_record(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Settings in a form that JSON can hold."""
    return {
        key: as_record(value) if isinstance(value, Mapping) else describe(value) if callable(value) else value
        for key, value in settings.items()
    }


def registered_code(network: str, backbone: str | None) -> str | None:
    """Describes the network and the backbone, unless both are built in."""
    entry = registry.network(network)
    parts = [entry.architecture, entry.recipe, *([registry.backbone(backbone).module] if backbone else [])]
    own = [part for part in map(registry.resolve, parts) if not _is_library(part)]
    return _digest(_content(own, set())) if own else None


def describe(function: Any) -> str:
    """Its name, and a hash of its source, the values that it holds or reads, and the user's code that it calls."""
    named = function.func if isinstance(function, functools.partial) else function
    return f"{getattr(named, '__name__', type(named).__name__)} {_digest(_content(function, set()))}"


def is_description(value: Any) -> bool:
    """Whether `describe` or `registered_code` may have given it."""
    return isinstance(value, str) and bool(re.fullmatch(r"(\S+ )?[0-9a-f]{8}", value))


def _digest(content: Any) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()[:8]


def _is_library(thing: Any) -> bool:
    return str(getattr(thing, "__module__", "")).partition(".")[0] in _LIBRARIES | sys.stdlib_module_names


def _content(value: Any, seen: set[int]) -> Any:
    """Plain values that are the same in every process."""
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, Mapping):
        return [(str(key), _content(item, seen)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [_content(item, seen) for item in value]
    if isinstance(value, functools.partial):
        return _content([value.func, value.args, value.keywords], seen)
    if inspect.ismodule(value) or id(value) in seen:
        return getattr(value, "__name__", None)
    if inspect.isclass(value):
        seen.add(id(value))
        members = {} if _is_library(value) else vars(value)
        own = {name: x for name, x in members.items() if not name.startswith("_") or _is_written_by_hand(x)}
        return value.__name__, _content([own, *value.__bases__] if own else [], seen)
    if inspect.ismethod(value):
        return _content([value.__self__, value.__func__], seen)
    if inspect.isfunction(function := inspect.unwrap(value) if callable(value) else None):
        seen.add(id(value))
        held = inspect.getclosurevars(function).nonlocals
        if _is_library(function):  # An optimizer that optax has made holds its settings like this.
            return function.__name__, _content(held, seen)
        read = {name: function.__globals__[name] for name in _names(function.__code__) if name in function.__globals__}
        values = [function.__defaults__, function.__kwdefaults__, held, read]
        return _source(function), _content(values, seen)
    if hasattr(value, "__array__"):
        is_random_key = str(getattr(value, "dtype", "")).startswith("key")
        return str(value) if is_random_key else hashlib.sha256(np.asarray(value).tobytes()).hexdigest()
    seen.add(id(value))
    return _content([type(value), {} if _is_library(type(value)) else getattr(value, "__dict__", {})], seen)


def _is_written_by_hand(member: Any) -> bool:
    """Python, Flax and dataclasses add members of their own to a class."""
    function = inspect.unwrap(member) if inspect.isfunction(member) else None
    if not inspect.isfunction(function) or _is_library(function):
        return False
    return function.__code__.co_filename != "<string>" and function.__name__ != "__annotate__"


def _names(code: types.CodeType) -> list[str]:
    return [*code.co_names, *(name for inner in code.co_consts if inspect.iscode(inner) for name in _names(inner))]


def _source(function: Any) -> Any:
    try:
        return inspect.getsource(function)
    except OSError:  # Typed at a prompt.
        return function.__code__.co_code, [x for x in function.__code__.co_consts if isinstance(x, _PLAIN)]
