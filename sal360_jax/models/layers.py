"""Layers that the networks share."""

import dataclasses
import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from sal360_jax.geometry.sphere import equator_prior
from sal360_jax.models.convolution import Features, Kernel, conv, suits_winograd
from sal360_jax.models.winograd import transform_kernel

he_normal = nn.initializers.variance_scaling(2.0, "fan_in", "normal")
NORM_MOMENTUM = 0.9
NORM_EPSILON = 1e-5
FOLDED = "folded"


@dataclasses.dataclass(frozen=True)
class Mode:
    """How a batch goes through a network."""

    train: bool = False
    # Equal parts of the batch that BatchNorm keeps apart. Only the first updates the running averages.
    groups: int = 1
    # The device axis over which BatchNorm pools its statistics.
    axis_name: str | None = None
    # How many times larger the whole batch is than this device's.
    shards: float = 1
    # Whether the left and right edges meet, as they do in longitude.
    wrap: bool = False


class Conv(nn.Module):
    features: int
    size: int = 3
    dilation: int = 1
    use_bias: bool = True
    initial_bias: float | tuple[float, ...] = 0.0  # Several values fill equal parts of the channels.

    @nn.compact
    def __call__(self, x: Features) -> Features:
        kernel = self.param("kernel", he_normal, (self.size, self.size, x.shape[-1], self.features))
        y = conv(x, kernel, dilation=self.dilation)
        if not self.use_bias:
            return y
        start = np.repeat(self.initial_bias, self.features // np.size(self.initial_bias))
        return y + self.param("bias", nn.initializers.constant(start), (self.features,)).astype(y.dtype)


def dense(
    features: int, x: Float[Array, "... c"], *, name: str, initial_bias: float = 0.0
) -> Float[Array, "... features"]:
    bias_init = nn.initializers.constant(initial_bias)
    return nn.Dense(features, dtype=x.dtype, kernel_init=he_normal, bias_init=bias_init, name=name)(x)


class ConvNorm(nn.Module):
    """A convolution, then BatchNorm."""

    features: int
    size: int = 3
    stride: int = 1
    dilation: int = 1
    initial_bias: float = 0.0

    @nn.compact
    def __call__(self, x: Features, mode: Mode) -> Features:
        shape = (self.features,)
        kernel = self.param("kernel", he_normal, (self.size, self.size, x.shape[-1], self.features))
        scale = self.param("scale", nn.initializers.ones, shape)
        bias = self.param("bias", nn.initializers.constant(self.initial_bias), shape)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        running_var = self.variable("batch_stats", "var", jnp.ones, shape)

        convolve = functools.partial(conv, x, stride=self.stride, dilation=self.dilation, wrap=mode.wrap)
        if not mode.train:
            gain = scale * jax.lax.rsqrt(running_var.value + NORM_EPSILON)
            return convolve(self._folded(x, kernel * gain)) + (bias - running_mean.value * gain).astype(x.dtype)

        y = convolve(kernel)
        grouped = y.reshape(mode.groups, -1, self.features).astype(jnp.float32)
        mean, var = _moments(grouped, mode.axis_name)
        count = grouped.shape[1] * mode.shards  # Like PyTorch's, the running variance is the unbiased one.
        running_mean.value += (1 - NORM_MOMENTUM) * (mean[0, 0] - running_mean.value)
        running_var.value += (1 - NORM_MOMENTUM) * (var[0, 0] * count / max(count - 1, 1) - running_var.value)
        gain = scale * jax.lax.rsqrt(var + NORM_EPSILON)
        return (grouped * gain + (bias - mean * gain)).astype(y.dtype).reshape(y.shape)

    def _folded(self, x: Features, kernel: Kernel) -> Array:
        """The kernel with BatchNorm folded in. A predictor computes these once, as the FOLDED collection."""
        transform = suits_winograd(x, kernel, stride=self.stride, dilation=self.dilation)
        name = "winograd" if transform else "plain"
        if self.is_mutable_collection(FOLDED) and not self.is_initializing():
            self.put_variable(FOLDED, name, transform_kernel(kernel) if transform else kernel.astype(x.dtype))
        return self.get_variable(FOLDED, name, kernel)


def _moments(x: Float[Array, "g n c"], axis_name: str | None) -> tuple[Float[Array, "g 1 c"], Float[Array, "g 1 c"]]:
    moments = jnp.stack([x.mean(axis=1, keepdims=True), jnp.square(x).mean(axis=1, keepdims=True)])
    mean, mean_square = jax.lax.pmean(moments, axis_name) if axis_name else moments
    return mean, jnp.maximum(mean_square - jnp.square(mean), 0)


def latitude_weights(height: int, equator_bias: float) -> Float[np.ndarray, "height 1"]:
    """The factor that an architecture's `equator_bias` stands for."""
    return equator_prior(height, equator_bias or np.inf).astype(np.float32)


def upsample(x: Features, shape: tuple[int, ...], *, wrap: bool = False) -> Features:
    """Bilinear resizing to (height, width) with samples at pixel centres, across the seam if `wrap`."""
    if x.shape[1:3] == shape:
        return x
    down = _interpolation_matrix(x.shape[1], shape[0], wrap=False).astype(x.dtype)
    across = _interpolation_matrix(x.shape[2], shape[1], wrap=wrap).astype(x.dtype)
    return jnp.einsum("Hh,bhWc->bHWc", down, jnp.einsum("Ww,bhwc->bhWc", across, x))


def _interpolation_matrix(source: int, target: int, *, wrap: bool) -> Float[np.ndarray, "target source"]:
    positions = (np.arange(target) + 0.5) * source / target - 0.5
    period = source if wrap else None
    return np.stack([np.interp(positions, np.arange(source), unit, period=period) for unit in np.eye(source)], axis=1)
