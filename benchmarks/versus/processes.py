"""The processor time and memory of a program with all its child processes."""

import ctypes
import os
import time
from collections import Counter
from contextlib import suppress

import psutil

_LIBC = ctypes.CDLL(None)
MAIN = "main"
_ROLES = {"falconet.pipeline.process": "pipelines", "falconet_drivers.worker": "workers"}


def tree(process: psutil.Process) -> list[psutil.Process]:
    try:
        return [process, *process.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def cpu_seconds(process: psutil.Process) -> Counter[str]:
    """By role. The time of children that have ended is included, under "other"."""
    seconds: Counter[str] = Counter()
    for member in tree(process):
        with suppress(psutil.NoSuchProcess, OSError):
            ended = member.cpu_times()
            seconds[_role(member, process)] += cpu_clock(member.pid)
            seconds["other"] += ended.children_user + ended.children_system
    return seconds


def megabytes(process: psutil.Process) -> tuple[Counter[str], float]:
    """The proportional set size (PSS) by role, and the sum of the resident set sizes (RSS)."""
    pss: Counter[str] = Counter()
    rss = 0.0
    for member in tree(process):
        with suppress(psutil.NoSuchProcess):
            memory = member.memory_full_info()
            pss[_role(member, process)] += memory.pss / 1e6
            rss += memory.rss / 1e6
    return pss, rss


def idle_seconds() -> float:
    """Of the cores that this process may use."""
    cores = psutil.cpu_times(percpu=True)
    return sum(cores[n].idle + cores[n].iowait for n in os.sched_getaffinity(0))


def _role(member: psutil.Process, main: psutil.Process) -> str:
    if member.pid == main.pid:
        return MAIN
    return next((_ROLES[word] for word in member.cmdline() if word in _ROLES), "other")


def cpu_clock(pid: int) -> float:
    """psutil counts in ticks of 10 ms, which is too coarse for a process that is mostly idle."""
    clock = ctypes.c_int()
    if error := _LIBC.clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    return time.clock_gettime(clock.value)
