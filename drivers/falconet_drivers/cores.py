"""How many threads this process can really keep busy."""

from __future__ import annotations

import math
import os
from pathlib import Path


def usable_cores(root: Path = Path("/")) -> int:
    """Physical cores in our affinity mask, capped by any CPU quota of our control groups.

    Left to itself, onnxruntime counts the host's cores and pins a thread to each, including those
    that a container does not have.
    """
    cores = set()
    for cpu in os.sched_getaffinity(0):
        siblings = root / f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"
        cores.add(_text(siblings) or str(cpu))
    return min([len(cores), *_quotas(root)])


def _quotas(root: Path) -> list[int]:
    quotas = []
    for line in _text(root / "proc/self/cgroup").splitlines():
        if line.startswith("0::/"):
            group = Path(line[len("0::/") :])
            for level in (group, *group.parents):
                quota, _, period = _text(root / "sys/fs/cgroup" / level / "cpu.max").partition(" ")
                if quota.isdecimal():
                    quotas.append(math.ceil(int(quota) / int(period)))
    return quotas


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
