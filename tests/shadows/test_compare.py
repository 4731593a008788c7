"""`falconet compare`, on files and on a running agent."""

import json

import cv2
import pytest

from rig import eventually
from rig.agents import falconet, write_config
from rig.subscriber import ROOT_TOPIC

AREA = {"areas": {"all": {"points": [[0, 0], [1, 0], [1, 1], [0, 1]]}}}


def compare(*flags):
    done = falconet("compare", "--json", *flags)
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(done.stdout)
    return {shadow["shadow"]: shadow for shadow in report["shadows"]}, " ".join(report["notes"])


def test_files_are_compared_in_every_frame_and_private_ones_are_not_drawn(
    tmp_path, state_dir, broker, heard, blobs, ghosts, walk
):
    models = {"m": blobs, "twin": blobs | {"shadow_of": "m"}, "ghost": ghosts | {"shadow_of": "m"}}
    cameras = {
        "open": {"url": walk, "snapshots": True, "lines": {"x": {"points": [[0.5, 1], [0.5, 0]]}}},
        "blurred": {"url": walk, "privacy": {"blur": ["box"]}},
        "covered": {"url": walk, "privacy": AREA},
        "live": {"url": "rtsp://127.0.0.1:1/"},
    }
    outputs = {"log": {"file": tmp_path / "events.jsonl", "send": ["events"]}}
    file = write_config(tmp_path, models, cameras, broker, history=True, outputs=outputs)
    shadows, notes = compare("-c", file, "--draw", tmp_path / "out")

    twin, ghost = shadows["twin"], shadows["ghost"]
    assert twin["cameras"] == {"blurred": 30, "covered": 30, "open": 30}
    assert (twin["agreement"], twin["both"], twin["most_different"]) == (1, 75, [])
    assert (ghost["both"], ghost["only_real"], ghost["only_shadow"]) == (0, 75, 90)
    drawn = {frame["camera"]: frame.get("picture") for frame in ghost["most_different"]}
    picture = tmp_path / "out/ghost-open-000005.jpg"
    assert drawn == {"blurred": None, "covered": None, "open": str(picture)}
    assert list(tmp_path.rglob("*.jpg")) == [picture]
    pixels = cv2.imread(str(picture))
    scale = len(pixels) / 128
    blue, _, red = pixels[round(76 * scale), round(12 * scale)]
    assert (red > 150, blue < 100) == (True, True), "frame 5 is the first with the square"
    assert "blurred has privacy" in notes
    assert "live is left out" in notes
    assert not heard.messages
    assert not (tmp_path / "events.jsonl").exists()
    assert not list(state_dir.glob("agents/*"))


@pytest.mark.extended
def test_a_shadow_that_cannot_run_is_no_evidence(tmp_path, blobs, colours, walk):
    models = {
        "m": blobs,
        "missing": blobs | {"shadow_of": "m", "source": tmp_path / "missing.onnx"},
        "paint": colours | {"shadow_of": "m"},
    }
    done = falconet("compare", "-c", write_config(tmp_path, models, {"cam": {"url": walk}}))
    assert done.returncode == 3
    assert done.stdout.count("No evidence") == 2
    assert "missing has failed" in done.stdout
    assert "paint gives classes and m gives detections" in done.stdout


@pytest.mark.extended
def test_a_running_agent_is_compared(start, broker, heard, blobs, ghosts, walk):
    models = {"m": blobs, "ghost": ghosts | {"shadow_of": "m", "shadow_share": 1}}
    cameras = {"cam": {"url": walk, "publish": "always"}, "quiet": {"url": walk}}
    agent = start(models=models, cameras=cameras, camera_defaults={"publish": "never"})
    heard.wait("shadows/cam/ghost")
    retained = heard.all("shadows/cam/ghost")[0] | {"camera": "yesterday"}
    heard.client.publish(f"{ROOT_TOPIC}/shadows/yesterday/ghost", json.dumps(retained), 1, True)
    flags = ["--agent", "box", "--broker", broker.url, "--seconds", 1]

    def listen():
        done = falconet("compare", "--json", "--model", "GHOST", *flags)
        return done.returncode == 0 and json.loads(done.stdout)

    report = eventually(listen, 60)
    (ghost,) = report["shadows"]
    assert (list(ghost["cameras"]), ghost["only_shadow"]) == (["cam"], ghost["frames"])
    assert not ghost["enough_evidence"]
    assert "quiet is left out" in report["notes"][0]
    agent.process.terminate()
    heard.state("status", "offline")
    assert "the agent is offline" in falconet("compare", *flags).stderr


@pytest.mark.extended
def test_two_real_detectors_mostly_agree_on_people(tmp_path, data):
    labels = {"labels": data / "models/coco80.txt"}
    models = {
        "m": {"source": data / "models/FastestDet.onnx"} | labels,
        "yolox": {"source": data / "models/yolox_nano.onnx", "shadow_of": "m"} | labels,
    }
    cameras = {"pets": {"url": data / "pets/S2L1.avi", "fps": 0.5}}
    shadows, _ = compare("-c", write_config(tmp_path, models, cameras))
    person, car = (shadows["yolox"]["labels"][label] for label in ("person", "car"))
    assert 0.6 < person["agreement"] < 0.9
    assert car["only_shadow"] > 5 * car["only_real"]  # FastestDet misses the parked cars


@pytest.mark.parametrize(
    ("flags", "shadow", "url", "complaint"),
    [
        ([], {}, None, "no model is a shadow"),
        (["--model", "m"], {"shadow_of": "m"}, None, "shadow model"),
        ([], {"shadow_of": "m"}, "rtsp://127.0.0.1:1/", "--agent ID"),
        (["--agent", "box", "--draw", "out"], {"shadow_of": "m"}, None, "is for video files"),
    ],
)
def test_what_cannot_be_compared_is_refused(tmp_path, blobs, walk, flags, shadow, url, complaint):
    file = write_config(tmp_path, {"m": blobs, "n": blobs | shadow}, {"cam": {"url": url or walk}})
    done = falconet("compare", "-c", file, *flags, cwd=tmp_path)
    assert (done.returncode, complaint in done.stderr) == (2, True), done.stderr
