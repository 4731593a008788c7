"""What every section of the config has in common."""

from collections.abc import Iterator, Sequence
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ConfigDict, model_validator


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, hide_input_in_errors=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _normalize_keys(cls, data: Any) -> Any:
        """Keys match in any letter case, and one that is left empty takes its default."""
        if not isinstance(data, dict):
            return {} if data is None else data
        known = cls.field_names()
        folded = {key.lower() if key.lower() in known else key: v for key, v in data.items()}
        return {key: v for key, v in folded.items() if v is not None or key not in known}

    @classmethod
    def field_names(cls) -> dict[str, str]:
        """Each key with the name of its field. They differ for a Python keyword, such as `for`."""
        return {field.alias or name: name for name, field in cls.model_fields.items()}

    @classmethod
    def section_at(cls, key: Sequence[str]) -> type["Section"]:
        """The class of the section at `key`, which is relative to this section."""
        if not key:
            return cls
        section, levels = next(_sections(cls.model_fields[key[0]].annotation, 1))
        return section.section_at(key[levels:])


def _sections(annotation: Any, levels: int) -> Iterator[tuple[type[Section], int]]:
    """Each mapping or list around a section adds one level to its key: a name or an index."""
    if isinstance(annotation, type) and issubclass(annotation, Section):
        yield annotation, levels
    for inner in get_args(annotation):
        yield from _sections(inner, levels + (get_origin(annotation) in (dict, tuple)))
