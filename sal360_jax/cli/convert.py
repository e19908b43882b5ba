"""sal360 convert"""

import argparse
import importlib.util
from pathlib import Path

from sal360_jax.data_pipeline.errors import require
from sal360_jax.data_pipeline.outputs import Outputs
from sal360_jax.inference.model_file import SavedModel, encode_model, read_model


def run(arguments: argparse.Namespace) -> None:
    target = arguments.target
    sources = [Path(arguments.source), Path(arguments.source, "model.safetensors")]
    outputs = Outputs("convert", overwrite=arguments.overwrite, inputs=sources)
    outputs.check(target, [".pt", ".safetensors"])
    model = read_either_format(arguments.source)
    if target.suffix.lower() == ".pt":
        require(not arguments.compact, "--compact applies to .safetensors files only")
        require_torch()
        from sal360_jax.torch_reference.conversion import encode_torch_file

        outputs.write(target, encode_torch_file(model))
    else:
        outputs.write(target, encode_model(model, compact=arguments.compact))
    print(f"Wrote {target} ({target.stat().st_size / 1e6:.1f} MB).")


def read_either_format(name: str) -> SavedModel:
    require(name != "equator", "the equator prior has no weights")
    if not name.lower().endswith((".pt", ".pth")):
        return read_model(name)
    require_torch()
    from sal360_jax.torch_reference.conversion import read_torch_file

    return read_torch_file(name)


def require_torch() -> None:
    require(importlib.util.find_spec("torch"), "this needs PyTorch: pip install torch")
