"""A message of `shadows/<camera>/<model>`, as it is read. It may come from anybody."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

MAX_DETECTIONS = 1000  # as for `max_results`

_Name = Annotated[str, Field(max_length=256)]
_Pixels = Annotated[float, Field(ge=-1e6, le=1e6)]


class _Part(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, frozen=True)


class ScoredLabel(_Part):
    label: _Name
    score: float


class Detection(ScoredLabel):
    box: tuple[_Pixels, _Pixels, _Pixels, _Pixels]


class Findings(_Part):
    """What one model gave for one frame."""

    model: _Name
    device: _Name
    inference_ms: float = Field(ge=0, le=1e9)
    detections: list[Detection] | None = Field(None, max_length=MAX_DETECTIONS)
    classes: list[ScoredLabel] | None = Field(None, max_length=MAX_DETECTIONS)
    text: str | None = Field(None, max_length=1 << 16)
    angle: int | None = Field(None, ge=-360, le=360)

    @property
    def answer(self) -> str | None:
        """For a result without boxes: the best class, the text or the angle."""
        if self.classes:
            return self.classes[0].label
        return self.text or (None if self.angle is None else str(self.angle))


class ShadowMessage(_Part):
    camera: _Name
    revision: int = Field(ge=0, lt=1 << 53)
    frame: int = Field(ge=0, lt=1 << 53)
    pts: float | None
    time: _Name
    file: str | None = Field(None, max_length=4096)
    skipped: int = Field(ge=0, lt=1 << 32)
    kind: _Name
    real: Findings
    shadow: Findings
