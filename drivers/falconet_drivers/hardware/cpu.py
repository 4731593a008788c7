"""The processor."""

from __future__ import annotations

import platform
import re
from pathlib import Path

from ..backends.base import Found


def found() -> Found:
    match = re.search(r"^model name\s*:\s*(.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return Found("cpu", match[1] if match else platform.machine(), ["CPU"])
