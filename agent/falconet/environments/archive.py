"""An SDK's packages in one ZIP file, to carry to a box that has no network.

An installed environment cannot be carried: it links to an interpreter, and is for one architecture.
So the packages are fetched for the box, and the box makes the environment around them. ZIP has a
checksum for each file, and fits a FAT stick, which has no links or file modes.

    falconet-archive.json    the `ArchiveRecord`
    packages/                what goes into site-packages
    python/                  only for an SDK that cannot use the box's Python: one that it can use
"""

import os
import platform
import shutil
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Literal
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

from pydantic import BaseModel, ValidationError

from falconet.errors import ConfigError
from falconet_drivers.recipes import InstallRecipe

RECORD = "falconet-archive.json"
MAX_RECORD_BYTES = 1 << 16
SPARE_BYTES = 64 << 20
MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}
"""By Debian's name of the architecture."""


class ArchiveRecord(BaseModel):
    format: Literal[1] = 1
    name: str
    requirements: list[str]
    architecture: str
    python: tuple[int, int]
    has_python: bool


def own_architecture() -> str:
    machine = platform.machine()
    return next((name for name, each in MACHINES.items() if each == machine), machine)


def archive_path(folder: Path, name: str, architecture: str) -> Path:
    return folder.absolute() / "sdks" / f"{name}-{architecture}.zip"


def write_archive(file: Path, record: ArchiveRecord, files: Mapping[str, Path]) -> None:
    """`files` are by their names in the archive. A link is stored as the file that it names."""
    partial = file.with_suffix(".partial")
    try:
        with partial.open("wb") as output:
            with ZipFile(
                output, "w", ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
            ) as archive:
                archive.writestr(RECORD, record.model_dump_json(indent=1))
                for name, path in files.items():
                    archive.write(path, name)
            output.flush()
            os.fsync(output.fileno())
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)


def find_archive(folder: Path, recipe: InstallRecipe) -> tuple[Path, ArchiveRecord]:
    """The recipe's archive for this machine. Raises ConfigError."""
    ours = own_architecture()
    again = f"`falconet drivers fetch {recipe.name} --arch {ours}`"
    files = [archive_path(folder, recipe.name, each) for each in (ours, *MACHINES)]
    file = next(filter(os.path.exists, files), files[0])
    with _opened(file) as archive, archive.open(RECORD) as member:
        try:
            record = ArchiveRecord.model_validate_json(member.read(MAX_RECORD_BYTES))
        except ValidationError:
            raise ConfigError(f"{file} was written by another release of falconet") from None
    if record.architecture != ours:
        raise ConfigError(
            f"{file} is for {record.architecture}, and this machine is {ours}; use {again}"
        )
    if (record.name, record.requirements) != (recipe.name, list(recipe.requirements)):
        raise ConfigError(
            f"{file} has {' '.join(record.requirements)}, and this release needs "
            f"{' '.join(recipe.requirements)}; use {again} of this release"
        )
    return file, record


def unpack(file: Path, part: str, folder: Path) -> None:
    """Unpacks `packages` or `python`. Raises ConfigError."""
    folder.mkdir(parents=True, exist_ok=True)
    with _opened(file) as archive:
        members = [m for m in archive.infolist() if m.filename.startswith(f"{part}/")]
        if shutil.disk_usage(folder).free < sum(m.file_size for m in members) + SPARE_BYTES:
            raise ConfigError(f"the state folder's disk has no room for {file}")
        for member in (m for m in members if not m.is_dir()):
            _, *names = PurePosixPath(member.filename).parts
            if ".." in names:
                raise BadZipFile("a file's name leads out of the folder")
            target = folder.joinpath(*names)
            target.parent.mkdir(parents=True, exist_ok=True)
            with archive.open(member) as source, target.open("wb") as output:
                shutil.copyfileobj(source, output)
            target.chmod(0o755 if member.external_attr >> 16 & 0o100 else 0o644)


@contextmanager
def _opened(file: Path) -> Iterator[ZipFile]:
    try:
        with ZipFile(file) as archive:
            yield archive
    except (BadZipFile, zlib.error, EOFError, KeyError, NotImplementedError) as error:
        raise ConfigError(f"{file} is damaged or incomplete: {error}") from None
    except OSError as error:
        raise ConfigError(f"cannot unpack {file}: {error.strerror}") from None
