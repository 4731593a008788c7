"""The one test rig: real servers, real agents, and media and models made on the spot."""

import os
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def need(found, reason):
    """Skip for lack of something, except in CI, which must have everything."""
    if found:
        return found
    pytest = sys.modules.get("pytest")
    if pytest is None:  # the benchmarks use this rig too, where pytest may not be installed
        sys.exit(reason)
    give_up = pytest.fail if os.environ.get("FALCONET_NO_SKIP") else pytest.skip
    return give_up(reason)


def eventually(condition, seconds=30):
    """The first true value of `condition()`. The limit only ends a test that has failed."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not so after {seconds} s"
        time.sleep(0.02)
    return value
