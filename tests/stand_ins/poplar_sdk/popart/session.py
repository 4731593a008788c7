"""Sessions that compute through onnxruntime, and are as strict about types and shapes as PopART.

A conversion is only noted at the end of the model. The session computes in the model's first types,
and rounds to the converted ones at its inputs and outputs.
"""

import hashlib
import os
from pathlib import Path

import ipu_machine
import numpy as np

from . import errors

_NOTE = b"\0converted:"
_ONNX_NUMBERS = {"float32": 1, "int32": 6, "int64": 7, "float16": 10, "float64": 11}
_ON_DEVICE = {"float32", "float16", "bool", "int8", "int16", "int32", "uint8", "uint16", "uint32"}


def _read(model):
    return model if isinstance(model, bytes) else Path(model).read_bytes()


def _cast_to(dtype):
    return b"\x0a\x02to\x18" + bytes([_ONNX_NUMBERS[dtype]])


def _nested(field, body):
    assert len(body) < 128
    return bytes([field << 3 | 2, len(body)]) + body


def _dtype(port):
    name = port.type[len("tensor(") : -1]
    return {"float": "float32", "double": "float64"}.get(name, name)


def _runtime(model):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    try:
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise errors.popart_exception(str(error)) from None


class GraphTransformer:
    def __init__(self, modelProtoOrFilename):
        self._model = _read(modelProtoOrFilename)
        if self._model[1] > 6:
            raise RuntimeError("the model's ir_version is higher than the checker's")

    def convertFloatsToHalfs(self):
        self._model += _NOTE + b"float32 float16"

    def convertDoublesToFloats(self):
        self._model += _NOTE + b"float64 float32"

    def convertINT64ToINT32(self, clip=False):
        self._model += _NOTE + b"int64 int32"

    def getModelProto(self):
        return self._model


class TensorInfo:
    def __init__(self, dataType, shape):
        self._dtype, self._shape = np.dtype(dataType).name, [int(extent) for extent in shape]


class InputShapeInfo:
    def __init__(self):
        self._infos = {}

    def add(self, name, info, /):
        self._infos[name] = info


class SessionOptions:
    __slots__ = ("cachePath", "convolutionOptions", "enableEngineCaching", "partialsTypeMatMuls")

    def __init__(self):
        self.enableEngineCaching, self.cachePath = False, "session_cache"
        self.partialsTypeMatMuls, self.convolutionOptions = "", {}


class AnchorReturnType:
    def __init__(self, anchorReturnTypeString):
        assert anchorReturnTypeString == "All", "the stand-in has no other"


class DataFlow:
    def __init__(self, batchesPerStep, anchorIds, anchorReturnType=None):
        self._batches, self._anchors = batchesPerStep, sorted(anchorIds)  # a std::map


class PyStepIO:
    def __init__(self, inputs, outputs):
        if not all(array.flags.c_contiguous for array in (*inputs.values(), *outputs.values())):
            raise errors.popart_exception("PyStepIO takes only C-contiguous arrays")
        self._inputs, self._outputs = inputs, outputs


class InferenceSession:
    def __init__(
        self, fnModel, dataFlow, deviceInfo, inputShapeInfo=None, patterns=None, userOptions=None
    ):
        self._flow, self._device, self._options = (
            dataFlow,
            deviceInfo,
            userOptions or SessionOptions(),
        )
        self._source, self._prepared = _read(fnModel), False
        model, *notes = self._source.split(_NOTE)
        self._conversions = [note.decode().split() for note in notes]
        for wide, narrow in reversed(self._conversions):
            if wide != "float64" and _cast_to(wide) in model:
                raise errors.popart_exception(
                    f"incompatible types {wide} and {narrow} after a Cast"
                )
            model = model.replace(_cast_to(narrow), _cast_to(wide))
        if b"\x22\x06ArgMax" in model or b"\x22\x04TopK" in model:
            if ["int64", "int32"] in self._conversions and b"\x22\x04TopK" in model:
                raise errors.popart_exception("TopK is trying to get K as an incorrect type")
            self._conversions.append(["int64", "int32"])  # their indices are int32 anyway
        outputs = [port.name for port in _runtime(model).get_outputs()]
        for name in set(dataFlow._anchors) - set(outputs):  # any tensor can be an anchor
            model += _nested(7, _nested(12, _nested(1, name.encode())))
        self._runtime, self._streams = _runtime(model), {}
        for port in self._runtime.get_inputs():
            info = inputShapeInfo._infos.get(port.name) if inputShapeInfo else None
            if not info and not all(isinstance(extent, int) for extent in port.shape):
                raise errors.popart_exception(f"input {port.name} has a symbolic dimension")
            self._streams[port.name] = info or TensorInfo(self._converted(_dtype(port)), port.shape)
            if self._streams[port.name]._dtype != self._converted(_dtype(port)):
                raise errors.popart_exception(f"incompatible types at the consumers of {port.name}")
        self._samples = self._compute({n: np.zeros(i._shape) for n, i in self._streams.items()})

    def _converted(self, dtype):
        for wide, narrow in self._conversions:
            dtype = narrow if dtype == wide else dtype
        return dtype

    def _compute(self, batch):
        inputs = {
            port.name: np.asarray(batch[port.name], _dtype(port))
            for port in self._runtime.get_inputs()
        }
        outputs = zip(self._flow._anchors, self._runtime.run(self._flow._anchors, inputs))  # noqa: B905 - Python 3.8
        return {name: array.astype(self._converted(array.dtype.name)) for name, array in outputs}

    def prepareDevice(self, loadEngine=True):
        streams = {name: [info._dtype, info._shape] for name, info in self._streams.items()}
        used = {dtype for dtype, _ in streams.values()} | {
            a.dtype.name for a in self._samples.values()
        }
        if used - _ON_DEVICE:
            raise errors.popart_exception(f"{used - _ON_DEVICE} is not supported in Poplar")
        errors._raise_any_fault(self._device._key, "compile")
        options = self._options
        partials = [options.partialsTypeMatMuls, options.convolutionOptions.get("partialsType", "")]
        details = {"inputs": streams, "batches": self._flow._batches, "partials": partials}
        digest = hashlib.sha256(
            self._source + repr([details, self._flow._anchors]).encode()
        ).hexdigest()
        cached = Path(options.cachePath, f"{digest}.popef") if options.enableEngineCaching else None
        ipu_machine.compile_or_load(self._device._key, cached, **details)
        self._prepared = True
        if loadEngine:
            self._load()

    def _load(self):
        if not (self._prepared and self._device.isAttached):
            raise errors.popart_runtime_error(
                "the session is not prepared, or its device not attached"
            )
        if self._device.type.name == "Ipu" and self._device._key not in ipu_machine.present():
            raise errors.poplar_unknown_runtime_error("the link to the IPU is down")
        if self._device._loaded is not self:
            self._device._loaded, self._has_weights = self, False
            ipu_machine.record("load", self._device._key)

    def weightsFromHost(self):
        self._load()
        self._has_weights = True

    def initAnchorArrays(self):
        leading = [self._flow._batches] if self._flow._batches > 1 else []
        return {name: np.empty([*leading, *a.shape], a.dtype) for name, a in self._samples.items()}

    def run(self, stepio, debugName=""):
        self._load()
        assert self._has_weights, "loading another program has overwritten the weights"
        errors._raise_any_fault(self._device._key, "run")
        batches, inputs = self._flow._batches, {}
        for name, info in self._streams.items():
            if stepio._inputs[name].dtype.name != info._dtype:
                raise errors.popart_runtime_error(f"Type discrepancy for tensor {name}")
            inputs[name] = stepio._inputs[name].reshape(
                batches, *info._shape
            )  # only the count matters
        for index in range(batches):
            for name, array in self._compute({n: a[index] for n, a in inputs.items()}).items():
                stepio._outputs[name].reshape(batches, *array.shape)[index] = array
        ipu_machine.record("run", self._device._key)
