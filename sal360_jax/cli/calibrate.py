"""sal360 calibrate"""

import argparse
import dataclasses
from pathlib import Path

import numpy as np

from sal360_jax.data_pipeline.errors import counted, require
from sal360_jax.data_pipeline.layouts import open_for_training
from sal360_jax.data_pipeline.leakage import add_hashes, thumbnail
from sal360_jax.data_pipeline.outputs import Outputs
from sal360_jax.data_pipeline.threads import map_ahead
from sal360_jax.evaluation import fitting
from sal360_jax.inference.calibration import Calibration
from sal360_jax.inference.loading import make_predictor
from sal360_jax.inference.model_file import encode_model, find_model, read_model


def run(arguments: argparse.Namespace) -> None:
    require(arguments.model != "equator", "the equator prior has no model file to calibrate")
    outputs = Outputs("calibrate", overwrite=arguments.overwrite, inputs=[Path(find_model(arguments.model))])
    outputs.check(arguments.out, [".safetensors"])
    datasets = [open_for_training(path, ["train", "val"], arguments.projection) for path in arguments.datasets]
    model = read_model(arguments.model)
    examples = fitting.collect(make_predictor(model), datasets)
    calibration = fitting.fit(examples, model.calibration or Calibration())

    pictures = [sample.image for dataset in datasets for sample in dataset.samples]
    source = f"{counted(len(pictures), 'panorama')} of {', '.join(d.root.resolve().name for d in datasets)}"
    calibrated = dataclasses.replace(
        model,
        calibration=calibration,
        trained_on=f"{model.trained_on}; calibrated on {source}",
        seen_pictures=add_hashes(model.seen_pictures, np.array([*map_ahead(thumbnail, pictures)])),
    )
    outputs.write(arguments.out, encode_model(calibrated, compact=model.is_compact))
    (cc_before, kld_before), (cc, kld) = examples.scores(model.calibration), examples.scores(calibration)
    print(
        ", ".join(f"{name} {value:g}" for name, value in vars(calibration).items()),
        f"On the {source}: CC {cc_before:.3f} → {cc:.3f}, KLD {kld_before:.3f} → {kld:.3f}.",
        f"Wrote {arguments.out}. Evaluate it on other panoramas, since it was fitted to these.",
        sep="\n",
    )
