"""The ports that an ONNX graph declares, for environments that have no `onnx` package."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .wire import Fields

if TYPE_CHECKING:
    from ..protocol import Message

# Field and type numbers, from onnx.proto.
MODEL_GRAPH = 7
_GRAPH_WEIGHT, _GRAPH_INPUT, _GRAPH_OUTPUT, _WEIGHT_NAME = 5, 11, 12, 8
_PORT_NAME, _PORT_TYPE, _TYPE_TENSOR, _TENSOR_ELEMENT, _TENSOR_SHAPE = 1, 2, 1, 1, 2
_SHAPE_DIMENSION, _DIMENSION_VALUE = 1, 1
TYPES = {
    **{"float32": 1, "uint8": 2, "int8": 3, "uint16": 4, "int16": 5, "int32": 6, "int64": 7},
    **{"bool": 9, "float16": 10, "float64": 11, "uint32": 12},
}
DTYPES = {number: name for name, number in TYPES.items()}


def ports_of(graph: Fields) -> tuple[list[Message], list[Message]]:
    """The inputs that are no weights, and the outputs.

    A dtype that is not in TYPES is None, and so is a shape that the file does not give.
    """
    weights = {weight.text(_WEIGHT_NAME) for weight in graph.children(_GRAPH_WEIGHT)}
    inputs = [_port(entry) for entry in graph.children(_GRAPH_INPUT)]
    outputs = [_port(entry) for entry in graph.children(_GRAPH_OUTPUT)]
    return [port for port in inputs if port["name"] not in weights], outputs


def _port(entry: Fields) -> Message:
    tensor, shape = entry.child(_PORT_TYPE).child(_TYPE_TENSOR), None
    for given in tensor.children(_TENSOR_SHAPE):
        extents = [one.number(_DIMENSION_VALUE) for one in given.children(_SHAPE_DIMENSION)]
        shape = [extent if extent > 0 else None for extent in extents]  # some exporters write -1
    dtype = DTYPES.get(tensor.number(_TENSOR_ELEMENT))
    return {"name": entry.text(_PORT_NAME), "dtype": dtype, "shape": shape}
