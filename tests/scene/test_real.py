"""Real detections: of the person clip, and of MOT15."""

import importlib.util
import itertools
from functools import partial

import av
import pytest

from falconet.config.load import load
from falconet.scene.events import Result
from falconet.scene.scene import Scene
from rig import ROOT, need
from rig.agents import falconet, json_lines, write_config


@pytest.fixture(scope="module")
def results(data, tmp_path_factory):
    """In the clip's first 50 s, a woman and then a man walk up to a table, stand there for about
    12 and 20 s, and go out to the right. (Model-labelled, from its frames.)"""
    folder = tmp_path_factory.mktemp("people")
    whole, start = data / "clips/one-by-one-person-detection.mp4", folder / "start.mp4"
    with av.open(whole) as source, av.open(start, "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in itertools.islice(source.demux(video=0), 500):
            packet.stream = stream
            target.mux(packet)
    model = {
        "source": data / "models/picodet_xs_320_processed.onnx",
        "only": "person",
        "backend": "onnxruntime",
    }
    model["options"] = {"num_of_threads": 1}
    agent = {"state_dir": folder}
    config = write_config(folder, {"m": model}, {"c": {"url": start, "fps": 2}}, agent=agent)
    return json_lines(falconet("run", "-c", config, "--once", "--jsonl", "-").stdout)


def story(results):
    camera = load(ROOT / "config/people-counting.yaml").cameras["hall"]
    scene, events = Scene("hall", camera, itertools.count(1)), []
    for r in results:
        seen = Result(
            "people", r["pts"], r["time"], r["frame"], r["width"], r["height"], r["detections"]
        )
        events += scene.update(seen).events
    assert scene.close("stopped").events == []
    by_track = itertools.groupby(events, lambda event: event["track_id"])
    return [[event.get("direction", event["type"]) for event in group] for _, group in by_track]


@pytest.mark.parametrize("every", [1, 2])
def test_the_example_s_line_and_zone_count_each_person_once(results, every):
    expected = [["entered", "in", "left"], ["entered", "dwelling", "in", "left"]]
    assert story(results[::every]) == expected


@pytest.mark.parity
@pytest.mark.parametrize("stride", [1, 5])
def test_it_is_level_with_bytetrack(data, stride, monkeypatch):
    """At its authors' defaults, which suit these sequences. The benchmark tries many more."""
    need(
        importlib.util.find_spec("trackeval"),
        "needs the packages that benchmarks/tracking.py names",
    )
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    import tracking

    sequences = [tracking.read(folder) for folder in sorted((data / "mot").iterdir())]
    ours = tracking.score(partial(tracking.falconet, threshold=0.5), sequences, stride)
    peer = partial(tracking.authors, score=0.6, overlap=0.2, buffer=30)
    assert (ours >= tracking.score(peer, sequences, stride) - 0.5).all()
