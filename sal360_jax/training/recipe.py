"""What the loop needs to know of a network: its first state, and the steps that train it."""

import abc
import dataclasses
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from flax.traverse_util import flatten_dict
from jaxtyping import Array, Float, PRNGKeyArray
from ml_collections import ConfigDict

from sal360_jax.inference.calibration import Calibration
from sal360_jax.models.architectures import Architecture, make_architecture
from sal360_jax.ops import dispatch

AXIS = "batch"  # The device axis. Steps are per-device functions, for `pmap` or `shard_map` with check_vma=False.
MODEL = "model."  # Begins the names of the weights that prediction needs.

Weights = dict[str, Array]  # Flax's variables, named like "model.params.head.logit0.kernel".
Metrics = dict[str, Float[Array, ""]]
Record = dict[str, Array]  # One example: see `data_pipeline.prepared` and `data_pipeline.loader`.
Batch = dict[str, Record]  # By the data's role: labelled, unlabelled or pretrain.


class State(NamedTuple):
    weights: Weights
    optimizers: dict[str, Any]

    def model_weights(self) -> dict[str, Any]:
        """What prediction needs, under the names that a model file uses."""
        return {name.removeprefix(MODEL): x for name, x in self.weights.items() if name.startswith(MODEL)}


class Clock(NamedTuple):
    """Where a step is in its phase. These are arguments, so that runs of any length share their compiled code."""

    step: Float[Array, ""]
    steps: Float[Array, ""]


class Source(NamedTuple):
    """How a phase wants one dataset: see `data_pipeline.loader.Stream`."""

    shape: tuple[int, int]
    views: int = 1
    group: int = 1


class Extractor(NamedTuple):
    """Work on each image that no step changes, and so is done once. Records then have `features`, and no `image`."""

    name: str  # Must differ whenever `function` would give something else.
    function: Callable[[np.ndarray, np.random.Generator], np.ndarray]  # The random numbers depend on the image alone.


@dataclasses.dataclass(frozen=True)
class Phase:
    name: str
    sources: dict[str, Source]
    step: Callable[[State, Batch, Clock], tuple[State, Metrics]]


class Recipe(abc.ABC):
    architecture: Architecture
    # The roles that rendered scenes fill when no data is given.
    scene_roles: tuple[str, ...]
    # The splits that `data.labelled` and `data.validation` mean, where a dataset has them.
    training_splits: tuple[str, ...] = ("train",)
    validation_splits: tuple[str, ...] = ("val",)
    # Whether its loss is taken after the calibration of `init_from`, which then stays with the model.
    keeps_calibration = False
    calibration: Calibration | None = None

    def __init__(self, config: ConfigDict, roles: Collection[str]) -> None:
        """`roles` are the kinds of data that the run has."""
        self.config = config
        self.roles = roles
        self.architecture = make_architecture(config.network, config.model.to_dict())
        self.dtype = dispatch.compute_dtype(config.precision)

    @abc.abstractmethod
    def initial_state(self, key: PRNGKeyArray) -> State: ...

    @abc.abstractmethod
    def phases(self) -> list[Phase]:
        """One, or a phase of pre-training and one more."""

    def pretrained_weights(self, shapes: Mapping[str, jax.ShapeDtypeStruct]) -> dict[str, np.ndarray]:
        """What replaces random weights in a run that has no `init_from`. `shapes` are those of the model's."""
        return {}

    def check_start(self, weights: Mapping[str, np.ndarray], overridden: Collection[str]) -> None:  # noqa: B027
        """Refuses settings that the weights of `init_from` would silently undo."""

    def extractor(self, role: str, weights: Weights) -> Extractor | None:
        return None

    def idle_settings(self) -> tuple[str, ...]:
        """How the names of the settings begin that have no effect on this run."""
        return ()


def named(prefix: str, variables: Any) -> Weights:
    return flatten_dict({prefix: variables}, sep=".")


def global_mean(values: Float[Array, "b"]) -> Float[Array, ""]:
    return jax.lax.pmean(values.mean(), AXIS)
