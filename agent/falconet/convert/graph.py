"""Writes an ONNX graph to a file while it is being built.

A model built in memory and then saved holds its weights three times over. Protobuf allows the
fields of a message in any order, so here each weight is written at once and the nodes follow at
the end. Appending whole models, which protobuf would merge, fails: OpenVINO recognises ONNX by
the usual first fields. So there is one graph field, whose length is filled in last.
"""

from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, TensorProto, ValueInfoProto, helper, numpy_helper

from falconet.convert import VERSION
from falconet.convert.refusal import DamagedError, UnsupportedError

# Old enough for the runtimes that vendors pin, and as fast as later ones in those of today.
_OPSET = 11
_IR_VERSION = 6
# Protobuf's limit is 2 GiB, of which the nodes need a little.
_MAX_WEIGHT_BYTES = 2**31 - 2**24
# A protobuf key: the field's number, and the wire type that says "a length follows".
_GRAPH_KEY = bytes([ModelProto.GRAPH_FIELD_NUMBER << 3 | 2])


class Graph:
    """Values are passed around by their names."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._graph = GraphProto(name="model")
        self._constants = 0
        header = ModelProto(
            ir_version=_IR_VERSION,
            opset_import=[helper.make_opsetid("", _OPSET)],
            producer_name="falconet.convert",
            producer_version=str(VERSION),
        )
        file.write(header.SerializeToString() + _GRAPH_KEY)
        self._length_offset = file.tell()
        file.write(_padded_varint(0))
        self._start = file.tell()

    def input(self, name: str, *shape: int | str) -> str:
        self._graph.input.append(_float_tensor(name, shape))
        return name

    def output(self, name: str, value: str, *shape: int | str) -> None:
        """Publish, as `name`, a value that no other node reads."""
        producer = next(node for node in self._graph.node if node.output[0] == value)
        producer.output[0] = name
        self._graph.output.append(_float_tensor(name, shape))

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{kind}_{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def floats(self, name: str, values: NDArray[Any] | float) -> str:
        array = np.asarray(values, np.float32)
        if not np.isfinite(array).all():
            raise DamagedError(f"the weights of {name} give NaN or infinity")
        return self._constant(name, array)

    def ints(self, values: list[int] | int) -> str:
        return self._constant("ints", np.asarray(values, np.int64))

    def reshape(self, value: str, *shape: int) -> str:
        """As in ONNX, 0 keeps the size of that axis and -1 takes what is left."""
        return self.op("Reshape", value, self.ints(list(shape)))

    def finish(self) -> None:
        self._file.write(self._graph.SerializeToString())
        length = self._file.tell() - self._start
        self._file.seek(self._length_offset)
        self._file.write(_padded_varint(length))

    def _constant(self, name: str, array: NDArray[Any]) -> str:
        if self._file.tell() + array.nbytes > _MAX_WEIGHT_BYTES:
            raise UnsupportedError("the weights fill more than 2 GiB", "models below that size")
        self._constants += 1
        name = f"{name}_{self._constants}"
        part = GraphProto(initializer=[numpy_helper.from_array(array, name)])
        self._file.write(part.SerializeToString())
        return name


def _padded_varint(value: int) -> bytes:
    """Always five bytes of seven bits, lowest first; the top bit says that another follows."""
    return bytes([*(value >> shift & 0x7F | 0x80 for shift in (0, 7, 14, 21)), value >> 28])


def _float_tensor(name: str, shape: tuple[int | str, ...]) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
