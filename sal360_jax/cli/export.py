"""sal360 export"""

import argparse

from sal360_jax.data_pipeline.errors import InputError
from sal360_jax.data_pipeline.outputs import Outputs
from sal360_jax.inference.backends.export import export
from sal360_jax.inference.backends.flax_backend import FlaxPredictor
from sal360_jax.inference.loading import load


def run(arguments: argparse.Namespace) -> None:
    outputs = Outputs("export", overwrite=arguments.overwrite)
    outputs.check(arguments.out, [".jax"])
    predictor = load(arguments.model, views=arguments.views, stages=arguments.stages, precision="float32")
    if not isinstance(predictor, FlaxPredictor):
        raise InputError("the equator prior has no network to export")
    outputs.write(arguments.out, export(predictor))
    print(f"Wrote {arguments.out}. It takes uint8 [{predictor.height}, {2 * predictor.height}, 3].")
