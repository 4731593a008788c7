"""One run of `falconet compare`: which shadows and cameras it is about, and their tallies."""

from dataclasses import dataclass, field

from pydantic import ValidationError

from falconet.config.schema import MAX_MODELS
from falconet.errors import ConfigError
from falconet.spelling import choose
from falconet.tools.compare.messages import ShadowMessage
from falconet.tools.compare.tally import Report, Tally

MAX_MESSAGE_BYTES = 1 << 20


@dataclass
class Comparison:
    min_iou: float
    top: int
    model: str | None = None
    camera: str | None = None
    tallies: dict[str, Tally] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)
    """What is wrong with a shadow, by its name."""
    notes: list[str] = field(default_factory=list)
    unreadable: int = 0

    def expect(self, shadows: dict[str, str], cameras: list[str]) -> None:
        """`shadows` has each one's real model. It also corrects the letter case of the flags."""
        if not shadows:
            raise ConfigError("no model is a shadow; add one with `shadow_of: MODEL`")
        try:
            self.model = self.model and choose(self.model, shadows, "shadow model")
            self.camera = self.camera and choose(self.camera, cameras, "camera")
        except ValueError as error:
            raise ConfigError(str(error)) from None
        for name, real in shadows.items():
            if self.model in (None, name):
                self.tallies[name] = Tally(name, real, self.min_iou, self.top)

    def add(self, payload: bytes) -> None:
        try:
            # A longer one is cut, and so is not JSON.
            message = ShadowMessage.model_validate_json(payload[:MAX_MESSAGE_BYTES])
        except ValidationError:
            self.unreadable += 1
            return
        name = message.shadow.model
        if self.model in (None, name) and self.camera in (None, message.camera):
            if name not in self.tallies and len(self.tallies) < MAX_MODELS:
                self.tallies[name] = Tally(name, None, self.min_iou, self.top)
            if tally := self.tallies.get(name):
                tally.add(message)

    def report(self) -> Report:
        unreadable = [f"{self.unreadable} messages could not be read."] * bool(self.unreadable)
        return {
            "schema": 1,
            "iou": self.min_iou,
            "shadows": [t.report(self.problems.get(name)) for name, t in self.tallies.items()],
            "notes": [
                *self.notes,
                *unreadable,
                "Agreement is not accuracy: both models can be wrong, and where they differ, "
                "either can be right. Look at those frames.",
            ],
        }
