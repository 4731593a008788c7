"""Stands in for PopART 3.3, with the signatures and refusals of graphcore/popart. See ../../ipus.py."""

import sys

import ipu_machine

from .devices import *  # noqa: F403
from .errors import *  # noqa: F403
from .session import *  # noqa: F403

if "onnx" in sys.modules:
    raise ImportError("onnx was imported before popart")

__version__ = ipu_machine.settings()["version"] + "+standin"


def versionNumber():
    return tuple(map(int, ipu_machine.settings()["version"].split(".")))


def packageHash():
    return "0000000000"


def versionString():
    return f"{ipu_machine.settings()['version']} ({packageHash()})"
