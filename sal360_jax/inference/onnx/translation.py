"""Walks through a traced JAX function, and adds each of its operations to a graph."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from jax.extend import core
from jax.interpreters.partial_eval import dce_jaxpr

from sal360_jax.data_pipeline.errors import require
from sal360_jax.inference.onnx import rewrites, rules
from sal360_jax.inference.onnx.graph import OPSET, Graph, Value

_CALLS = ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2")


def to_onnx(function: Callable[..., jax.Array], inputs: Mapping[str, Any], output: str) -> onnx.ModelProto:
    """`inputs` give the shapes and types of the function's arguments. The first holds the pictures."""
    values = [Value(name, x.shape, x.dtype) for name, x in inputs.items()]
    graph = Graph(values[0])
    (result,) = _call(graph, function, values)
    graph.add_several("Identity", [output], result)
    closed = graph.close(values, [Value(output, result.shape, result.dtype)])
    return onnx.helper.make_model_gen_version(closed, opset_imports=[onnx.helper.make_opsetid("", OPSET)])


def _call(graph: Graph, function: Callable[..., Any], inputs: Sequence[Value]) -> list[Value]:
    traced = jax.make_jaxpr(function)(*(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in inputs))
    needed, _ = dce_jaxpr(traced.jaxpr, [True] * len(traced.out_avals), instantiate=True)
    return _walk(graph, core.ClosedJaxpr(needed, traced.consts), inputs)


def _walk(graph: Graph, program: Any, inputs: Sequence[Value]) -> list[Value]:
    jaxpr, constants = getattr(program, "jaxpr", program), getattr(program, "consts", ())
    known: dict[Any, Any] = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

    def read(variable: Any) -> Value:
        tensor = variable.val if isinstance(variable, core.Literal) else known[variable]
        shape, dtype = variable.aval.shape, variable.aval.dtype
        return Value(graph.name(tensor if isinstance(tensor, str | Value) else np.asarray(tensor, dtype)), shape, dtype)

    for equation in jaxpr.eqns:
        results = _translate(graph, equation, [read(variable) for variable in equation.invars])
        known |= zip(equation.outvars, results if isinstance(results, list) else [results], strict=True)
    return [read(variable) for variable in jaxpr.outvars]


def _translate(graph: Graph, equation: Any, inputs: list[Value]) -> Any:
    name, options, result = equation.primitive.name, equation.params, equation.outvars[0].aval
    if len(equation.outvars) == 1 and 0 in result.shape:  # `jnp.pad` makes these. ONNX would reshape them wrongly.
        return np.zeros(0)
    if name in _CALLS:
        whole = rules.FUNCTIONS.get(options.get("name"))
        program = options.get("jaxpr") or options["call_jaxpr"]
        return (whole and whole(graph, result, *inputs)) or _walk(graph, program, inputs)
    if name == "scan":
        return _scan(graph, equation, inputs)
    if name in rules.PRIMITIVES and (translated := rules.PRIMITIVES[name](graph, result, *inputs, **options)):
        return translated
    require(name in rewrites.PRIMITIVES, f"the model uses JAX's `{name}` in a way that we cannot write as ONNX")
    return _call(graph, lambda *arrays: rewrites.PRIMITIVES[name](result, *arrays, **options), inputs)


def _scan(graph: Graph, equation: Any, inputs: list[Value]) -> list[str]:
    """JAX's inputs are constants, carries and arrays to scan, and its outputs carries and stacks. Ranks tell which."""
    jaxpr, direction = equation.params["jaxpr"], int(equation.params["reverse"])
    scanned = sum(len(x.shape) > part.ndim for x, part in zip(inputs, jaxpr.in_avals, strict=True))
    stacked = sum(x.aval.ndim > part.ndim for x, part in zip(equation.outvars, jaxpr.out_avals, strict=True))
    constants = len(inputs) - scanned - (len(equation.outvars) - stacked)
    body, own = graph.inner(), [Value(graph.new_name(), x.shape, x.dtype) for x in jaxpr.in_avals[constants:]]
    results = [Value(body.add("Identity", x), x.shape, x.dtype) for x in _walk(body, jaxpr, inputs[:constants] + own)]
    # ONNX counts the turns by the arrays that it scans, of which JAX needs none.
    counter = Value(graph.new_name(), (), np.dtype(bool))
    return graph.add_several(
        "Scan",
        [graph.new_name() for _ in results],
        *inputs[constants:],
        np.zeros(equation.params["length"], bool),
        body=body.close([*own, counter], results, is_inner=True),
        num_scan_inputs=scanned + 1,
        scan_input_directions=[direction] * (scanned + 1),
        scan_output_directions=[direction] * stacked or None,
    )
