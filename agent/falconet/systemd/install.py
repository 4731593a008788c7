"""Installs the unit and the files that it needs, on this machine or into an image."""

import os
import shlex
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from falconet.errors import ConfigError
from falconet.systemd import interpreter_paths, shipped, udev, unit

Outcome = Literal["written", "unchanged", "kept"]

COMMAND_SECONDS = 120.0
ADD_USER = ("systemd-sysusers", shipped.USERS.name)


def reload_commands() -> list[tuple[str, ...]]:
    """They make a running system use the installed files, without a reboot."""
    triggers = udev.trigger_commands(map(shipped.text_of, shipped.UDEV_RULES))
    return [("systemctl", "daemon-reload"), ("udevadm", "control", "--reload"), *triggers]


def install(root: Path, python: Path) -> Iterator[tuple[Path, Outcome]]:
    """Writes the files under `root`. An unusable interpreter is refused before any write."""
    try:
        credentials = _under(root, shipped.CREDENTIALS)
        texts = _system_files(root, python, _credential_names(credentials))
        _make_folder(credentials, 0o700)
        config = _under(root, shipped.CONFIG)
        if os.path.lexists(config):
            yield config, "kept"
        else:
            yield config, _write(config, shipped.text_of(shipped.CONFIG))
        for place, text in texts.items():
            file = _under(root, place)
            yield file, _write(file, text)
    except OSError as error:
        hint = "; run this with sudo" if isinstance(error, PermissionError) else ""
        where = error.filename2 or error.filename or root
        raise ConfigError(f"cannot install: {where}: {error.strerror}{hint}") from None


def is_packaged(python: Path) -> bool:
    # Only the folder is resolved: a virtual environment's interpreter may link to the package's.
    return python.parent.resolve() == shipped.PACKAGE_PREFIX / "bin"


def sudo_command(python: Path) -> str:
    """How a user starts this falconet as root. sudo has its own PATH."""
    if is_packaged(python):
        return "sudo falconet"
    return shlex.join(["sudo", str(python), "-m", "falconet"])


def _system_files(root: Path, python: Path, credentials: list[str]) -> dict[Path, str]:
    if is_packaged(python):
        return {shipped.CREDENTIALS_DROP_IN: unit.credentials_drop_in(credentials)}
    if (root / shipped.PACKAGE_UNIT.relative_to("/")).exists():
        raise ConfigError(
            f"the package falconet is installed, and a unit for {python} would hide the "
            "package's; use /usr/bin/falconet, or first run: apt remove falconet"
        )
    mounts = interpreter_paths.bind_mounts(interpreter_paths.required_paths(python))
    service = unit.for_interpreter(python, mounts, credentials)
    if _under(root, shipped.UNIT).resolve() == Path(os.devnull):
        raise ConfigError("the unit is masked; first run: systemctl unmask falconet")
    texts = {place: shipped.text_of(place) for place in (shipped.USERS, *shipped.UDEV_RULES)}
    return texts | {shipped.UNIT: service}


def try_command(command: tuple[str, ...]) -> str | None:
    """Runs a system command. Returns the reason if it failed, else None."""
    try:
        done = subprocess.run(command, capture_output=True, timeout=COMMAND_SECONDS)
    except OSError as error:
        return error.strerror
    except subprocess.TimeoutExpired:
        return f"no answer within {COMMAND_SECONDS:g} s"
    message = " ".join(done.stderr.decode(errors="replace").split())
    return (message or f"status {done.returncode}") if done.returncode else None


def _under(root: Path, place: Path) -> Path:
    file = root / place.relative_to("/")
    # An image's absolute links point into the machine that builds it.
    if not Path(os.path.realpath(file.parent)).is_relative_to(os.path.realpath(root)):
        raise ConfigError(f"{file.parent} is a link that leads out of {root}")
    return file


def _credential_names(folder: Path) -> list[str]:
    files = folder.iterdir() if folder.exists() else ()
    return sorted(f.name for f in files if unit.is_credential_name(f.name) and not f.is_dir())


def _make_folder(folder: Path, mode: int = 0o755) -> None:
    """Ignores the umask, because the service's user must be able to reach its config."""
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(mode)
        folder.chmod(mode)


def _write(file: Path, text: str) -> Outcome:
    """Writes atomically, so a power cut cannot leave half a file."""
    content = text.encode()
    with suppress(FileNotFoundError):
        if file.read_bytes() == content:
            return "unchanged"
    _make_folder(file.parent)
    descriptor, name = tempfile.mkstemp(prefix=f".{file.name}.", dir=file.parent)
    try:
        with os.fdopen(descriptor, "wb") as draft:
            draft.write(content)
            draft.flush()
            os.fchmod(descriptor, 0o644)
            os.fsync(descriptor)
        Path(name).replace(file)
    finally:
        Path(name).unlink(missing_ok=True)
    return "written"
