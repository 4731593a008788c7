"""The two threads that write the clips of all cameras in a pipeline process, and their budgets."""

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from falconet.token_bucket import TokenBucket

MAX_WAITING_BYTES = 128 << 20
ENCODER_CORES = 0.5
ENCODER_BURST_SECONDS = 10.0
# Not the lowest priority: a thread that is never run may be holding the interpreter's lock.
ENCODER_NICENESS = 10
PACE_SECONDS = 0.05


class ClipQueue:
    """One thread, which starts with the first job, and a limit on the jobs that are not done."""

    def __init__(self, name: str, max_jobs: int, niceness: int = 0) -> None:
        self._executor = ThreadPoolExecutor(1, name, _lower_priority, (niceness,))
        self.max_jobs = max_jobs
        self._jobs = self._bytes = 0
        self._changed = threading.Condition()

    def submit(self, job: Callable[[], None], size: int, wait: bool) -> bool:
        """False if there is no room for a job that holds `size` bytes."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._has_room(size), None if wait else 0):
                return False
            self._jobs += 1
            self._bytes += size
        self._executor.submit(job).add_done_callback(lambda _: self._release(size))
        return True

    def _has_room(self, size: int) -> bool:
        fits = self._jobs < self.max_jobs and self._bytes + size <= MAX_WAITING_BYTES
        return fits or not self._jobs

    def _release(self, size: int) -> None:
        with self._changed:
            self._jobs -= 1
            self._bytes -= size
            self._changed.notify_all()


class CpuBudget:
    """For one thread. It sleeps and does not refuse, so that no half-done work is thrown away."""

    def __init__(self, cores: float, burst_seconds: float) -> None:
        self._bucket = TokenBucket(cores, burst_seconds)
        self._paid = 0.0

    def pace(self) -> None:
        while time.thread_time() - self._paid >= PACE_SECONDS:
            if self._bucket.take(time.monotonic(), PACE_SECONDS):
                self._paid += PACE_SECONDS
            else:
                time.sleep(PACE_SECONDS)


def _lower_priority(niceness: int) -> None:
    with suppress(OSError):
        os.nice(niceness)  # on Linux, this changes only the calling thread


REMUXER = ClipQueue("clip remuxer", max_jobs=256)
ENCODER = ClipQueue("clip encoder", max_jobs=16, niceness=ENCODER_NICENESS)
ENCODER_BUDGET = CpuBudget(ENCODER_CORES, ENCODER_BURST_SECONDS)
