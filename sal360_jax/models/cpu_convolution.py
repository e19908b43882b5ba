"""The forms of convolution that XLA runs fastest on a CPU."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from sal360_jax.models import row_winograd, winograd
from sal360_jax.models.plain_convolution import (
    Features,
    Kernel,
    convolve,
    kernel_gradient,
    mirrored,
    pad_axis,
    plain_conv,
    with_gradient,
)


def cpu_conv(x: Features, kernel: Kernel, stride: int, dilation: int, wrap: bool) -> Features:
    if len(kernel) == 1:  # With a single axis of pixels, the weight gradient needs no transposed copy.
        x = x[:, ::stride, ::stride]
        return (jax.lax.collapse(x, 0, 3) @ kernel[0, 0]).reshape(*x.shape[:3], -1)
    x = _stored(x)
    if kernel.ndim == 3:
        return _stored(winograd.winograd_conv(x, kernel, wrap=wrap))
    if len(kernel) == 3 and stride == 1:
        return _stored(_conv_3x3(x, kernel, dilation, wrap))
    if stride > 1 and dilation == 1 and x.shape[-1] <= 64 and x.dtype == jnp.float32:
        return _stored(_strided_conv(x, kernel, stride, wrap))
    return _stored(plain_conv(x, kernel, stride, dilation, wrap))


def _stored(x: Features) -> Features:
    """The identity. It stops XLA from recomputing `x`, or its gradient, in every pass that reads it."""
    if x.shape[2] < 2:
        return x
    # JAX 0.10 drops an `optimization_barrier` before it fuses, but runs a scatter on its own, and in place.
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


def _grey_conv(x: Features, kernel: Kernel) -> Features:
    """Reads the channels as columns of a grey picture. For RGB, this is up to nine times faster."""
    batch, height, _, channels = x.shape
    picture, wide_kernel = x.reshape(batch, height, -1, 1), kernel.reshape(3, 3 * channels, 1, -1)
    return convolve(picture, wide_kernel, (1, channels), [(1, 1), (channels, channels)])


def _forward(x: Features, kernel: Kernel, dilation: int, wrap: bool) -> Features:
    if _repays_transforming_the_kernel(x, kernel, dilation):
        return winograd.winograd_conv(x, winograd.transform_kernel(kernel), wrap=wrap)
    if suits_row_winograd(x, kernel, dilation):
        return row_winograd.row_winograd_conv(x, kernel, dilation, wrap)
    if x.shape[-1] == 3 and dilation == 1 and not wrap:
        return _grey_conv(x, kernel)
    return plain_conv(x, kernel, 1, dilation, wrap)


def _backward(gradient: Features, x: Features, kernel: Kernel, dilation: int, wrap: bool) -> tuple[Features, Kernel]:
    input_gradient = _forward(gradient, mirrored(kernel), dilation, wrap)
    if _repays_transforming_the_kernel(x, kernel, dilation):
        return input_gradient, jax.vjp(lambda weights: _forward(x, weights, dilation, wrap), kernel)[1](gradient)[0]
    if x.shape[-1] == 3 and dilation == 1 and x.dtype == jnp.float32:
        return input_gradient, _grey_kernel_gradient(x, gradient, 3, 1, wrap)
    of_kernel = row_winograd.kernel_gradient if suits_row_winograd(x, kernel, dilation) else kernel_gradient
    return input_gradient, of_kernel(x, gradient, dilation, wrap)


def _grey_kernel_gradient(x: Features, gradient: Features, size: int, stride: int, wrap: bool) -> Kernel:
    """XLA's own weight gradient transposes the whole batch. One grey picture at a time stays in the cache."""
    channels = x.shape[-1]
    height, width = (stride * (side - 1) + size for side in gradient.shape[1:3])

    def of_one(pair: tuple[Float[Array, "h w c"], Float[Array, "rows columns o"]]) -> Float[Array, "1 k k*c o"]:
        padded = pad_axis(pad_axis(pair[0][None], 1, size // 2), 2, size // 2, wrap=wrap)
        picture, steps = padded[:, :height, :width].reshape(1, height, -1, 1), (stride, stride * channels)
        return convolve(picture, pair[1][:, :, None], (1, 1), "VALID", rhs_dilation=steps)

    return jax.lax.map(of_one, (x, gradient)).sum(axis=0).reshape(size, size, channels, -1)


def _strided_backward(
    gradient: Features, x: Features, kernel: Kernel, stride: int, wrap: bool
) -> tuple[Features, Kernel]:
    (input_gradient,) = jax.vjp(lambda x: plain_conv(x, kernel, stride, 1, wrap), x)[1](gradient)
    return input_gradient, _grey_kernel_gradient(x, gradient, len(kernel), stride, wrap)


_conv_3x3 = with_gradient(_forward, _backward)
_strided_conv = with_gradient(lambda x, kernel, stride, wrap: plain_conv(x, kernel, stride, 1, wrap), _strided_backward)
