"""Creating an environment with uv. It is built and tested under a hidden name, then renamed."""

import fcntl
import os
import shutil
import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from uv import find_uv_bin

from falconet.environments.archive import ArchiveRecord, find_archive, unpack
from falconet.environments.environment import BackendEnvironment
from falconet.environments.interpreter import dotted, examine, foreign_environment
from falconet.environments.programs import output_of
from falconet.environments.records import (
    FILE_NAME,
    InstallRecord,
    drivers_dir,
    python_in,
    read_record,
    write_record,
)
from falconet.errors import ConfigError, FalconetError
from falconet_drivers.recipes import InstallRecipe

UV_SECONDS = 3600.0  # gigabytes of CUDA libraries, on a slow connection

VersionProbe = Callable[[BackendEnvironment], Awaitable[str]]
"""Gives the version of a driver's SDK, or raises FalconetError."""


async def install(
    backend: str,
    recipe: InstallRecipe,
    state_dir: Path,
    python: str | None,
    probe_version: VersionProbe,
    carried: Path | None = None,
) -> bool:
    """Returns False if a working environment was already there. A failure changes nothing.

    `carried` is a folder that `fetch` has filled. Nothing is downloaded then.
    """
    target = drivers_dir(state_dir) / recipe.name
    ends = ("new", "old", "cache")
    fresh, retired, cache = (target.with_name(f".{recipe.name}.{end}") for end in ends)
    archive = find_archive(carried, recipe) if carried else None
    base = await _checked_python(recipe, python) if python else None
    try:
        with _locked(target), _scratch(fresh, retired, cache):
            if await _is_current(target, backend, recipe, base, probe_version):
                return False
            env = _uv_variables(target.parents[1], cache)
            if archive:
                await _unpack(fresh, *archive, base, env)
            else:
                await _build(fresh, recipe, base, env)
            if recipe.libpython_in:
                _link_libpython(fresh, recipe.libpython_in)
            version = await probe_version(
                BackendEnvironment(recipe.name, backend, python_in(fresh))
            )
            is_inside = not python_in(fresh).is_symlink()
            made_from = str(python_in(target) if is_inside else python_in(fresh).resolve())
            write_record(fresh, InstallRecord(backend, [*recipe.requirements], made_from, version))
            os.sync()  # or a power cut could leave the name without the files
            with suppress(FileNotFoundError):
                target.rename(retired)
            fresh.rename(target)
    except OSError as error:
        raise ConfigError(f"cannot install into {target}: {error.strerror or error}") from None
    return True


async def _checked_python(recipe: InstallRecipe, python: str) -> Path:
    program = shutil.which(python)
    if program is None:
        raise ConfigError(f"--python: {python} is not a program")
    check_version(recipe, (await examine(program, foreign_environment())).version, python)
    return Path.cwd() / program


def check_version(recipe: InstallRecipe, version: tuple[int, int], python: str) -> None:
    if not recipe.oldest <= version <= recipe.newest:
        raise ConfigError(
            f"--python: {recipe.name} needs Python {dotted(recipe.oldest)} to "
            f"{dotted(recipe.newest)}, and {python} is {dotted(version)}"
        )


async def _is_current(
    target: Path,
    backend: str,
    recipe: InstallRecipe,
    base: Path | None,
    probe_version: VersionProbe,
) -> bool:
    _refuse_if_foreign(target)
    with suppress(FalconetError):
        if _matches(read_record(target), recipe, base):
            await probe_version(BackendEnvironment(recipe.name, backend, python_in(target)))
            return True
    return False


def _refuse_if_foreign(target: Path) -> None:
    if target.is_symlink() or (target.exists() and not (target / FILE_NAME).exists()):
        raise ConfigError(f"{target} was not made by falconet; move it away first")


def _matches(record: InstallRecord, recipe: InstallRecipe, base: Path | None) -> bool:
    same_python = base is None or str(base.resolve()) == record.python
    return same_python and record.requirements == list(recipe.requirements)


def uv_command(folder: Path) -> list[str]:
    return [find_uv_bin(), "--quiet", "--color=never", f"--directory={folder}"]


def _uv_variables(state_dir: Path, cache: Path) -> dict[str, str]:
    # An interpreter that uv fetches must not land in a home folder, which a service cannot read.
    env = {"UV_PYTHON_INSTALL_DIR": str(state_dir / "pythons")}
    # The service's home is the state folder. There, uv would keep every SDK that it has ever had.
    if Path(os.environ.get("HOME", "/")).is_relative_to(state_dir):
        env["UV_CACHE_DIR"] = str(cache)
    return env | foreign_environment()


async def _unpack(
    folder: Path, file: Path, record: ArchiveRecord, base: Path | None, env: Mapping[str, str]
) -> None:
    if record.has_python and not base:
        unpack(file, "python", folder)
        # As in any other environment, the packages in the user's home folder are then left out.
        (folder / "pyvenv.cfg").write_text("include-system-site-packages = false\n")
    else:
        python = str(base or sys.executable)
        if (version := (await examine(python, env)).version) != record.python:
            raise ConfigError(
                f"{file} is for Python {dotted(record.python)}, and {python} is {dotted(version)}; "
                f"name another with --python, or fetch it again with --python {dotted(version)}"
            )
        create = [*uv_command(folder.parent), "venv", "--no-project", "--relocatable", "--offline"]
        await output_of("uv venv", [*create, f"--python={python}", folder], env, UV_SECONDS)
    unpack(file, "packages", folder / f"lib/python{dotted(record.python)}/site-packages")


async def _build(
    folder: Path, recipe: InstallRecipe, base: Path | None, env: Mapping[str, str]
) -> None:
    uv = uv_command(folder.parent)
    if base is None and recipe.oldest <= sys.version_info[:2] <= recipe.newest:
        base = Path(sys.executable)
    if base:
        what, which = "uv venv", ["--no-python-downloads", f"--python={base}"]
    else:
        what = f"getting Python {dotted(recipe.newest)} (name one of your own with --python)"
        which = [f"--python=>={dotted(recipe.oldest)},<={dotted(recipe.newest)}.99"]
    create = [*uv, "venv", "--no-project", "--relocatable", *which, str(folder)]
    await output_of(what, create, env, UV_SECONDS)
    populate = [*uv, "pip", "install", f"--python={python_in(folder)}", *recipe.requirements]
    await output_of("uv pip install", populate, env, UV_SECONDS)


def _link_libpython(folder: Path, place: str) -> None:
    """Conda's and uv's Pythons do not load their own libpython, and it is off the loader's path."""
    for site in folder.glob("lib/python3.*/site-packages"):
        library = python_in(folder).resolve().parents[1] / f"lib/lib{site.parent.name}.so.1.0"
        if library.exists():
            is_inside = library.is_relative_to(folder.resolve())  # the folder is renamed later
            link = os.path.relpath(library, (site / place).resolve()) if is_inside else library
            (site / place / library.name).symlink_to(link)


@contextmanager
def _locked(target: Path) -> Iterator[None]:
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.with_name(f".{target.name}.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConfigError(f"{target.name} is being installed by another process") from None
        yield


@contextmanager
def _scratch(*folders: Path) -> Iterator[None]:
    """The folders are also cleared at the start, because a killed run leaves them behind."""

    def clear() -> None:
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)

    clear()
    try:
        yield
    finally:
        clear()
