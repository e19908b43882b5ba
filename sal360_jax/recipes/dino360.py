"""Dino360's training. The backbone is frozen, so its features are computed once, and a step runs only the read-out."""

import functools
import hashlib
import math
from collections.abc import Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import unflatten_dict
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray, UInt8
from ml_collections import ConfigDict

from sal360_jax.data_pipeline.errors import require
from sal360_jax.data_pipeline.pictures import read_picture
from sal360_jax.geometry.sphere import latitudes
from sal360_jax.inference import pretrained
from sal360_jax.models.architectures import PATCH, Dino360Architecture
from sal360_jax.models.dino360 import MAP_SHAPE, PHOTO_SHAPE, Dino360
from sal360_jax.ops import dispatch
from sal360_jax.ops.plain_convolution import Features
from sal360_jax.recipes import objectives
from sal360_jax.recipes.backbone import BackboneRecipe
from sal360_jax.recipes.examples import record_key
from sal360_jax.training.optimizer import Optimizer, gradients
from sal360_jax.training.recipe import (
    Batch,
    Clock,
    Extractor,
    Metrics,
    Phase,
    Record,
    Source,
    State,
    Weights,
    global_mean,
    named,
)

Tokens = Float[np.ndarray, "n c"]  # All features of one picture.
# The patches down and across at which each photograph is shown: few, since things look small in a panorama.
# The second view is mirrored.
_PHOTO_GRIDS = ((12, 16), (10, 13), (7, 9))
_FEATURES_VERSION = 1  # Part of the cached features' name. Raise it when they are computed in another way.


class Dino360Recipe(BackboneRecipe):
    architecture: Dino360Architecture
    scene_roles = ("labelled",)
    keeps_calibration = True

    def __init__(self, config: ConfigDict, roles: Collection[str]) -> None:
        super().__init__(config, roles)
        require(config.dropout < 1, "dropout must be below 1")
        self.own_loss = objectives.content_loss(config.loss) if config.get("loss") else None
        self.model = Dino360(self.architecture)
        self.optimizer = Optimizer("readout", config.optimizer, lambda name: pretrained.SCOPE not in name)

    def initial_state(self, key: PRNGKeyArray) -> State:
        weights = named("model", self.model.init(key, jnp.zeros((1, PATCH, PATCH, 3)), method="photo_maps"))
        return State(weights, self.optimizer.init(weights))

    def phases(self) -> list[Phase]:
        panoramas = Source((self.architecture.height, 2 * self.architecture.height))
        return [
            Phase(name, {role: source}, self.step)
            for name, role, source in [("pretrain", "pretrain", Source(PHOTO_SHAPE)), ("train", "labelled", panoramas)]
            if role in self.roles
        ]

    def extractor(self, role: str, weights: Weights) -> Extractor:
        backbone = {name: x for name, x in sorted(weights.items()) if pretrained.SCOPE in name}
        views = _PHOTO_GRIDS if role == "pretrain" else self.architecture.scales
        digest = hashlib.sha256(repr([self.architecture.blocks, views, self.dtype]).encode())
        for values in backbone.values():
            digest.update(np.asarray(values).tobytes())
        variables, forms = jax.device_put(unflatten_dict(backbone, sep=".")["model"]), dispatch.current()
        encode = functools.partial(_encode, self.architecture, self.dtype, variables)

        def of_photo(image: UInt8[np.ndarray, "h w 3"], random: np.random.Generator) -> list[np.ndarray]:
            # A transformer's features tell where a patch lies, and the read-out would learn to prefer the middle of
            # every window. So the backbone sees the photograph rolled round its edges, and the features roll back.
            parts = []
            for index, grid in enumerate(_PHOTO_GRIDS):
                shift = random.integers(grid)
                pixels = read_picture(image[:, ::-1] if index == 1 else image, (grid[0] * PATCH, grid[1] * PATCH))
                features = encode(np.roll(pixels, PATCH * shift, (0, 1)), "photo_features")
                parts.append(np.roll(np.asarray(features), -shift, (1, 2)))
            return parts

        def of_panorama(image: UInt8[np.ndarray, "h w 3"], _: np.random.Generator) -> list[np.ndarray]:
            return [x for view in (image, image[:, ::-1]) for x in encode(view, "features")]

        def extract(image: UInt8[np.ndarray, "h w 3"], random: np.random.Generator) -> Tokens:
            with dispatch.using(forms):  # It runs in other threads.
                parts = (of_photo if role == "pretrain" else of_panorama)(image, random)
            return np.concatenate([np.asarray(x, np.float16).reshape(-1, x.shape[-1]) for x in parts])

        return Extractor(f"dino360-{role}-{digest.hexdigest()[:16]}-{_FEATURES_VERSION}", extract)

    def step(self, state: State, batch: Batch, clock: Clock) -> tuple[State, Metrics]:
        ((role, records),) = batch.items()

        def loss(weights: Weights) -> tuple[Array, Metrics]:
            model = self.model.bind(unflatten_dict(weights, sep=".")["model"])
            mean = global_mean((self._photo_loss if role == "pretrain" else self._panorama_loss)(model, records))
            return mean, {"loss": mean}

        found, metrics = gradients(loss, state.weights, self.optimizer)
        return self.optimizer.update(state, found, clock), metrics

    def _photo_loss(self, model: Dino360, records: Record) -> Float[Array, "b"]:
        losses = []
        for index, features in enumerate(self._features(records, [(1, *grid) for grid in _PHOTO_GRIDS])):
            maps = jax.nn.softmax(model.photo_logits(features), axis=(1, 2))
            truth, fixated = _labels(records, maps.shape[1:], wrap=False)
            maps = maps[..., ::-1] if index == 1 else maps
            losses.append(self.own_loss(maps, truth, fixated) if self.own_loss else objectives.kld(maps, truth))
        return sum(losses) / len(losses)  # type: ignore[return-value]

    def _panorama_loss(self, model: Dino360, records: Record) -> Float[Array, "b"]:
        """KLD − CC, by area, of the panorama and its mirror image."""
        grids = [(s.windows, s.rows // PATCH, s.width // s.windows // PATCH + 2) for s in self.architecture.scales]
        features = self._features(records, 2 * grids)
        maps = jnp.stack(
            [model.from_features(features[: len(grids)]), model.from_features(features[len(grids) :])[..., ::-1]]
        )
        maps = self.calibration.apply(maps, MAP_SHAPE) if self.calibration else maps
        truth, fixated = _labels(records, MAP_SHAPE, wrap=True)
        if self.own_loss:
            return self.own_loss(maps, truth, fixated).mean(axis=0)
        area = np.cos(latitudes(MAP_SHAPE[0])).astype(np.float32)[:, None]
        return (objectives.kld(maps * area, truth * area) - objectives.cc(maps, truth, area)).mean(axis=0)

    def _features(self, records: Record, grids: Sequence[tuple[int, int, int]]) -> list[Features]:
        """Splits the tokens into (windows, rows, columns), with some channels of each picture dropped."""
        tokens, keep = records["features"].astype(self.dtype), 1 - self.config.dropout
        kept = jax.vmap(lambda record: jax.random.bernoulli(record_key(record), keep, (1, tokens.shape[-1])))(records)
        parts = jnp.split(tokens * (kept / keep).astype(self.dtype), np.cumsum([*map(math.prod, grids)])[:-1], axis=1)
        return [x.reshape(-1, *grid[1:], x.shape[-1]) for x, grid in zip(parts, grids, strict=True)]


@functools.partial(dispatch.jit, static_argnums=(0, 1, 4))
def _encode(
    architecture: Dino360Architecture, dtype: DTypeLike, variables: Any, pixels: UInt8[Array, "h w 3"], method: str
) -> Any:
    return Dino360(architecture).apply(variables, (pixels[None] / 255).astype(dtype), method=method)


def _labels(records: Record, shape: tuple[int, ...], *, wrap: bool) -> tuple[Array, Array]:
    fixated = jax.vmap(lambda points: objectives.fixation_map(points, (shape[0], shape[1]), wrap=wrap))(
        records["fixations"]
    )
    return jax.image.resize(records["density"], fixated.shape, "linear"), fixated
