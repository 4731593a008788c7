import json
import logging
import os
import socket
import struct
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import structlog

from falconet import logs
from falconet.systemd import journal


@pytest.fixture(autouse=True)
def log(monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    yield structlog.get_logger()
    structlog.reset_defaults()
    logging.captureWarnings(False)


class Journald:
    def __init__(self, path):
        path.unlink(missing_ok=True)
        self.path = path
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._socket.bind(str(path))
        self.stop = self._socket.close

    def entries(self):
        found = []
        with suppress(BlockingIOError):
            while True:
                found.append(self._parse(self._socket.recv(1 << 20)))
        return found

    def _parse(self, rest):
        fields = {}
        while rest:
            name, _, rest = rest.partition(b"\n")
            (size,) = struct.unpack_from("<Q", rest)
            assert name.decode() not in fields
            assert rest[8 + size] == ord("\n")
            fields[name.decode()], rest = rest[8 : 8 + size].decode(), rest[9 + size :]
        return fields


@pytest.fixture
def journald(tmp_path_factory, monkeypatch, own, capfd):
    server = own(Journald(tmp_path_factory.mktemp("j") / "socket"))
    monkeypatch.setattr(journal, "SOCKET", str(server.path))
    monkeypatch.setenv("JOURNAL_STREAM", f"{os.fstat(2).st_dev}:{os.fstat(2).st_ino}")
    logs.configure("info")
    return server


def test_fields_and_a_message_that_reads_without_them(journald, log, capfd):
    log.debug("too fine")
    log.bind(model="m", device="cpu").warning("is down", camera="yard", reason="no way", size=None)
    assert journald.entries() == [
        {
            "MESSAGE": 'is down model=m device=cpu camera=yard reason="no way"',
            "PRIORITY": "4",
            "SYSLOG_IDENTIFIER": "falconet",
            **{"MODEL": "m", "DEVICE": "cpu", "CAMERA": "yard", "REASON": "no way"},
        }
    ]
    assert not capfd.readouterr().err


def test_no_key_or_value_takes_the_place_of_another(journald, log):
    log.info("x", priority=0, _pid=1, reason="a\nPRIORITY=0\udcff", **{"odd key": 1})
    (entry,) = journald.entries()
    assert (entry["PRIORITY"], entry["FALCONET_PRIORITY"]) == ("6", "0")
    assert (entry["FALCONET__PID"], entry["ODD_KEY"]) == ("1", "1")
    assert entry["REASON"] == "a\nPRIORITY=0\\udcff"


def test_a_huge_entry_keeps_both_its_ends(journald, log):
    many = {f"key{n}": "é" * 9999 for n in range(100)}
    log.error("begins", exc_info=ValueError("é" * 999_999 + "ends"), **many)
    (entry,) = journald.entries()
    assert entry["MESSAGE"].startswith("begins")
    assert entry["MESSAGE"].endswith("ends")


def test_libraries_log_there_too(journald):
    logging.getLogger("library").error("%d%% lost", 5, exc_info=KeyError("k"))
    (entry,) = journald.entries()
    assert (entry["PRIORITY"], entry["MESSAGE"]) == ("3", "5% lost\nKeyError: 'k'")


def test_a_stalled_journal_costs_lines_and_no_time(journald, log):
    for _ in range(2000):
        log.info("line")
    taken = len(journald.entries())
    log.info("after")
    report, after = journald.entries()
    assert (int(report["LOST"]), after["MESSAGE"]) == (2000 - taken, "after")


def test_a_journal_that_restarts(journald, log, own):
    journald.stop()
    log.info("unheard")
    again = own(Journald(journald.path))
    log.info("heard")
    assert [entry.get("LOST") or entry["MESSAGE"] for entry in again.entries()] == ["1", "heard"]


def test_a_redirected_stderr_is_not_the_journal(journald, log, monkeypatch, capfd):
    monkeypatch.setenv("JOURNAL_STREAM", "1:1")
    logs.configure("info")
    log.info("plain", camera="yard")
    assert json.loads(capfd.readouterr().err)["camera"] == "yard"
    assert not journald.entries()


def test_a_full_disk_under_stderr(log, monkeypatch, capfd):
    logs.configure("info")
    with suppress(OSError), Path("/dev/full").open("w") as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", full)
        survived = log.info("lost") is None
    log.info("kept")
    assert survived
    assert json.loads(capfd.readouterr().err)["event"] == "kept"
