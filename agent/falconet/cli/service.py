"""`falconet service install` and `falconet service exec`."""

import os
import shlex
import sys
from argparse import Namespace
from pathlib import Path
from typing import NoReturn

from falconet.errors import ConfigError
from falconet.systemd import sandbox, shipped
from falconet.systemd.install import ADD_USER, install, reload_commands, sudo_command, try_command

_BOOTED = Path("/run/systemd/system")  # the test that sd_booted(3) uses


def main(arguments: Namespace) -> int:
    python = Path(sys.executable)
    if arguments.action == "exec":
        _exec(python, [arguments.name, *arguments.rest])
    outcomes = {}
    for file, outcome in install(arguments.root or Path("/"), python):
        outcomes[file] = outcome
        print(f"{outcome:10}{file}")
    if arguments.root:
        _print_next_steps_for_image(arguments.root, python)
    else:
        _add_user_and_reload()
        _print_next_steps(python, outcomes[shipped.CONFIG] == "written")
    return 0


def _add_user_and_reload() -> None:
    if failure := try_command(ADD_USER):
        raise ConfigError(f"cannot add the user falconet: {shlex.join(ADD_USER)}: {failure}")
    if not _BOOTED.is_dir():
        return
    for command in reload_commands():
        if failure := try_command(command):  # a reboot does the same
            print(f"falconet: warning: {shlex.join(command)}: {failure}", file=sys.stderr)


def _print_next_steps(python: Path, is_first: bool) -> None:
    falconet = sudo_command(python)
    print("\nNext:")
    if is_first:
        print(f"  {falconet} init --user admin    # or: sudoedit {shipped.CONFIG}")
    print(
        f"  {falconet} service exec doctor\n"
        "  sudo systemctl enable falconet && sudo systemctl restart falconet\n"
        "  sudo journalctl -fu falconet"
    )


def _print_next_steps_for_image(root: Path, python: Path) -> None:
    flag = shlex.quote(f"--root={root.absolute()}")
    print(
        f"\nNext, edit {root / shipped.CONFIG.relative_to('/')}, make sure that the image has "
        f"{python} at the same path, and run:\n"
        f"  systemd-sysusers {flag}\n"
        f"  systemctl {flag} enable falconet"
    )


def _exec(python: Path, words: list[str]) -> NoReturn:
    if not any(word.startswith(("-c", "--config")) for word in words):
        words = [*words, "-c", str(shipped.CONFIG)]
    command = sandbox.command_like(sandbox.installed_unit(), python, words)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        raise ConfigError(f"cannot start {command[0]}: {error.strerror}") from None
