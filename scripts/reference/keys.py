"""A section's keys, each with its kind, default and meaning."""

import ast
import inspect
import itertools
from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic_core import to_jsonable_python

from falconet.config.section import Section
from reference.kinds import Kind, kind_of


class UndescribedError(Exception):
    """A key or field lacks the words that the reference needs."""


@dataclass(frozen=True)
class Key:
    name: str
    owner: type[Section]
    """The class that declares it, which several sections may derive from."""
    kind: Kind
    meaning: str
    required: bool
    default: Any
    default_words: str
    """From the docstring's last sentence, if that begins with `Default:`."""


def keys_of(section: type[Section]) -> list[Key]:
    return [_key(section, name) for name in section.model_fields]


def _key(section: type[Section], name: str) -> Key:
    field = section.model_fields[name]
    owner = next(base for base in section.__mro__ if name in inspect.get_annotations(base))
    meaning, _, words = _docstrings(owner).get(name, "").partition(" Default: ")
    kind = kind_of(field.annotation, field.metadata)
    if not meaning:
        raise UndescribedError(f"{owner.__name__}.{name} needs a docstring below it")
    if field.default_factory and not (words or kind.section):
        raise UndescribedError(f"the docstring of {owner.__name__}.{name} needs 'Default: …'")
    unstated = field.is_required() or field.default_factory or kind.section
    default = None if unstated else to_jsonable_python(field.default)
    key, required = field.alias or name, field.is_required()
    return Key(key, owner, kind, meaning, required, default, words.removesuffix("."))


@cache
def _docstrings(section: type[Section]) -> dict[str, str]:
    """Read from the source, here: pydantic's `use_attribute_docstrings` would at every start."""
    (definition,) = ast.parse(inspect.getsource(section)).body
    assert isinstance(definition, ast.ClassDef)
    found = {}
    for pair in itertools.pairwise(definition.body):
        match pair:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                found[name] = " ".join(text.split())
    return found
