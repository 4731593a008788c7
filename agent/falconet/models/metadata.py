"""What a model's own file says about it."""

import mmap
from pathlib import Path

from falconet.models.formats import format_of
from falconet_drivers.backends.wire import Fields

MAX_ENTRIES = 256
MAX_VALUE_CHARACTERS = 4 << 20

_METADATA_PROPS, _KEY, _VALUE = 14, 1, 2  # onnx.proto: ModelProto and StringStringEntryProto


def read_metadata(model: Path) -> dict[str, str]:
    """Empty for a damaged file, which its backend describes better."""
    if format_of(model) != "onnx":
        return {}
    try:
        with model.open("rb") as file:
            # Mapped, so the weights are skipped unread. It closes with the last view of it.
            memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        entries = Fields(memoryview(memory)).children(_METADATA_PROPS)[:MAX_ENTRIES]
        found = {entry.text(_KEY): entry.text(_VALUE) for entry in entries}
    except (OSError, ValueError):
        return {}
    return {key: value for key, value in found.items() if len(value) <= MAX_VALUE_CHARACTERS}
