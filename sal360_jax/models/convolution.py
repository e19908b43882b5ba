"""Convolution with PyTorch's padding, in the form that suits the device."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from sal360_jax.models.cpu_convolution import cpu_conv, suits_winograd
from sal360_jax.models.plain_convolution import (
    Features,
    Kernel,
    convolve,
    kernel_gradient,
    mirrored,
    plain_conv,
    with_gradient,
)
from sal360_jax.models.winograd import transform_kernel


def conv(x: Features, kernel: Kernel, *, stride: int = 1, dilation: int = 1, wrap: bool = False) -> Features:
    """Pads with zeros, or across the left and right edges if `wrap`. Computes in the type of `x`."""
    kernel = kernel.astype(x.dtype)
    if jax.default_backend() == "cpu":
        return cpu_conv(x, kernel, stride, dilation, wrap)
    if len(kernel) == 1 and kernel.shape[3] < 8:
        # Too thin for the matrix units, which would need padded copies.
        return (x[:, ::stride, ::stride, :, None].astype(jnp.float32) * kernel[0, 0]).sum(axis=3).astype(x.dtype)
    if len(kernel) == 3 and stride == 1 and dilation > 1:
        return _dilated_conv(x, kernel, dilation, wrap)
    if (kernel.shape[:3], stride, dilation) == ((7, 7, 3), 2, 1) and x.shape[1] % 2 == x.shape[2] % 2 == 0:
        return _stem_conv(x, kernel, wrap)
    return plain_conv(x, kernel, stride, dilation, wrap)  # Even 1×1, since cuDNN then takes the bias and ReLU too.


def _stem_conv(x: Float[Array, "b h w 3"], kernel: Float[Array, "7 7 3 o"], wrap: bool) -> Features:
    """Three channels miss cuDNN's fast kernels. As 2×2 blocks of four channels, it is a 4×4 convolution at stride 1."""
    batch, height, width, _ = x.shape
    x = jnp.pad(x, [(0, 0), (0, 0), (0, 0), (0, 1)]).reshape(batch, height // 2, 2, width // 2, 8).swapaxes(2, 3)
    x = jnp.pad(jax.lax.collapse(x, 3), [(0, 0), (0, 0), (2, 1), (0, 0)], "wrap" if wrap else "constant")
    kernel = jnp.pad(kernel, [(1, 0), (1, 0), (0, 1), (0, 0)]).reshape(4, 2, 4, 8, -1).swapaxes(1, 2)
    return convolve(x, jax.lax.collapse(kernel, 2, 4), (1, 1), [(2, 1), (0, 0)])


def _dilated_backward(
    gradient: Features, x: Features, kernel: Kernel, dilation: int, wrap: bool
) -> tuple[Array, Array]:
    return plain_conv(gradient, mirrored(kernel), 1, dilation, wrap), kernel_gradient(x, gradient, dilation, wrap)


_dilated_conv = with_gradient(lambda x, kernel, *options: plain_conv(x, kernel, 1, *options), _dilated_backward)


def conv_joined(inputs: Sequence[Features], kernel: Kernel, **options: Any) -> Features:
    """Of the concatenation of equally deep inputs. Those of one pixel stand for the whole map, if `kernel` is 1×1."""
    if len(inputs) == 1:
        return conv(inputs[0], kernel, **options)
    if jax.default_backend() != "cpu":
        return conv(jnp.concatenate(jnp.broadcast_arrays(*inputs), axis=-1), kernel, **options)
    # A CPU concatenates channels slowly.
    first, *rest = (conv(*pair, **options) for pair in zip(inputs, jnp.split(kernel, len(inputs), 2), strict=True))
    return sum(rest, first)


def kernel_form(x: Features, shape: tuple[int, ...], *, stride: int, dilation: int) -> str:
    """Names the way in which `prepare_kernel` can get a kernel of this shape ready for inputs like `x`."""
    kernel = jax.ShapeDtypeStruct(shape, x.dtype)
    suits = jax.default_backend() == "cpu" and suits_winograd(x, kernel, stride=stride, dilation=dilation)
    return "winograd" if suits else "plain"


def prepare_kernel(kernel: Kernel, form: str) -> Array:
    """Does once what every convolution would do to its kernel. `use_prepared` reads the result."""
    if jax.default_backend() != "cpu":
        return kernel.transpose(3, 0, 1, 2)  # cuDNN's order.
    return transform_kernel(kernel) if form == "winograd" else kernel


def use_prepared(kernel: Array) -> Kernel:
    return kernel if jax.default_backend() == "cpu" else kernel.transpose(1, 2, 3, 0)


def spatial_mean(x: Features) -> Float[Array, "b 1 1 c"]:
    if jax.default_backend() != "cpu":
        return x.mean(axis=(1, 2), keepdims=True)
    # Adding the rows by a matrix product is ten times faster than XLA's reduction.
    batch, height, width, channels = x.shape
    row = jnp.ones((batch, 1, height), x.dtype) @ jax.lax.collapse(x, 2)
    return row.reshape(batch, 1, width, channels).mean(axis=2, keepdims=True) / height


@jax.custom_jvp
def spatial_max(x: Features) -> Float[Array, "b 1 1 c"]:
    return x.max(axis=(1, 2), keepdims=True)


@spatial_max.defjvp
def _spatial_max_jvp(primals: tuple[Features], tangents: tuple[Features]) -> tuple[Array, Array]:
    """JAX's own rule looks for values that equal the maximum. If XLA recomputes them otherwise rounded, it is 0 / 0."""
    (x,), (tangent,) = primals, tangents
    place = jax.lax.collapse(x, 1, 3).argmax(axis=1)[:, None, None]
    is_peak = jnp.arange(x.shape[1] * x.shape[2]).reshape(*x.shape[1:3], 1) == place
    return spatial_max(x), jnp.where(is_peak, tangent, 0).sum(axis=(1, 2), keepdims=True)
