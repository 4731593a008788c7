"""The state that all processes of the stand-in SDK share, in the folder $STAND_IN_IPUS."""

import fcntl
import json
import os
import struct
import time
from pathlib import Path

# Locks of an open file, which can be asked about without taking them. Python 3.8 lacks the names.
_OFD_GETLK, _OFD_SETLK = 36, 37
_WHOLE_FILE = struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 0, 0)


def _path(name):
    return Path(os.environ["STAND_IN_IPUS"], name)


def settings():
    if "STAND_IN_IPUS" not in os.environ:
        return {"version": "3.3.0", "compile_seconds": 0, "ipus": []}
    return json.loads(_path("settings.json").read_text())


def present():
    return [ipu["key"] for ipu in settings()["ipus"]]


def record(event, device, **details):
    if "STAND_IN_IPUS" in os.environ:
        with _path("events.jsonl").open("a") as log:
            log.write(
                json.dumps({"event": event, "device": device, "pid": os.getpid(), **details}) + "\n"
            )


def attach(key):
    """A file that holds the IPU until it is closed or the process ends. None if the IPU is held."""
    lock = _path(f"{key}.lock").open("a")
    try:
        fcntl.fcntl(lock, _OFD_SETLK, _WHOLE_FILE)
    except BlockingIOError:
        lock.close()
        return None
    lock.truncate(0)
    print(os.getpid(), end="", file=lock, flush=True)
    record("attach", key)
    return lock


def holder(key):
    with _path(f"{key}.lock").open("a+") as lock:
        (state,) = struct.unpack_from("h", fcntl.fcntl(lock, _OFD_GETLK, _WHOLE_FILE))
        lock.seek(0)
        return None if state == fcntl.F_UNLCK else lock.read()


def take_fault(key, at):
    if "STAND_IN_IPUS" not in os.environ or not _path(f"{key}.{at}.fault").exists():
        return None
    fault = _path(f"{key}.{at}.fault").read_text()
    _path(f"{key}.{at}.fault").unlink()
    if fault == "crash":
        os.abort()
    while fault == "hang":
        time.sleep(60)
    return fault


def compile_or_load(key, cached, **details):
    """`cached` is the executable's file, or None without a cache."""
    if cached and cached.exists():
        record("cached", key)
        return
    record("compile", key, **details)
    end = time.process_time() + settings()["compile_seconds"]
    while time.process_time() < end:
        pass
    if cached:
        cached.parent.mkdir(parents=True, exist_ok=True)
        cached.touch()
