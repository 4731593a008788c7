"""Deletes entries of the caches of downloaded and compiled models, the least recently used first.

An entry is all that has its key: the folder, an unfinished download, and the lock files.
"""

import fcntl
import json
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from falconet.errors import StorageError
from falconet.model_store.entry import COMPILED, STORE
from falconet_drivers import cache_use

_NAME = re.compile(r"[0-9a-f]{32}(\.(partial|deleted|lock|use))?")
_RESERVED = b"reserved"


@dataclass(frozen=True)
class CacheEntry:
    path: Path
    size: int
    used: float
    """When it was last loaded or changed. A copy from another machine is as new as the copy."""

    @property
    def is_compiled(self) -> bool:
        return self.path.parent.match(str(COMPILED))


def list_entries(state_dir: Path) -> list[CacheEntry]:
    """The least recently used first. Raises StorageError."""
    parts: dict[Path, list[os.stat_result]] = defaultdict(list)
    for root in (state_dir / STORE, state_dir / COMPILED):
        try:
            for path in root.iterdir():
                if _NAME.fullmatch(path.name):
                    parts[path.with_suffix("")] += [*_statuses(path)]
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            raise StorageError(f"cannot read {root}: {error.strerror}") from None
    entries = [
        CacheEntry(path, sum(s.st_size for s in found), max(s.st_ctime for s in found))
        for path, found in parts.items()
        if found
    ]
    return sorted(entries, key=lambda entry: entry.used)


def _statuses(path: Path) -> Iterator[os.stat_result]:
    with suppress(FileNotFoundError):  # another process may be changing it
        yield path.lstat()
        if not path.is_symlink():
            yield from (inner.lstat() for inner in path.rglob("*"))


def unneeded(
    entries: list[CacheEntry], keys: Collection[str], fingerprints: Collection[str]
) -> list[CacheEntry]:
    """Of the same model, compiled by several versions of an SDK, only the last used is needed."""
    needed = {e.path for e in entries if not e.is_compiled and e.path.name in keys}
    compiled = {}
    for entry in entries:
        with suppress(OSError, ValueError, TypeError, KeyError):
            note = json.loads(entry.path.with_suffix(cache_use.SUFFIX).read_bytes())
            if note["model"] in fingerprints:
                compiled[note["settings"]] = entry.path
    needed.update(compiled.values())
    return [entry for entry in entries if entry.path not in needed]


def reserve(entry: Path) -> None:
    """For a model that is fetched ahead of the config that names it. Raises OSError."""
    entry.with_suffix(cache_use.SUFFIX).write_bytes(_RESERVED)


def is_reserved(entry: Path) -> bool:
    """An entry with no mark counts too. A user or an earlier release has put it there."""
    try:
        return entry.with_suffix(cache_use.SUFFIX).read_bytes() == _RESERVED
    except OSError:
        return entry.exists()


def end_reservation(entry: Path) -> None:
    if is_reserved(entry):
        with suppress(OSError):
            entry.with_suffix(cache_use.SUFFIX).write_bytes(b"")


def is_in_use(entry: Path) -> bool:
    try:
        with entry.with_suffix(cache_use.SUFFIX).open() as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return False


def delete(entry: Path) -> bool:
    """False if the entry is in use, or is being downloaded. Raises StorageError."""
    # An earlier release, which may share the state folder, takes only the download's lock.
    locks = [entry.with_suffix(suffix) for suffix in (".lock", cache_use.SUFFIX)]
    deleted = entry.with_suffix(".deleted")
    try:
        with ExitStack() as stack:
            for file in locks:
                if file.suffix == cache_use.SUFFIX or file.exists():
                    stack.callback(os.close, cache_use.lock(file, fcntl.LOCK_EX | fcntl.LOCK_NB))
            _remove(deleted)
            with suppress(FileNotFoundError):  # an SDK must never find half of its cache
                entry.rename(deleted)
            for part in (deleted, entry.with_suffix(".partial"), *locks):
                _remove(part)
    except BlockingIOError:
        return False
    except OSError as error:
        raise StorageError(f"cannot delete {entry}: {error.strerror}") from None
    return True


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
