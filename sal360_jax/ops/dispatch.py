"""Chooses the forms in which ops run. No other module asks what kind of device there is."""

import contextlib
import dataclasses
import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from sal360_jax.data_pipeline.errors import remark

_TRIED_VERSIONS = [(0, 11, 2)]  # Of JAX, under which the Hopper kernels have run. Its interface for them is unstable.


@dataclasses.dataclass(frozen=True)
class Forms:
    device: str  # "cpu", "gpu" or "tpu". It also decides the precision, and how much of a batch goes at once.
    plain: bool = False  # Reference mode.
    hopper: bool = False  # Whether the Pallas kernels may run.

    @property
    def tuned_for(self) -> str | None:
        """The device whose faster forms run, if any do."""
        return None if self.plain else self.device

    def __str__(self) -> str:
        if self.plain:
            return "reference mode"
        return f"{self.device.upper()} forms" + ", with Hopper kernels where they fit" * self.hopper


# `jit` knows of this context, and traces again when its value changes. Each thread has its own value.
_chosen = jax.make_user_context(default_value=None)


def current() -> Forms:
    if _chosen.value is not None:
        return _chosen.value
    if os.environ.get("SAL360_REFERENCE", "0") not in ("", "0"):
        return Forms(jax.default_backend(), plain=True)
    return Forms(jax.default_backend(), hopper=_runs_hopper_kernels())


def _runs_hopper_kernels() -> bool:
    capability, choice = (
        getattr(jax.local_devices()[0], "compute_capability", ""),
        os.environ.get("SAL360_HOPPER_KERNELS"),
    )
    version, is_hopper = jax.__version_info__[:3], capability == "9.0" and choice != "0"
    if is_hopper and version not in _TRIED_VERSIONS and choice != "1":
        remark(
            f"MRGAN360's fast kernels are off, since they have not been tried under JAX {jax.__version__}. "
            "Install JAX 0.11.2, or set SAL360_HOPPER_KERNELS=1 to try them."
        )
        return False
    return is_hopper


def using(forms: Forms) -> contextlib.AbstractContextManager[Any]:
    """Any device can run any forms but the Hopper kernels, though only its own are fast."""
    return _chosen(forms)


def reference_mode() -> contextlib.AbstractContextManager[Any]:
    """Within this context, as with SAL360_REFERENCE=1, every op runs in its plain form."""
    return using(Forms(current().device, plain=True))


def compute_dtype(precision: str = "auto") -> DTypeLike:
    """The type of activations. Weights, statistics and losses are always float32."""
    if precision == "auto":
        return jnp.float32 if current().device == "cpu" else jnp.bfloat16
    return jnp.dtype(precision).type


_COMPILER_OPTIONS = {
    # XLA's own list leaves convolutions out of CUDA graphs.
    "xla_gpu_enable_command_buffer": (
        "CONDITIONAL,CONVOLUTION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,DYNAMIC_SLICE_FUSION,FUSION"
    ),
    # Its list here adds this library's reductions, which BatchNorm needs, and which are slower than XLA's.
    "xla_cpu_experimental_ynn_fusion_type": (
        "LIBRARY_FUSION_TYPE_INDIVIDUAL_CONVOLUTION,LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
    ),
}
_TAKES_OPTIONS = jax.__version_info__ < (0, 13)  # XLA refuses an option that it no longer knows.


def jit(function: Callable[..., Any], **options: Any) -> jax.stages.Wrapped:
    """`jax.jit` with the options above, unless XLA_FLAGS sets them. JAX allows that only for an outermost function."""
    compiler_options = {
        name: value
        for name, value in _COMPILER_OPTIONS.items()
        if _TAKES_OPTIONS and name not in os.environ.get("XLA_FLAGS", "")
    }
    return jax.jit(function, compiler_options=compiler_options, **options)
