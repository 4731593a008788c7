"""Small .tflite files, written with LiteRT's own schema classes."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema


class Graph:
    def __init__(self):
        self.graph = schema.SubGraphT()
        self.graph.tensors, self.graph.operators = [], []
        self.model = schema.ModelT()
        self.model.version, self.model.subgraphs = 3, [self.graph]
        self.model.buffers, self.model.operatorCodes = [schema.BufferT()], []

    def tensor(self, name, dtype, shape, scale=None, zero_point=0, axis=0):
        """Its index. None in `shape` is a free dimension."""
        tensor = schema.TensorT()
        tensor.name, tensor.type = name, getattr(schema.TensorType, dtype.upper())
        tensor.shape = [1 if n is None else n for n in shape]
        tensor.shapeSignature = [-1 if n is None else n for n in shape] if None in shape else None
        if scale is not None:
            how = tensor.quantization = schema.QuantizationParametersT()
            how.scale, how.quantizedDimension = np.ravel(scale).tolist(), axis
            how.zeroPoint = np.resize(zero_point, len(how.scale)).tolist()
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def constant(self, name, array):
        index = self.tensor(name, array.dtype.name, array.shape)
        self.graph.tensors[index].buffer = self._buffer(array.tobytes())
        return index

    def operator(self, name, inputs, outputs, options=None, **values):
        """A `name` that is not built in is a custom operator, whose `options` are bytes."""
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        if code.builtinCode == schema.BuiltinOperator.CUSTOM:
            code.customCode, operator.customOptions = name, list(options or b"")
        elif options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, options)
            operator.builtinOptions = getattr(schema, f"{options}T")()
            vars(operator.builtinOptions).update(values)
        operator.opcodeIndex = len(self.model.operatorCodes)
        operator.inputs, operator.outputs = inputs, outputs
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)

    def metadata(self, name, content):
        entry = schema.MetadataT()
        entry.name, entry.buffer = name, self._buffer(content)
        self.model.metadata = [entry]

    def save(self, path, inputs, outputs):
        self.graph.inputs, self.graph.outputs = inputs, outputs
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        path.write_bytes(builder.Output())
        return path

    def _buffer(self, content):
        self.model.buffers.append(schema.BufferT())
        self.model.buffers[-1].data = np.frombuffer(content, np.uint8)
        return len(self.model.buffers) - 1


def echo(path, given, made=("float32",), shape=(1, 4, 4, 3)):
    """`y` is the real value of `x`. Each is a dtype, with a scale, a zero point and an axis."""
    graph = Graph()
    x = real = graph.tensor("x", given[0], shape, *given[1:])
    if len(given) > 1:
        real = graph.tensor("real", "float32", shape)
        graph.operator("DEQUANTIZE", [x], [real])
    y = graph.tensor("y", made[0], shape, *made[1:])
    if len(made) > 1:
        graph.operator("QUANTIZE", [real], [y])
    else:
        graph.operator("ADD", [real, graph.constant("zero", np.float32([0]))], [y], "AddOptions")
    return graph.save(path, [x], [y])
