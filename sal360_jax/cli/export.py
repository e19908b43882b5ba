"""sal360 export"""

import argparse
import functools

from sal360_jax.data_pipeline.errors import InputError
from sal360_jax.data_pipeline.outputs import Outputs
from sal360_jax.inference.backends.export import export_jax, export_onnx, require_agreement
from sal360_jax.inference.backends.flax_backend import FlaxPredictor
from sal360_jax.inference.backends.onnx_backend import OnnxPredictor
from sal360_jax.inference.loading import load
from sal360_jax.inference.predictor import StagedPredictor


def run(arguments: argparse.Namespace) -> None:
    outputs = Outputs("export", overwrite=arguments.overwrite)
    outputs.check(arguments.out, [".onnx", ".jax"])
    load_model = functools.partial(load, arguments.model, stages=arguments.stages, precision="float32")
    predictor = load_model(views=arguments.views)
    predictor = predictor.flax if isinstance(predictor, OnnxPredictor) else predictor
    shape = f"{predictor.height}, {2 * predictor.height}, 3"
    if arguments.out.suffix.lower() == ".onnx":
        content, shape = export_onnx(predictor), f"N, {shape}"
        trial = load_model(views=6) if isinstance(predictor, StagedPredictor) else predictor  # All would take minutes.
        require_agreement(trial, content if trial is predictor else export_onnx(trial))
    elif isinstance(predictor, FlaxPredictor):
        content = export_jax(predictor)
    else:
        raise InputError("the equator prior has no network to export as .jax")
    outputs.write(arguments.out, content)
    print(f"Wrote {arguments.out}. It takes uint8 [{shape}].")
