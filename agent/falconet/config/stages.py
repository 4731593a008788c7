"""How models depend on each other: `after` makes a cascade, and `shadow_of` makes a shadow."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Annotated, Any, Protocol, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError
from pydantic_core import InitErrorDetails

from falconet.config.scene import DAY, model_name
from falconet.config.section import Section
from falconet.config.values import Several, number
from falconet.families.base import Family
from falconet.families.registry import FAMILIES, family_class

MAX_DEPTH = 6
MAX_CROPS = 256

StageProblem = tuple[tuple[str, ...], str]


class AfterConfig(Section):
    model: Annotated[str, AfterValidator(model_name)]
    """The model whose detections this stage runs on."""
    labels: Several[Annotated[str, Field(max_length=256)]] | None = Field(
        None, min_length=1, max_length=1000
    )
    """Run only on detections with these labels, in any letter case. Default: all."""
    max_crops: int = Field(32, ge=1, le=MAX_CROPS)
    """The maximum number of crops per frame. With tracking, the tracks take turns. Without it, the
    highest scores go first."""
    refresh: float = number(default=10.0, ge=0, le=DAY)
    """How many seconds a track's result is reused. With 0 the stage runs on every frame, which pose
    estimation needs."""


After = Annotated[
    AfterConfig | None, BeforeValidator(lambda v: {"model": v} if isinstance(v, str) else v)
]


class CascadeStage(Protocol):
    @property
    def family(self) -> str | None: ...
    @property
    def after(self) -> AfterConfig | None: ...
    @property
    def shadow_of(self) -> str | None: ...


_Stage = TypeVar("_Stage", bound=CascadeStage)


def _named_family(model: CascadeStage) -> type[Family[Any, Any]] | None:
    """Judged by the config alone. A detected family or a plugin is known only at load."""
    return family_class(model.family) if model.family and model.family in FAMILIES else None


def takes_text(model: CascadeStage) -> bool:
    family = _named_family(model)
    return family is not None and "picture" not in family.takes


def is_first_stage(model: CascadeStage) -> bool:
    """Whether a camera can give its frames to this model, and use its results."""
    return not (model.after or model.shadow_of or takes_text(model))


def chain(name: str, models: Mapping[str, CascadeStage]) -> list[str]:
    """The models from this one back to the first stage, or to where a cycle closes."""
    names = [name]
    while (after := models[names[-1]].after) and names[-1] not in names[:-1]:
        names.append(after.model)
    return names


def with_stages(first: Collection[str], models: Mapping[str, _Stage]) -> dict[str, _Stage]:
    """All that get the pixels of these models' frames: also their later stages and shadows."""
    return {
        name: model
        for name, model in models.items()
        if (model.shadow_of or chain(name, models)[-1]) in first
    }


def stage_problems(models: Mapping[str, CascadeStage]) -> Iterator[StageProblem]:
    for name, model in models.items():
        if problem := _shadow_problem(name, models):
            yield (name, "shadow_of"), problem
        names, key = chain(name, models), (name, "after")
        if model.after is None or names[-1] in names[1:-1]:  # reported for the cycle's own models
            continue
        first = _named_family(models[names[-1]])
        if names[-1] == name:
            yield key, f"makes a cycle: {' after '.join(names)}"
        elif len(names) > MAX_DEPTH:
            yield key, f"makes a chain of {len(names)} models; the limit is {MAX_DEPTH}"
        elif models[names[1]].shadow_of:
            yield key, f"{names[1]} is a shadow, and no model runs on a shadow's detections"
        elif takes_text(model):
            yield key, f"is for models of pictures, and the family {model.family} takes text"
        elif len(names) == 2 and first and first.kind != "detections":
            yield key, f"needs detections to crop, and {names[1]} gives {first.kind}"


def _shadow_problem(name: str, models: Mapping[str, CascadeStage]) -> str | None:
    shadow = models[name]
    if (target := shadow.shadow_of) is None:
        return None
    real = models[target]
    if target == name:
        return "a model cannot be its own shadow; name the model that it is to replace"
    if real.shadow_of:
        return f"{target} is a shadow itself; name a model that is not a shadow"
    if shadow.after:
        return "a shadow gets whole frames, so it cannot also have `after`"
    if real.after:
        return f"{target} is a later stage; only a model that gets a camera's frames has shadows"
    if takes_text(shadow) or takes_text(real):
        return f"is for models of pictures, and {name if takes_text(shadow) else target} takes text"
    ours, theirs = _named_family(shadow), _named_family(real)
    return kind_problem(name, ours.kind, target, theirs.kind) if ours and theirs else None


def kind_problem(shadow: str, its_kind: str, real: str, real_kind: str) -> str | None:
    if its_kind == real_kind:
        return None
    return f"{shadow} gives {its_kind} and {real} gives {real_kind}; a shadow must give the same"


def filter_problem(
    name: str, listed: Sequence[str] | None, models: Mapping[str, CascadeStage]
) -> str | None:
    """For a name in the `models` of a zone, line, mask or filter. `listed` is the camera's."""
    if real := models[name].shadow_of:
        return f"{name} is a shadow, which causes no event or count; name {real}"
    if models[name].after or name not in (listed or models):
        return f"{name} does not get this camera's frames"
    return None


def camera_problems(listed: Sequence[str], models: Mapping[str, CascadeStage]) -> Iterator[str]:
    for name in listed:
        if real := models[name].shadow_of:
            yield f"{name} is a shadow; list only {real}, and {name} runs automatically"
        elif takes_text(models[name]):
            yield f"{name} takes text, not pictures"
        elif (first := chain(name, models)[-1]) not in listed:
            yield f"{name} runs on what {first} finds; list {first}, and {name} runs automatically"


def refuse(problems: Sequence[StageProblem]) -> None:
    """Raises from inside a validator, so that each problem gets the line of its own key."""
    details = [
        InitErrorDetails(type="value_error", loc=key, input=None, ctx={"error": ValueError(text)})
        for key, text in problems
    ]
    if details:
        raise ValidationError.from_exception_data("config", details)
