"""The two runtimes on the CPU, in float32 as falconet is by default, and with telemetry off.

Each is imported only when asked for, so that no peer is charged for the other's memory.
"""

import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

from .detectors import Array

Infer = Callable[[Array], Sequence[Array]]


def import_openvino() -> Any:
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    sys.modules["openvino.tools"] = None  # type: ignore[assignment]
    import openvino

    return openvino


def compile_openvino(model: Any, threads: int, streams: int = 1) -> Any:
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
        "NUM_STREAMS": str(streams),
        "ENABLE_CPU_PINNING": False,  # the decoders want the same cores
    }
    return import_openvino().Core().compile_model(model, "CPU", settings)


def on_openvino(model: Any, threads: int) -> Infer:
    request = compile_openvino(model, threads).create_infer_request()
    return lambda tensor: request.infer(tensor, share_inputs=True, share_outputs=True).to_tuple()


def on_onnxruntime(model: str | bytes, threads: int, spin: bool = False) -> Infer:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", str(int(spin)))
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda tensor: session.run(None, {name: tensor})
