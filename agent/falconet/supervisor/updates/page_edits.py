"""What the web page's editor asks for: shapes to add, change, rename and delete.

An edit names the version of the shape that it started from, not a revision. So edits of different
shapes never disturb each other, and it does not matter that revision 0 changes with the file.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from falconet.config.camera_defaults import DEFAULTS, SHAPE_KEYS
from falconet.config.shapes import Point
from falconet.config.values import Name
from falconet.errors import ConfigError
from falconet.supervisor.updates import drawing
from falconet.supervisor.updates.desired import DesiredConfig
from falconet.supervisor.updates.documents import Json, at, digest, key_in, leaves, merge_patch
from falconet.supervisor.updates.request import ConfigMessage

MAX_EDITS = 1200  # enough to delete every shape of a camera, and draw as many

ShapeKind = Literal["zones", "lines", "masks", "motion_masks", "privacy_areas"]
_Key = Annotated[str, Field(pattern=r"^[a-z_]{1,32}$")]


class ShapeEdit(BaseModel):
    """Without `old` it adds a shape, and without `name` it deletes one."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, hide_input_in_errors=True)

    kind: ShapeKind
    old: Name | None = None
    version: Annotated[str, Field(max_length=64)] | None = None
    name: Name | None = None
    keys: dict[_Key, float | str | list[str] | list[Point] | None] = Field({}, max_length=32)
    """Only those that change. Null returns a key to its default."""

    @model_validator(mode="after")
    def _names_a_shape(self) -> Self:
        if not (self.old or self.name) or (self.old is None) != (self.version is None):
            raise ValueError("an edit needs a name, or an old name with its version")
        return self

    def applied_to(self, shape: Json) -> Json:
        return merge_patch(shape, self.model_dump(mode="json")["keys"])


class PageMessage(ConfigMessage):
    camera: str
    edits: Sequence[ShapeEdit]

    @property
    def renames(self) -> dict[tuple[str, str], str]:
        """The old name for each kind and new name."""
        return {
            (e.kind, e.name): e.old for e in self.edits if e.name and e.old not in (None, e.name)
        }


class ClashError(ConfigError):
    def __init__(self, clashes: list[dict[str, str]]) -> None:
        lines = [
            f"Somebody else has {clash['change']} the {_title(clash['kind'], clash['name'])} "
            "since you began."
            for clash in clashes
        ]
        super().__init__("\n".join([*lines, "None of your changes was applied."]))
        self.clashes = clashes


def version_of(shape: Json) -> str:
    return digest(shape)[:16]


def edited(running: DesiredConfig, camera: str, edits: Sequence[ShapeEdit]) -> Json:
    """The stored config after the edits. Raises ConfigError, with sentences for the page."""
    if camera not in running.config.cameras:
        raise ConfigError(f"The camera “{camera}” is no longer in the config.")
    config, clashes = running.stored, list[dict[str, str]]()
    for kind in SHAPE_KEYS:
        plain = drawing.shapes_in(running.plain, camera, kind)
        open_edits = _not_yet_applied([edit for edit in edits if edit.kind == kind], plain)
        clashes += _clashes(open_edits, plain)
        if open_edits and not clashes:
            _check(running, camera, kind, open_edits)
            _check_rules(running, camera, kind, open_edits)
            config = _with_edits(config, camera, kind, open_edits)
    if clashes:
        raise ClashError(clashes)
    return config


def _not_yet_applied(edits: list[ShapeEdit], shapes: Json) -> list[ShapeEdit]:
    """The page sends its edits again if it has lost the answer."""
    leaving = {edit.old.casefold() for edit in edits if edit.old}
    versions = {version_of(shape) for shape in shapes.values()} if leaving else set()

    def is_applied(edit: ShapeEdit) -> bool:
        if edit.name is None:
            return at(shapes, edit.old or "") is None and edit.version not in versions  # renamed
        if (now := shapes.get(edit.name)) is None:
            return False
        if edit.old is None:
            return edit.name.casefold() not in leaving and now == edit.applied_to({})
        if edit.old == edit.name:
            return bool(now == edit.applied_to(now))
        return at(shapes, edit.old) is None and version_of(now) == edit.version and not edit.keys

    return [edit for edit in edits if not is_applied(edit)]


def _clashes(edits: list[ShapeEdit], shapes: Json) -> Iterator[dict[str, str]]:
    leaving = {edit.old.casefold() for edit in edits if edit.old}
    for edit in edits:
        if edit.old and version_of(now := at(shapes, edit.old)) != edit.version:
            change = "removed" if now is None else "changed"
            yield {"kind": edit.kind, "name": edit.old, "change": change}
        elif edit.name and edit.name.casefold() not in leaving and key_in(shapes, edit.name):
            yield {"kind": edit.kind, "name": edit.name, "change": "added"}


def _check(running: DesiredConfig, camera: str, kind: str, edits: list[ShapeEdit]) -> None:
    """Refuses what validation would accept with another meaning, or would explain badly."""
    if kind == "motion_masks" and not drawing.has_motion(running.plain, camera):
        raise ConfigError("A motion mask needs “motion”, which is off for this camera.")
    for names in [edit.old for edit in edits], [edit.name for edit in edits]:
        folded = [name.casefold() for name in names if name]
        if twice := next((name for name in folded if folded.count(name) > 1), None):
            raise ConfigError(f"The name of the {_title(kind, twice)} is used twice.")
    shapes = drawing.shapes_in(running.plain, camera, kind)
    for edit in edits:
        if not edit.name:
            continue
        title = _title(kind, edit.name)
        # A rule holds the name as a value, where a variable would be expanded.
        if "${" in f"{edit.keys} {edit.name if edit.name != edit.old else ''}":
            raise ConfigError(f"The {title} cannot contain “${{”.")
        shape = edit.applied_to(at(shapes, edit.old) if edit.old else {})
        for key in at(running.plain, DEFAULTS, *SHAPE_KEYS[kind], edit.name) or ():
            if key not in shape:
                raise ConfigError(
                    f"The {title} gets “{key}” from {DEFAULTS}. "
                    "Give it a value of its own, or another name."
                )


def _check_rules(running: DesiredConfig, camera: str, kind: str, edits: list[ShapeEdit]) -> None:
    if kind not in drawing.RULE_KEYS:
        return
    users = drawing.rules_by_shape(running.plain, camera, kind)
    code_users = _rules_by_option(running, camera)
    staying = {edit.name.casefold() for edit in edits if edit.name}
    redrawn = {edit.name.casefold() for edit in edits if edit.name and not edit.old}
    for edit in edits:
        if not edit.old or (old := edit.old.casefold()) in (staying if edit.name else redrawn):
            continue
        title = _title(kind, edit.old)
        if rule := code_users.get(old):
            raise ConfigError(
                f"The {title} is named in the options of the rule “{rule}”, which runs code. "
                "Only the config file can change that."
            )
        if edit.name is None and (rules := users.get(old)):
            raise ConfigError(f"The {title} cannot be deleted: the rule “{rules[0]}” uses it.")


def _rules_by_option(running: DesiredConfig, camera: str) -> dict[str, str]:
    """From the masked options, or a shape's name could test a guess at a secret."""
    rules = at(drawing.camera_in(running.shown, camera), "rules") or {}
    return {
        str(value).casefold(): name
        for name, rule in rules.items()
        for _, value in leaves(at(rule, "options") or {})
    }


def _with_edits(config: Json, camera: str, kind: str, edits: list[ShapeEdit]) -> Json:
    """All old names go first, so that shapes can exchange their names."""
    before = drawing.shapes_in(config, camera, kind)
    for edit in edits:
        if edit.old and edit.old != edit.name:
            config = drawing.with_shape(config, camera, kind, edit.old, None)
    for edit in edits:
        if edit.name:
            shape = edit.applied_to(at(before, edit.old) if edit.old else {})
            config = drawing.with_shape(config, camera, kind, edit.name, shape)
    names = {e.old: e.name for e in edits if e.old and e.name and e.old != e.name}
    return drawing.with_renamed_rules(config, camera, kind, names)


def check_privacy_areas(running: DesiredConfig, new: DesiredConfig, camera: str) -> None:
    """Only words the refusal for the page. The check that guards privacy is in `privacy.py`."""
    kept = new.config.cameras[camera].privacy.polygons
    for name, area in running.config.cameras[camera].privacy.areas.items():
        if area.points not in kept:
            raise ConfigError(
                f"The {_title('privacy_areas', name)} can be moved or deleted only in the config "
                "file on the box."
            )


def in_plain_words(error: ConfigError, camera: str) -> ConfigError:
    """Replaces each key of the camera, at the start of a line, with the name of the thing."""
    text, start = str(error), rf"(?m)^cameras\.{re.escape(camera)}\."
    for kind, key in (SHAPE_KEYS | {"rules": ("rules",)}).items():
        section, noun = start + re.escape(".".join(key)), _noun(kind).capitalize()
        text = re.sub(rf"{section}\.(.+?)\.points: ", rf"{noun} “\1”: ", text)
        text = re.sub(rf"{section}\.(.+?)\.([a-z_]+)(?:\.\d+)?: ", rf"{noun} “\1”: \2 ", text)
        text = re.sub(rf"{section}\.(.+?): ", rf"{noun} “\1”: ", text)
        text = re.sub(rf"{section}: ", f"{noun}s: ", text)
    return ConfigError(re.sub(rf"{start}(\w+): ", r"The camera's “\1” cannot change: ", text))


def _noun(kind: str) -> str:
    return kind.removesuffix("s").replace("_", " ")


def _title(kind: str, name: str) -> str:
    return f"{_noun(kind)} “{name}”"
