"""Copies an entry from a folder that was filled on another machine."""

import fcntl
import os
import shutil
from contextlib import closing
from pathlib import Path

from falconet.errors import ModelError, StorageError
from falconet.model_store.entry import SPARE_BYTES, STORE, commit_entry, open_entry
from falconet_drivers import cache_use


def copy_entry(key: str, carried: Path, state_dir: Path) -> bool:
    """Whether the state folder has the entry afterwards. Raises FalconetError."""
    source, entry = carried / STORE / key, state_dir / STORE / key
    try:
        with closing(cache_use.InUse(entry)):
            if open_entry(entry):
                return True
            if not source.exists():
                return False
            descriptor = cache_use.lock(entry.with_suffix(".lock"), fcntl.LOCK_EX)
            try:
                if not open_entry(entry):  # the agent may have downloaded it meanwhile
                    _copy(source, entry)
            finally:
                os.close(descriptor)
    except OSError as error:
        raise StorageError(f"cannot copy {source} to {entry.parent}: {error}") from None
    return True


def _copy(source: Path, entry: Path) -> None:
    """The copy is checked, and not the original: a failing stick may read differently each time."""
    files = [path for path in source.rglob("*") if path.is_file() and not path.is_symlink()]
    if shutil.disk_usage(entry.parent).free < sum(f.stat().st_size for f in files) + SPARE_BYTES:
        raise StorageError(f"the state folder's disk has no room for {source}")
    staging = entry.with_suffix(".partial")
    shutil.rmtree(staging, ignore_errors=True)
    try:
        for file in files:
            copy = staging / file.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        if not open_entry(staging):
            raise ModelError(f"{source} is damaged or incomplete; fetch it again")
        commit_entry(staging, entry)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
