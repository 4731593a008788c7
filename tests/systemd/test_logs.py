import json
import logging
import os
import pickle
import select
import socket
import struct
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
import structlog

from falconet import logs
from falconet.systemd import journal
from rig.agents import json_lines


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
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind(str(path))
        self.stop = self._socket.close

    def entries(self, count=1):
        self._socket.settimeout(30)
        return [self._parse(self._socket.recv(1 << 20)) for _ in range(count)]

    def fill(self):
        """Queues empty entries, until no sender can add one."""
        sent = True
        while sent:  # each sender has a limit too
            sent = False
            with socket.socket(type=socket.SOCK_DGRAM, family=socket.AF_UNIX) as sender:
                sender.setblocking(False)
                with suppress(BlockingIOError):
                    while True:
                        sender.sendto(b"", str(self.path))
                        sent = True

    def is_empty(self):
        logs.flush()
        return not select.select([self._socket], [], [], 0)[0]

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


def test_a_stalled_journal_loses_only_the_lines_past_the_limit(journald, log, monkeypatch):
    monkeypatch.setattr(logs, "MAX_WAITING_BYTES", 20_000)
    journald.fill()
    for number in range(2000):
        log.info("line", number=number)
    numbers, lost = [], 0
    while len(numbers) + lost < 2000:
        (entry,) = journald.entries()
        lost += int(entry.get("LOST", 0))
        numbers += [int(entry["NUMBER"])] if "NUMBER" in entry else []
    assert numbers == list(range(2000 - lost))
    assert 0 < lost < 1900
    assert journald.is_empty()


def test_a_journal_that_restarts(journald, log, own):
    journald.stop()
    log.info("unheard")
    logs.flush()
    again = own(Journald(journald.path))
    log.info("heard")
    assert [entry.get("LOST") or entry["MESSAGE"] for entry in again.entries(2)] == ["1", "heard"]


def test_a_redirected_stderr_is_not_the_journal(journald, log, monkeypatch, capfd):
    monkeypatch.setenv("JOURNAL_STREAM", "1:1")
    logs.configure("info")
    log.info("plain", camera="yard")
    logs.flush()
    assert json.loads(capfd.readouterr().err)["camera"] == "yard"
    assert journald.is_empty()


def test_a_full_disk_under_stderr(log, monkeypatch, capfd):
    logs.configure("info")
    with suppress(OSError), Path("/dev/full").open("w") as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", full)
        log.info("lost")
        logs.flush()
    log.info("kept")
    logs.flush()
    report, kept = json_lines(capfd.readouterr().err)
    assert (report["lost"], kept["event"]) == (1, "kept")


def test_a_child_s_events_reach_the_parent_s_log(log, capfd):
    events = []
    logs.forward("info", lambda event: events.append(pickle.dumps(event)))
    log.debug("too fine")
    log.error("100% down", file=Path("/a"), sizes=(1, 2.5), call=lambda: 0, exc_info=KeyError("k"))
    logging.getLogger("library").warning("odd")
    logs.configure("info")
    for event in events:
        logs.write(pickle.loads(event))
    logs.flush()
    error, warning = json_lines(capfd.readouterr().err)
    assert (error["event"], error["level"]) == ("100% down", "error")
    assert (error["file"], error["sizes"], error["exception"]) == ("/a", [1, 2.5], "KeyError: 'k'")
    assert (warning["event"], warning["level"]) == ("odd", "warning")


@pytest.mark.parametrize("blocking", [True, False])
def test_a_slow_reader_gets_every_line_before_the_exit(blocking):
    program = (
        "import structlog; from falconet import logs; logs.configure('info')\n"
        "for n in range(3000): structlog.get_logger().info('line', n=n)\n"
        "print('logged', flush=True)"
    )
    reader, writer = os.pipe()
    os.set_blocking(writer, blocking)
    command = [sys.executable, "-c", program]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=writer) as process:
        os.close(writer)
        assert process.stdout.readline() == b"logged\n"
        text = b""
        while chunk := os.read(reader, 8192):
            text += chunk
            time.sleep(0.005)
    os.close(reader)
    assert [line["n"] for line in json_lines(text)] == list(range(3000))
