"""An ONNX graph while it is being built. One size, the number of pictures, may be left open."""

import dataclasses
import hashlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 20
Shape = Sequence[Any]  # Whole numbers, and multiples of the open size.


@dataclasses.dataclass(frozen=True)
class Value:
    name: str
    shape: tuple[Any, ...]
    dtype: np.dtype

    def info(self) -> onnx.ValueInfoProto:
        sizes = [size if is_fixed(size) else str(size) for size in self.shape]
        return helper.make_tensor_value_info(self.name, element_type(self.dtype), sizes)


def is_fixed(size: Any) -> bool:
    return not jax.export.is_symbolic_dim(size)


def constant_name(array: np.ndarray) -> str:
    return "c" + hashlib.sha256(f"{array.dtype}{array.shape}".encode() + array.tobytes()).hexdigest()[:12]


def element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


@dataclasses.dataclass
class Graph:
    """Wherever a tensor is wanted, these will do: its name, a `Value`, an array, or a list of whole numbers."""

    pictures: Value  # The input whose first size is the open one.
    nodes: list[onnx.NodeProto] = dataclasses.field(default_factory=list)
    constants: dict[str, onnx.TensorProto] = dataclasses.field(default_factory=dict)
    numbers: Iterator[int] = dataclasses.field(default_factory=itertools.count)

    def inner(self) -> "Graph":
        """For the body of a loop."""
        return dataclasses.replace(self, nodes=[])

    def new_name(self) -> str:
        return f"v{next(self.numbers)}"

    def add(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        return self.add_several(kind, [self.new_name()], *inputs, **attributes)[0]

    def add_several(self, kind: str, outputs: list[str], *inputs: Any, **attributes: Any) -> list[str]:
        self.nodes.append(helper.make_node(kind, list(map(self.name, inputs)), outputs, **attributes))
        return outputs

    def name(self, tensor: Any) -> str:
        if isinstance(tensor, str | Value):
            return tensor if isinstance(tensor, str) else tensor.name
        array = np.asarray(tensor, np.int64 if isinstance(tensor, list | tuple) else None)
        name = constant_name(array)
        if name not in self.constants:
            self.constants[name] = numpy_helper.from_array(array, name)
        return name

    def sizes(self, shape: Shape) -> Any:
        if all(map(is_fixed, shape)):
            return list(shape)
        fixed = [size if is_fixed(size) else 0 for size in shape]
        multiples = [0 if is_fixed(size) else int(size // self.pictures.shape[0]) for size in shape]
        return self.add("Add", fixed, self.add("Mul", multiples, self.add("Shape", self.pictures, end=1)))

    def reshape(self, tensor: Any, shape: Shape) -> str:
        sizes = [size if is_fixed(size) else -1 for size in shape]
        return self.add("Reshape", tensor, sizes if sizes.count(-1) < 2 else self.sizes(shape))

    def transpose(self, tensor: Any, order: Sequence[int]) -> Any:
        order = [int(axis) for axis in order]
        return tensor if order == sorted(order) else self.add("Transpose", tensor, perm=order)

    def cast(self, tensor: Any, dtype: Any) -> str:
        return self.add("Cast", tensor, to=element_type(dtype))

    def close(self, inputs: Sequence[Value], outputs: Sequence[Value], *, is_inner: bool = False) -> onnx.GraphProto:
        constants = [] if is_inner else list(self.constants.values())
        first, last = ([value.info() for value in side] for side in (inputs, outputs))
        return helper.make_graph(self.nodes, self.new_name(), first, last, constants)
