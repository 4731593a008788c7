"""Log entries with fields, by journald's native protocol (systemd.io/JOURNAL_NATIVE_PROTOCOL)."""

import os
import re
import socket
import struct
import threading
from collections.abc import Mapping
from itertools import islice

SOCKET = "/run/systemd/journal/socket"
# Together under the 208 KiB that a datagram may have by default.
MAX_MESSAGE_BYTES = 32 << 10
MAX_VALUE_BYTES = 2 << 10
MAX_FIELDS = 32
QUEUE_BYTES = 4 << 20  # a wish: the kernel caps it at net.core.wmem_max

_PRIORITIES = {"critical": 2, "error": 3, "warning": 4, "info": 6, "debug": 7}
_OWN_FIELDS = ("MESSAGE", "PRIORITY", "SYSLOG_IDENTIFIER")
_CUT = b" [...] "


def stderr_is_journal() -> bool:
    """The variable alone says little: it is inherited by commands whose stderr is redirected."""
    try:
        stream = os.fstat(2)
    except OSError:
        return False
    same = os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"
    return same and os.access(SOCKET, os.W_OK)


class Journal:
    """Never waits and never raises. What a stalled journald has no room for is counted."""

    def __init__(self) -> None:
        # Not connected, so that it outlasts a restart of journald.
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, QUEUE_BYTES)
        self._lock = threading.RLock()
        self._lost = 0

    def write(self, level: str, message: str, fields: Mapping[str, object]) -> None:
        entry = _entry(level, message, fields)
        with self._lock:
            if self._lost:
                text = f"{self._lost} log lines were lost while the journal took none"
                if self._send(_entry("warning", text, {"lost": self._lost})):
                    self._lost = 0
            if not self._send(entry):
                self._lost += 1

    def _send(self, entry: bytes) -> bool:
        try:
            self._socket.sendto(entry, SOCKET)
        except OSError:
            return False
        return True


def _entry(level: str, message: str, fields: Mapping[str, object]) -> bytes:
    parts = [
        _field("MESSAGE", message, MAX_MESSAGE_BYTES),
        _field("PRIORITY", _PRIORITIES.get(level, _PRIORITIES["info"])),
        _field("SYSLOG_IDENTIFIER", "falconet"),
        *(_field(_name(key), value) for key, value in islice(fields.items(), MAX_FIELDS)),
    ]
    return b"".join(parts)


def _name(key: str) -> str:
    """journald drops a field unless its name is up to 64 of these, with a letter first."""
    name = re.sub(r"[^A-Z0-9]", "_", key.upper())
    usable = name[:1].isalpha() and name not in _OWN_FIELDS
    return (name if usable else f"FALCONET_{name}")[:64]


def _field(name: str, value: object, limit: int = MAX_VALUE_BYTES) -> bytes:
    """Always the form with a length, in which a line break cannot start another field."""
    content = str(value).encode(errors="backslashreplace")
    if len(content) > limit:
        half = (limit - len(_CUT)) // 2  # a traceback's point is at its end
        # journalctl shows no text at all if a character is cut in two.
        content = (content[:half] + _CUT + content[-half:]).decode(errors="ignore").encode()
    return b"%s\n%s%s\n" % (name.encode(), struct.pack("<Q", len(content)), content)
