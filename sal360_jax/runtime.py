"""JAX settings that training and prediction share."""

import os

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from data_pipeline.files import cache_directory


def configure_jax() -> None:
    """Turns on the compilation cache and CUDA graphs, leaving alone whatever the user has set."""
    if jax.config.jax_compilation_cache_dir is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_directory() / "xla"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    flags = os.environ.get("XLA_FLAGS", "")
    # XLA leaves convolutions out of CUDA graphs, and aborts on a flag that it does not know: hence the version.
    if jax.__version__.startswith("0.11.") and "xla_gpu_enable_command_buffer" not in flags:
        os.environ["XLA_FLAGS"] = f"{flags} --xla_gpu_enable_command_buffer=+CONVOLUTION".strip()


def compute_dtype(precision: str = "auto") -> DTypeLike:
    """The type of activations. Weights, statistics and losses are always float32."""
    if precision == "auto":
        return jnp.float32 if jax.default_backend() == "cpu" else jnp.bfloat16
    return jnp.dtype(precision).type
