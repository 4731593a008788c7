"""A clip goes to the supervisor in parts, so that results and events can pass between them."""

import io
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from falconet.history.evidence import Evidence

PART_BYTES = 1 << 16


class EvidencePart(NamedTuple):
    """A camera sends one clip at a time."""

    camera: str
    data: bytes
    evidence: Evidence | None
    """Only in the last part, and without its content."""


def in_parts(evidence: Evidence) -> Iterator[EvidencePart]:
    content = evidence.content or b""
    for start in range(0, len(content), PART_BYTES):
        yield EvidencePart(evidence.camera, content[start : start + PART_BYTES], None)
    yield EvidencePart(evidence.camera, b"", replace(evidence, content=None))


class EvidenceAssembler:
    def __init__(self) -> None:
        # BytesIO gives its content up without the copy that would block the event loop.
        self._contents: dict[str, io.BytesIO] = {}

    def add(self, part: EvidencePart) -> Evidence | None:
        self._contents.setdefault(part.camera, io.BytesIO()).write(part.data)
        if not part.evidence:
            return None
        return replace(part.evidence, content=self._contents.pop(part.camera).getvalue())
