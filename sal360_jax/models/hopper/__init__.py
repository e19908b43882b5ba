"""MRGAN360's generator on Pallas kernels for NVIDIA's Hopper GPUs (H100 and H200)."""

import os

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from sal360_jax.models.architectures import MRGANArchitecture


def suits(architecture: MRGANArchitecture, dtype: DTypeLike) -> bool:
    """Whether to run this generator on the kernels."""
    if os.environ.get("SAL360_HOPPER_KERNELS") == "0":
        return False
    is_hopper = getattr(jax.local_devices()[0], "compute_capability", "") == "9.0"
    fits = architecture.cell == "gru" and architecture.channels <= 32 and dtype == jnp.bfloat16
    return is_hopper and fits and (0, 11, 2) <= jax.__version_info__ < (0, 13)  # Pallas is experimental.
