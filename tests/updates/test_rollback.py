"""A stored revision that comes back gets only what a patch would get from today's file."""

import shutil
import signal

import pytest
import yaml

from falconet.errors import ConfigError
from falconet.supervisor.updates import plans
from falconet.supervisor.updates.desired import LocalConfig
from falconet.supervisor.updates.request import ConfigMessage
from falconet.supervisor.updates.revisions import MAX_REVISIONS, RevisionHistory
from falconet.supervisor.updates.storage import StoredState
from rig import eventually

PLAIN = {"url": "rtsp://camera.example/stream1"}
MODEL = {"source": "private/own.onnx"}
WITH_PASSWORD = {"url": "rtsp://admin:Hunter2@gate.example/stream1"}
DOWNLOAD = {"source": "https://store.example/model.xml", "sha256": "a" * 64}
PINNED = "https://store.example/Hunter2#sha256=" + "b" * 64


class Planner:
    """An agent's decisions about its config, without the agent."""

    def __init__(self, folder, **entries):
        self.file = folder / "c.yaml"
        self.write(**entries)
        self.restart(RevisionHistory())

    def write(self, camera=None, model=None):
        remote = {"enabled": True, "model_dirs": ["models"], "media_dirs": ["media"]}
        cameras = {"yard": PLAIN} | ({"x": camera} if camera else {})
        config = {"remote": remote, "models": {"m": model or MODEL}, "cameras": cameras}
        self.file.write_text(yaml.safe_dump(config))

    def restart(self, history=None):
        data = StoredState(history or self.now.history).as_data()
        stored = StoredState.from_data(data).history
        local = LocalConfig.read(self.file)
        self.now = plans.for_current_revision(local, stored.after_start(local.desired.stored, True))

    def ask(self, action, **fields):
        self.now = plans.for_request(action, ConfigMessage(id="r", **fields), self.now)
        return self.now.desired

    def patch(self, **cameras):
        return self.ask("patch", config={"cameras": cameras})

    def edit(self, **entries):
        self.write(**entries)
        self.ask("reload")

    def fail_probation(self):
        self.now = plans.for_failed_revision(self.now.local, self.now.history)
        return self.now.history.current

    def as_released(self):
        """The history without what the first release did not note."""
        unknown = {"before_file": True, "revisions": {"__all__": {"sent_secrets"}}}
        return RevisionHistory.model_validate(self.now.history.model_dump(exclude=unknown))


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    monkeypatch.setenv("PW", "Hunter2")


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        ({"camera": {"url": "private/a.mp4"}}, {}, "outside remote.media_dirs"),
        ({"camera": {"url": "/dev/video0"}}, {}, "outside remote.media_dirs"),
        ({"model": {"source": "private/old.onnx"}}, {}, "outside remote.model_dirs"),
        ({"model": MODEL | {"labels": "private/old.txt"}}, {}, "models.m.labels"),
        ({"model": {"source": "hf://owner/name"}}, {}, "sha256: is required"),
        ({"camera": PLAIN | {"snapshots": True}}, {}, "the local file must allow them"),
        ({"camera": WITH_PASSWORD}, {}, "cameras.x.url: has a login that the file no longer"),
        ({"camera": WITH_PASSWORD}, {"camera": {"url": "rtsp://admin:New@gate.example/stream1"}}, "has a login"),
        ({"camera": {"url": "rtsp://gate.example/Hunter2"}}, {}, "has a path that the file"),
        ({"camera": {"url": "rtmp://gate.example/live/cam"}}, {}, "has a path that the file"),
        ({"camera": {"url": "srt://gate.example:9000?passphrase=Hunter2Hunter2"}}, {}, "has a path"),
        ({"model": MODEL | {"labels": PINNED}}, {}, "models.m.labels: has a path"),
        ({"model": DOWNLOAD | {"files": {"model.bin": PINNED}}}, {"model": DOWNLOAD}, "files.model.bin: has a path"),
        ({"model": MODEL | {"only": ["${PW}"]}}, {}, "models.m.only.0: uses ${PW}"),
        ({"camera": {"url": "rtsp://a:${PW}@old.example/"}}, {"camera": {"url": "rtsp://a:${PW}@new.example/"}}, "uses ${PW}"),
    ],
)  # fmt: skip
def test_what_the_file_has_withdrawn_does_not_come_back(tmp_path, before, after, cause, released):
    agent = Planner(tmp_path, **before)
    agent.patch(yard={"fps": 2})
    agent.edit(**after)
    if released:
        agent.restart(agent.as_released())
    for revision in (None, 0, 1):
        with pytest.raises(ConfigError) as caught:
            agent.ask("rollback", revision=revision)
        assert cause in str(caught.value)
        assert "Hunter2" not in str(caught.value)
    # The first release let such a rollback through, and stored it.
    with pytest.raises(ConfigError) as caught:
        agent.restart(agent.as_released().after_requested_rollback(1))
    assert cause in str(caught.value)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"url": "private/a.mp4", "fps": 1}, {"url": "private/a.mp4"}),
        ({"url": "rtsp://other.example/live"}, None),
        (WITH_PASSWORD, {"url": "rtsp://admin:${PW}@GATE.example/stream2"}),
        ({"url": "rtsp://a:${PW}@h/stream1"}, {"url": "rtsp://a:${PW}@h/stream2"}),
    ],
)
def test_what_a_patch_could_do_a_rollback_can(tmp_path, before, after):
    agent = Planner(tmp_path, camera=before)
    wanted = agent.patch(yard={"fps": 2})
    agent.edit(camera=after)
    assert agent.ask("rollback") == wanted
    agent.restart()
    assert agent.now.desired == wanted


def test_a_download_comes_back_under_the_limits_of_a_message(tmp_path):
    agent = Planner(tmp_path, model=DOWNLOAD | {"files": {"old.bin": PINNED}, "labels": PINNED})
    agent.edit(model=DOWNLOAD | {"files": {"new.bin": PINNED}})
    desired = agent.ask("rollback")
    assert desired.model_allowlists("m").keys() == {("source",), ("labels",)}


def test_a_video_that_a_message_may_name_comes_back_inside_its_allowlist(tmp_path):
    agent = Planner(tmp_path, camera={"url": "media/a.mp4"})
    agent.edit()
    assert agent.ask("rollback").address("x").allowlist
    assert agent.patch(y={"url": "media/a.mp4"}).address("y").allowlist
    agent.ask("rollback", revision="file")
    (tmp_path / "media").mkdir()
    (tmp_path / "media/a.mp4").write_text("ffconcat version 1.0\nfile b.mp4\n")
    with pytest.raises(ConfigError, match="playlist"):
        agent.ask("rollback", revision=0)


@pytest.mark.parametrize("released", [False, True])
def test_a_password_that_a_message_sent_comes_back(tmp_path, released):
    agent = Planner(tmp_path, camera=WITH_PASSWORD)
    agent.edit()
    wanted = agent.patch(x=WITH_PASSWORD)
    agent.patch(x=None)
    agent.restart(agent.as_released() if released else None)
    assert agent.ask("rollback") == wanted


@pytest.mark.parametrize("released", [False, True])
def test_a_password_s_origin_outlasts_the_revision_that_brought_it(tmp_path, released):
    agent = Planner(tmp_path, camera=WITH_PASSWORD)
    agent.patch(y={"url": "rtsp://admin:Sent@door.example/live"})
    for fps in range(1, MAX_REVISIONS + 3):
        agent.now = plans.UpdatePlan(
            agent.now.local, agent.now.desired, agent.now.history.after_passed_probation()
        )
        agent.patch(yard={"fps": fps})
    assert min(agent.now.history.revisions) > 1
    agent.restart(agent.as_released() if released else None)
    agent.edit()
    with pytest.raises(ConfigError, match=r"^cameras\.x\.url: has a login[^\n]*$"):
        agent.ask("rollback")


def test_a_failed_probation_passes_over_what_the_file_has_withdrawn(tmp_path):
    agent = Planner(tmp_path, camera={"url": "private/a.mp4"})
    agent.patch(x=None, yard={"fps": 2})
    agent.edit()
    agent.ask("rollback", revision=1)
    agent.fail_probation()
    assert list(agent.now.desired.config.cameras) == ["yard"]


@pytest.mark.parametrize("released", [False, True])
def test_an_edit_that_fails_its_probation_is_undone_as_a_whole(tmp_path, released):
    agent = Planner(tmp_path, camera=WITH_PASSWORD, model={"source": "private/old.onnx"})
    old = agent.now.desired
    agent.edit()
    assert agent.fail_probation() == 0
    agent.restart(agent.as_released() if released else None)
    assert agent.now.desired == old
    patched = agent.patch(yard={"fps": 2})
    agent.restart()
    assert agent.now.desired == patched
    assert agent.fail_probation() == 0
    agent.edit(model=MODEL | {"threshold": 0.5})
    with pytest.raises(ConfigError, match="has a login"):
        agent.ask("rollback")


def test_a_running_agent_refuses_the_rollback(start, heard, operator, clip, tmp_path):
    private = shutil.copy(clip, tmp_path / "private.mp4")
    agent = start(cameras={"cam": {"url": clip}, "private": {"url": private}}, remote=True)
    heard.wait("config/state")
    operator.apply({"cameras": {"private": {"fps": 2}}})
    agent.edit(lambda config: config["cameras"].pop("private"))
    agent.process.send_signal(signal.SIGHUP)
    eventually(lambda: operator.state["revision"] == 2)
    as_patch = operator.refusal({"cameras": {"private": {"url": private}}})
    assert operator.refusal(None, "rollback") == as_patch
    assert list(operator.state["config"]["cameras"]) == ["cam"]


@pytest.mark.parametrize("released", [False, True])
def test_a_password_that_a_message_sent_outlasts_the_same_one_in_the_file(
    tmp_path, monkeypatch, released
):
    """A recorder has one password for all of its channels."""
    agent = Planner(tmp_path, camera={"url": "rtsp://admin:${PW}@gate.example/stream2"})
    agent.patch(y=WITH_PASSWORD)
    agent.patch(y={"url": "rtsp://admin:***@gate.example/stream3"})
    agent.restart(agent.as_released() if released else None)
    wanted = agent.patch(yard={"fps": 2}).stored
    monkeypatch.setenv("PW", "Changed")
    agent.restart()
    assert agent.now.desired.stored == wanted


def test_a_copy_of_the_file_s_password_ends_with_it(tmp_path, monkeypatch):
    monkeypatch.setenv("URL", WITH_PASSWORD["url"])
    agent = Planner(tmp_path, camera={"url": "${URL}"})
    agent.patch(x={"url": "rtsp://admin:***@gate.example/stream2"})
    monkeypatch.setenv("URL", "rtsp://admin:Changed@gate.example/stream1")
    with pytest.raises(ConfigError, match="has a login"):
        agent.restart()
