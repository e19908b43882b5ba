"""`mrgan360.Generator` with GRU cells, in two kernels a layer.

SE's scale needs the whole picture, but it is positive and so commutes with LeakyReLU. A layer therefore stores its
output unscaled, and the scale goes into the kernels of the convolutions that read it.
"""

import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from sal360_jax.models.architectures import MRGANArchitecture
from sal360_jax.models.hopper.kernels import PLANE, Kernels, Planes, Product, Tile, convolve, kernel_gradient
from sal360_jax.models.mrgan360 import SLOPE

Vector = Float[Array, "b 32"]
Tiles = list[Tile]


class Output(NamedTuple):
    unscaled: Planes
    scale: Vector


def _sigmoid(x: Tile) -> Tile:
    return 0.5 + 0.5 * jnp.tanh(0.5 * x)  # The GPU has an instruction for tanh.


def _activated(x: Tile) -> tuple[Tiles, Tiles]:
    return [jnp.maximum(x, SLOPE * x)], [x]


def _before_activation(output: Planes, gradients: tuple[Planes, Vector]) -> Float[Array, "b h w 32"]:
    """The gradient of `_activated`'s argument."""
    return jnp.where(output >= 0, 1, SLOPE) * gradients[0].astype(jnp.float32) + gradients[1][:, None, None]


def _added(products: Tiles, others: Tiles, _: Tiles) -> tuple[Tiles, Tiles]:
    return [sum(others, products[0])], []


def _input_gradient(gradient: Planes, kernels: Kernels, dilation: int, *others: Planes) -> Planes:
    return convolve(_added, [Product(gradient, kernels, dilation, transposed=True)], others, outputs=(1,))[0][0]


def _stateless_tile(products: Tiles, _: Tiles, biases: Tiles, *, saves: bool) -> tuple[Tiles, Tiles]:
    if len(products) == 1:
        return _activated(products[0] + biases[0])
    z, n = _sigmoid(products[0] + biases[0]), jnp.tanh(products[1] + biases[1])
    stored, summed = _activated(z * n)
    return stored + [z, n] * saves, summed


def _gates_tile(products: Tiles, others: Tiles, biases: Tiles, *, saves: bool) -> tuple[Tiles, Tiles]:
    (w_z, w_r, w_n, u_z, u_r), (previous,) = products, others
    z, r = _sigmoid(w_z + u_z + biases[0]), _sigmoid(w_r + u_r + biases[1])
    return [z, w_n + biases[2], r * previous] + [r] * saves, []


def _blend_tile(products: Tiles, others: Tiles, scale: Tiles, *, saves: bool) -> tuple[Tiles, Tiles]:
    z, w_n, previous = others
    n, previous = jnp.tanh(w_n + products[0]), previous * scale[0]
    stored, summed = _activated(previous + z * (n - previous))
    return stored + [n] * saves, summed


def _gates_gradient_tile(products: Tiles, others: Tiles, scale: Tiles) -> tuple[Tiles, Tiles]:
    (d_reset,), (d_n, d_output, z, r, n, previous) = products, others
    d_kept = d_output * (1 - z)
    d_gates = [d_kept * z * (n - previous * scale[0]), d_reset * previous * r * (1 - r), d_n]
    return [*d_gates, d_kept * scale[0] + d_reset * r], [*d_gates, d_kept * previous]


@functools.cache
def _saving(epilogue: Any, saves: bool) -> Any:
    """Always the same object, so that a kernel is traced once."""
    return functools.partial(epilogue, saves=saves)


def _stateless_forward(dilation: int, x: Planes, w: Kernels, bias: Array, *, saves: bool = True) -> Any:
    """The GRU's first stage if `w` holds W_z and W_n, or else L6. Gives the output and the sums for SE."""
    outputs = (1,) * (3 if saves and w.shape[-1] > PLANE else 1)
    epilogue = _saving(_stateless_tile, saves)
    (output, *gates), sums = convolve(epilogue, [Product(x, w, dilation)], [], [bias], outputs=outputs, sums=1)
    return (output, sums[:, 0]), (x, w, output, gates)


def _stateless_backward(dilation: int, saved: Any, gradients: tuple[Planes, Vector]) -> tuple[Array, ...]:
    x, w, output, gates = saved
    gradient = _before_activation(output, gradients)
    if gates:
        z, n = (gate.astype(jnp.float32) for gate in gates)
        gradient = jnp.concatenate([gradient * n * z * (1 - z), gradient * z * (1 - n * n)], axis=-1)
    gradient = gradient.astype(x.dtype)
    d_w = kernel_gradient(x, gradient, w.shape[-1], dilation)
    return _input_gradient(gradient, w, dilation), d_w, gradient.sum(axis=(1, 2), dtype=jnp.float32)


def _recurrent_forward(
    dilation: int, x: Planes, w: Kernels, bias: Array, state: Output, u: Kernels, u_n: Kernels, *, saves: bool = True
) -> Any:
    """Eq. 3–6. Gives the output and the sums for SE."""
    (z, w_n, reset, *r), _ = convolve(
        _saving(_gates_tile, saves),
        [Product(x, w, dilation), Product(state.unscaled, u)],
        vectors=[bias],
        outputs=(1,) * (3 + saves),
        reads_last=True,
    )
    (output, *n), sums = convolve(
        _saving(_blend_tile, saves),
        [Product(reset, u_n)],
        [z, w_n, state.unscaled],
        [state.scale],
        outputs=(1,) * (1 + saves),
        sums=1,
    )
    return (output, sums[:, 0]), (x, w, state, u, u_n, output, reset, z, *r, *n)


def _recurrent_backward(dilation: int, saved: Any, gradients: tuple[Planes, Vector]) -> tuple[Any, ...]:
    x, w, state, u, u_n, output, reset, z, r, n = saved
    d_output = _before_activation(output, gradients)
    d_n = (d_output * z * (1 - jnp.square(n.astype(jnp.float32)))).astype(x.dtype)
    (d_gates, d_state), sums = convolve(
        _gates_gradient_tile,
        [Product(d_n, u_n, transposed=True)],
        [d_output.astype(x.dtype), z, r, n, state.unscaled],
        [state.scale],
        outputs=(3, 1),
        sums=4,
        reads_last=True,
    )
    return (
        _input_gradient(d_gates, w, dilation),
        kernel_gradient(x, d_gates, 3 * PLANE, dilation),
        jax.lax.collapse(sums[:, :3], 1),
        Output(_input_gradient(d_gates, u, 1, d_state), sums[:, 3]),
        kernel_gradient(state.unscaled, d_gates, 2 * PLANE),
        kernel_gradient(reset, d_n, PLANE),
    )


def _layer(forward: Any, backward: Any) -> Any:
    layer = jax.custom_vjp(lambda *arguments: forward(*arguments, saves=False)[0], nondiff_argnums=(0,))
    layer.defvjp(lambda *arguments: forward(*arguments), backward)
    return layer


_stateless_layer = _layer(_stateless_forward, _stateless_backward)
_recurrent_layer = _layer(_recurrent_forward, _recurrent_backward)


def _padded(x: Array, axis: int) -> Array:
    return jnp.pad(x, [(0, PLANE - size if i == axis % x.ndim else 0) for i, size in enumerate(x.shape)])


def _in_planes(weights: Array, channels: int) -> Array:
    """Gives each gate a plane of its own. The added channels stay zero all through the network."""
    gates = _padded(weights.reshape(*weights.shape[:-1], -1, channels), -1)
    gates = jax.lax.collapse(gates, gates.ndim - 2)
    return _padded(gates, 2) if gates.ndim == 4 else gates


def _scaled(kernel: Float[Array, "3 3 32 o"], scale: Vector) -> Kernels:
    return (kernel * scale[:, None, None, :, None]).astype(jnp.bfloat16)


def _excited(weights: Any, unscaled: Planes, sums: Vector) -> Output:
    """SE, written as sums, which XLA fuses where it would call a library for each tiny matrix product."""
    squeeze, excite = weights["squeeze"], weights["excite"]
    means = sums / (unscaled.shape[1] * unscaled.shape[2])
    squeezed = nn.relu((means[..., None] * _padded(squeeze["kernel"], 0)).sum(axis=1) + squeeze["bias"])
    logits = (squeezed[..., None] * _padded(excite["kernel"], 1)).sum(axis=1) + _padded(excite["bias"], 0)
    return Output(unscaled, nn.sigmoid(logits))


@functools.partial(jax.jit, static_argnums=0)
def _stage(
    architecture: MRGANArchitecture, weights: Any, images: Planes, states: list[Output | None]
) -> tuple[Float[Array, "b h w 1"], list[Output]]:
    def read(layer: Any, x: Output, gates: Any = slice(None)) -> tuple[Planes, Kernels, Array]:
        kernel, bias = (_in_planes(layer[name][..., gates], architecture.channels) for name in ("kernel", "bias"))
        return x.unscaled, _scaled(kernel, x.scale), jnp.tile(bias, (len(images), 1))

    x, new_states = Output(images, jnp.ones((len(images), PLANE))), []
    for i, (dilation, state) in enumerate(zip(architecture.dilations, states, strict=True)):
        cell = weights[f"cell{i}"]
        if state is None:
            z_and_n = jnp.arange(3 * architecture.channels).reshape(3, -1)[::2].ravel()
            result = _stateless_layer(dilation, *read(cell["w"], x, z_and_n))
        else:
            u = (_scaled(_in_planes(cell[name]["kernel"], architecture.channels), state.scale) for name in ("u", "u_n"))
            result = _recurrent_layer(dilation, *read(cell["w"], x), state, *u)
        x = _excited(weights[f"se{i}"], *result)
        new_states.append(x)
    x = _excited(weights["se_decode"], *_stateless_layer(1, *read(weights["decode"], x)))
    logit = x.scale * _padded(weights["logit"]["kernel"].ravel(), 0)
    return nn.sigmoid(
        (x.unscaled * logit[:, None, None]).sum(axis=-1, keepdims=True) + weights["logit"]["bias"]
    ), new_states


def generate(
    architecture: MRGANArchitecture, weights: Any, images: Float[Array, "b h w 3"]
) -> Float[Array, "stages b h w"]:
    """`weights` are those of the generator's `stage`. A scan would copy all that the gradient needs, twice."""
    maps: list[Array] = []
    states: Any = [None] * len(architecture.dilations)
    for _ in range(architecture.stages):
        weighted = images * maps[-1].astype(images.dtype) if maps else images  # Eq. 2
        saliency, states = _stage(architecture, weights, _padded(weighted, -1), states)
        maps.append(saliency)
    return jnp.stack(maps)[..., 0]
