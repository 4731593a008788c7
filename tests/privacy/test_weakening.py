"""Only the local file can weaken privacy, directly or not."""

import pytest
import yaml

from falconet.errors import ConfigError
from falconet.supervisor.updates import plans
from falconet.supervisor.updates.desired import LocalConfig
from falconet.supervisor.updates.documents import merge_patch
from falconet.supervisor.updates.request import Action, ConfigMessage
from falconet.supervisor.updates.revisions import Revision, RevisionHistory

URL, OPEN_URL = "rtsp://yard.example/stream1", "rtsp://gate.example/stream1"
AREA = {"points": [[0, 0], [0.3, 0], [0.3, 0.5]]}
PRIVACY = {"blur": ["person"], "areas": {"office": AREA}}
FILE = {
    "remote": {"enabled": True, "model_dirs": ["."], "snapshots": True},
    "http": {"edit": True},
    "servers": {"big": {"url": "http://server.example:8000", "models": {"m": "a" * 64}}},
    "models": {"m": {"source": "m.onnx"}, "age": {"source": "a.onnx", "after": "m"}},
    "cameras": {"yard": {"url": URL, "privacy": PRIVACY}, "gate": {"url": OPEN_URL}},
}


def yard(**keys):
    return {"cameras": {"yard": keys}}


def model(**keys):
    return {"models": {"m": keys}}


WEAKER = [
    yard(privacy=None),
    yard(privacy={"blur": ["car"]}),
    yard(privacy={"areas": {"office": {"points": [[0, 0], [0.1, 0], [0.1, 0.1]]}}}),
    yard(privacy={"allow_remote_devices": True}),
    yard(url=URL + "?rotation=180"),
    yard(url=OPEN_URL),
    yard(substream="rtsp://yard.example/stream2"),
    *(yard(rotate=180), yard(aspect="1:1"), yard(crop=[0, 0, 0.5, 0.5]), yard(tiles="8x8")),
    *(yard(fps=0.1), yard(motion=True), yard(regions="auto"), yard(models=[])),
    {"cameras": {"copy": {"url": URL}}},
    {"cameras": {"yard": None, "copy": {"url": URL}}},
    {"cameras": {"copy": {"url": "rtsp://192.0.2.1:554/stream1", "privacy": PRIVACY}}},
    {"cameras": {"gate": {"url": URL}}},
    {"cameras": {"gate": {"substream": URL}}},
    *(model(source="other.onnx"), model(threshold=0.99), model(only="car"), model(size="32x32")),
    *(model(labels=["car", "person"]), model(iou=0), model(max_results=1), model(family="yolox")),
    model(devices=["remote:big"]),
    model(fallback=["Remote"]),
    {"models": {"age": {"devices": ["cpu", "remote:big"]}}},
    {"models": {"age": {"source": "pixels.onnx"}}},
    {"models": {"pixels": {"source": "pixels.onnx"}}},
    {"models": {"pixels": {"source": "pixels.onnx", "after": "age"}}},
]
ALLOWED = [
    yard(privacy={"blur": ["PERSON", "car"], "areas": {"office": None, "a": AREA}}),
    yard(zones={"z": AREA}, masks={"x": AREA}, filters={"labels": "car"}, snapshots=True),
    yard(enabled=False),
    model(devices=["cpu"]),
    {"cameras": {"yard": None}},
    {"cameras": {"yard": None, "renamed": {"url": URL, "privacy": PRIVACY}}},
    {"cameras": {"gate": {"fps": 1, "rotate": 90, "privacy": {"blur": "car"}}}},
    {"models": {"new": {"source": "new.onnx"}}} | yard(models=["m"]),
]


@pytest.fixture
def write(tmp_path):
    def write(patch=None):
        (tmp_path / "c.yaml").write_text(yaml.safe_dump(merge_patch(FILE, patch or {})))
        return LocalConfig.read(tmp_path / "c.yaml")

    return write


def started(local):
    return plans.for_current_revision(
        local, RevisionHistory().after_start(local.desired.stored, True)
    )


def ask(now, action=Action.PATCH, **fields):
    return plans.for_request(action, ConfigMessage(id=1, **fields), now)


def privacy_of(plan):
    return plan.desired.config.cameras["yard"].privacy


@pytest.mark.parametrize("patch", WEAKER, ids=str)
def test_no_message_or_stored_revision_weakens_it(write, patch):
    now = started(write())
    whole = merge_patch(now.desired.shown, patch)
    for action, config in (Action.PATCH, patch), (Action.WEB_PATCH, patch), (Action.SET, whole):
        with pytest.raises(ConfigError, match="local config file"):
            ask(now, action, config=config)
    with pytest.raises(ConfigError, match="local config file"):
        plans.for_current_revision(now.local, now.history.with_new_revision(Revision(config=whole)))


@pytest.mark.parametrize("patch", ALLOWED, ids=str)
def test_other_changes_are_allowed(write, patch):
    assert ask(started(write()), config=patch).history.current == 1


def test_areas_alone_leave_the_choice_of_frames_free(write):
    now = started(write(yard(privacy={"blur": None})))
    assert ask(now, config=yard(fps=1, motion=True, models=[])).history.current == 1
    with pytest.raises(ConfigError, match="rotate"):
        ask(now, config=yard(rotate=90))


@pytest.mark.parametrize(
    ("file", "patch"),
    [(yard(regions="auto"), yard(masks={"x": AREA})), (yard(publish="never"), yard(publish=None))],
)
def test_some_keys_fix_others(write, file, patch):
    with pytest.raises(ConfigError, match="local config file"):
        ask(started(write(file)), config=patch)


def test_the_file_weakens_it(write):
    now = started(write())
    write(yard(privacy=None))
    assert not privacy_of(ask(now, Action.RELOAD)).is_on


def test_no_rollback_goes_behind_the_file(write):
    now = ask(started(write(yard(privacy=None))), config=yard(fps=2))
    write()
    now = ask(now, Action.RELOAD)
    assert privacy_of(now).blur == ("person",)
    for revision in 0, 1:
        with pytest.raises(ConfigError, match="local config file"):
            ask(now, Action.ROLLBACK, revision=revision)
    assert privacy_of(plans.for_failed_revision(now.local, now.history)) == privacy_of(now)


def test_what_a_message_has_added_stays(write):
    now = ask(started(write(yard(privacy=None))), config=yard(privacy=PRIVACY, fps=2))
    for patch in yard(privacy=None), {"cameras": {"yard": None}}, model(threshold=1):
        with pytest.raises(ConfigError, match=r"(?s)has added privacy to yard.*only the local"):
            ask(now, config=patch)
    for revision in None, "file":
        with pytest.raises(ConfigError, match="local config file"):
            ask(now, Action.ROLLBACK, revision=revision)
    for running in now.desired, None:
        back = plans.for_failed_revision(now.local, now.history, running)
        assert back.desired.config.cameras["yard"].fps is None
        restarted = plans.for_current_revision(back.local, back.history)
        assert privacy_of(back) == privacy_of(restarted) == privacy_of(now)


def test_a_server_needs_the_file_s_permission(write):
    on_server = model(devices=["remote:big"])
    with pytest.raises(ConfigError, match="clear pixels to remote:big"):
        write(on_server)
    allowed = yard(privacy={"allow_remote_devices": True})
    assert ask(started(write(allowed)), config=on_server).history.current == 1
    running = write(on_server | yard(privacy=None)).desired
    file = write()
    assert not running.with_privacy_of(file.config, file.text).config.cameras["yard"].enabled
