"""Fetches an SDK's packages for another box, which may have another architecture and Python."""

import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from falconet.environments.archive import MACHINES, ArchiveRecord, archive_path, write_archive
from falconet.environments.install import UV_SECONDS, check_version, uv_command
from falconet.environments.interpreter import dotted, foreign_environment
from falconet.environments.programs import output_of
from falconet.errors import ConfigError
from falconet_drivers.recipes import InstallRecipe

PACKAGE_PYTHON = (3, 12)  # of falconet's Debian package
GLIBC = "2_36"  # of Debian 12, the oldest system that the package runs on

_ELF_MACHINES = {62: "amd64", 183: "arm64"}  # e_machine, from elf.h
_UNUSED = {"__pycache__", "site-packages", "test", "idlelib", "ensurepip"}


async def fetch(
    recipe: InstallRecipe, folder: Path, architecture: str, python: str | None
) -> tuple[Path, ArchiveRecord]:
    """`python` is the version that the box has, or the path of a Python to carry with the SDK."""
    file = archive_path(folder, recipe.name, architecture)
    if architecture not in MACHINES:
        raise ConfigError(f"--arch: give one of {', '.join(MACHINES)}")
    try:
        # Not in `folder`: uv needs links and file modes, which a stick may not have.
        with TemporaryDirectory(prefix="falconet-", dir="/var/tmp") as name:
            scratch = Path(name)
            version, program = await _python(recipe, architecture, python, scratch)
            await _get_packages(recipe, architecture, version, scratch / "packages")
            files = dict(_files_of_packages(scratch / "packages"))
            record = ArchiveRecord(
                name=recipe.name,
                requirements=[*recipe.requirements],
                architecture=architecture,
                python=version,
                has_python=bool(program),
            )
            file.parent.mkdir(parents=True, exist_ok=True)
            write_archive(file, record, files | dict(_files_of_python(program) if program else ()))
    except OSError as error:
        raise ConfigError(f"cannot write {file}: {error}") from None
    return file, record


async def _python(
    recipe: InstallRecipe, architecture: str, given: str | None, scratch: Path
) -> tuple[tuple[int, int], Path | None]:
    """Its version, and its program if it is to be carried."""
    if given and (number := re.fullmatch(r"(\d)\.(\d{1,2})", given)):
        version = int(number[1]), int(number[2])
        check_version(recipe, version, given)
        return version, None
    if not given and recipe.oldest <= PACKAGE_PYTHON <= recipe.newest:
        return PACKAGE_PYTHON, None
    if not given:
        await _download_python(recipe, architecture, scratch / "pythons")
    return _python_to_carry(recipe, architecture, given or _python_in(scratch / "pythons"))


def _python_in(downloads: Path) -> str:
    return str(next(downloads.glob("cpython-*/bin/python3"), downloads))


def _python_to_carry(
    recipe: InstallRecipe, architecture: str, given: str
) -> tuple[tuple[int, int], Path]:
    program = Path(shutil.which(given) or given).resolve()
    number = re.fullmatch(r"python(\d)\.(\d+)", program.name)
    if not (number and (program.parent.parent / "lib" / program.name / "os.py").is_file()):
        raise ConfigError(f"--python: {given} is neither a version, such as 3.12, nor a Python")
    if program.parent.parent in (Path("/usr"), Path("/usr/local")):
        raise ConfigError(
            f"--python: {given} needs this system's libraries, so it cannot be carried; "
            "give a Python from uv or conda, or the version that the box has"
        )
    with program.open("rb") as elf:  # it may be for a CPU on which it cannot be run here
        found = _ELF_MACHINES.get(int.from_bytes(elf.read(20)[18:], "little"), "another CPU")
    if found != architecture:
        raise ConfigError(f"--python: {given} is for {found}, and not for {architecture}")
    version = int(number[1]), int(number[2])
    check_version(recipe, version, given)
    return version, program


async def _download_python(recipe: InstallRecipe, architecture: str, folder: Path) -> None:
    version = dotted(recipe.newest)
    command = [*uv_command(folder.parent), "python", "install", "--no-bin"]
    command += [f"--install-dir={folder}", f"cpython-{version}-linux-{MACHINES[architecture]}-gnu"]
    what = f"getting Python {version} (name one of your own with --python)"
    await output_of(what, command, foreign_environment(), UV_SECONDS)


async def _get_packages(
    recipe: InstallRecipe, architecture: str, version: tuple[int, int], folder: Path
) -> None:
    command = [*uv_command(folder.parent), "pip", "install", f"--python={sys.executable}"]
    command += [f"--target={folder}", f"--python-version={dotted(version)}"]
    command += [f"--python-platform={MACHINES[architecture]}-manylinux_{GLIBC}"]
    what = f"getting {recipe.name} for {architecture} and Python {dotted(version)}"
    await output_of(what, [*command, *recipe.requirements], foreign_environment(), UV_SECONDS)


def _files_of_packages(folder: Path) -> Iterator[tuple[str, Path]]:
    """The scripts in `bin` are left out: each names this machine's Python."""
    for path in sorted(folder.rglob("*")):
        if path.is_file() and not path.is_relative_to(folder / "bin"):
            yield f"packages/{path.relative_to(folder)}", path


def _files_of_python(program: Path) -> Iterator[tuple[str, Path]]:
    """uv's and conda's Pythons find their libraries from the program's place, wherever that is."""
    prefix = program.parent.parent
    yield "python/bin/python", program
    standard = (prefix / "lib" / program.name).rglob("*")
    for path in (*prefix.glob("lib/*.so.*"), *standard):
        inside = path.relative_to(prefix)
        if path.is_file() and path.suffix != ".a" and not _UNUSED.intersection(inside.parts):
            yield f"python/{inside}", path
