"""Layers that the networks share."""

import dataclasses
import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float

from sal360_jax import registry
from sal360_jax.geometry.sphere import equator_prior
from sal360_jax.ops import dispatch
from sal360_jax.ops.convolution import Features, conv, conv_joined, kernel_form, prepare_kernel, use_prepared
from sal360_jax.ops.normalization import EPSILON, batch_norm

he_normal = nn.initializers.variance_scaling(2.0, "fan_in", "normal")
NORM_MOMENTUM = 0.9
FOLDED = "folded"
_CONVOLVED = "convolved"


@jax.tree_util.register_static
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
    """A convolution, then BatchNorm. A list of inputs stands for their concatenation."""

    features: int
    size: int = 3
    stride: int = 1
    dilation: int = 1
    initial_bias: float = 0.0

    @nn.compact
    def __call__(self, x: Features | list[Features], mode: Mode) -> Features:
        inputs = x if isinstance(x, list) else [x]
        convolve = functools.partial(conv_joined, inputs, stride=self.stride, dilation=self.dilation, wrap=mode.wrap)
        kernel_shape = (self.size, self.size, sum(part.shape[-1] for part in inputs), self.features)
        # One layer may need two forms, since the panorama and its faces differ in size.
        form = kernel_form(inputs[0], kernel_shape, stride=self.stride, dilation=self.dilation)
        if self.has_variable(FOLDED, form):
            return convolve(use_prepared(self.get_variable(FOLDED, form), form)) + self.get_variable(FOLDED, "bias")

        shape, dtype = (self.features,), inputs[0].dtype
        kernel = self.param("kernel", he_normal, kernel_shape)
        scale = self.param("scale", nn.initializers.ones, shape)
        bias = self.param("bias", nn.initializers.constant(self.initial_bias), shape)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        running_var = self.variable("batch_stats", "var", jnp.ones, shape)

        if not mode.train:
            gain = scale * jax.lax.rsqrt(running_var.value + EPSILON)
            bias = (bias - running_mean.value * gain).astype(dtype)
            if dispatch.current().plain:
                return convolve(kernel) * gain.astype(dtype) + bias
            kernel = kernel * gain
            if self.is_mutable_collection(FOLDED) and not self.is_initializing():
                # A predictor computes these once, and keeps them in place of the layer's other variables.
                self.put_variable(FOLDED, form, prepare_kernel(kernel.astype(dtype), form))
                self.put_variable(FOLDED, "bias", bias)
            return convolve(kernel) + bias

        y = checkpoint_name(convolve(kernel), _CONVOLVED)
        result, mean, var = batch_norm(y.reshape(mode.groups, -1, self.features), scale, bias, mode.axis_name)
        count = result.shape[1] * mode.shards
        running_mean.value, running_var.value = _moved(running_mean.value, running_var.value, mean, var, count)
        return result.reshape(y.shape)


@functools.partial(jax.jit, static_argnums=4)
def _moved(running_mean: Array, running_var: Array, mean: Array, var: Array, count: float) -> tuple[Array, Array]:
    """Like PyTorch's, the running variance is the unbiased one."""
    mean, var = mean[0, 0], var[0, 0] * count / max(count - 1, 1)
    share = 1 - NORM_MOMENTUM
    return running_mean + share * (mean - running_mean), running_var + share * (var - running_var)


def sparing_memory[Part: nn.Module](part: type[Part], mode: Mode) -> type[Part]:
    """The same module, which keeps for its gradient only what its `ConvNorm`s have convolved.

    The rest is computed again, which takes a CPU no longer than fetching it. Give the module a `name`, and pass
    its settings as fields or in `mode`, since its other arguments are traced.
    """
    if not mode.train or dispatch.current().tuned_for != "cpu":
        return part
    return nn.remat(part, policy=jax.checkpoint_policies.save_only_these_names(_CONVOLVED))


def for_backbone(name: str, images: Features) -> Features:
    """From RGB of 0 to 1 to the scale that this backbone reads."""
    backbone = registry.backbone(name)
    return ((images - np.array(backbone.mean, "f")) / np.array(backbone.deviation, "f")).astype(images.dtype)


def latitude_weights(height: int, equator_bias: float) -> Float[np.ndarray, "height 1"]:
    """The factor that an architecture's `equator_bias` stands for."""
    return equator_prior(height, equator_bias or np.inf).astype(np.float32)
