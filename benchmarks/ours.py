"""This package's side of every row."""

import dataclasses
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import sal360_jax
from benchmarks.inputs import command, pixels
from benchmarks.rows import Call, log_every, run_steps
from sal360_jax import registry
from sal360_jax.geometry.density import sphere_density
from sal360_jax.geometry.sphere import degrees_to_points
from sal360_jax.inference.backends.mrgan360 import MRGANPredictor
from sal360_jax.inference.backends.vfnet import VFNetPredictor
from sal360_jax.inference.loading import flax_predictor
from sal360_jax.inference.model_file import SavedModel, read_model
from sal360_jax.ops import dispatch
from sal360_jax.training import devices
from sal360_jax.training.compiling import pausing_garbage_collection, release_freed_memory
from sal360_jax.training.config import load_config
from sal360_jax.training.first_state import first_state
from sal360_jax.training.packing import pack
from sal360_jax.training.recipe import Clock, Recipe

FIXATIONS = np.random.default_rng(0).laplace(0, (60, 18), (2000, 2)).clip((-180, -90), (180, 90))


def _recipe(network: str) -> Recipe:
    kind = registry.resolve(registry.network(network).recipe)
    return kind(load_config(network, {} if network == "mrgan360" else {"backbone": ""}), kind.scene_roles)


def _model(network: str) -> SavedModel:
    recipe = _recipe(network)
    return SavedModel(recipe.architecture, first_state(recipe).model_weights(), "nothing")


def _step(network: str) -> Call:
    """On one device. Unlike PyTorch's, it includes augmentation, cutting views and placing fixations."""
    recipe = _recipe(network)
    phase, size = recipe.phases()[-1], recipe.config.batch_size
    mesh = jax.sharding.Mesh(jax.devices()[:1], devices.make_mesh().axis_names)
    records = {
        role: {
            "image": pixels(size, *source.shape, 3),
            "density": pixels(size, *source.shape) / np.float32(255),
            "fixations": pixels(size, 1024, 2) / np.float32(256),
            "view": np.arange(size, dtype=np.int32),
            "key": pixels(size, 2).astype(np.uint32),
        }
        for role, source in phase.sources.items()
    }
    state, clock = devices.replicate((pack(first_state(recipe)), Clock(*np.array([0, 100], np.float32))), mesh)
    batch, signals = devices.shard((records, np.zeros(1, np.int32)), mesh)
    with pausing_garbage_collection():  # As the training loop does.
        step = devices.parallel_step(phase, mesh).lower(state, batch, clock, signals).compile()
    release_freed_memory()

    def call() -> None:
        nonlocal state
        state, _, _ = jax.block_until_ready(step(state, batch, clock, signals))

    return call


@dataclasses.dataclass
class Cases:
    form: str
    inputs: Path
    uses_device: bool = True

    def __post_init__(self) -> None:
        sal360_jax.configure_process()

    def peak_device_bytes(self) -> int:
        return (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0) if self.uses_device else 0

    def vfnet_step(self) -> Call:
        return _step("vfnet")

    def mrgan_step(self) -> Call:
        return _step("mrgan360")

    def vfnet_forward(self, count: int) -> Call:
        predictor, images = VFNetPredictor(_model("vfnet")), jnp.asarray(pixels(count, 256, 512, 3))
        return lambda: predictor.forward(images).block_until_ready()

    def vfnet_predict(self) -> Call:
        model, picture = flax_predictor(read_model("vfnet")), pixels(256, 512, 3)
        return lambda: model.predict(picture)

    def mrgan_forward(self, count: int) -> Call:
        predictor, views = MRGANPredictor(_model("mrgan360")), jnp.asarray(pixels(count, 192, 256, 3))
        return lambda: predictor.forward(views).block_until_ready()

    def dense_projection(self) -> Call:
        predictor, panorama = MRGANPredictor(_model("mrgan360"), views=18), pixels(1, 512, 1024, 3)
        return lambda: predictor.run(panorama)

    def dino_forward(self) -> Call:
        apply, variables = flax_predictor(_model("dino360")).pure()
        network, images = dispatch.jit(apply), jnp.asarray(pixels(1, 560, 1120, 3) / np.float32(255))
        return lambda: network(variables, images).block_until_ready()

    def training_run(self) -> Call:
        self.uses_device = False
        data = [f"--config.data.labelled={self.inputs}/train", f"--config.data.unlabelled={self.inputs}/unlabelled"]
        length = [f"--config.steps={run_steps()}", f"--config.log_every={log_every()}"]
        return command("-m", "sal360_jax", "train", "--config=vfnet", "--workdir={out}", *length, *data)

    def fine_tuning(self) -> Call:
        self.uses_device = False
        data = f"--config.data.labelled={self.inputs}/train"
        return command("-m", "sal360_jax", "train", "--config=dino360:finetune", "--workdir={out}", data)

    def evaluate(self) -> Call:
        self.uses_device = False
        return command("-m", "sal360_jax", "evaluate", f"{self.inputs}/scored", "--model=vfnet")

    def files_to_maps(self, model: str, folder: str) -> Call:
        self.uses_device = False
        return command("-m", "sal360_jax", "predict", f"{self.inputs}/{folder}", f"--model={model}", "--out={out}")

    def fixations(self) -> Call:
        self.uses_device = False
        return command("-m", "sal360_jax", "fixations", f"{self.inputs}/log.csv", "--out={out}")

    def e2c(self) -> Call:
        panorama = pixels(1024, 2048, 3)
        return lambda: np.asarray(sal360_jax.e2c(panorama, 512))

    def c2e(self) -> Call:
        faces = pixels(6, 512, 512, 3)
        return lambda: np.asarray(sal360_jax.c2e(faces, 1024))

    def evaluation(self) -> Call:
        truth, saliency = (sphere_density(degrees_to_points(FIXATIONS), (1024, 2048), sigma) for sigma in (2, 9))
        return lambda: sal360_jax.score(saliency, truth, FIXATIONS, "salient360-2018")

    def density(self) -> Call:
        return lambda: sphere_density(degrees_to_points(FIXATIONS), (1024, 2048), 2)
