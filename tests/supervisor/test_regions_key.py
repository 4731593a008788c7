"""`regions: auto` in a whole agent, with real models on real footage."""

import itertools
import json
import signal
from pathlib import Path

import av
import cv2
import jsonschema
import numpy as np
import pytest

from rig import eventually, media
from rig.agents import falconet, json_lines, write_config

SCHEMA = json.loads((Path(__file__).parents[2] / "config/schemas/detections.json").read_text())


def wide_pictures(data, count):
    """PETS at its own size in a 1080p frame."""
    with av.open(data / "pets/S2L1.avi") as video:
        for frame in itertools.islice(video.decode(video=0), 60, 60 + count):
            picture = np.full((1080, 1920, 3), 114, np.uint8)
            picture[400:976, 100:868] = frame.to_ndarray(format="rgb24")
            yield picture


def write(path, pictures):
    return media.write_video(path, pictures, rate=10, options={"preset": "ultrafast", "g": "10"})


def run_once(folder, models, cameras):
    """Each camera's and model's results."""
    config = write_config(folder, models, cameras)
    done = falconet("run", "-c", config, "--once", "--jsonl", "-")
    assert done.returncode == 0, done.stderr
    results = {}
    for result in json_lines(done.stdout):
        results.setdefault((result["camera"], result["model"]), []).append(result)
    return results


def people(results):
    return sum(len(result["detections"]) for result in results) / len(results)


def detector(data, **keys):
    source = data / "models/FastestDet.onnx"
    return {"source": source, "only": "person", "backend": "onnxruntime"} | keys


def test_distant_people_are_found_and_once_gives_the_same_results(tmp_path, data, colours):
    whole = {"url": write(tmp_path / "wide.mp4", list(wide_pictures(data, 16))), "track": True}
    auto = whole | {"regions": "auto", "models": ["people", "colours"]}
    results = run_once(
        tmp_path,
        {"people": detector(data, streams=3), "colours": colours},
        {"whole": whole | {"models": ["people"]}, "a": auto, "b": auto},
    )
    first, second = results["a", "people"], results["b", "people"]
    assert people(first) > people(results["whole", "people"]) + 1
    for one, other in zip(first, second, strict=True):
        jsonschema.validate(one, SCHEMA)
        assert one["regions"] == other["regions"]
        assert [d["box"] for d in one["detections"]] == [d["box"] for d in other["detections"]]
    assert len(results["a", "colours"]) == len(first) == 16
    assert not any("regions" in r for r in results["a", "colours"] + results["whole", "people"])


@pytest.mark.long
def test_a_live_camera_keeps_its_regions_through_a_lost_stream_and_a_new_config(
    tmp_path, data, start, rtsp, heard, own
):
    clip = write(tmp_path / "wide.mp4", list(wide_pictures(data, 60)))
    publisher = own(rtsp.publish(clip))
    camera = {"url": rtsp.url(), "track": True, "regions": "auto"}
    agent = start(cameras={"cam": camera}, models={"m": detector(data, streams=2)})

    def check(budget):
        results = heard.more("results/cam/m", 40)
        assert people(results) > 3  # the whole frame gives under 2
        assert max(len(result["regions"]) for result in results) <= budget
        assert all(a["frame"] < b["frame"] for a, b in itertools.pairwise(results))
        for result in results:
            jsonschema.validate(result, SCHEMA)

    check(budget=3)
    publisher.stop()
    eventually(lambda: heard.all("cameras/cam")[-1]["state"] != "streaming")
    own(rtsp.publish(clip))
    heard.state("cameras/cam", "streaming")
    check(budget=3)

    revision = heard.all("results/cam/m")[-1]["revision"]
    agent.edit(lambda config: config["cameras"]["cam"].update(regions={"budget": 2}))
    agent.process.send_signal(signal.SIGHUP)
    eventually(lambda: heard.all("results/cam/m")[-1]["revision"] != revision)
    check(budget=2)


@pytest.mark.long
def test_with_a_substream_small_people_come_from_the_main_stream(tmp_path, data):
    pictures = list(wide_pictures(data, 60))
    small = [cv2.resize(picture, (480, 270), interpolation=cv2.INTER_AREA) for picture in pictures]
    main = {"url": write(tmp_path / "main.mp4", pictures), "regions": "auto", "fps": 5}
    sub = write(tmp_path / "sub.mp4", small)
    cameras = {
        "main": main,
        "sub": main | {"url": sub},
        "both": main | {"substream": sub, "motion": True},
    }
    results = run_once(tmp_path, {"m": detector(data)}, cameras)
    found = {camera: people(results[camera, "m"]) for camera in cameras}
    assert found["both"] > 0.85 * found["main"] > found["sub"] + 1


@pytest.mark.long
def test_a_detector_of_any_input_size_gets_regions_only_where_it_would_shrink_the_frame(
    tmp_path, data
):
    faces = cv2.imread(data / "coco/val2017/000000005001.jpg", cv2.IMREAD_COLOR_RGB)
    pictures = [np.full((1080, 1920, 3), 114, np.uint8) for _ in range(6)]
    for n, picture in enumerate(pictures):
        picture[300 : 300 + faces.shape[0], 20 * n : 20 * n + faces.shape[1]] = faces
    any_size = {"source": data / "models/yunet_n_dynamic.onnx", "backend": "onnxruntime"}
    models = {"native": any_size, "small": any_size | {"size": "320x320"}}
    camera = {"url": write(tmp_path / "faces.mp4", pictures)}
    results = run_once(tmp_path, models, {"off": camera, "on": camera | {"regions": "auto"}})
    for on, off in zip(results["on", "native"], results["off", "native"], strict=True):
        assert on["regions"] == [[0, 0, 1920, 1080]]
        assert on["detections"] == off["detections"] != []
    assert people(results["on", "small"]) > people(results["off", "small"]) + 4
