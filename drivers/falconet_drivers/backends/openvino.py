"""OpenVINO."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, Any, ClassVar, Mapping

from ..cores import usable_cores
from ..options import Reader, whole_number
from .base import Backend, Found, Job

if TYPE_CHECKING:
    from numpy.typing import NDArray

_PLUGINS = {"cpu": "CPU"}


class OpenVino(Backend):
    sdk = "openvino"
    kinds = ("cpu",)
    formats = ("onnx",)
    options: ClassVar[Mapping[str, Reader]] = {"num_of_threads": whole_number(1, 1024)}

    @classmethod
    def version(cls) -> str:
        # The import alone queues an analytics event. Older telemetry packages may not know the
        # variable; with the module blocked, OpenVINO takes its own stub.
        os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
        import openvino

        return str(openvino.__version__)

    @classmethod
    def devices(cls) -> list[Found]:
        return [Found("cpu")]

    def __init__(self, job: Job) -> None:
        import openvino

        path, device, options = job.path, job.device, job.options
        if device not in _PLUGINS:
            raise ValueError(f"openvino cannot drive {device}")
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            # The default is bf16 or f16 where the CPU has it, so answers would differ by box.
            "INFERENCE_PRECISION_HINT": "f32",
            "INFERENCE_NUM_THREADS": options.get("num_of_threads") or usable_cores(),
            # Every worker would pin its threads to the same first cores.
            "ENABLE_CPU_PINNING": False,
        }
        model = openvino.Core().compile_model(path, _PLUGINS[device], settings)
        self._request = model.create_infer_request()
        self._output_names = [_own_name(port) for port in model.outputs]
        self.inputs = [
            {
                "name": _own_name(port),
                "dtype": port.element_type.to_dtype().name,
                # `port.shape` throws when any dimension is free.
                "shape": [n.get_length() if n.is_static else None for n in port.partial_shape],
            }
            for port in model.inputs
        ]

    def infer(self, inputs: Mapping[str, NDArray[Any]]) -> Mapping[str, NDArray[Any]]:
        outputs = self._request.infer(inputs, share_inputs=True, share_outputs=True)
        return {name: outputs[index] for index, name in enumerate(self._output_names)}


def _own_name(port: Any) -> str:
    """The name in the model's file. `any_name` may be that of a tensor that was merged into it."""
    name: str = port.node.friendly_name.split("/sink_port_")[0]
    return name if name in port.names else port.any_name
