"""Edge inference agent: cameras in, pinned accelerators, results out over MQTT."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from falconet.library.model import Model, load

__all__ = ["Model", "load"]


def __getattr__(name: str) -> Any:
    # Late, because the command and every child process import this package too.
    if name in __all__:
        return getattr(importlib.import_module("falconet.library.model"), name)
    raise AttributeError(f"module 'falconet' has no attribute {name!r}")
