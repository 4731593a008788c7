"""Writes a first config and its credentials. Nothing that exists is lost."""

import itertools
import os
import shlex
import stat
from collections.abc import Mapping
from pathlib import Path

from falconet.errors import ConfigError
from falconet.systemd import shipped
from falconet.systemd.credentials import MAX_BYTES
from falconet.systemd.interpreter_paths import HIDDEN

REMOVABLE = (Path("/media"), Path("/mnt"), Path("/run/media"))


def default_path() -> Path:
    return shipped.CONFIG if os.access(shipped.CONFIG, os.W_OK) else Path("falconet.yaml")


def is_for_service(config: Path) -> bool:
    return os.path.realpath(config) == os.path.realpath(shipped.CONFIG)


def credentials_folder(config: Path) -> Path:
    return config.absolute().parent / shipped.CREDENTIALS.name


def check_command(config: Path) -> str:
    """A plain `falconet check` would not find the credentials."""
    if is_for_service(config):
        return "sudo falconet service exec check"
    folder, file = (shlex.quote(str(p)) for p in (credentials_folder(config), config.absolute()))
    return f"CREDENTIALS_DIRECTORY={folder} falconet check -c {file}"


def check_writable(config: Path, force: bool) -> None:
    """The empty config that `service install` leaves may be replaced without `force`."""
    if not os.access(config.parent, os.W_OK | os.X_OK):
        raise ConfigError(f"cannot write into {config.parent}: it is missing, or needs sudo")
    if not os.path.lexists(config):
        return
    if not config.is_file():
        raise ConfigError(f"{config} is not a regular file; name a new file with --output")
    if not force and _text_of(config) != shipped.text_of(shipped.CONFIG).removesuffix("\n"):
        raise ConfigError(
            f"{config} exists; name another file with --output, or add --force to replace it "
            "and keep a copy"
        )


def check_readable_by_service(file: Path) -> None:
    real = Path(os.path.realpath(file))
    is_open = all(p.stat().st_mode & stat.S_IXOTH for p in real.parents)
    is_open &= bool(real.stat().st_mode & stat.S_IROTH)
    places = (*HIDDEN, *REMOVABLE)
    if not is_open or any(p.is_relative_to(place) for p in (file, real) for place in places):
        copy = shlex.quote(f"/usr/local/share/falconet/{real.name}")
        raise ConfigError(
            f"the service could not rely on reading {file}; copy it, with any files that belong "
            f"to it, and name the copy: sudo install -D -m 644 {shlex.quote(str(file))} {copy}"
        )


def stored_credentials(config: Path) -> dict[str, str | None]:
    folder = credentials_folder(config)
    try:
        return {file.name: _text_of(file) for file in folder.iterdir()}
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise ConfigError(f"cannot read {folder}: {error.strerror}") from None


def _text_of(file: Path) -> str | None:
    try:
        if file.is_file() and file.stat().st_size <= MAX_BYTES:
            return file.read_text(encoding="utf-8").removesuffix("\n")
    except (OSError, UnicodeDecodeError):
        pass
    return None


def write(config: Path, text: str, credentials: Mapping[str, str], force: bool) -> Path | None:
    """Returns where the earlier config is kept, if there was one."""
    check_writable(config, force)  # again, because the search has taken a while
    folder, backup = credentials_folder(config), None
    draft = config.with_name(f".{config.name}.{os.getpid()}")
    try:
        for name, secret in credentials.items():
            folder.mkdir(0o700, exist_ok=True)
            if _text_of(folder / name) != secret:
                _create(folder / name, f"{secret}\n".encode(), 0o600)
        _create(draft, text.encode(), 0o644)  # the service's user reads it
        if config.exists():
            backup = unused_path(config.with_name(f"{config.name}.old"))
            _create(backup, config.read_bytes(), 0o600)  # it may hold passwords
        draft.replace(config)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise ConfigError(f"cannot write {error.filename or config}: {error.strerror}") from None
    return backup


def unused_path(wanted: Path) -> Path:
    numbered = (wanted.with_stem(f"{wanted.stem}-{n}") for n in itertools.count(2))
    return next(path for path in itertools.chain([wanted], numbered) if not os.path.lexists(path))


def _create(path: Path, content: bytes, mode: int) -> None:
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        os.fchmod(file.fileno(), mode)  # whatever the umask is
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
