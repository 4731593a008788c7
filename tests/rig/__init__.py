"""The one test rig: real servers, real agents, and media and models made on the spot."""

import os
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def need(found, reason):
    """Skip for lack of something, except in CI, which must have everything."""
    if not found:
        (pytest.fail if os.environ.get("FALCONET_NO_SKIP") else pytest.skip)(reason)
    return found


def eventually(condition, seconds=30):
    """The first true value of `condition()`. The limit only ends a test that has failed."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not so after {seconds} s"
        time.sleep(0.02)
    return value
