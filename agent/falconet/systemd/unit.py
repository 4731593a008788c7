"""Writing and reading the text of the unit, as systemd.syntax(7) defines it."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from falconet.errors import ConfigError
from falconet.systemd import shipped

_CREDENTIAL_NAME = re.compile(r"\w[\w.-]{0,254}", re.ASCII)


def command(python: Path) -> list[str]:
    # -P: the working folder is the writable one, and must not be searched for modules.
    return [str(python), "-P", "-m", "falconet"]


def is_credential_name(name: str) -> bool:
    """Not an editor's backup or swap file, nor a name that the unit could not hold."""
    return bool(_CREDENTIAL_NAME.fullmatch(name))


def for_interpreter(python: Path, mounts: Sequence[Path], credentials: Sequence[str]) -> str:
    """The shipped unit, adapted to this machine."""
    words = [*command(python), "run", "-c", str(shipped.CONFIG)]
    lines = [f"ExecStart={' '.join(map(_quoted, words))}"]
    # With the dash, a folder that has since been removed does not stop the start.
    lines += [f"BindReadOnlyPaths={_quoted(f'-{mount}')}" for mount in mounts]
    lines += _credential_settings(credentials)
    text = shipped.text_of(shipped.UNIT)
    return re.sub(r"^ExecStart=.*", lambda _: "\n".join(lines), text, flags=re.MULTILINE)


def credentials_drop_in(credentials: Sequence[str]) -> str:
    """For the package's unit, which only dpkg may change."""
    comment = "# `falconet service install` writes this file, and overwrites it."
    return "\n".join([comment, "[Service]", *_credential_settings(credentials), ""])


def _credential_settings(names: Sequence[str]) -> Iterator[str]:
    for name in names:
        yield f"LoadCredential={name}:{shipped.CREDENTIALS / name}"
        # A missing file would fail every start. This fallback is not text, so gives no variable.
        yield rf"SetCredential={name}:\xff"


def service_settings(text: str) -> Iterator[tuple[str, str]]:
    """The settings of [Service], in order, from a unit and its drop-ins."""
    lines = (line.strip() for line in text.splitlines())
    kept = "\n".join(line for line in lines if not line.startswith(("#", ";")))
    section = ""
    for line in kept.replace("\\\n", " ").splitlines():
        key, is_setting, value = line.partition("=")
        if line.startswith("["):
            section = line
        elif is_setting and section == "[Service]":
            yield key.strip(), value.strip().replace("%%", "%")


def _quoted(word: str) -> str:
    # systemd refuses these in a program's path, however they are escaped, or expands them.
    if not word.isprintable() or re.search(r"""["'\\$]""", word):
        raise ConfigError(
            f"a unit cannot name {word.removeprefix('-')!r}; install falconet in a folder whose "
            "path has no quote, backslash, dollar sign or control character"
        )
    escaped = word.replace("%", "%%")
    return escaped if re.fullmatch(r"[\w./+-]+", word, re.ASCII) else f'"{escaped}"'
