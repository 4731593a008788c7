"""`rules` and `outputs` run code, so nothing but the local file can set them."""

import pytest
import yaml

from falconet.config import outputs
from falconet.errors import ConfigError
from falconet.supervisor.updates import plans
from falconet.supervisor.updates.desired import LocalConfig
from falconet.supervisor.updates.request import Action, ConfigMessage
from falconet.supervisor.updates.revisions import Revision, RevisionHistory

URL = "rtsp://camera.example/stream1"
RULE = {"python": "own.py", "options": {"limit": "1", "token": "Hunter2"}}
SHOWN_RULE = {"python": "own.py", "options": {"limit": "1", "token": "***"}}
OUTPUT = {"sink": "csv", "options": {"path": "own.csv"}}

OTHER_RULES = [
    {"yard": {"url": URL, "rules": {"own": {"python": "other.py"}}}},
    {"yard": {"url": URL, "RULES": {"new": {"Python": "other.py"}}}},
    {"yard": {"url": URL, "rules": {"new": {"plugin": "other"}}}},
    {"yard": {"url": URL, "rules": {"own": SHOWN_RULE | {"options": {"limit": "2"}}}}},
    {"gate": {"url": URL, "rules": {"own": SHOWN_RULE}}},
]


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr(outputs, "installed_sinks", lambda: {"csv": "own:Sink"})

    def write(**rules):
        config = {
            "remote": {"enabled": True, "model_dirs": ["."], "media_dirs": ["."]},
            "http": {"edit": True},
            "outputs": {"log": OUTPUT},
            "models": {"m": {"source": "m.onnx"}},
            "cameras": {"yard": {"url": URL, "rules": rules}},
        }
        (tmp_path / "c.yaml").write_text(yaml.safe_dump(config))
        return LocalConfig.read(tmp_path / "c.yaml")

    return write


@pytest.fixture
def running(write):
    local = write(own=RULE)
    history = RevisionHistory().after_start(local.desired.stored, True)
    return plans.for_current_revision(local, history)


def ask(now, action, **fields):
    return plans.for_request(action, ConfigMessage(id=1, **fields), now)


@pytest.mark.parametrize("action", [Action.SET, Action.PATCH, Action.WEB_PATCH])
def test_a_request_cannot_add_or_change_them(running, action):
    for cameras in OTHER_RULES:
        with pytest.raises(ConfigError, match="only the local config file"):
            ask(running, action, config=running.desired.shown | {"cameras": cameras})
    for section in ({"new": OUTPUT}, {"log": {"options": {"path": "other"}}}):
        with pytest.raises(ConfigError, match="may change only"):
            ask(running, action, config=running.desired.shown | {"Outputs": section})


def test_a_set_keeps_them(running):
    plan = ask(running, Action.SET, config=running.desired.shown | {"agent": {"groups": ["a"]}})
    assert plan.history.current == 1
    assert plan.desired.config.cameras["yard"].rules["own"].options == RULE["options"]
    assert plan.desired.config.outputs == running.local.config.outputs


@pytest.mark.parametrize("rules", [{}, {"own": {"python": "newer.py"}}])
def test_no_rollback_restores_a_rule_that_the_file_has_dropped(running, write, rules):
    edited = write(**rules).config.cameras
    now = ask(running, Action.RELOAD)
    with pytest.raises(ConfigError, match="only the local config file"):
        ask(now, Action.ROLLBACK, revision=0)
    assert plans.for_failed_revision(now.local, now.history).desired.config.cameras == edited


def test_a_stored_revision_cannot_bring_them(running):
    def start_with(**sections):
        revision = Revision(config=running.desired.stored | sections)
        history = running.history.with_new_revision(revision)
        return plans.for_current_revision(running.local, history).desired.config

    for cameras in OTHER_RULES:
        with pytest.raises(ConfigError, match="only the local config file"):
            start_with(cameras=cameras)
    assert start_with(outputs={"new": OUTPUT}).outputs == running.local.config.outputs
