"""Trained .tflite detectors through the whole command, against plain LiteRT.

Both sides get pictures that already have the model's scale. Two correct resizers round a few pixels
differently, and on so few pictures that alone moves an 8-bit model's AP by more than 0.5.
tests/core compares the resizing.
"""

import json

import cv2
import numpy as np
import pytest

from models.test_accuracy import average_precision
from models.tflite_reference import Reference
from rig.agents import falconet, json_lines

pytestmark = pytest.mark.extended

THRESHOLD = 0.01


@pytest.mark.parametrize(
    ("name", "decoding"),
    [
        ("coco_ssd_mobilenet_v1_1.0_quant_2018_06_29.tflite", "ssd"),
        ("yolov5n-int8.tflite", "yolov5"),
        pytest.param("yolov8n_int8.tflite", "yolov8", marks=pytest.mark.long),
    ],
)
def test_ap_is_that_of_an_independent_decoding(data, tmp_path, name, decoding):
    model, annotations = data / "tflite" / name, data / "coco/instances_val2017.json"
    categories = sorted(json.loads(annotations.read_text())["categories"], key=lambda c: c["id"])
    names = [category["name"] for category in categories]
    decode = getattr(Reference(model, names, THRESHOLD), decoding)
    (folder := tmp_path / "pictures").mkdir()
    theirs, factors = [], {}
    for file in sorted((data / "coco/val2017").iterdir()):
        picture = cv2.imread(file)
        sides = np.array(picture.shape[1::-1])
        size = (300, 300) if decoding == "ssd" else np.rint(sides * 640 / max(sides)).astype(int)
        picture, factors[file.stem] = cv2.resize(picture, size), np.tile(sides / size, 2)
        cv2.imwrite(folder / f"{file.stem}.bmp", picture)
        theirs.append({"file": f"{file.stem}.bmp", "detections": decode(picture)})
    done = falconet("infer", model, folder, "-b", "litert", "--threshold", THRESHOLD, "--json")

    def score(results):
        for result in results:
            stem = result["file"].removesuffix(".bmp")
            result["file"] = f"{stem}.jpg"
            result["detections"] = [
                each | {"box": (each["box"] * factors[stem]).tolist()}
                for each in result["detections"]
                if each["label"] in names  # the SSD also has classes that COCO left out
            ]
        return average_precision(annotations, results)

    expected, measured = score(theirs), score(json_lines(done.stdout))
    print(f"AP of {name}: {measured:.2f}; plain LiteRT: {expected:.2f}")
    assert expected > 15
    assert measured == pytest.approx(expected, abs=0.5)
