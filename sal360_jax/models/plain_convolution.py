"""XLA's own convolution with PyTorch's padding, and a faster gradient for its 3×3 kernels."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Features = Float[Array, "b h w c"]
Kernel = Float[Array, "k k c o"]

convolve = functools.partial(jax.lax.conv_general_dilated, dimension_numbers=("NHWC", "HWIO", "NHWC"))


def plain_conv(x: Features, kernel: Kernel, stride: int = 1, dilation: int = 1, wrap: bool = False) -> Features:
    # Taps that fall wholly on the padding add nothing.
    if len(kernel) == 3 and dilation >= x.shape[1]:
        kernel = kernel[1:2]
    if kernel.shape[1] == 3 and dilation >= x.shape[2] and not wrap:
        kernel = kernel[:, 1:2]
    rows, columns = (dilation * (size // 2) for size in kernel.shape[:2])
    if wrap:
        x, columns = pad_axis(x, 2, columns, wrap=True), 0
    return convolve(x, kernel, (stride, stride), [(rows, rows), (columns, columns)], rhs_dilation=(dilation, dilation))


def pad_axis(x: Features, axis: int, amount: int, *, wrap: bool = False) -> Features:
    widths = [(amount, amount) if index == axis else (0, 0) for index in range(x.ndim)]
    return jnp.pad(x, widths, mode="wrap" if wrap else "constant")


def _shifted_copies(x: Features, axis: int, dilation: int, *, wrap: bool = False) -> Float[Array, "pixels 3*c"]:
    padded = pad_axis(x, axis, dilation, wrap=wrap)
    copies = [
        jax.lax.slice_in_dim(padded, tap * dilation, tap * dilation + x.shape[axis], axis=axis) for tap in range(3)
    ]
    return jnp.concatenate(copies, axis=-1).reshape(-1, 3 * x.shape[-1])


def kernel_gradient(x: Features, gradient: Features, dilation: int, wrap: bool) -> Kernel:
    """XLA's own is several times slower than the forward pass on a CPU, and far slower on a GPU when dilated.

    Three sideways shifts of the input against three vertical shifts of the gradient give all nine taps in one product.
    """
    taps = _shifted_copies(x, 2, dilation, wrap=wrap).T @ _shifted_copies(gradient, 1, dilation)
    return taps.reshape(3, x.shape[-1], 3, -1).transpose(2, 0, 1, 3)[::-1]


def mirrored(kernel: Kernel) -> Kernel:
    """Convolving the result's gradient with this gives the input's, at stride 1."""
    return kernel[::-1, ::-1].swapaxes(2, 3)


def with_gradient(forward: Callable[..., Features], backward: Callable[..., Any]) -> Callable[..., Features]:
    """Both take the input, the kernel and two static options; `backward` first takes the result's gradient."""
    function = jax.custom_vjp(forward, nondiff_argnums=(2, 3))
    function.defvjp(
        lambda x, kernel, *options: (forward(x, kernel, *options), (x, kernel)),
        lambda first, second, saved, gradient: backward(gradient, *saved, first, second),
    )
    return function
