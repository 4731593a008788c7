"""The processor."""

from __future__ import annotations

import platform
import re
from pathlib import Path

from ..backends.base import Found


def found() -> Found:
    try:
        described = Path("/proc/cpuinfo").read_text()
    except OSError:  # hidden by systemd's ProcSubset
        described = ""
    match = re.search(r"^model name\s*:\s*(.+)", described, re.MULTILINE)
    return Found("cpu", match[1] if match else platform.machine(), ["CPU"])
