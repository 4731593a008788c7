"""A camera's shapes as YAML, with the page's edits: for the config file, and for a patch."""

from collections.abc import Sequence

import yaml

from falconet.config.camera_defaults import SHAPE_KEYS
from falconet.errors import ConfigError
from falconet.payloads import Payload
from falconet.supervisor.updates import page_edits
from falconet.supervisor.updates.desired import DesiredConfig, LocalConfig
from falconet.supervisor.updates.documents import Json, at, differences, with_value
from falconet.supervisor.updates.drawing import Drawing, with_shape
from falconet.supervisor.updates.plans import UpdatePlan

_HOW_TO_PASTE = "# In the config file, replace these keys of the camera. Keep its other keys.\n"
_ALREADY_IN_FILE = (
    "# The file already has {} like this, so pasting does not undo what was drawn. Press Apply,\n"
    "# or paste and reload, and then run: falconet config rollback file\n"
)
_SECTIONS = tuple(dict.fromkeys(key[0] for key in SHAPE_KEYS.values()))


def offer(now: UpdatePlan, camera: str, edits: Sequence[page_edits.ShapeEdit]) -> Payload:
    """It reads the disk. The file may weaken privacy, so only the schema is checked."""
    local, running, drawing = now.local, now.desired, now.history.drawing
    try:
        new = local.unchecked(page_edits.edited(running, camera, edits))
    except ConfigError as error:
        return {"file": None, "patch": None, "error": str(page_edits.in_plain_words(error, camera))}
    patch, shown = dict[str, Json](), new.shown
    for key in differences(running.stored, new.stored):
        section = patch
        for name in key[:-1]:
            section = section.setdefault(name, {})
        section[key[-1]] = at(shown, *key)
    return {"file": _for_file(local, new, drawing, camera), "patch": _dump(patch), "error": None}


def _for_file(local: LocalConfig, new: DesiredConfig, drawing: Drawing, camera: str) -> str:
    config, file = new.stored, at(local.desired.stored, "cameras", camera)
    for drawn in drawing:
        # Leaving it out would not change the file, so the drawn shape would stay.
        is_deleted = drawn.shape and not drawn.problem and at(config, *drawn.key) is None
        if drawn.camera == camera and is_deleted:
            config = with_shape(config, camera, drawn.kind, drawn.name, False)
    own = config["cameras"][camera]
    pasted = with_value(local.desired.stored, ("cameras", camera), own)
    notes = "" if file else "# A message has added this camera. The file also needs its url.\n"
    for drawn in drawing:
        is_outdated = drawn.camera == camera and not (drawn.problem or drawn.is_in(config))
        if is_outdated and drawn.file_version(pasted) == drawn.in_file:
            notes += _ALREADY_IN_FILE.format(drawn.name)
    keys = {key: own.get(key, {}) for key in _SECTIONS if key in own or at(file, key)}
    if (rules := at(own, "rules") or {}) != (at(file, "rules") or {}):
        if at(new.shown, "cameras", camera, "rules") == at(new.plain, "cameras", camera, "rules"):
            keys["rules"] = rules
        else:
            notes += _rule_notes(rules, at(file, "rules"))
    return _HOW_TO_PASTE + notes + _dump(with_value({}, ("cameras", camera), keys))


def _rule_notes(rules: Json, in_file: Json) -> str:
    """For rules that cannot be shown whole, because one has a secret."""
    return "".join(
        f"# In the rule {name}, also set {key}: {at(rule, key)}\n"
        for name, rule in rules.items()
        for key in ("zone", "line")
        if at(rule, key) not in (None, at(in_file, name, key))
    )


class _Dumper(yaml.SafeDumper):
    """Writes each list on one line, and no anchors, which could collide with the file's."""

    def ignore_aliases(self, data: object) -> bool:
        return True


_Dumper.add_representer(
    list, lambda dumper, items: dumper.represent_sequence("tag:yaml.org,2002:seq", items, True)
)


def _dump(data: Json) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1 << 16)
