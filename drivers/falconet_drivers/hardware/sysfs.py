"""Reading sysfs, where anything may vanish between two calls, and checking device nodes."""

from __future__ import annotations

import grp
import os
import stat
from pathlib import Path


def attribute(device: Path, name: str) -> str:
    """Empty if it is not there."""
    try:
        return (device / name).read_text().strip()
    except OSError:
        return ""


def entries(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []


def target(link: Path) -> Path | None:
    try:
        return link.resolve(strict=True)
    except OSError:
        return None


def node_fault(node: Path, if_no_group: str) -> str | None:
    """Why this process cannot open the node. Opening it to see would wake the device."""
    try:
        status = node.stat()
    except OSError as error:
        return f"cannot reach {node} ({error.strerror}); in a container, pass the device in"
    if os.access(node, os.R_OK | os.W_OK):
        return None
    try:
        group = grp.getgrgid(status.st_gid).gr_name
    except KeyError:
        group = str(status.st_gid)
    if status.st_gid == 0 or not status.st_mode & stat.S_IWGRP:
        remedy = if_no_group
    elif status.st_gid in (os.getgid(), *os.getgroups()):
        remedy = "allow the device in the container or the systemd unit"
    else:
        remedy = f"add this user to the group {group}"
    return f"no permission to open {node} (group {group}); {remedy}"
