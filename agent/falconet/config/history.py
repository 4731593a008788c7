"""The `history` section, and a camera's `clips`."""

from typing import Annotated

from pydantic import BeforeValidator

from falconet.config.section import Section
from falconet.config.values import number, switch

MAX_CLIP_MARGIN = 30.0
CLIPS_NEED_HISTORY = (
    "needs the history, which keeps the clips; set `history: true` in the local file"
)


class HistoryConfig(Section):
    enabled: bool = False
    """Whether events, their pictures and clips, and counts are kept on the box. Default: on if the
    section has another key."""
    days: float = number(default=14.0, gt=0, le=3660)
    """Events, pictures and clips are deleted after this many days. Counts stay for 400 days."""
    max_mb: float = number(default=2000.0, ge=1, le=1 << 24)
    """The size limit of the whole history, in MiB. Past it, the oldest is deleted."""


class ClipsConfig(Section):
    before: float = number(default=5.0, ge=0, le=MAX_CLIP_MARGIN)
    """Seconds of video before an event. A clip starts at the keyframe before that."""
    after: float = number(default=5.0, ge=0, le=MAX_CLIP_MARGIN)
    """Seconds of video after an event."""


def _history(value: object) -> object:
    if not isinstance(value, dict):
        return {"enabled": switch(value) is not None} if isinstance(value, str) else value
    given = {key.lower() for key, inner in value.items() if inner is not None}
    return value | {"enabled": True} if given and "enabled" not in given else value


History = Annotated[HistoryConfig, BeforeValidator(_history)]
Clips = Annotated[ClipsConfig | None, BeforeValidator(switch)]
