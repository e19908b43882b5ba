"""From a model's name to its predictor."""

import dataclasses
import functools
import os
from typing import Any

from sal360_jax import checks, registry
from sal360_jax.data_pipeline.errors import require
from sal360_jax.inference.backends.onnx_backend import OnnxPredictor, is_jax_wanted, shipped_graph
from sal360_jax.inference.model_file import SavedModel, read_model
from sal360_jax.inference.predictor import EquatorPrior, Predictor


def load(
    name: str | os.PathLike[str] = registry.DEFAULT_MODEL,
    *,
    views: int | None = None,
    stages: int | None = None,
    precision: str = "auto",
) -> Predictor:
    """Loads a shipped model by name, "equator", a work directory or a .safetensors file.

    `views` (6, 18, 54 or 486; 54 unless told) and `stages` are MRGAN360's. `precision` is "float32", "bfloat16", or
    "auto": float32 for a model that ONNX Runtime may run, and else bfloat16 on accelerators.
    """
    require(isinstance(name, str | os.PathLike) and str(name), f"a model is given by its name or path, not as {name!r}")
    require(precision in ("auto", "float32", "bfloat16"), "precision must be auto, float32 or bfloat16")
    views = None if views is None else checks.count(views, "views", 486)
    model = None if name == "equator" else read_model(name)
    known = registry.network(model.architecture.network).load_options if model else ()
    for option, value in [("views", views), ("stages", stages)]:
        require(value is None or option in known, f"{name}: this kind of model has no {option}")
    if model and stages is not None:
        change: dict[str, Any] = {"stages": checks.count(stages, "stages", 64)}
        model = dataclasses.replace(model, architecture=dataclasses.replace(model.architecture, **change))
    return make_predictor(model, views=views, precision=precision) if model else EquatorPrior()


def make_predictor(model: SavedModel, *, views: int | None = None, precision: str = "auto") -> Predictor:
    graph = None if precision == "bfloat16" else shipped_graph(model)
    # A map must not depend on which of the two runs the network.
    make_flax = functools.partial(flax_predictor, model, views=views, precision="float32" if graph else precision)
    return OnnxPredictor(model, graph, make_flax) if graph and not is_jax_wanted() else make_flax()


def flax_predictor(model: SavedModel, *, views: int | None = None, precision: str = "auto") -> Any:
    kind = registry.resolve(registry.network(model.architecture.network).predictor)
    return kind(model, precision) if views is None else kind(model, precision, views)
