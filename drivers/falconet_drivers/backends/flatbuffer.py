"""FlatBuffers without a schema: enough to read a .tflite where no SDK may be imported.

A field is named by its position in the schema's table. Every offset is checked, and one that
leads outside the data raises ValueError.
"""

from __future__ import annotations

import mmap
import struct
from typing import Any, Iterator

MAX_TEXT_BYTES = 1 << 16
MAX_ENTRIES = 1 << 20  # of a list of tables or numbers; the largest graphs have 100,000 tensors


class Table:
    def __init__(self, data: memoryview, at: int) -> None:
        self._data, self._at = data, at
        self._vtable = at - _read(data, "i", at)
        self._vtable_bytes = _read(data, "H", self._vtable)

    @classmethod
    def root(cls, data: bytes | memoryview | mmap.mmap) -> Table:
        view = memoryview(data)
        return cls(view, _follow(view, 0))

    def number(self, field: int, code: str) -> int:
        """`code` is the type's letter in `struct`. A field that is left out is 0."""
        at = self._find(field)
        return int(_read(self._data, code, at)) if at else 0

    def numbers(self, field: int, code: str) -> tuple[Any, ...]:
        start, count = self._vector(field, struct.calcsize(code), MAX_ENTRIES)
        return struct.unpack_from(f"<{count}{code}", self._data, start)

    def blob(self, field: int) -> memoryview:
        start, count = self._vector(field, 1, len(self._data))
        return self._data[start : start + count]

    def text(self, field: int) -> str:
        start, count = self._vector(field, 1, MAX_TEXT_BYTES)
        return bytes(self._data[start : start + count]).decode(errors="replace")

    def child(self, field: int) -> Table | None:
        at = self._find(field)
        return Table(self._data, _follow(self._data, at)) if at else None

    def count(self, field: int) -> int:
        """Of a list of tables."""
        return self._vector(field, 4, MAX_ENTRIES)[1]

    def entry(self, field: int, index: int) -> Table:
        start, count = self._vector(field, 4, MAX_ENTRIES)
        if not 0 <= index < count:
            raise ValueError("it is damaged")
        return Table(self._data, _follow(self._data, start + 4 * index))

    def children(self, field: int) -> Iterator[Table]:
        return (self.entry(field, index) for index in range(self.count(field)))

    def _find(self, field: int) -> int:
        slot = 4 + 2 * field
        offset = _read(self._data, "H", self._vtable + slot) if slot < self._vtable_bytes else 0
        return self._at + offset if offset else 0

    def _vector(self, field: int, item_bytes: int, most: int) -> tuple[int, int]:
        at = self._find(field)
        if not at:
            return 0, 0
        at = _follow(self._data, at)
        count = _read(self._data, "I", at)
        if count > most or at + 4 + count * item_bytes > len(self._data):
            raise ValueError("it is damaged or cut short")
        return at + 4, count


def _follow(data: memoryview, at: int) -> int:
    return at + int(_read(data, "I", at))


def _read(data: memoryview, code: str, at: int) -> Any:
    if not 0 <= at <= len(data) - struct.calcsize(code):
        raise ValueError("it is damaged or cut short")
    return struct.unpack_from(f"<{code}", data, at)[0]
