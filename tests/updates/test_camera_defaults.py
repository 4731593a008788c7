"""`camera_defaults`, in the file and by message."""

import pytest

from falconet.config.load import load
from falconet.errors import ConfigError
from falconet.tools.fleet import planning
from updates.box import Box

A, B = ([[0, 0], [x, 0], [x, 0.5]] for x in (0.25, 0.5))
CODE = {"check": {"python": "rule.py", "options": {"token": "Hunter2"}}}
CAMERAS = {"yard": {"url": "rtsp://yard.example/"}, "door": {"url": "rtsp://door.example/"}}


@pytest.fixture
def box(tmp_path):
    return Box(
        tmp_path, {"remote": True, "models": {"m": {"source": "m.onnx"}}, "cameras": CAMERAS}
    )


def defaults(**keys):
    return {"camera_defaults": keys}


def camera(name, **keys):
    return {"cameras": {name: keys}}


@pytest.mark.parametrize("how", ["edit_file", "patch"])
def test_they_are_merged_key_by_key(box, how):
    shared = defaults(
        FPS=2,
        motion={"threshold": 30, "linger": 3},
        track={"lost_after": 9},
        tamper=True,
        filters={"labels": ["car"]},
        zones={"all": {"points": A, "labels": ["car"]}, "other": {"points": A}},
        masks={"tree": {"points": A}},
        rules={"stay": {"zone": "all"}},
    )
    own = {"fps": 7, "Motion": {"linger": 5}, "track": True, "tamper": False, "masks": "none"}
    own |= {"filters": {"min_score": 0.5}, "zones": {"ALL": {"points": B}, "other": False}}
    getattr(box, how)(shared | camera("door", **own))
    as_written = box.cameras if how == "patch" else load(box.file).cameras
    box.restart()
    box.ask("set", config=box.now.desired.shown)
    assert (box.cameras, box.now.history.current) == (as_written, 1)
    yard, door = box.cameras["yard"], box.cameras["door"]
    assert (yard.fps, yard.motion.linger, list(yard.zones)) == (2, 3, ["all", "other"])
    assert (door.fps, door.motion.threshold, door.motion.linger) == (7, 30, 5)
    assert (door.track.lost_after, door.tamper, door.masks) == (9, None, {})
    assert (door.filters[0].labels, list(door.zones)) == (None, ["ALL"])
    assert (door.zones["ALL"].labels, door.zones["ALL"].points[1]) == (("car",), (0.5, 0))


def test_a_fleet_s_patch_needs_no_camera_names(box):
    box.edit_file(camera("door", fps=9))
    before, patch = box.now.desired.shown, defaults(fps=1)
    planning.check_patch(patch)
    box.patch(patch)
    assert box.now.desired.shown == planning.patched(before, patch)
    assert {name: c.fps for name, c in box.cameras.items()} == {"yard": 1, "door": 9}
    box.patch(defaults(fps=None))
    assert box.now.desired.shown == before  # which an earlier release can run
    box.patch(patch)
    box.edit_file(camera("door", fps=8))
    assert box.told["undone"] == [{"key": "camera_defaults.fps", "old": 1, "new": None}]


@pytest.mark.parametrize(
    ("default", "own", "error"),
    [
        ("fps: 0", "", "line 3: camera_defaults.fps: must be greater than 0"),
        ("fps: 1", "fps: 0", "line 7: cameras.a.fps: must be greater than 0"),
        ("motion: {lingr: 1}", "", "line 3: camera_defaults.motion.lingr: unknown key; did you mean 'linger'?"),
        ("url: a.mp4", "", "line 3: camera_defaults.url: cannot be a default; each camera has its own"),
        ("size: 640x480", "", "line 3: cameras.a.size: applies only to a V4L2 camera such as /dev/video0 (from camera_defaults)"),
        ("rules: {r: {zone: z}}", "", "line 3: cameras.a.rules.r: unknown zone"),
        ("clips: true", "", "line 3: cameras.a.clips: "),
    ],
)  # fmt: skip
def test_an_error_names_its_line_once(tmp_path, default, own, error):
    text = (
        f"camera_defaults:\n  timeout: 9\n  {default}\ncameras:\n  a:\n    url: a.mp4\n    {own}\n"
    )
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(ConfigError) as caught:
        load(tmp_path / "c.yaml")
    (line,) = str(caught.value).splitlines()
    assert error in line


@pytest.mark.parametrize(
    ("file", "patch", "error"),
    [
        ({}, defaults(snapshots=True), "snapshots: the local file must allow them"),
        ({}, defaults(clips=True), "clips"),
        ({}, defaults(substream="/etc/a.mp4"), "cannot be a default"),
        ({}, defaults(fps="${HOME}"), "may not use"),
        ({}, defaults(rules=CODE), "only the local config file may add or change a rule"),
        ({}, defaults(rules=CODE) | {"cameras": {"yard": None, "door": None}}, "runs code"),
        ({}, defaults(privacy={"allow_remote_devices": True}), "only the local config file"),
        (defaults(snapshots=True), camera("new", url="rtsp://new.example/"), "must allow them"),
        (defaults(privacy={"blur": ["a"]}), defaults(privacy=None), "remove a label"),
        (defaults(privacy={"blur": ["a"]}), camera("yard", privacy={"blur": ["b"]}), "remove a label"),
        (defaults(privacy={"areas": {"a": {"points": A}}}), camera("yard", privacy={"areas": {"a": False}}), "an area"),
        (camera("yard", privacy={"blur": ["a"]}), defaults(rotate=90), "yard has privacy"),
        (defaults(rules=CODE) | camera("yard", rules={"check": False}), camera("yard", rules=None), "runs code"),
        (defaults(rules=CODE), defaults(rules=CODE), "is a secret"),
        (defaults(rules=CODE), camera("yard", rules=CODE), "is a secret"),
        (camera("yard", rules=CODE), defaults(rules=CODE), "is a secret"),
    ],
)  # fmt: skip
def test_the_limits_on_messages_hold(box, file, patch, error):
    box.edit_file(file)
    with pytest.raises(ConfigError, match=error) as caught:
        box.patch(patch)
    assert (
        "Hunter2"
        not in f"{caught.value} {box.now.desired.shown} {box.now.history.revision.changes}"
    )


def test_a_new_camera_inherits_the_file_s_code_rule_with_its_secret(box):
    box.edit_file(defaults(rules=CODE))
    box.patch(camera("new", url="rtsp://new.example/") | defaults(fps=1))
    assert box.cameras["new"].rules["check"].options == {"token": "Hunter2"}


def test_privacy_in_the_defaults_is_put_on_the_running_cameras_first(box):
    box.write(defaults(privacy={"blur": ["person"]}))
    file = box.now.local.read_again()
    meanwhile = box.now.desired.with_privacy_of(file.config, file.text)
    assert box.now.local.joined_with(meanwhile.stored).cameras == file.config.cameras


def test_the_page_edits_an_inherited_shape_for_one_camera(box):
    zones = {"all": {"points": A, "labels": ["car"]}}
    box.edit_file(defaults(zones=zones, rules={"stay": {"zone": "all"}}, motion={"linger": 4}))
    with pytest.raises(ConfigError, match="gets “labels” from camera_defaults"):
        box.draw("zones", "all", "all", labels=None)
    box.draw("zones", "all", "left", points=B)
    box.draw("motion_masks", None, "tree", points=B)
    box.edit_file(defaults(fps=1))
    yard, door = box.cameras["yard"], box.cameras["door"]
    assert (list(yard.zones), yard.zones["left"].labels) == (["left"], ("car",))
    assert (yard.rules["stay"].zone, yard.motion.linger, yard.fps) == ("left", 4, 1)
    assert (list(door.zones), door.motion.masks, box.told) == (["all"], {}, {})
