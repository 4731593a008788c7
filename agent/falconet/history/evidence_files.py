"""The files of pictures and clips. They are numbered in order, and no number is used twice."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

FOLDER_NAME = "evidence"
EXTENSIONS = {"snapshot": "jpg", "clip": "mp4"}
FILES_IN_FOLDER = 1000


def path_of(history: Path, number: int, kind: str) -> Path:
    return history / f"{FOLDER_NAME}/{number // FILES_IN_FOLDER}/{number}.{EXTENSIONS[kind]}"


def write_file(path: Path, content: bytes) -> None:
    """After it, the content outlasts a power cut. The name does so only after `sync_folder`."""
    for folder in (path.parent.parent, path.parent):
        if not folder.exists():
            folder.mkdir(0o700, exist_ok=True)
            sync_folder(folder.parent)
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def delete_files(history: Path, numbers: Iterable[int]) -> None:
    """Those that do not exist are skipped."""
    paths = [path_of(history, number, kind) for number in numbers for kind in EXTENSIONS]
    changed = set()
    for path in paths:
        with suppress(FileNotFoundError):
            path.unlink()
            changed.add(path.parent)
    for folder in changed:
        sync_folder(folder)
        with suppress(OSError):  # it is not empty
            folder.rmdir()


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
