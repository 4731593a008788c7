"""Against PaddleDetection, rfdetr, SuperGradients and LiteRT. See docs/accuracy.md for installs."""

import os
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pytest

from detectors.agreement import agree, detect, enlarged, pictures, trained
from detectors.seeded import in_a_gap, shrunk

pytestmark = pytest.mark.parity


@pytest.mark.parametrize("case", ["ppyoloe", "yolov3", "yolov3-any-size", "yolox"])
def test_seeded_paddledetection(data, tmp_path, case):
    python = os.environ.get("FALCONET_PADDLEDET") or pytest.skip("needs $FALCONET_PADDLEDET")
    down = 3 if case in ("ppyoloe", "yolov3") else 2
    frames = [enlarged(frame, 2, down) for frame in shrunk(pictures(data, 4), 320, 192)]
    names = [f"{index}.png" for index in range(len(frames))]
    for name, frame in zip(names, frames, strict=True):
        cv2.imwrite(str(tmp_path / name), frame)
    script = Path(__file__).with_name("paddle_export.py")
    env = os.environ | {"ENABLE_FALL_BACK": "False"}  # paddledet 2.6 cannot export otherwise
    subprocess.run([python, script, case, *names], cwd=tmp_path, env=env, check=True)

    theirs = [np.load(tmp_path / f"{name}.npy")[:, [2, 3, 4, 5, 1, 0]] for name in names]
    threshold = in_a_gap(np.concatenate(theirs)[:, 4], 50)
    theirs = [rows[rows[:, 4] > threshold] for rows in theirs]
    # YOLOv3 stops a pixel short of the edge: theirs one of the frame, ours one of the input.
    pixels = 2.1 if "yolov3" in case else 0.5
    files = {"model.pdmodel": "openvino", "model.onnx": "onnxruntime"}
    if "any-size" in case:
        del files["model.onnx"]  # paddle2onnx 1 then gets every class but the first wrong
    for file, backend in files.items():
        ours = detect(tmp_path / "model" / file, "paddle", frames, backend, threshold=threshold)
        pairs = agree(f"{case} on {backend}", frames, ours, theirs, 0.98, pixels)
        assert all(own["label"] == ("ant", "bee", "cat")[own["class_id"]] for *_, own in pairs)


def run_maker(case, frames, folder):
    """Its answers that pass a threshold, and that threshold. Its exports are left in the folder."""
    python = os.environ.get("FALCONET_MAKERS") or pytest.skip("needs $FALCONET_MAKERS")
    names = [f"{index}.png" for index in range(len(frames))]
    for name, frame in zip(names, frames, strict=True):
        cv2.imwrite(str(folder / name), frame)
    script = Path(__file__).with_name("maker_export.py")
    env = os.environ | {"HOME": str(folder), "HF_HUB_OFFLINE": "1"}  # both keep files at home
    subprocess.run([python, script, case, *names], cwd=folder, env=env, check=True)
    theirs = [np.load(folder / f"{name}.npy") for name in names]
    threshold = in_a_gap(np.concatenate(theirs)[:, 4], 50)
    return [rows[rows[:, 4] > threshold] for rows in theirs], threshold


@pytest.mark.timeout(900)
def test_seeded_rfdetr(data, tmp_path):
    frames = [enlarged(frame, 2, 1) for frame in shrunk(pictures(data, 4), 384, 384)]
    theirs, threshold = run_maker("rfdetr", frames, tmp_path)
    (path,) = tmp_path.glob("*.onnx")
    for backend in ("onnxruntime", "openvino"):
        ours = detect(path, "rfdetr", frames, backend, threshold=threshold)
        pairs = agree(f"RF-DETR on {backend}", frames, ours, theirs, 0.98)
        assert all(own["label"] == ("ant", "bee", "cat", "3")[own["class_id"]] for *_, own in pairs)


@pytest.mark.timeout(900)
def test_seeded_yolo_nas(data, tmp_path):
    frames = [enlarged(frame) for frame in shrunk(pictures(data, 4), 320, 200)]
    theirs, threshold = run_maker("yolo_nas", frames, tmp_path)
    for export in ("bare", "flat", "batch"):
        for backend in ("onnxruntime", "openvino"):
            path = tmp_path / f"{export}.onnx"
            ours = detect(path, "yolo_nas", frames, backend, threshold=threshold)
            agree(f"YOLO-NAS, {export}, on {backend}", frames, ours, theirs, 0.98)


def test_trained_tflite_ssd(data):
    """The same model through tf2onnx, which writes the post-processing in ONNX's operators."""
    from ai_edge_litert.interpreter import Interpreter

    runtime = Interpreter(str(trained("ssd_mobilenet_v1.tflite")))
    runtime.allocate_tensors()
    frames, theirs = pictures(data), []
    for frame in frames:
        tensor = cv2.cvtColor(cv2.resize(frame, (300, 300)), cv2.COLOR_BGR2RGB)[None]
        runtime.set_tensor(runtime.get_input_details()[0]["index"], tensor)
        runtime.invoke()
        boxes, classes, scores, _ = (
            runtime.get_tensor(port["index"])[0] for port in runtime.get_output_details()
        )
        rows = np.c_[boxes[:, [1, 0, 3, 2]] * (frame.shape[1::-1] * 2), scores, classes]
        theirs.append(rows[scores > 0.5])
    ours = detect(trained("ssd_mobilenet_v1.onnx"), "ssd", frames)
    # The two runtimes round 8-bit arithmetic differently, and tf2onnx suppresses by class.
    agree("SSD MobileNet v1", frames, ours, theirs, 0.75, pixels=15, score=0.06, quantile=0.95)
