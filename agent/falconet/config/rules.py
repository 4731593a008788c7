"""A camera's `rules`: the conditions of an alert, or a user's own code."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, Field, model_validator

from falconet.config.scene import DAY, LineConfig, ZoneConfig, model_name
from falconet.config.schedule import Schedule, parse_schedule
from falconet.config.section import Section
from falconet.config.values import LocalPath, Name, Several, from_text, number, one_of
from falconet.spelling import choose, unknown

MAX_RULES = 320  # on one camera: one for each zone, and some more
MAX_CODE_RULES = 32
MAX_COUNT = 512
MAX_ANSWERS = 10_000  # a list of number plates
CODE_KEYS = ("python", "plugin", "options")

Direction = Literal["in", "out"]
_Word = Annotated[str, Field(min_length=1, max_length=256)]


class AnswerConfig(Section):
    model: Annotated[str, AfterValidator(model_name)]
    """A model that runs `after` one of the camera's detectors."""
    is_: Several[_Word] | None = Field(None, alias="is", min_length=1, max_length=MAX_ANSWERS)
    """Its best class, one of its detections or its text must be one of these. Letter case, spaces
    and hyphens are ignored."""
    is_not: Several[_Word] | None = Field(None, min_length=1, max_length=MAX_ANSWERS)
    """Instead of `is`: the model has answered, and with none of these."""
    min_score: float = number(default=0.0, ge=0, le=1)
    """A class, detection or text with a lower score is ignored."""

    @property
    def words(self) -> tuple[str, ...]:
        return self.is_ or self.is_not or ()

    @model_validator(mode="after")
    def _has_one_list(self) -> Self:
        if (self.is_ is None) == (self.is_not is None):
            raise ValueError("needs either is or is_not, not both")
        return self


class RuleConfig(Section):
    zone: Name | None = None
    """The rule raises an alert for a visit to this zone."""
    line: Name | None = None
    """Instead of `zone`: the rule raises an alert for a crossing of this line."""
    direction: Annotated[Direction, one_of(get_args(Direction), "direction")] | None = None
    """Only crossings in this direction. Default: both."""
    labels: Several[_Word] | None = Field(None, min_length=1, max_length=100)
    """Only objects with one of these labels, in any letter case. Default: any."""
    answer: AnswerConfig | None = None
    """Only objects for which a later model has given this answer."""
    count: int | None = Field(None, ge=1, le=MAX_COUNT)
    """One alert when there are at least this many objects. Default: one alert for each object."""
    for_: float = number(default=0.0, alias="for", ge=0, le=30 * DAY)
    """In a zone: seconds for which the condition must hold. On a line: `count` crossings must come
    within this many seconds."""
    when: Several[Annotated[Schedule, from_text(lambda text, _: parse_schedule(text))]] | None = (
        Field(None, min_length=1, max_length=32)
    )
    """Days and hours in `agent.timezone`, such as `Mon-Fri 18:00-08:00`. Default: always."""
    cooldown: float = number(default=0.0, ge=0, le=30 * DAY)
    """Seconds after an alert in which this rule raises no other."""
    python: LocalPath | None = None
    """Instead of the keys above: a Python file that defines one subclass of
    `falconet.rules.Rule`."""
    plugin: str | None = Field(None, min_length=1, max_length=256)
    """Instead of `python`: the name of a rule that an installed package provides."""
    options: dict[str, Any] = Field({}, max_length=100)
    """The keyword arguments of the rule's `__init__`."""

    @property
    def runs_code(self) -> bool:
        return bool(self.python or self.plugin)

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if sum(key is not None for key in (self.zone, self.line, self.python, self.plugin)) != 1:
            raise ValueError(
                "needs exactly one of zone, line, python (a file) and plugin (an installed rule)"
            )
        given = {key for key, name in self.field_names().items() if name in self.model_fields_set}
        if self.runs_code and (others := sorted(given - {*CODE_KEYS})):
            raise ValueError(f"{others[0]} does not apply to a rule that runs code; use options")
        if self.options and not self.runs_code:
            raise ValueError("options applies only to a rule with python or plugin")
        if self.zone and self.direction:
            raise ValueError("direction applies only to a line")
        if self.line and (self.count not in (None, 1)) != bool(self.for_):
            raise ValueError(
                "on a line, count and for go together: so many crossings within so many seconds"
            )
        return self

    def for_shapes(self, zones: Mapping[str, ZoneConfig], lines: Mapping[str, LineConfig]) -> Self:
        """With its zone's or line's own spelling. Raises ValueError if it could never fire."""
        if not (name := self.zone or self.line):
            return self
        kind, shapes = ("zone", zones) if self.zone else ("line", lines)
        name = name if name in shapes else choose(name, shapes, kind)
        if (counted := shapes[name].labels) and (others := unknown(self.labels or (), counted)):
            raise ValueError(f"{others[0]!r} is not among the labels of the {kind} {name!r}")
        return self.model_copy(update={kind: name})
