"""The shapes that were drawn on the web page, and how they are put on an edited config file.

Each revision has a record of every shape that the page has added, changed or deleted. The record
holds until the file changes that same shape. Everything here is a function of stored configs.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, ConfigDict

from falconet.config.camera_defaults import DEFAULTS, SHAPE_KEYS, with_defaults
from falconet.config.document import Key
from falconet.errors import ConfigError
from falconet.supervisor.updates.documents import Json, at, digest, key_in, with_value

RULE_KEYS = {"zones": "zone", "lines": "line"}
"""The key with which a rule names a shape of this kind."""

Check = Callable[[Json], object]
"""Raises ConfigError if a stored config may not run."""


class DrawnShape(BaseModel):
    model_config = ConfigDict(frozen=True, hide_input_in_errors=True)

    camera: str
    kind: str
    name: str
    shape: dict[str, Any] | None
    """All of its keys. None if the page has deleted it."""
    in_file: str
    """The `file_version` of the shape that it replaces."""
    renamed_from: str | None = None
    """The name by which the file's rules know it."""
    problem: str | None = None
    """Why it is not in the config. It is tried again at each edit of the file."""

    @property
    def key(self) -> Key:
        return ("cameras", self.camera, *SHAPE_KEYS[self.kind], self.name)

    @property
    def identity(self) -> tuple[str, str, str]:
        return self.camera.casefold(), self.kind, self.name.casefold()

    @property
    def old_identity(self) -> tuple[str, str, str] | None:
        return (*self.identity[:2], self.renamed_from.casefold()) if self.renamed_from else None

    def file_version(self, file: Json) -> str:
        """`false` in the file differs from no entry, so that the file can remove a drawn shape."""
        own, default = at(file, *self.key), at(file, DEFAULTS, *self.key[2:])
        return digest([own, default])[:16]

    def based_on(self, file: Json) -> "DrawnShape":
        return self.model_copy(update={"in_file": self.file_version(file)})

    def is_in(self, config: Json) -> bool:
        return bool(at(shapes_in(config, self.camera, self.kind), self.name) == self.shape)


Drawing = tuple[DrawnShape, ...]


def camera_in(config: Json, camera: str) -> Json:
    """With all that it inherits."""
    return with_defaults(at(config, "cameras", camera), at(config, DEFAULTS))


def shapes_in(config: Json, camera: str, kind: str) -> dict[str, Json]:
    shapes = at(camera_in(config, camera), *SHAPE_KEYS[kind])
    return shapes if isinstance(shapes, dict) else {}


def rules_by_shape(config: Json, camera: str, kind: str) -> dict[str, list[str]]:
    """The rules that name each shape, by the shape's name without letter case."""
    found: dict[str, list[str]] = {}
    for name, rule in (at(camera_in(config, camera), "rules") or {}).items():
        if kind in RULE_KEYS and (shape := at(rule, RULE_KEYS[kind])):
            found.setdefault(shape.casefold(), []).append(name)
    return found


def has_motion(config: Json, camera: str) -> bool:
    return bool(at(camera_in(config, camera), "motion"))


def with_shape(config: Json, camera: str, kind: str, name: str, shape: Json) -> Json:
    """None removes the shape, also one that the camera inherits."""
    key = ("cameras", camera, *SHAPE_KEYS[kind])
    inherited = at(config, DEFAULTS, *SHAPE_KEYS[kind]) or {}
    if at(config, *key) is False:  # the camera refuses all of them, and must go on doing so
        config = with_value(config, key, dict.fromkeys(inherited, False))
    if shape is None and at(inherited, name):
        shape = False
    written = key_in(at(config, *key), name)
    if written and (shape is None or written != name):  # the name's letter case may change
        config = with_value(config, (*key, written), None)
    return config if shape is None else with_value(config, (*key, name), shape)


def with_renamed_rules(config: Json, camera: str, kind: str, names: Mapping[str, str]) -> Json:
    """`names` has the new name for each old one."""
    rules = rules_by_shape(config, camera, kind) if names else {}
    for old, new in names.items():
        for rule in rules.get(old.casefold(), ()):
            config = with_value(config, ("cameras", camera, "rules", rule, RULE_KEYS[kind]), new)
    return config


def without_leftover_rules(drawing: Drawing, old: Json, new: Json) -> Json:
    """An inherited rule follows a renamed shape through one key in the camera. When a message
    removes the default, that key alone would be a rule that fires for everything."""
    for drawn in (d for d in drawing if d.renamed_from and d.kind in RULE_KEYS):
        for rule in at(old, DEFAULTS, "rules") or ():
            key = ("cameras", drawn.camera, "rules", rule)
            is_leftover = at(new, *key) == {RULE_KEYS[drawn.kind]: drawn.name}
            if is_leftover and not at(new, DEFAULTS, "rules", rule):
                new = with_value(new, key, None)
    return new


def after_page_edit(
    drawing: Drawing, old: Json, new: Json, file: Json, renames: Mapping[tuple[str, str], str]
) -> Drawing:
    """`renames` has the old name for each kind and new name."""
    known = {drawn.identity: drawn for drawn in drawing}
    records = dict(known)
    for camera, kind, name, shape in _changed_shapes(old, new, renames):
        drawn = DrawnShape(camera=camera, kind=kind, name=name, shape=shape, in_file="")
        old_name = renames.get((kind, name))
        earlier = known.get((camera.casefold(), kind, (old_name or name).casefold()))
        origin = (earlier and earlier.renamed_from) or old_name
        if shape and origin and origin != name:
            drawn = drawn.model_copy(update={"renamed_from": origin})
        records[drawn.identity] = drawn.based_on(file)
    # Without a record, an old name would count as taken back by the file, with its rules.
    old_names = {d.old_identity for d in records.values()}
    return tuple(
        d
        for d in records.values()
        if d.renamed_from or d.problem or d.identity in old_names or not d.is_in(file)
    )


def _changed_shapes(
    old: Json, new: Json, renames: Mapping[tuple[str, str], str]
) -> Iterator[tuple[str, str, str, Json]]:
    for camera, own in (at(new, "cameras") or {}).items():
        for kind in SHAPE_KEYS if own != at(old, "cameras", camera) else ():
            before, after = shapes_in(old, camera, kind), shapes_in(new, camera, kind)
            for name in before | after:
                if before.get(name) != after.get(name) or (kind, name) in renames:
                    yield camera, kind, name, after.get(name)


def after_message(drawing: Drawing, old: Json, new: Json, file: Json) -> Drawing:
    """A message ends a record if it removes the shape, or makes it as the file has it. Its other
    changes to the shape are undone by the next edit of the file, like all that it sets."""

    def is_ended(drawn: DrawnShape) -> bool:
        before, after, own = (
            at(shapes_in(config, drawn.camera, drawn.kind), drawn.name)
            for config in (old, new, file)
        )
        return bool(before != after and after in (None, own))

    return tuple(drawn for drawn in drawing if not is_ended(drawn))


def after_file_edit(drawing: Drawing, running: Json, file: Json) -> Drawing:
    """Drops the records of the shapes that the file has changed. The others follow a camera that
    it has renamed, and wait for one that it has removed."""
    kept = {}
    for drawn in drawing:
        if camera := key_in(file["cameras"], drawn.camera) or _new_name(drawn, running, file):
            moved = drawn.model_copy(update={"camera": camera})
            if moved.file_version(file) == drawn.in_file:
                kept[moved.identity] = moved
        else:
            kept[drawn.identity] = drawn
    return tuple(kept.values())


def _new_name(drawn: DrawnShape, running: Json, file: Json) -> str | None:
    url = at(running, "cameras", drawn.camera, "url")
    same = [
        name
        for name, camera in file["cameras"].items()
        if at(camera, "url") == url and at(running, "cameras", name) is None
    ]
    return same[0] if len(same) == 1 else None


def put_on(config: Json, drawing: Drawing, check: Check) -> tuple[Json, Drawing]:
    """The config with every record that can run. Each of the others gets its `problem`."""
    problems: dict[tuple[str, str, str], str] = {}
    applied: list[DrawnShape] = []
    # A deletion comes last, when the rules have followed the new name.
    groups = [sorted(drawing, key=lambda drawn: drawn.shape is None)] if drawing else []
    while groups:  # a check is slow and a camera may have hundreds of shapes, so it bisects
        group = groups.pop()
        try:
            check(_with_records(config, [*applied, *group]))
            applied += group
        except ConfigError as error:
            if len(group) > 1:
                groups += [group[len(group) // 2 :], group[: len(group) // 2]]
            else:
                problems[group[0].identity] = str(error).splitlines()[0]
    config = _with_records(config, applied)
    for drawn in drawing:
        is_area = drawn.kind == "privacy_areas" and drawn.shape
        if is_area and drawn.identity in problems and at(config, *drawn.key[:2]):
            config = with_value(config, (*drawn.key[:2], "enabled"), False)
            problems[drawn.identity] += "; the camera is disabled, so that it shows nothing"
            with suppress(ConfigError):  # with the area, no message can enable it
                check(covered := _with_records(config, [drawn]))
                config = covered
    return config, tuple(
        drawn.model_copy(update={"problem": problems.get(drawn.identity)}) for drawn in drawing
    )


def _with_records(config: Json, records: Sequence[DrawnShape]) -> Json:
    """Raises ConfigError."""
    base = config
    for drawn in records:
        if at(config, "cameras", drawn.camera) is None:
            raise ConfigError(f"the file has no camera {drawn.camera}")
        if drawn.kind == "motion_masks" and not has_motion(base, drawn.camera):
            raise ConfigError(f"camera {drawn.camera} has motion off")
        config = with_shape(config, drawn.camera, drawn.kind, drawn.name, drawn.shape)
    for (camera, kind), names in _renames(records).items():
        config = with_renamed_rules(config, camera, kind, names)
    return config


def _renames(records: Iterable[DrawnShape]) -> dict[tuple[str, str], dict[str, str]]:
    """Rules stay with an old name that the file has taken back."""
    replaced = {drawn.identity for drawn in records}
    renames: dict[tuple[str, str], dict[str, str]] = {}
    for drawn in records:
        if drawn.renamed_from and drawn.old_identity in replaced:
            renames.setdefault((drawn.camera, drawn.kind), {})[drawn.renamed_from] = drawn.name
    return renames
