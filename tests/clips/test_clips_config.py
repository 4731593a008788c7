"""`clips` needs `history`."""

import pytest

from falconet.errors import ConfigError
from falconet.supervisor.updates.desired import LocalConfig
from falconet.supervisor.updates.proposal import propose
from falconet.supervisor.updates.request import Action
from rig.agents import write_config


@pytest.fixture
def read(tmp_path, colours, clip):
    def read(history, **keys):
        cameras = {"cam": {"url": clip} | keys}
        return LocalConfig.read(write_config(tmp_path, {"m": colours}, cameras, history=history))

    return read


def patch(local, running, **keys):
    return propose(Action.PATCH, {"cameras": {"cam": keys}}, running, local).config.cameras["cam"]


def test_the_file_is_refused_with_its_line(read):
    with pytest.raises(ConfigError, match=r"\d: cameras.cam.clips: needs the history"):
        read(history=False, clips=True)


def test_a_message_can_turn_clips_on_only_with_history(read):
    on, off = read(history=True), read(history=False)
    assert patch(on, on.desired, clips={"after": 2}).clips.after == 2
    with pytest.raises(ConfigError, match=r"cameras.cam.clips: needs the history"):
        patch(off, off.desired, clips=True)


def test_a_stored_revision_runs_and_takes_patches_after_history_is_turned_off(read):
    off = read(history=False)
    running = off.resolve(read(history=True, clips=True).desired.stored)
    assert patch(off, running, fps=2).fps == 2
