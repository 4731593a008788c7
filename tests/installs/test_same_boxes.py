"""Another install of falconet takes real video to a real broker, and finds what this one finds.

scripts/check-installs makes the installs. It names each one's interpreter in `OTHER_PYTHON`, and
the Python version and machine that it must have in `OTHER_PLATFORM`, such as `3.13 aarch64`.
"""

import os
import subprocess
import sys

import av
import pytest

from rig import need
from rig.agents import write_config
from rig.subscriber import Subscriber

pytestmark = pytest.mark.install

FIRST_FRAME, FRAMES = 100, 10  # a person walks to the table; the clip has a key frame in every ten
MODELS = {
    "openvino": "models/FastestDet.onnx",
    "onnxruntime": "models/picodet_xs_320_processed.onnx",
    "litert": "tflite/coco_ssd_mobilenet_v1_1.0_quant_2018_06_29.tflite",
}
# In pixels and in score. Integer kernels round differently on each kind of processor.
TOLERANCES = {"openvino": (0.5, 0.005), "onnxruntime": (0.5, 0.005), "litert": (4, 0.03)}
# Here two boxes of the quantised model, 10 pixels apart, have nearly the same score. From the same
# input tensor, x86-64 keeps one and AArch64 the other.
TIED = ("litert", 9)


def cut_clip(data, file):
    with (
        av.open(data / "clips/one-by-one-person-detection.mp4") as source,
        av.open(file, "w") as cut,
    ):
        stream = cut.add_stream_from_template(source.streams.video[0])
        for packet in list(source.demux(video=0))[FIRST_FRAME : FIRST_FRAME + FRAMES]:
            packet.stream = stream
            cut.mux(packet)
    return file


def run(python, config, broker, own):
    heard = own(Subscriber(broker.port))
    subprocess.run([python, "-P", "-m", "falconet", "run", "--once", "-c", config], check=True)
    results = {backend: heard.wait(f"results/room/{backend}", FRAMES) for backend in MODELS}
    return heard.all("info")[-1], results


@pytest.mark.timeout(900)  # under qemu
def test_it_publishes_the_same_boxes(data, broker, own, tmp_path):
    other = need(os.environ.get("OTHER_PYTHON"), "needs an install from scripts/check-installs")
    version, machine = os.environ["OTHER_PLATFORM"].split()
    models = {
        backend: {"source": data / file, "backend": backend, "only": ["person"]}
        for backend, file in MODELS.items()
    }
    cameras = {"room": {"url": cut_clip(data, tmp_path / "cut.mp4"), "track": True}}
    config = write_config(tmp_path, models, cameras, broker)

    info, theirs = run(other, config, broker, own)
    _, ours = run(sys.executable, config, broker, own)

    assert info["versions"]["python"].startswith(f"{version}.")
    assert info["machine"] == machine
    assert (info["simd"] == "neon") == (machine == "aarch64")
    for backend, (pixels, score) in TOLERANCES.items():
        assert [result["frame"] for result in theirs[backend]] == list(range(FRAMES))
        for expected, found in zip(ours[backend], theirs[backend], strict=True):
            assert found["backend"] == backend
            (wanted,), (person,) = expected["detections"], found["detections"]
            allowed = 12 if (backend, found["frame"]) == TIED else pixels
            assert person["box"] == pytest.approx(wanted["box"], abs=allowed)
            assert person["score"] == pytest.approx(wanted["score"], abs=score)
            assert person["track_id"] is not None
