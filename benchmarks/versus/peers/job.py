"""What a contender is asked to do."""

import json
import sys
from dataclasses import asdict, dataclass, field
from typing import Any

HOST = "127.0.0.1"
WIDTH, HEIGHT = 1920, 1080
SUB_WIDTH, SUB_HEIGHT = 640, 360
TABLE = 0.4, 0.6, 0.8, 0.97
"""A zone's left, top, right and bottom, in fractions of the frame."""
SECOND_MODEL = "second"


@dataclass(frozen=True)
class Job:
    family: str
    model: str
    labels: str
    sources: list[str]
    fps: int | None
    """None for a file, of which every frame is analysed."""
    port: int
    substreams: list[str] = field(default_factory=list)
    second_model: str = ""
    """PicoDet, for a full-resolution crop of each new track. Each visit then needs a snapshot."""
    still: bool = False
    """Whether the scene is mostly still, so that a camera may be silent."""
    agent: str = "peer"
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def analysed(self) -> list[str]:
        """The streams that a peer detects on."""
        on_main = not self.substreams or self.settings.get("detect_on") == "main"
        return self.sources if on_main else self.substreams

    def argument(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def given(cls) -> "Job":
        return cls(**json.loads(sys.argv[1]))
