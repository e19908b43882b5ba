"""sal360 export"""

import argparse

from sal360_jax.data_pipeline.errors import InputError
from sal360_jax.data_pipeline.outputs import Outputs
from sal360_jax.inference.backends.export import export_jax, export_onnx
from sal360_jax.inference.backends.flax_backend import FlaxPredictor
from sal360_jax.inference.loading import load


def run(arguments: argparse.Namespace) -> None:
    outputs = Outputs("export", overwrite=arguments.overwrite)
    outputs.check(arguments.out, [".onnx", ".jax"])
    predictor = load(arguments.model, views=arguments.views, stages=arguments.stages, precision="float32")
    shape = f"{predictor.height}, {2 * predictor.height}, 3"
    if arguments.out.suffix.lower() == ".onnx":
        content, shape = export_onnx(predictor), f"N, {shape}"
    elif isinstance(predictor, FlaxPredictor):
        content = export_jax(predictor)
    else:
        raise InputError("the equator prior has no network to export as .jax")
    outputs.write(arguments.out, content)
    print(f"Wrote {arguments.out}. It takes uint8 [{shape}].")
