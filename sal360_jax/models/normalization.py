"""BatchNorm in training. Its gradient takes one reduction, where the automatic one takes several."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

EPSILON = 1e-5
Grouped = Float[Array, "groups pixels c"]
Statistic = Float[Array, "groups 1 c"]
Channels = Float[Array, "c"]


def _means(first: Grouped, second: Grouped) -> tuple[Statistic, Statistic]:
    if jax.default_backend() == "cpu":
        sums = first.sum(axis=1), second.sum(axis=1)
    else:  # One reduction is one kernel.
        sums = jax.lax.reduce((first, second), (0.0, 0.0), lambda a, b: (a[0] + b[0], a[1] + b[1]), [1])
    return sums[0][:, None] / first.shape[1], sums[1][:, None] / first.shape[1]


def _pooled(values: tuple[Statistic, Statistic], axis_name: str | None) -> tuple[Statistic, Statistic]:
    return jax.lax.pmean(values, axis_name) if axis_name else values


@functools.partial(jax.jit, static_argnums=0)
def _normalise(
    axis_name: str | None, x: Grouped, scale: Channels, bias: Channels
) -> tuple[Grouped, Statistic, Statistic]:
    """Gives the result, the mean and the variance. The last two pass no gradient."""
    wide = x.astype(jnp.float32)
    mean, mean_square = _pooled(_means(wide, jnp.square(wide)), axis_name)
    variance = jnp.maximum(mean_square - jnp.square(mean), 0)
    gain = scale * jax.lax.rsqrt(variance + EPSILON)
    return (wide * gain + (bias - mean * gain)).astype(x.dtype), mean, variance


def _forward(axis_name: str | None, x: Grouped, scale: Channels, bias: Channels) -> tuple[Any, Any]:
    result = _normalise(axis_name, x, scale, bias)
    return result, (x, scale, *result[1:])


@functools.partial(jax.jit, static_argnums=0)
def _backward(
    axis_name: str | None, saved: tuple[Array, ...], gradients: tuple[Array, ...]
) -> tuple[Grouped, Channels, Channels]:
    x, scale, mean, variance = saved
    gradient, centred, inverse = gradients[0].astype(jnp.float32), x - mean, jax.lax.rsqrt(variance + EPSILON)
    own = _means(gradient, gradient * centred)
    shift, slope = _pooled(own, axis_name)
    x_gradient = (gradient - shift - centred * (slope * jnp.square(inverse))) * (scale * inverse)
    # Adding the groups one by one is element-wise work, which fuses with what follows.
    bias_gradient, scale_gradient = (x.shape[1] * functools.reduce(jnp.add, g)[0] for g in (own[0], own[1] * inverse))
    return x_gradient.astype(x.dtype), scale_gradient, bias_gradient


batch_norm = jax.custom_vjp(_normalise, nondiff_argnums=(0,))
batch_norm.defvjp(_forward, _backward)
