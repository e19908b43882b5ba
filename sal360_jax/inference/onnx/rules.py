"""JAX's operations as ONNX's. A rule takes the graph, the result's type and the operation's arguments.

It gives the result's name, or None for a case that it does not cover.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from sal360_jax.inference.onnx.graph import Graph, Value, constant_name, is_fixed

Rule = Callable[..., Any]
Result = jax.core.ShapedArray
Axes = Sequence[int]
TAKE = jax.lax.GatherDimensionNumbers(offset_dims=(), collapsed_slice_dims=(0,), start_index_map=(0,))

_ALIKE = ["abs", "add", "atan", "ceil", "cos", "erf", "exp", "floor", "log"]
_ALIKE += ["min", "mul", "neg", "pow", "sign", "sin", "sqrt", "sub", "tanh"]
_RENAMED = {"eq": "Equal", "ge": "GreaterOrEqual", "gt": "Greater", "le": "LessOrEqual", "lt": "Less"}
_RENAMED |= {"div": "Div", "logistic": "Sigmoid"}
_REDUCTIONS = {"reduce_sum": "ReduceSum", "reduce_max": "ReduceMax", "reduce_min": "ReduceMin"}


def _same(kind: str, **attributes: Any) -> Rule:
    return lambda graph, result, *inputs, **_: graph.add(kind, *inputs, **attributes)


def _logical(kind: str) -> Rule:
    return lambda graph, result, *inputs: graph.add(kind if result.dtype == bool else f"Bitwise{kind}", *inputs)


def _reduction(kind: str) -> Rule:
    return lambda graph, result, x, *, axes, **_: graph.add(kind, x, axes, keepdims=0, noop_with_empty_axes=1)


def _unchanged(graph: Graph, result: Result, x: Value, **_: Any) -> Value:
    return x


def _convert(graph: Graph, result: Result, x: Value, **_: Any) -> Any:
    return x if x.dtype == result.dtype else graph.cast(x, result.dtype)


def _maximum(graph: Graph, result: Result, a: Value, b: Value) -> str:
    """Runtimes join a Relu to the convolution before it."""
    return graph.add("Relu", a) if b.name == constant_name(np.zeros((), np.float32)) else graph.add("Max", a, b)


def _round(graph: Graph, result: Result, x: Value, *, rounding_method: jax.lax.RoundingMethod) -> str | None:
    return graph.add("Round", x) if rounding_method == jax.lax.RoundingMethod.TO_NEAREST_EVEN else None


def _select(graph: Graph, result: Result, which: Value, *cases: Value) -> str | None:
    return graph.add("Where", which, *cases[::-1]) if which.dtype == bool and result.dtype != bool else None


def _argmax(graph: Graph, result: Result, x: Value, *, axes: Axes, **_: Any) -> str:
    return graph.cast(graph.add("ArgMax", x, axis=int(axes[0]), keepdims=0), result.dtype)


def _reshape(graph: Graph, result: Result, x: Value, *, dimensions: Axes | None, **_: Any) -> str:
    return graph.reshape(graph.transpose(x, dimensions or ()), result.shape)


def _broadcast(graph: Graph, result: Result, x: Value, *, broadcast_dimensions: Axes, **_: Any) -> Any:
    own = dict(zip(broadcast_dimensions, x.shape, strict=True))
    new = [axis for axis in range(result.ndim) if axis not in own]
    grown = [1 if own.get(axis, 1) == size else size for axis, size in enumerate(result.shape)]
    tensor = graph.add("Unsqueeze", x, new) if new else x
    return tensor if all(size == 1 for size in grown) else graph.add("Expand", tensor, graph.sizes(grown))


def _iota(graph: Graph, result: Result, *, dimension: int, **_: Any) -> Any:
    size = result.shape[dimension]
    count = graph.add("Range", np.int64(0), graph.reshape(graph.sizes([size]), ()), np.int64(1))
    line = Value(graph.cast(count, result.dtype), (size,), result.dtype)
    return _broadcast(graph, result, line, broadcast_dimensions=[dimension])


def _slice(
    graph: Graph, result: Result, x: Value, *, start_indices: Axes, limit_indices: Axes, strides: Axes | None
) -> Any:
    axes = [axis for axis, size in enumerate(x.shape) if size != result.shape[axis]]
    starts, ends, steps = (
        [each[axis] for axis in axes] for each in (start_indices, limit_indices, strides or [1] * result.ndim)
    )
    return graph.add("Slice", x, graph.sizes(starts), graph.sizes(ends), axes, steps) if axes else x


def _concatenate(graph: Graph, result: Result, *parts: Value, dimension: int) -> str:
    return graph.add("Concat", *(x for x in parts if 0 not in x.shape), axis=int(dimension))


def _split(graph: Graph, result: Result, x: Value, *, sizes: Axes, axis: int) -> list[str]:
    return graph.add_several("Split", [graph.new_name() for _ in sizes], x, graph.sizes(sizes), axis=int(axis))


def _reverse(graph: Graph, result: Result, x: Value, *, dimensions: Axes) -> str:
    back = [-1] * len(dimensions)
    return graph.add("Slice", x, back, [np.iinfo(np.int64).min] * len(back), dimensions, back)


def _pad(graph: Graph, result: Result, x: Value, filling: Value, *, padding_config: Sequence[Axes]) -> str | None:
    before, after, between = zip(*padding_config, strict=True)
    return None if any(between) else graph.add("Pad", x, before + after, filling)


def _take(graph: Graph, result: Result, x: Value, places: Value, *, dimension_numbers: Any, mode: Any, **_: Any) -> Any:
    is_plain = dimension_numbers == TAKE and mode == jax.lax.GatherScatterMode.PROMISE_IN_BOUNDS
    return graph.add("Gather", x, graph.add("Squeeze", places, [-1])) if is_plain else None


def _dot(graph: Graph, result: Result, a: Value, b: Value, *, dimension_numbers: Any, **_: Any) -> str:
    def matrices(x: Value, *groups: Axes) -> Any:
        """The axes of the first group stay apart, and each other group's become one."""
        order = [axis for group in groups for axis in group]
        shape = [x.shape[axis] for axis in groups[0]] + [math.prod(x.shape[a] for a in group) for group in groups[1:]]
        moved = graph.transpose(x, order)
        return moved if all(len(group) == 1 for group in groups[1:]) else graph.reshape(moved, shape)

    summed, paired = dimension_numbers
    rows, columns = (
        [axis for axis in range(len(x.shape)) if axis not in (*summed[side], *paired[side])]
        for side, x in enumerate((a, b))
    )
    keeps_rows = rows and not paired[0]  # MatMul takes any leading axes.
    left = matrices(a, rows, summed[0]) if keeps_rows else matrices(a, paired[0], rows, summed[0])
    product = graph.add("MatMul", left, matrices(b, paired[1], summed[1], columns))
    is_shaped = len(columns) == 1 and (len(rows) == 1 or keeps_rows)
    return product if is_shaped else graph.reshape(product, result.shape)


def _convolution(graph: Graph, result: Result, x: Value, kernel: Value, **options: Any) -> Any:
    if set(options["lhs_dilation"]) != {1} or options["batch_group_count"] != 1:
        return None
    x_order, kernel_order, result_order = options["dimension_numbers"]
    convolved = graph.add(
        "Conv",
        graph.transpose(x, x_order),
        graph.transpose(kernel, kernel_order),
        strides=options["window_strides"],
        dilations=options["rhs_dilation"],
        pads=[int(amount) for side in zip(*options["padding"], strict=True) for amount in side],
        group=options["feature_group_count"],
    )
    return graph.transpose(convolved, np.argsort(result_order).tolist())


def _window(graph: Graph, result: Result, x: Value, kind: str, **options: Any) -> Any:
    """Pooling, as Flax does it: over the rows and columns of [..., h, w, c]."""
    sizes, strides, padding = (options[key] for key in ("window_dimensions", "window_strides", "padding"))
    others = [(sizes[axis], strides[axis], *padding[axis]) for axis in (*range(result.ndim - 3), -1)]
    if set(others) != {(1, 1, 0, 0)} or {*options["base_dilation"], *options["window_dilation"]} != {1}:
        return None
    pooled = graph.add(
        kind,
        graph.transpose(graph.reshape(x, (math.prod(x.shape[:-3]), *x.shape[-3:])), (0, 3, 1, 2)),
        kernel_shape=sizes[-3:-1],
        strides=strides[-3:-1],
        pads=[int(amount) for side in zip(*padding[-3:-1], strict=True) for amount in side],
        count_include_pad=1 if kind == "AveragePool" else None,
    )
    return graph.reshape(graph.transpose(pooled, (0, 2, 3, 1)), result.shape)


def _window_sum(graph: Graph, result: Result, x: Value, **options: Any) -> str | None:
    means = _window(graph, result, x, "AveragePool", **options)
    return means and graph.add("Mul", means, np.array(math.prod(options["window_dimensions"]), result.dtype))


def _read_at(graph: Graph, result: Result, x: Value, rows: Value, columns: Value) -> str | None:
    *batch, height, width, channels = x.shape
    if not all(map(is_fixed, (*x.shape[-3:], *rows.shape))) or result.shape != (*batch, *rows.shape, channels):
        return None
    count = math.prod(batch)
    if rows.dtype.kind == "i":
        places = graph.add("Add", graph.add("Mul", rows, np.array(width, rows.dtype)), columns)
        taken = graph.add("Gather", graph.reshape(x, (count, height * width, channels)), places, axis=1)
        return graph.reshape(taken, result.shape)
    size, samples = np.array([width, height], np.float32), math.prod(rows.shape)
    pairs = graph.add("Concat", *(graph.reshape(each, (1, 1, samples, 1)) for each in (columns, rows)), axis=3)
    grid = graph.add("Sub", graph.add("Mul", pairs, 2 / size), 1 - 1 / size)  # From −1 to 1.
    # One grid serves all pictures if they count as channels.
    planes = graph.transpose(graph.reshape(x, (count, height * width, channels)), (0, 2, 1))
    planes = graph.reshape(planes, (1, count * channels, height, width))
    read = graph.reshape(graph.add("GridSample", planes, grid, padding_mode="border"), (count, channels, samples))
    return graph.reshape(graph.transpose(read, (0, 2, 1)), result.shape)


def _softmax(graph: Graph, result: Result, x: Value) -> str | None:
    return graph.add("Softmax", x) if x.shape == result.shape and is_fixed(x.shape[-1]) else None


PRIMITIVES: dict[str, Rule] = {
    **{name: _same(name.capitalize()) for name in _ALIKE},
    **{name: _same(kind) for name, kind in _RENAMED.items()},
    **{name: _logical(name.capitalize()) for name in ("and", "or", "xor", "not")},
    **{name: _reduction(kind) for name, kind in _REDUCTIONS.items()},
    **dict.fromkeys(("copy", "stop_gradient"), _unchanged),
    "argmax": _argmax,
    "broadcast_in_dim": _broadcast,
    "concatenate": _concatenate,
    "conv_general_dilated": _convolution,
    "convert_element_type": _convert,
    "dot_general": _dot,
    "gather": _take,
    "iota": _iota,
    "max": _maximum,
    "pad": _pad,
    "reduce_window_max": lambda graph, result, x, **options: _window(graph, result, x, "MaxPool", **options),
    "reduce_window_sum": _window_sum,
    "rem": _same("Mod", fmod=1),
    "reshape": _reshape,
    "rev": _reverse,
    "round": _round,
    "select_n": _select,
    "slice": _slice,
    "split": _split,
    "squeeze": lambda graph, result, x, *, dimensions: graph.add("Squeeze", x, dimensions),
    "transpose": lambda graph, result, x, *, permutation: graph.transpose(x, permutation),
}

# Jitted functions of ours that ONNX has as one operation, by name.
FUNCTIONS: dict[str, Rule] = {
    "exact_gelu": _same("Gelu"),
    "read_at": _read_at,
    "softmax_of_rows": _softmax,
}
