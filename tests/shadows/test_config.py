"""Which models may be shadows, and the warning for objects that count twice."""

import pytest

from falconet.analytics.double_counting import double_counting
from falconet.config.load import load
from falconet.errors import ConfigError
from rig.agents import falconet, write_config
from rig.scenes import MIDDLE, UPWARDS, camera_with
from updates.box import Box

FILE = {"source": "m.onnx"}
SHADOW = FILE | {"shadow_of": "m"}
PRIVATE = {"privacy": {"areas": {"office": {"points": MIDDLE}}}}
SERVERS = {"far": {"url": "http://127.0.0.1:1"}}


@pytest.mark.parametrize(
    ("models", "camera", "complaint"),
    [
        ({"n": FILE | {"shadow_of": "n"}}, {}, "its own shadow"),
        ({"n": FILE | {"shadow_of": "nobody"}}, {}, "nobody"),
        ({"n": SHADOW, "o": FILE | {"shadow_of": "n"}}, {}, "n is a shadow itself"),
        ({"n": SHADOW | {"after": "m"}}, {}, "cannot also have `after`"),
        ({"n": SHADOW, "o": FILE | {"after": "n"}}, {}, "no model runs on a shadow's"),
        ({"n": FILE | {"after": "m"}, "o": FILE | {"shadow_of": "n"}}, {}, "n is a later stage"),
        ({"n": SHADOW | {"shadow_share": 0}}, {}, "shadow_share"),
        ({"n": SHADOW | {"shadow_share": 10}}, {}, "shadow_share"),
        ({"n": SHADOW}, {"models": ["m", "n"]}, "list only m"),
        ({"n": SHADOW}, {"zones": {"z": {"points": MIDDLE, "models": "n"}}}, "causes no event"),
        ({"n": SHADOW | {"devices": "remote:far"}}, PRIVATE, "clear pixels"),
        ({"n": SHADOW | {"devices": "remote:far"}}, PRIVATE | {"models": "m"}, "clear pixels"),
    ],
)
def test_a_shadow_that_makes_no_sense_is_refused(tmp_path, models, camera, complaint):
    cameras = {"cam": {"url": "clip.mp4"} | camera}
    with pytest.raises(ConfigError, match=complaint):
        load(write_config(tmp_path, {"m": FILE} | models, cameras, servers=SERVERS))


def test_only_the_file_gives_a_private_camera_a_shadow(tmp_path):
    cameras = {"cam": {"url": "rtsp://yard.example/", "models": "m"} | PRIVATE}
    box = Box(tmp_path, {"remote": True, "models": {"m": FILE}, "cameras": cameras})
    with pytest.raises(ConfigError, match="has privacy"):
        box.patch({"models": {"n": SHADOW}})
    box.edit_file({"models": {"n": SHADOW}})
    box.patch({"models": {"n": {"shadow_share": 0.5}}})


BOTH = {"m": ["person", "car"], "other": ["Person", "dog"]}


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"zones": {"z": {"points": MIDDLE}}}, "zones.z"),
        ({"lines": {"l": {"points": UPWARDS, "labels": ["PERSON"]}}}, "lines.l"),
        ({"zones": {"z": {"points": MIDDLE, "models": "m"}}}, None),
        ({"zones": {"z": {"points": MIDDLE, "labels": ["car", "dog"]}}}, None),
        ({"zones": {"z": {"points": MIDDLE}}, "filters": [{"models": "m"}]}, None),
        ({"masks": {"tree": {"points": MIDDLE}}}, None),
    ],
)
def test_a_label_of_two_models_counts_twice_where_both_feed_a_shape(keys, named):
    problems = [problem for problem, _ in double_counting(camera_with(**keys), BOTH)]
    expected = f"{named}: both m and other detect 'person', so each such object is counted twice"
    assert problems == ([expected] if named else [])


@pytest.mark.extended
def test_the_warning_is_true_and_three_commands_give_it(tmp_path, broker, heard, blobs, walk):
    cameras = {"cam": {"url": walk, "lines": {"gate": {"points": [[0.5, 1], [0.5, 0]]}}}}
    file = write_config(tmp_path, {"m": blobs, "other": blobs}, cameras, broker)
    for command in (["check"], ["doctor"], ["run", "--once"]):
        done = falconet(*command, "-c", file)
        assert "both m and other detect 'box'" in " ".join((done.stdout + done.stderr).split())
    assert [event["type"] for event in heard.wait("events/cam", 2)] == ["crossed"] * 2


@pytest.mark.extended
def test_fleet_doctor_gives_the_warning_too(start, broker, blobs, walk):
    cameras = {"cam": {"url": walk, "zones": {"z": {"points": MIDDLE}}}}
    agent = start(cameras=cameras, models={"m": blobs, "n": blobs}, remote={"diagnostics": True})
    agent.logged("objects are counted twice")
    done = falconet("fleet", "doctor", "--agent", "box", "--broker", broker.url)
    assert "warning  camera cam: zones.z: both m and n detect 'box'" in done.stdout, done.stderr
