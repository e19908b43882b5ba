"""Convolution with PyTorch's padding, in the form that XLA runs fastest."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from sal360_jax.models import row_winograd, winograd

Features = Float[Array, "b h w c"]
Kernel = Float[Array, "k k c o"]


def conv(x: Features, kernel: Kernel, *, stride: int = 1, dilation: int = 1, wrap: bool = False) -> Features:
    """Pads with zeros, or across the left and right edges if `wrap`. Computes in the type of `x`."""
    kernel = kernel.astype(x.dtype)
    if len(kernel) == 1:
        return _pointwise(x[:, ::stride, ::stride], kernel[0, 0])
    x = _stored(x)
    if kernel.ndim == 3:
        return _stored(winograd.winograd_conv(x, kernel, wrap=wrap))
    if len(kernel) == 3 and stride == 1 and (dilation > 1 or _on_cpu()):
        return _stored(_conv_3x3(x, kernel, dilation, wrap))
    if stride > 1 and dilation == 1 and x.shape[-1] <= 64 and x.dtype == jnp.float32 and _on_cpu():
        return _stored(_strided_conv(x, kernel, stride, wrap))
    return _stored(plain_conv(x, kernel, stride=stride, dilation=dilation, wrap=wrap))


def _stored(x: Features) -> Features:
    """The identity. On a CPU, it stops XLA from recomputing `x`, or its gradient, in every pass that reads it."""
    if not _on_cpu() or x.shape[2] < 2:
        return x
    # JAX 0.10 drops an `optimization_barrier` before it fuses, but runs a scatter on its own, and in place.
    return jnp.asarray(x).at[0, 0, np.array([0, -1])].multiply(1, unique_indices=True)


def _on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def _pointwise(x: Features, matrix: Float[Array, "c o"]) -> Features:
    if not _on_cpu():
        return x @ matrix
    # With a single axis of pixels, the weight gradient needs no transposed copy.
    return (jax.lax.collapse(x, 0, 3) @ matrix).reshape(*x.shape[:3], -1)


def spatial_mean(x: Features) -> Float[Array, "b 1 1 c"]:
    if not _on_cpu():
        return x.mean(axis=(1, 2), keepdims=True)
    # Adding the rows by a matrix product is ten times faster than XLA's reduction.
    batch, height, width, channels = x.shape
    row = jnp.ones((batch, 1, height), x.dtype) @ jax.lax.collapse(x, 2)
    return row.reshape(batch, 1, width, channels).mean(axis=2, keepdims=True) / height


def suits_winograd(x: Features, kernel: Kernel, *, stride: int = 1, dilation: int = 1) -> bool:
    """Whether `conv` is faster with `winograd.transform_kernel(kernel)`. Few channels do not repay it."""
    fits = (len(kernel), stride, dilation) == (3, 1, 1) and not any(side % winograd.TILE for side in x.shape[1:3])
    return fits and min(kernel.shape[2:]) >= 128 and x.dtype == jnp.float32 and _on_cpu()


def _repays_transforming_the_kernel(x: Features, kernel: Kernel, dilation: int) -> bool:
    return suits_winograd(x, kernel, dilation=dilation) and x.size // x.shape[-1] > 512


def _suits_row_winograd(x: Features, kernel: Kernel, dilation: int) -> bool:
    """Not for small maps, thin layers, or a dilation whose tiles would be over a quarter padding."""
    batch, height, width, _ = x.shape
    padded = (height + -height % (winograd.TILE * dilation)) * (width + dilation)
    repays = batch * height * width >= 2048 and min(kernel.shape[2:]) > 16 and 0.75 * padded <= height * width
    return repays and x.dtype == jnp.float32 and _on_cpu()


def _grey_conv(x: Features, kernel: Kernel) -> Features:
    """Reads the channels as columns of a grey picture. For RGB on a CPU, this is up to nine times faster."""
    batch, height, _, channels = x.shape
    picture, wide_kernel = x.reshape(batch, height, -1, 1), kernel.reshape(3, 3 * channels, 1, -1)
    return row_winograd.convolve(picture, wide_kernel, (1, channels), [(1, 1), (channels, channels)])


def plain_conv(x: Features, kernel: Kernel, *, stride: int = 1, dilation: int = 1, wrap: bool = False) -> Features:
    rows, columns = (dilation * (size // 2) for size in kernel.shape[:2])
    if wrap:
        x, columns = pad_axis(x, 2, columns, wrap=True), 0
    return jax.lax.conv_general_dilated(
        x,
        kernel,
        window_strides=(stride, stride),
        padding=[(rows, rows), (columns, columns)],
        rhs_dilation=(dilation, dilation),
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )


def pad_axis(x: Features, axis: int, amount: int, *, wrap: bool = False) -> Features:
    widths = [(amount, amount) if index == axis else (0, 0) for index in range(x.ndim)]
    return jnp.pad(x, widths, mode="wrap" if wrap else "constant")


def _forward(x: Features, kernel: Kernel, dilation: int, wrap: bool) -> Features:
    if _repays_transforming_the_kernel(x, kernel, dilation):
        return winograd.winograd_conv(x, winograd.transform_kernel(kernel), wrap=wrap)
    if _suits_row_winograd(x, kernel, dilation):
        return row_winograd.row_winograd_conv(x, kernel, dilation, wrap)
    if x.shape[-1] == 3 and dilation == 1 and not wrap and _on_cpu():
        return _grey_conv(x, kernel)
    # Taps that fall wholly on the padding add nothing.
    if dilation >= x.shape[1]:
        kernel = kernel[1:2]
    if dilation >= x.shape[2] and not wrap:
        kernel = kernel[:, 1:2]
    return plain_conv(x, kernel, dilation=dilation, wrap=wrap)


def _shifted_copies(x: Features, axis: int, dilation: int, *, wrap: bool = False) -> Float[Array, "pixels 3*c"]:
    padded = pad_axis(x, axis, dilation, wrap=wrap)
    copies = [
        jax.lax.slice_in_dim(padded, tap * dilation, tap * dilation + x.shape[axis], axis=axis) for tap in range(3)
    ]
    return jnp.concatenate(copies, axis=-1).reshape(-1, 3 * x.shape[-1])


def _backward(dilation: int, wrap: bool, saved: tuple[Features, Kernel], gradient: Features) -> tuple[Features, Kernel]:
    x, kernel = saved
    input_gradient = _forward(gradient, kernel[::-1, ::-1].swapaxes(2, 3), dilation, wrap)
    if _repays_transforming_the_kernel(x, kernel, dilation):
        return input_gradient, jax.vjp(lambda weights: _forward(x, weights, dilation, wrap), kernel)[1](gradient)[0]
    if _suits_row_winograd(x, kernel, dilation):
        return input_gradient, row_winograd.kernel_gradient(x, gradient, dilation, wrap)
    # XLA's own weight gradient is several times slower than the forward pass on CPU, and far slower on GPU when
    # dilated. Three sideways shifts of the input against three vertical shifts of the gradient give all nine taps
    # in one matrix product.
    taps = _shifted_copies(x, 2, dilation, wrap=wrap).T @ _shifted_copies(gradient, 1, dilation)
    return input_gradient, taps.reshape(3, x.shape[-1], 3, -1).transpose(2, 0, 1, 3)[::-1]


_conv_3x3 = functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))(_forward)
_conv_3x3.defvjp(lambda x, kernel, *options: (_forward(x, kernel, *options), (x, kernel)), _backward)


def _strided_forward(x: Features, kernel: Kernel, stride: int, wrap: bool) -> Features:
    return plain_conv(x, kernel, stride=stride, wrap=wrap)


def _strided_backward(
    stride: int, wrap: bool, saved: tuple[Features, Kernel], gradient: Features
) -> tuple[Features, Kernel]:
    """XLA's own weight gradient transposes the whole batch. One grey picture at a time stays in a CPU's cache."""
    x, kernel = saved
    size, channels = len(kernel), x.shape[-1]
    height, width = (stride * (side - 1) + size for side in gradient.shape[1:3])

    def of_one(pair: tuple[Float[Array, "h w c"], Float[Array, "rows columns o"]]) -> Float[Array, "1 k k*c o"]:
        padded = pad_axis(pad_axis(pair[0][None], 1, size // 2), 2, size // 2, wrap=wrap)
        picture, steps = padded[:, :height, :width].reshape(1, height, -1, 1), (stride, stride * channels)
        return row_winograd.convolve(picture, pair[1][:, :, None], (1, 1), "VALID", rhs_dilation=steps)

    (input_gradient,) = jax.vjp(lambda x: _strided_forward(x, kernel, stride, wrap), x)[1](gradient)
    return input_gradient, jax.lax.map(of_one, (x, gradient)).sum(axis=0).reshape(kernel.shape)


_strided_conv = functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))(_strided_forward)
_strided_conv.defvjp(
    lambda x, kernel, *options: (_strided_forward(x, kernel, *options), (x, kernel)), _strided_backward
)
