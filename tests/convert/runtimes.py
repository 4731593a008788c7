"""Runs the converter as the service does, and its output in both runtimes."""

import os
import subprocess
import sys

import numpy as np

RUNTIMES = ("onnxruntime", "openvino")


def run_converter(*arguments, **options):
    # No bytecode is written, since a test that limits file sizes would cut it short.
    command = [sys.executable, "-B", "-m", "falconet.convert", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def load(runtime, path):
    """A function from named inputs to named outputs."""
    os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1")
    sys.modules["openvino_telemetry"] = None
    if runtime == "onnxruntime":
        import onnxruntime

        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        names = [output.name for output in session.get_outputs()]
        return lambda x: dict(zip(names, session.run(names, x), strict=True))
    import openvino

    # Left alone, OpenVINO computes in 16 bits on the CPUs that can.
    model = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return lambda x: {port.any_name: value for port, value in model(x).items()}


def assert_matches(path, cases, tolerance):
    """Each case is pixels or named inputs, and their outputs. `pytest -rP` shows the differences."""
    for runtime in RUNTIMES:
        model = load(runtime, path)
        for x, expected in cases:
            found = model(x if isinstance(x, dict) else {"pixel_values": x})
            assert found.keys() == expected.keys()
            for name, value in expected.items():
                assert found[name].shape == value.shape
                difference = np.abs(found[name] - value).max()
                print(f"{runtime} {name} {value.shape}: {difference:.1e}")
                assert difference < tolerance, (runtime, name, value.shape)
