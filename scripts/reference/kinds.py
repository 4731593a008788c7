"""From a field's annotation to what a person may write there.

pydantic's own JSON Schema would not do: it knows nothing of the short forms that validators take,
calls paths text, and misnames the bounds of an optional list.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BeforeValidator, PlainValidator, SecretStr
from pydantic.fields import FieldInfo

from falconet.config.scene import Named
from falconet.config.section import Section
from falconet.urls import Url
from reference.markdown import listed

Schema = dict[str, Any]

# A value is taken as typed, but an editor reads `0123` as a number and `no` as a boolean.
TEXT: Schema = {"type": ["string", "number", "boolean"]}
NAMED_VALIDATOR = get_args(Named)[1]
_WORDS: dict[object, str] = {SecretStr: "secret", Path: "path", Url: "URL"}


@dataclass(frozen=True)
class Kind:
    words: str
    schema: Schema
    limits: str = ""
    section: type[Section] | None = None
    step: str = ""
    """What stands between the key and those of its section, as in `zones.<name>.points`."""


def kind_of(annotation: Any, notes: Sequence[Any] = ()) -> Kind:
    """`notes` are the constraints and validators that have been met on the way."""
    origin, inner = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        more = [part for note in inner[1:] for part in _unpacked(note)]
        return kind_of(inner[0], [*notes, *more])
    members = [one for one in inner if one is not NoneType] if origin in (Union, UnionType) else []
    if len(members) == 1:
        return kind_of(members[0], notes)
    if plain := next((note for note in notes if isinstance(note, PlainValidator)), None):
        return _parsed(members or [annotation], kind_of(plain.json_schema_input_type))
    if members:
        kinds = [kind_of(member, notes) for member in members]
        main = next((kind for kind in kinds if kind.section), kinds[0])
        words, schemas = " or ".join(k.words for k in kinds), [k.schema for k in kinds]
        return Kind(words, {"anyOf": schemas}, "", main.section, main.step)
    if origin is Literal:
        numbers = [int(word) for word in inner if str(word).isdecimal()]
        return Kind("word", {"enum": [*inner, *numbers]}, listed(inner))
    if origin in (list, tuple, dict) or _is_section(annotation):
        return _collection(annotation, notes)
    return _scalar(annotation, notes)


def _unpacked(note: object) -> list[Any]:
    return note.metadata if isinstance(note, FieldInfo) else [note]


def _is_section(annotation: object) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Section)


def _bounds(notes: Sequence[Any], **keywords: str) -> Schema:
    """Those of pydantic's constraints that are there, under JSON Schema's keywords."""
    return {
        keyword: getattr(note, name)
        for name, keyword in keywords.items()
        for note in notes
        if hasattr(note, name)
    }


def _parsed(types: Sequence[Any], written: Kind) -> Kind:
    if all(one in _WORDS for one in types):
        return replace(written, words=" or ".join(_WORDS[one] for one in types))
    return written


def _scalar(annotation: Any, notes: Sequence[Any]) -> Kind:
    if annotation is Any:
        return Kind("value", {"type": [*TEXT["type"], "array", "object"]})
    if annotation is bool:
        return Kind("boolean", {"type": "boolean"})
    if annotation in (int, float):
        bounds = _bounds(notes, ge="minimum", gt="exclusiveMinimum", le="maximum")
        forms = {"minimum": "{:,}", "exclusiveMinimum": "over {:,}, up", "maximum": "to {:,}"}
        limits = " ".join(forms[name].format(bound) for name, bound in bounds.items())
        words = "integer" if annotation is int else "number"
        return Kind(words, {"type": words} | bounds, limits)
    if annotation is not str and annotation not in _WORDS:
        raise TypeError(f"the reference has no words for {annotation}")
    bounds = _bounds(notes, min_length="minLength", max_length="maxLength")
    limits = f"up to {bounds['maxLength']:,} characters" if "maxLength" in bounds else ""
    return Kind(_WORDS.get(annotation, "string"), TEXT | bounds, limits)


def _collection(annotation: Any, notes: Sequence[Any]) -> Kind:
    origin, inner = get_origin(annotation), get_args(annotation)
    # Such a validator is there to take a short form: `true`, `640x480`, one value for a list.
    has_short_form = any(isinstance(note, BeforeValidator) for note in notes)
    short = TEXT
    if origin is None:
        kind = Kind("section", {"$ref": f"#/definitions/{annotation.__name__}"}, "", annotation)
    elif origin is dict:
        item = kind_of(inner[1])
        bounds = _bounds(notes, min_length="minProperties", max_length="maxProperties")
        # `NAME: false` removes a shape or a rule that is inherited, or was drawn on the page.
        is_removable = NAMED_VALIDATOR in notes
        entry = {"anyOf": [item.schema, {"const": False}]} if is_removable else item.schema
        schema = {"type": "object", "additionalProperties": or_unset(entry)} | bounds
        kind = Kind(f"{item.words}s by name", schema, _count(notes), item.section, "<name>")
    elif origin is list or inner[-1] is ...:
        item = kind_of(inner[0])
        bounds = _bounds(notes, min_length="minItems", max_length="maxItems")
        schema, short = {"type": "array", "items": or_unset(item.schema)} | bounds, item.schema
        limits = " of ".join(filter(None, [_count(notes), item.limits]))
        kind = Kind(f"list of {item.words}s", schema, limits, item.section, "<n>")
    else:
        item = kind_of(inner[0])
        schema = {"type": "array", "items": item.schema, "minItems": 2, "maxItems": 2}
        kind = Kind("size" if has_short_form else "point", schema, item.limits)
    return replace(kind, schema={"anyOf": [kind.schema, short]}) if has_short_form else kind


def _count(notes: Sequence[Any]) -> str:
    bounds = _bounds(notes, min_length="least", max_length="most")
    return f"{bounds.get('least', 'up')} to {bounds['most']:,}" if "most" in bounds else ""


def or_unset(schema: Schema) -> Schema:
    """Any value may be left empty, or come from a variable."""
    return {"anyOf": [*schema.get("anyOf", [schema]), {"$ref": "#/definitions/unset"}]}
