"""Real detectors on real pictures, through the whole command, against independent figures."""

import json

import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from falconet.families.coco import COCO_LABELS
from rig.agents import falconet, json_lines, write_config

pytestmark = pytest.mark.extended

KITCHEN = "000000397133.jpg"
# file: the maker's threshold for evaluation, AP on these pictures, and two boxes in the kitchen
REFERENCES = {
    "FastestDet.onnx": (0.01, 19.4, [
        ("person", 0.863, [377, 78, 492, 343]), ("bowl", 0.677, [11, 334, 106, 383])]),
    "picodet_xs_320_processed.onnx": (0.025, 30.5, [
        ("person", 0.844, [387, 71, 501, 347]), ("bowl", 0.625, [30, 342, 98, 387])]),
    "picodet_xs_416_processed.onnx": (0.025, 31.5, [
        ("person", 0.832, [386, 68, 497, 348]), ("bowl", 0.784, [32, 343, 99, 386])]),
}  # fmt: skip


def average_precision(annotations, results):
    truth = COCO(annotations)
    pictures = {picture["file_name"]: picture["id"] for picture in truth.dataset["images"]}
    categories = {category["name"]: category["id"] for category in truth.dataset["categories"]}
    assert len(results) == len(pictures)
    found = [
        {
            "image_id": pictures[result["file"]],
            "category_id": categories[detection["label"]],
            "score": detection["score"],
            "bbox": [x1, y1, x2 - x1, y2 - y1],
        }
        for result in results
        for detection in result["detections"]
        for x1, y1, x2, y2 in [detection["box"]]
    ]
    evaluation = COCOeval(truth, truth.loadRes(found), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return 100 * evaluation.stats[0]


def assert_kitchen_boxes(results, examples, score_error, box_error):
    (kitchen,) = (result["detections"] for result in results if result["file"] == KITCHEN)
    for label, score, box in examples:
        best = next(detection for detection in kitchen if detection["label"] == label)
        assert best["score"] == pytest.approx(score, abs=score_error)
        assert best["box"] == pytest.approx(box, abs=box_error)


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
@pytest.mark.parametrize("model", REFERENCES)
def test_ap_and_example_boxes(data, model, backend):
    threshold, expected, examples = REFERENCES[model]
    flags = ["-b", backend, "--threshold", threshold, "--json"]
    results = json_lines(
        falconet("infer", data / "models" / model, data / "coco/val2017", *flags).stdout
    )
    assert {result["backend"] for result in results} == {backend}
    measured = average_precision(data / "coco/instances_val2017.json", results)
    print(f"AP of {model} on {backend}: {measured:.2f}")
    assert measured == pytest.approx(expected, abs=0.5)
    assert_kitchen_boxes(results, examples, score_error=0.01, box_error=1.5)


def test_built_in_labels_are_coco_s(data):
    categories = json.loads((data / "coco/instances_val2017.json").read_text())["categories"]
    assert list(COCO_LABELS) == [c["name"] for c in sorted(categories, key=lambda c: c["id"])]


def test_people_are_found_in_real_video(data, tmp_path):
    clip = data / "clips/one-by-one-person-detection.mp4"
    model = {"source": data / "models/FastestDet.onnx", "only": "Person"}
    config = write_config(tmp_path, {"m": model}, {"cam": {"url": clip, "fps": 1}})
    results = json_lines(falconet("run", "-c", config, "--once", "--jsonl", "-").stdout)
    assert [result["frame"] for result in results] == list(range(0, 1394, 10))
    assert not any(result["detections"] for result in results[:5])
    assert 100 <= sum(bool(result["detections"]) for result in results) <= 109


def test_a_model_of_another_family_is_refused_with_its_shapes(data):
    model = data / "models/yunet_n_dynamic.onnx"
    done = falconet("infer", model, data / "coco/val2017" / KITCHEN, "--family", "picodet")
    assert done.returncode == 2
    assert "cls_8 [1,784,1]" in done.stderr
    assert "picodet expects" in done.stderr
