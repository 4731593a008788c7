"""ONNX Runtime."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, ClassVar, Mapping

from ..cores import usable_cores
from ..options import Reader, whole_number
from .base import Backend, Found, Job

if TYPE_CHECKING:
    from numpy.typing import NDArray

_PROVIDERS = {"cpu": "CPUExecutionProvider"}
_NUMPY_NAMES = {"float": "float32", "double": "float64"}
_LOG_ERRORS_ONLY = 3


class OnnxRuntime(Backend):
    sdk = "onnxruntime"
    kinds = ("cpu",)
    formats = ("onnx",)
    options: ClassVar[Mapping[str, Reader]] = {"num_of_threads": whole_number(1, 1024)}

    @classmethod
    def version(cls) -> str:
        # The API's switch comes too late: the import itself sends the first event.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        return str(onnxruntime.__version__)

    @classmethod
    def devices(cls) -> list[Found]:
        return [Found("cpu")]

    def __init__(self, job: Job) -> None:
        import onnxruntime

        path, device, options = job.path, job.device, job.options
        if device not in _PROVIDERS:
            raise ValueError(f"onnxruntime cannot drive {device}")
        settings = onnxruntime.SessionOptions()
        settings.log_severity_level = _LOG_ERRORS_ONLY
        settings.intra_op_num_threads = options.get("num_of_threads") or usable_cores()
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(
            path, settings, providers=[_PROVIDERS[device]], enable_fallback=0
        )
        self._output_names = [output.name for output in self._session.get_outputs()]
        self.inputs = [
            {
                "name": port.name,
                "dtype": _numpy_name(port.type),
                "shape": [n if isinstance(n, int) and n >= 0 else None for n in port.shape],
            }
            for port in self._session.get_inputs()
        ]

    def infer(self, inputs: Mapping[str, NDArray[Any]]) -> Mapping[str, NDArray[Any]]:
        return dict(zip(self._output_names, self._session.run(self._output_names, inputs)))


def _numpy_name(onnx_type: str) -> str:
    element = onnx_type[len("tensor(") : -1] if onnx_type.startswith("tensor(") else onnx_type
    return _NUMPY_NAMES.get(element, element)
