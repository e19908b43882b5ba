"""From a model's name to its predictor."""

import dataclasses
import os

from data_pipeline.errors import require
from sal360_jax.inference.model_file import SavedModel, read_model
from sal360_jax.inference.predictor import EquatorPrior, Predictor
from sal360_jax.models.architectures import MRGANArchitecture


def load(
    name: str | os.PathLike[str] = "vfnet",
    *,
    views: int | None = None,
    stages: int | None = None,
    precision: str = "auto",
) -> Predictor:
    """Loads a shipped model by name, "equator", a work directory or a .safetensors file.

    `views` (6, 18, 54 or 486; 54 unless told) and `stages` are MRGAN360's. `precision` is "float32", "bfloat16", or
    "auto" for bfloat16 on accelerators.
    """
    model = None if name == "equator" else read_model(name)
    if model is None or not isinstance(model.architecture, MRGANArchitecture):
        require(views is None and stages is None, f"{name}: views and stages apply to MRGAN360 models only")
    elif stages is not None:
        model = dataclasses.replace(model, architecture=dataclasses.replace(model.architecture, stages=stages))
    return make_predictor(model, views=views, precision=precision) if model else EquatorPrior()


def make_predictor(model: SavedModel, *, views: int | None = None, precision: str = "auto") -> Predictor:
    from sal360_jax.inference import networks  # The equator prior should not wait for JAX.

    require(precision in ("auto", "float32", "bfloat16"), "precision must be auto, float32 or bfloat16")
    if isinstance(model.architecture, MRGANArchitecture):
        return networks.MRGANPredictor(model, precision, 54 if views is None else views)
    return networks.VFNetPredictor(model, precision)
