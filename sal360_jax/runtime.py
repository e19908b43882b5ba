"""JAX settings that training and prediction share."""

import contextlib
import gc
import os
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from data_pipeline.files import cache_directory

# XLA aborts on a flag that it does not know, so each names the versions of JAX that take it.
_XLA_FLAGS = [
    # Otherwise convolutions are left out of CUDA graphs.
    ([(0, 11), (0, 12)], "xla_gpu_enable_command_buffer", "+CONVOLUTION"),
    # This library's fused reductions, which BatchNorm needs, are 60 times slower than XLA's own.
    ([(0, 10), (0, 11)], "xla_cpu_experimental_ynn_fusion_type", "-reduce"),
]


def configure_jax() -> None:
    """Turns on the compilation cache and the flags above, leaving alone whatever the user has set."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_directory() / "xla"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    for versions, name, value in _XLA_FLAGS:
        flags = os.environ.get("XLA_FLAGS", "")
        if jax.__version_info__[:2] in versions and name not in flags:
            os.environ["XLA_FLAGS"] = f"{flags} --{name}={value}".strip()


def compute_dtype(precision: str = "auto") -> DTypeLike:
    """The type of activations. Weights, statistics and losses are always float32."""
    if precision == "auto":
        return jnp.float32 if jax.default_backend() == "cpu" else jnp.bfloat16
    return jnp.dtype(precision).type


@contextlib.contextmanager
def pausing_garbage_collection() -> Iterator[None]:
    """Tracing makes millions of objects that live on, and going through them takes a third of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
