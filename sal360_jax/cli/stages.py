"""sal360 stages"""

import argparse

from sal360_jax.data_pipeline.errors import InputError
from sal360_jax.data_pipeline.layouts import open_dataset
from sal360_jax.data_pipeline.outputs import Outputs
from sal360_jax.evaluation.evaluator import choose_protocol, mean_scores
from sal360_jax.evaluation.stages import score_stages
from sal360_jax.evaluation.tables import format_table, plain_rows
from sal360_jax.inference.loading import load
from sal360_jax.inference.map_files import encode_picture
from sal360_jax.inference.predictor import StagedPredictor


def run(arguments: argparse.Namespace) -> None:
    dataset = open_dataset(arguments.dataset, arguments.split, prefer=["test", "val"], projection=arguments.projection)
    inputs = [path for sample in dataset.samples for path in (sample.image, sample.map) if path]
    outputs = Outputs("stages", overwrite=arguments.overwrite, inputs=inputs)
    outputs.check(arguments.out, [".png"])
    predictor = load(arguments.model, views=arguments.views, stages=arguments.stages)
    if not isinstance(predictor, StagedPredictor):
        raise InputError(f"{arguments.model}: only MRGAN360 models have stages")
    protocol = choose_protocol(dataset, arguments.protocol)
    scores, picture = score_stages(predictor, dataset, [protocol])
    outputs.write(arguments.out, encode_picture(picture, "PNG"))
    means = {stage: mean_scores(images) for stage, images in scores[protocol].items()}
    print(f"{dataset}, {len(dataset.samples)} images, protocol {protocol}\n\n{format_table(plain_rows(means))}")
