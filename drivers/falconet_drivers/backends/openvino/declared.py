"""The ports that a model's file declares.

The 2021 API sorts ports by name, and shows a shape with any free dimension as a scalar's. Its
environment has no `onnx` package, so the few fields needed are read from the wire format.
"""

from __future__ import annotations

from pathlib import Path
from typing import Iterator
from xml.etree import ElementTree

from .ports import Port

# Field numbers and element types, from onnx.proto.
_GRAPH, _INPUT, _OUTPUT = 7, 11, 12
_NAME, _TYPE, _TENSOR, _ELEMENT, _SHAPE, _DIMENSION, _VALUE = 1, 2, 1, 1, 2, 1, 1
_DTYPES = {1: "float32", 2: "uint8", 3: "int8", 6: "int32", 7: "int64", 9: "bool", 11: "float64"}
_VARINT, _BYTES, _FIXED_WIDTHS = 0, 2, {1: 8, 5: 4}


def onnx_ports(path: str) -> tuple[list[Port], list[Port]]:
    """Inputs and outputs. A dtype is empty if it is an unusual one."""
    graph = _part(memoryview(Path(path).read_bytes()), _GRAPH)
    return [*map(_port, _parts(graph, _INPUT))], [*map(_port, _parts(graph, _OUTPUT))]


def ir_outputs(path: str) -> list[str]:
    """As the 2021 API names them: by their layer, with an index if that has several."""
    net = ElementTree.parse(path)
    layers = {layer.get("id"): layer for layer in net.iterfind("layers/layer")}
    edges = {edge.get("to-layer"): edge for edge in net.iterfind("edges/edge")}
    names = []
    for edge in (edges[key] for key, layer in layers.items() if layer.get("type") == "Result"):
        source = layers[edge.get("from-layer")]
        ports = [port.get("id") for port in source.iterfind("output/port")]
        index = f".{ports.index(edge.get('from-port'))}" if len(ports) > 1 else ""
        names.append(source.attrib["name"] + index)
    return names


def _port(info: memoryview) -> Port:
    tensor = _part(_part(info, _TYPE), _TENSOR)
    sizes = [_number(one, _VALUE) for one in _parts(_part(tensor, _SHAPE), _DIMENSION)]
    shape = [size if 0 < size < 2**63 else None for size in sizes]  # some exporters write -1
    return Port(str(_part(info, _NAME), "utf-8"), _DTYPES.get(_number(tensor, _ELEMENT), ""), shape)


def _parts(message: memoryview, field: int) -> list[memoryview]:
    return [v for number, v in _fields(message) if number == field and isinstance(v, memoryview)]


def _part(message: memoryview, field: int) -> memoryview:
    return next(iter(_parts(message, field)), memoryview(b""))


def _number(message: memoryview, field: int) -> int:
    return next((v for number, v in _fields(message) if number == field and isinstance(v, int)), 0)


def _fields(message: memoryview) -> Iterator[tuple[int, int | memoryview]]:
    while message:
        tag, message = _varint(message)
        field, wire = divmod(tag, 8)
        if wire == _VARINT:
            value, message = _varint(message)
            yield field, value
        else:
            length, message = _varint(message) if wire == _BYTES else (_FIXED_WIDTHS[wire], message)
            yield field, message[:length]
            message = message[length:]


def _varint(data: memoryview) -> tuple[int, memoryview]:
    value = 0
    for index, byte in enumerate(data):
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, data[index + 1 :]
    raise ValueError("the ONNX file is cut short")
