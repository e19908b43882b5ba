"""Predicts through ONNX Runtime, which starts in a moment where JAX would compile for many seconds.

The package holds a graph, without weights, for some architectures. `make graphs` derives those from the Flax modules.
"""

import functools
import gzip
import hashlib
import importlib.util
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, UInt8

from sal360_jax import registry
from sal360_jax.data_pipeline.pictures import Picture
from sal360_jax.data_pipeline.threads import WORKERS, require_own_process
from sal360_jax.inference.model_file import SavedModel
from sal360_jax.inference.predictor import Map, Predictor, PureFunction

_PACKAGE = Path(__file__).parents[2]
GRAPHS = _PACKAGE / "inference" / "graphs"
_SOURCES = ("models", "ops", "geometry", "inference/backends", "inference/onnx")
_BEFORE_AN_ACCELERATOR = 32  # An estimate of the panoramas that a CPU maps while a GPU would compile.


def runtime() -> Any:
    """The library, without the reports on its use that it would send to its makers."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return importlib.import_module("onnxruntime")


def open_session(graph: bytes, options: Any = None) -> Any:
    # These would copy every kernel of VFNet twice. That takes longer than a map, and gains little.
    unwanted = ["ConvMulFusion", "ConvAddFusion"]
    return runtime().InferenceSession(graph, options, ["CPUExecutionProvider"], disabled_optimizers=unwanted)


def origin(model: SavedModel) -> str:
    """A hash of all that a graph is derived from. Whoever edits a network therefore never gets its old graph."""
    files = [path for folder in _SOURCES for path in (_PACKAGE / folder).rglob("[!.]*.py")]  # No editor's locks.
    texts = sorted(path.read_text("utf-8") for path in files)
    architecture, shapes = model.architecture, sorted((name, x.shape) for name, x in model.weights.items())
    entries = [registry.network(architecture.network), registry.BACKBONES.get(getattr(architecture, "backbone", ""))]
    return hashlib.sha256(repr([architecture, shapes, entries, texts]).encode()).hexdigest()


def shipped_graph(model: SavedModel) -> Path | None:
    network, origins = model.architecture.network, json.loads((GRAPHS / "origins.json").read_bytes())
    return GRAPHS / f"{network}.onnx.gz" if network in origins and origins[network] == origin(model) else None


def in_onnx_order(weight: Any) -> Any:
    """Published kernels are stored so, and then need no copy."""
    return weight.transpose(3, 2, 0, 1) if weight.ndim == 4 else weight


def _has_accelerator() -> bool:
    """Told by JAX's plug-ins, since JAX itself takes seconds to answer."""
    return os.environ.get("JAX_PLATFORMS") != "cpu" and any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))


def is_jax_wanted() -> bool:
    """It is in reference mode, and once the Flax modules are imported, and perhaps patched."""
    dispatch = sys.modules.get("sal360_jax.ops.dispatch")
    is_plain = dispatch.current().plain if dispatch else os.environ.get("SAL360_REFERENCE", "0") not in ("", "0")
    return is_plain or "sal360_jax.models.layers" in sys.modules


class OnnxPredictor(Predictor):
    """Hands over to the Flax predictor for all but panoramas, and for those too once compiling would pay."""

    batch_size = WORKERS  # The Flax predictors gain from that.

    def __init__(self, model: SavedModel, graph: Path, make_flax: Callable[[], Predictor]) -> None:
        require_own_process()
        self.architecture, self.height = model.architecture, model.architecture.height
        self.trained_on, self.seen_pictures = model.trained_on, model.seen_pictures
        self.calibration = model.calibration
        self._weights, self._graph, self._make_flax = model.weights, graph, make_flax
        on_cpu = registry.network(model.architecture.network).compiles_after
        self._until_compiling = _BEFORE_AN_ACCELERATOR if _has_accelerator() else on_cpu
        self._session: Any = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy opens a session of its own."""
        return vars(self) | {"_session": None}

    @functools.cached_property
    def flax(self) -> Predictor:
        return self._make_flax()

    def expect(self, count: int) -> None:
        if count > self._until_compiling:
            self._until_compiling, self.batch_size = 0, self.flax.batch_size

    def run(self, pixels: UInt8[np.ndarray, "b h w 3"]) -> Float[np.ndarray, "b rows columns"]:
        require_own_process()
        self._until_compiling -= len(pixels)
        if self._until_compiling < 0 or is_jax_wanted():
            self._session = None
            size = self.flax.batch_size  # It would compile anew for a larger batch.
            return np.concatenate([self.flax.run(part) for part in np.split(pixels, range(size, len(pixels), size))])
        session = self._session = self._session or self._open()
        return np.concatenate([session.run(None, {"pixels": one[None]})[0] for one in pixels])

    def pure(self) -> tuple[PureFunction, Any]:
        return self.flax.pure()

    def predict_flat(self, picture: Picture) -> Map:
        return self.flax.predict_flat(picture)

    def _open(self) -> Any:
        onnxruntime = runtime()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = WORKERS, 3
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Decoding needs the cores too.
        arrays = [np.ascontiguousarray(in_onnx_order(weight)) for weight in self._weights.values()]
        values = list(map(onnxruntime.OrtValue.ortvalue_from_numpy, arrays))  # The session copies these.
        options.add_external_initializers(list(self._weights), values)
        return open_session(gzip.decompress(self._graph.read_bytes()), options)
