"""The forms of convolution that XLA runs fastest on a CPU."""

import jax
import jax.numpy as jnp
import numpy as np

from sal360_jax.ops.conv3x3 import kernel_gradient, trimmed_conv, with_kernel_gradient
from sal360_jax.ops.cpu import row_winograd, winograd
from sal360_jax.ops.cpu.rgb import rgb_conv
from sal360_jax.ops.plain_convolution import Features, Kernel, plain_conv


def cpu_conv(x: Features, kernel: Kernel, stride: int, dilation: int, wrap: bool) -> Features:
    if len(kernel) == 1:  # With a single axis of pixels, the weight gradient needs no transposed copy.
        x = x[:, ::stride, ::stride]
        return (jax.lax.collapse(x, 0, 3) @ kernel[0, 0]).reshape(*x.shape[:3], -1)
    x = _stored(x)
    if kernel.ndim == 3:
        return _stored(winograd.winograd_conv(x, kernel, wrap=wrap))
    if x.shape[-1] == 3 and dilation == 1 and x.dtype == jnp.float32:
        return _stored(rgb_conv(x, kernel, stride, wrap))
    if len(kernel) == 3 and stride == 1:
        return _stored(_conv_3x3(x, kernel, dilation, wrap))
    return _stored(plain_conv(x, kernel, stride, dilation, wrap))


def _stored(x: Features) -> Features:
    """The identity. It stops XLA from recomputing `x`, or its gradient, in every pass that reads it."""
    if x.shape[2] < 2:
        return x
    # XLA may drop an `optimization_barrier` before it fuses, but runs a scatter on its own, and in place.
    return jnp.asarray(x).at[0, 0, np.array([0, -1])].multiply(1, unique_indices=True)


def suits_winograd(x: Features, kernel: Kernel | jax.ShapeDtypeStruct, *, stride: int = 1, dilation: int = 1) -> bool:
    """Whether `cpu_conv` is faster with `winograd.transform_kernel(kernel)`. Few channels do not repay it."""
    fits = (kernel.shape[0], stride, dilation) == (3, 1, 1) and not any(side % winograd.TILE for side in x.shape[1:3])
    return fits and min(kernel.shape[2:]) >= 128 and x.dtype == jnp.float32


def _repays_transforming_the_kernel(x: Features, kernel: Kernel, dilation: int) -> bool:
    return suits_winograd(x, kernel, dilation=dilation) and x.size // x.shape[-1] > 512


def suits_row_winograd(x: Features, kernel: Kernel, dilation: int) -> bool:
    """Not for small maps, thin layers, or a dilation whose tiles would be over a quarter padding."""
    batch, height, width, _ = x.shape
    padded = (height + -height % (row_winograd.TILE * dilation)) * (width + dilation)
    repays = batch * height * width >= 2048 and min(kernel.shape[2:]) > 16 and 0.75 * padded <= height * width
    return repays and x.dtype == jnp.float32


def _forward(x: Features, kernel: Kernel, dilation: int, wrap: bool) -> Features:
    if _repays_transforming_the_kernel(x, kernel, dilation):
        return winograd.winograd_conv(x, winograd.transform_kernel(kernel), wrap=wrap)
    if suits_row_winograd(x, kernel, dilation):
        return row_winograd.row_winograd_conv(x, kernel, dilation, wrap)
    return trimmed_conv(x, kernel, dilation, wrap)


def _kernel_gradient(gradient: Features, x: Features, kernel: Kernel, dilation: int, wrap: bool) -> Kernel:
    if _repays_transforming_the_kernel(x, kernel, dilation):
        return jax.vjp(lambda weights: _forward(x, weights, dilation, wrap), kernel)[1](gradient)[0]
    of_kernel = row_winograd.kernel_gradient if suits_row_winograd(x, kernel, dilation) else kernel_gradient
    return of_kernel(x, gradient, dilation, wrap)


_conv_3x3 = with_kernel_gradient(_forward, _kernel_gradient)
