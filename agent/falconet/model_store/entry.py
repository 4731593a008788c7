"""One downloaded or converted model in the state folder, under `models/v1/<key>/`.

An entry is built under another name and renamed when complete, so a power cut leaves either all
of it or none. Its record holds the model's hash, so damage that comes later is noticed too.
"""

import hashlib
import json
import os
import shutil
import time
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path

from falconet.model_store.contents import backend_format, is_quantized
from falconet_drivers.cache_use import InUse

STORE = Path("models", "v1")
COMPILED = Path("compiled", "v1")
SPARE_BYTES = 64 << 20  # left free, for the outbox and the stored config
RECORD = "entry.json"
UNCHANGED_SECONDS = 3.0  # a second write within one tick of the disk's clock (FAT: 2 s) is unseen


@dataclass(frozen=True)
class ModelFile:
    path: Path
    """Its main file."""
    sha256: str
    """The hash of the file that the source names. For a converted model, that is the checkpoint."""
    folder: Path
    """Where its labels and preprocessing settings may be."""
    fingerprint: str
    """A hash of every file that a backend reads, for the cache of compiled models."""
    in_use: InUse | None = field(default=None, compare=False, repr=False)
    """Its entry is not pruned while this object exists."""

    @cached_property
    def format(self) -> str:
        return backend_format(self.path)

    @cached_property
    def quantized(self) -> bool:
        return is_quantized(self.path)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def cached_sha256(path: Path) -> str:
    """As `sha256_of`, but a file that has not been touched since is not read again."""
    status = path.stat()
    if time.time() - status.st_ctime < UNCHANGED_SECONDS:
        return sha256_of(path)
    return _cached_sha256(
        path, (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    )


@lru_cache(maxsize=256)
def _cached_sha256(path: Path, _state: tuple[int, ...]) -> str:
    return sha256_of(path)


def digest_of(*parts: object) -> str:
    return hashlib.sha256(repr([str(part) for part in parts]).encode()).hexdigest()[:32]


def recorded_fingerprint(entry: Path) -> str | None:
    """As `open_entry` gives it, without reading the files."""
    try:
        return digest_of(json.loads((entry / RECORD).read_bytes())["files"])
    except (OSError, ValueError, KeyError, TypeError):
        return None


def open_entry(entry: Path) -> ModelFile | None:
    """The entry's model, if it exists and is not damaged."""
    try:
        record = json.loads((entry / RECORD).read_bytes())
        if all(sha256_of(entry / name) == digest for name, digest in record["files"].items()):
            return ModelFile(
                entry / record["model"], record["sha256"], entry, digest_of(record["files"])
            )
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        pass
    return None


def seal_entry(staging: Path, entry: Path, model: Path, sha256: str) -> None:
    files = [path for path in staging.rglob("*") if path.is_file()]
    record = {
        "model": str(model.relative_to(staging)),
        "sha256": sha256,
        "files": {str(path.relative_to(staging)): sha256_of(path) for path in files},
    }
    (staging / RECORD).write_text(json.dumps(record, indent=1))
    commit_entry(staging, entry)


def commit_entry(staging: Path, entry: Path) -> None:
    for path in (*staging.rglob("*"), staging):
        _sync(path)
    shutil.rmtree(entry, ignore_errors=True)
    staging.rename(entry)
    _sync(entry.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
