"""A model as one file that runs without this package, and the graphs without weights that the package holds."""

import gzip
import json
import tempfile
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx
from flax.traverse_util import unflatten_dict
from jaxtyping import Array, Float, UInt8

from sal360_jax.data_pipeline.errors import InputError, require
from sal360_jax.data_pipeline.pictures import read_picture
from sal360_jax.inference.backends import onnx_backend
from sal360_jax.inference.backends.flax_backend import FlaxPredictor
from sal360_jax.inference.loading import flax_predictor
from sal360_jax.inference.model_file import SavedModel, read_model
from sal360_jax.inference.onnx.translation import to_onnx
from sal360_jax.inference.predictor import Predictor
from sal360_jax.ops import dispatch

# The same file whichever machine writes it. The plain forms, one view at a time, suit any device that runs it.
_PORTABLE = dispatch.Forms("cpu", plain=True)


def export_jax(predictor: FlaxPredictor) -> bytes:
    """From a uint8 panorama of the network's input size to a map with its peak at 1. The weights are included."""

    def predict(pixels: UInt8[Array, "h w 3"]) -> Float[Array, "rows columns"]:
        saliency = predictor.calibrated_maps(predictor.variables, pixels[None])[0]
        return saliency / saliency.max()

    with dispatch.using(_PORTABLE), jax.default_matmul_precision("float32"):
        exported = jax.export.export(jax.jit(predict), platforms=["cpu", "cuda", "tpu"])(_panoramas(predictor))
    return bytes(exported.serialize())


def export_onnx(predictor: Predictor) -> bytes:
    """From any number of uint8 panoramas of the network's input size to what `predict` gives at that size."""
    apply, variables = predictor.pure()
    pixels = _panoramas(predictor, *jax.export.symbolic_shape("N"))
    with dispatch.using(_PORTABLE):
        graph = to_onnx(jax.vmap(lambda one: apply(variables, one[None] / 255)[0]), {"pixels": pixels}, "saliency")
    return _simplified(graph).SerializeToString()


def require_agreement(predictor: Predictor, exported: bytes) -> None:
    """Tries the file on one picture, since a network of the user's may meet a weak spot of the translation."""
    noise = np.random.default_rng(0).integers(0, 256, (12, 24, 3), np.uint8)
    pixels = read_picture(noise, predictor.input_size[::-1])
    found = onnx_backend.open_session(exported).run(None, {"pixels": pixels[None]})[0][0]
    error = np.abs(found - predictor.predict(pixels, size="input", projection="equirectangular")).max()
    require(error <= 1e-3, f"as ONNX, this model's map would be wrong by {error:.2g} of its peak; export it as .jax")


def weightless_graph(model: SavedModel) -> bytes:
    """`run` on one panorama, for `OnnxPredictor`."""
    predictor = flax_predictor(model, precision="float32")

    def maps(pixels: UInt8[Array, "1 h w 3"], *weights: Array) -> Float[Array, "1 rows columns"]:
        own = [weight.transpose(2, 3, 1, 0) if weight.ndim == 4 else weight for weight in weights]
        return predictor.maps(unflatten_dict(dict(zip(given, own, strict=True)), sep="."), pixels)

    given = {name: onnx_backend.in_onnx_order(weight) for name, weight in sorted(model.weights.items())}
    with dispatch.using(_PORTABLE):
        graph = _simplified(to_onnx(maps, {"pixels": _panoramas(predictor, 1)} | given, "raw"))
    del graph.graph.input[1:]
    for name, weight in given.items():  # As constants that are yet to come, so that the runtime can prepare them.
        outside = {"data_location": onnx.TensorProto.EXTERNAL, "external_data": [{"key": "location", "value": "-"}]}
        graph.graph.initializer.add(name=name, dims=weight.shape, data_type=onnx.TensorProto.FLOAT, **outside)
    return graph.SerializeToString()


def write_shipped_graphs() -> None:
    """MRGAN360 has none, since one of its maps takes longer than compiling it."""
    origins = {}
    for name in ("dino360", "vfnet"):
        model = read_model(name)
        (onnx_backend.GRAPHS / f"{name}.onnx.gz").write_bytes(gzip.compress(weightless_graph(model), mtime=0))
        origins[name] = onnx_backend.origin(model)
    (onnx_backend.GRAPHS / "origins.json").write_text(json.dumps(origins, indent=2) + "\n")


def _panoramas(predictor: Predictor, *count: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((*count, predictor.height, 2 * predictor.height, 3), jnp.uint8)


def _simplified(graph: onnx.ModelProto) -> onnx.ModelProto:
    """Works out the constants and cancels transposes. At this level, the runtime writes standard operations alone."""
    onnxruntime = onnx_backend.runtime()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.log_severity_level = 4
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = f"{folder}/graph.onnx"
        try:
            onnx_backend.open_session(graph.SerializeToString(), options)
        except Exception as error:  # The runtime's errors share no base class.
            raise InputError(f"ONNX Runtime cannot run this model ({error}); export it as .jax") from None
        simple = onnx.load(options.optimized_model_filepath)
    graph.graph.CopyFrom(simple.graph)
    graph.graph.ClearField("value_info")
    return graph


if __name__ == "__main__":
    write_shipped_graphs()
