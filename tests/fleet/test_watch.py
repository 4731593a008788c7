import re

import pytest

from falconet.cli.watch import format_message

TIME = {"time": "2026-01-01T10:00:41.200Z"}
RESULT = TIME | {"frame": 7, "device": "cpu", "backend": "openvino", "latency_ms": 12.4}
PERSON = {"label": "person", "score": 0.912, "track_id": 4}


@pytest.mark.parametrize(
    ("topic", "body", "line"),
    [
        (
            "results/yard/m",
            RESULT | {"detections": [PERSON]},
            "yard/m frame 7 on cpu/openvino 12 ms: person #4 0.91",
        ),
        (
            "results/yard/m",
            RESULT | {"detections": []},
            "yard/m frame 7 on cpu/openvino 12 ms: nothing",
        ),
        (
            "results/yard/m",
            RESULT | {"text": "AB 12"},
            "yard/m frame 7 on cpu/openvino 12 ms: text: 'AB 12'",
        ),
        (
            "results/yard/m",
            RESULT | {"segments": [{"label": "sky"}]},
            "yard/m frame 7 on cpu/openvino 12 ms: sky",
        ),
        (
            "events/yard",
            TIME | PERSON | {"type": "entered", "zone": "door"},
            "yard EVENT person #4 entered door",
        ),
        (
            "events/yard",
            TIME | PERSON | {"type": "left", "zone": "door", "reason": "lost", "duration": 0},
            "yard EVENT person #4 left door (lost, 0.0 s)",
        ),
        (
            "events/yard",
            TIME | PERSON | {"type": "crossed", "line": "gate", "direction": "in"},
            "yard EVENT person #4 crossed gate (in)",
        ),
        ("cameras/yard", {"state": "down", "reason": "no route"}, "camera yard is down: no route"),
        (
            "cameras/yard",
            {"state": "streaming", "reason": None, "tamper": "covered"},
            "camera yard is streaming, and covered",
        ),
        ("models/m", None, "model m is removed"),
    ],
)
def test_lines(topic, body, line):
    assert re.fullmatch(r"\d\d:\d\d:\d\d\.\d{3} (.*)", format_message(topic, body))[1] == line
