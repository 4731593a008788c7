"""Marks an entry of a cache as in use, so that no process prunes it.

The mark is a shared lock on `<entry>.use`, which the kernel releases however the process ends. The
file is beside the entry, so it also covers an entry that is still being made. Its time is that of
the last use.
"""

from __future__ import annotations

import fcntl
import os
import weakref
from contextlib import suppress
from pathlib import Path

SUFFIX = ".use"


class InUse:
    """The mark lasts until `close`, or until this object is freed.

    On a read-only disk there may be no mark. Nothing can be pruned there either.
    """

    def __init__(self, entry: Path, note: bytes = b"") -> None:
        self._release = None
        with suppress(OSError):
            entry.parent.mkdir(parents=True, exist_ok=True)
            file = entry.with_suffix(SUFFIX)
            self._release = weakref.finalize(self, os.close, lock(file, fcntl.LOCK_SH))
            if note and file.read_bytes() != note:
                file.write_bytes(note)
            file.touch()

    def close(self) -> None:
        if self._release:
            self._release()


def lock(file: Path, how: int) -> int:
    """Creates and locks the file, and returns its descriptor. Raises OSError."""
    while True:
        descriptor = os.open(file, os.O_RDONLY | os.O_CREAT, 0o644)
        try:
            fcntl.flock(descriptor, how)
            with suppress(FileNotFoundError):  # it was pruned while this process waited
                if os.path.samestat(os.fstat(descriptor), file.stat()):
                    return descriptor
        except OSError:
            os.close(descriptor)
            raise
        os.close(descriptor)
