"""A model's keys."""

import os
import re
from functools import cache
from pathlib import Path
from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)

from falconet.config import stages
from falconet.config.scene import model_name
from falconet.config.section import Section
from falconet.config.values import (
    Options,
    Several,
    Sha256,
    Size,
    ValidationContext,
    from_text,
    number,
    one_of,
)
from falconet.devices.names import AUTO, check_device_name, check_server_name
from falconet.environments.environment import manifest_of, own_backends
from falconet.errors import ConfigError
from falconet.families.registry import family_names
from falconet.families.text import MAX_TOKENS
from falconet.families.tokens.pooling import POOLINGS
from falconet.model_store.card import MAX_SIDE
from falconet.model_store.source import PinnedUrl, Source, parse_pinned, parse_source
from falconet.spelling import choose
from falconet.urls import Url, parse_path, scheme_of
from falconet_drivers import options
from falconet_drivers.backends import backend_names, is_plugin

MAX_STREAMS = 16
MAX_BATCH = 8
MAX_FILES = 32
MAX_SOURCES = 16

_FOR_ONE_FILE = "belongs to one file; move it into that file's entry of `source`"


def _device(name: str, info: ValidationInfo) -> str:
    assert isinstance(info.context, ValidationContext)
    name = check_device_name(name, list(info.context.drivers.values()))
    return check_server_name(name, info.context.servers)


DeviceName = Annotated[str, AfterValidator(_device)]


def _labels(value: object, info: ValidationInfo) -> Path | PinnedUrl | tuple[str, ...]:
    assert isinstance(info.context, ValidationContext)
    if isinstance(value, str) and scheme_of(value.strip()):
        return parse_pinned(value.strip())
    if isinstance(value, str):
        return parse_path(value, info.context.base)
    if isinstance(value, list) and value and all(isinstance(label, str) for label in value):
        return tuple(value)
    raise ValueError("must be a file of labels, or a list of labels")


Labels = Annotated[
    Path | PinnedUrl | tuple[str, ...],
    PlainValidator(_labels, json_schema_input_type=str | list[str]),
]


def _file_name(name: str) -> str:
    if not re.fullmatch(r"(\w[\w.-]{0,127}/)?\w[\w.-]{0,127}", name, re.ASCII):
        raise ValueError("must be a file's name, such as model.bin or variables/variables.index")
    return name


def _family(name: object) -> str:
    return choose(str(name), family_names(), "family")


def _backend_or_driver(name: str, info: ValidationInfo) -> str:
    assert isinstance(info.context, ValidationContext)
    return choose(name, {**dict.fromkeys(backend_names()), **info.context.drivers}, "backend")


class FileKeys(Section):
    """The keys that may differ between the files of one model."""

    source: object
    """Each subclass gives its type. It is declared here because later validators read it."""
    sha256: Sha256 | None = Field(None, validate_default=True)
    """The hash of the model's main file or checkpoint. It is required for a URL, and for any
    download that a config message names."""
    files: dict[
        Annotated[str, AfterValidator(_file_name)], Annotated[PinnedUrl, from_text(parse_pinned)]
    ] = Field({}, max_length=MAX_FILES)
    """For a `source` that is a URL: the model's other files by name, such as `model.bin`. Each is
    a URL that ends in `#sha256=` and the file's hash."""
    family: Annotated[str, BeforeValidator(_family)] | None = None
    """The model family, which does the preprocessing and postprocessing. Default: detected from the
    model."""
    size: Size | None = None
    """The input size, such as `640x384`, for a model with a dynamic size. Each side may be up to
    4096. Default: from the files next to the model, else the family's."""
    backend: Annotated[str, AfterValidator(_backend_or_driver)] | None = None
    """The name of a backend or a driver. Default: the best one for the device."""
    options: Options = Field({}, max_length=64)
    """The backend's options, as a mapping or as `key|value` words in one string."""
    streams: int | None = Field(None, ge=1, le=MAX_STREAMS)
    """How many inferences run in parallel on each device. Default: on a CPU, one per core for a
    small model; otherwise one."""
    batch: int | None = Field(None, ge=1, le=MAX_BATCH)
    """The largest batch, for a model with a dynamic batch size. Frames are never delayed to fill a
    batch. Default: 1."""
    threshold: float | None = number(default=None, ge=0, le=1)
    """The minimum score of a detection or class. Default: the family's."""

    @field_validator("sha256")
    @classmethod
    def _downloads_are_pinned(cls, sha256: str | None, info: ValidationInfo) -> str | None:
        if sha256 is None and isinstance(info.data.get("source"), Url):
            raise ValueError("is required for a model that is downloaded from a URL")
        if sha256 and isinstance(info.data.get("source"), tuple):
            raise ValueError(_FOR_ONE_FILE)
        return sha256

    @field_validator("files")
    @classmethod
    def _files_go_with_a_url(
        cls, files: dict[str, PinnedUrl], info: ValidationInfo
    ) -> dict[str, PinnedUrl]:
        if files and isinstance(info.data.get("source"), tuple):
            raise ValueError(_FOR_ONE_FILE)
        if files and "source" in info.data and not isinstance(info.data["source"], Url):
            raise ValueError(
                "is only for a source that is a URL; a local model's files must be in its folder"
            )
        return files

    @field_validator("size")
    @classmethod
    def _size_is_feasible(cls, size: tuple[int, int]) -> tuple[int, int]:
        if max(size) > MAX_SIDE:
            raise ValueError(f"must be at most {MAX_SIDE} a side")
        return size

    @field_validator("options")
    @classmethod
    def _options_are_known(cls, given: dict[str, str], info: ValidationInfo) -> dict[str, str]:
        """Checks what is known before a device is picked. The worker checks them again."""
        assert isinstance(info.context, ValidationContext)
        if not given:
            return given
        named = info.data.get("backend")
        drivers = {own.name: own for own in own_backends()} | info.context.drivers
        # Built-in backends first: reading a plugin's options starts a worker.
        candidates = sorted(drivers.values(), key=lambda driver: is_plugin(driver.backend))
        refusals = []
        for driver in [drivers[named]] if named else candidates:
            backend = driver.backend
            try:
                readers = manifest_of(driver).options
            except ConfigError:
                return given
            try:
                options.read(given, readers)
            except ValueError as error:
                refusals.append((-len(readers.keys() & map(str.lower, given)), backend, error))
            else:
                return given
        _, backend, nearest = min(refusals, key=lambda refusal: refusal[0])
        raise ValueError(f"{nearest} (for the backend {backend})")


class SourceConfig(FileKeys):
    source: Annotated[Source, from_text(parse_source)]
    """One file of the model: a file, a folder, `hf://owner/name/file` or an `https://` URL."""
    labels: Labels | None = None
    """The names of this file's classes, if it numbers them differently from the model's `labels`.
    The two are matched by name."""

    @model_validator(mode="before")
    @classmethod
    def _may_be_only_the_source(cls, data: object) -> object:
        return {"source": os.fspath(data)} if isinstance(data, str | os.PathLike) else data


def _source(value: object, info: ValidationInfo) -> Source | tuple[SourceConfig, ...]:
    assert isinstance(info.context, ValidationContext)
    if isinstance(value, str):
        return parse_source(value.strip(), info.context.base)
    if not isinstance(value, list):
        raise ValueError("must be text, or a list")
    if not 1 <= len(value) <= MAX_SOURCES:
        raise ValueError(f"may list 1 to {MAX_SOURCES} files")
    return _source_list().validate_python(value, context=info.context)


@cache
def _source_list() -> TypeAdapter[tuple[SourceConfig, ...]]:
    return TypeAdapter(tuple[SourceConfig, ...])


class ModelConfig(FileKeys):
    source: Annotated[
        Source | tuple[SourceConfig, ...],
        PlainValidator(_source, json_schema_input_type=str | list[str | SourceConfig]),
    ]
    """A file, a folder, `hf://owner/name` or an `https://` URL. Or a list of up to 16 of them:
    each device takes [the first one that it can run](models.md#one-model-for-several-devices)."""
    devices: Several[DeviceName] = Field((AUTO,), min_length=1, max_length=64)
    """IDs, aliases or kinds from `falconet devices`. These devices form a pool and share the load.
    `auto` picks one device, by its measured speed."""
    fallback: Several[DeviceName] = Field((), max_length=64)
    """Standby devices. They keep the model loaded, and run it only while the whole pool is down."""
    iou: float | None = number(default=None, ge=0, le=1)
    """The IoU threshold of non-maximum suppression (NMS). If two bounding boxes overlap by more
    than this, the one with the lower score is dropped. Default: the family's."""
    only: Several[str] | None = Field(None, min_length=1, max_length=1000)
    """The labels to report, in any letter case. Default: all."""
    labels: Labels | None = Field(None, validate_default=True)
    """The class names: a list, a file, or a URL that ends in `#sha256=` and the file's hash.
    Default: from the model's own files."""
    max_results: int | None = Field(None, ge=1, le=1000)
    """The maximum number of detections or classes in a result. Default: 100 detections, or 5
    classes."""
    after: stages.After = None
    """Makes this model a later stage of a cascade: it runs on each detection of another model.
    `after: cars` is short for `after: {model: cars}`."""
    shadow_of: Annotated[str, AfterValidator(model_name)] | None = None
    """Makes this model a [shadow](shadows.md) of another: it analyses some of the same frames at
    the lowest priority, for `falconet compare`. It causes no event, count or alert."""
    shadow_share: float = number(default=0.1, gt=0, le=1)
    """For a shadow: the fraction of the other model's frames that it gets, up to 1."""
    max_tokens: int | None = Field(None, ge=3, le=MAX_TOKENS)
    """A text is truncated to this many tokens. Default: the model's limit."""
    pooling: Annotated[str, one_of(POOLINGS, "pooling")] | None = None
    """How a text's tokens become one embedding: `mean`, `cls`, `max`, `mean_sqrt_len_tokens`,
    `weightedmean` or `lasttoken`. Default: from the model's folder, else `mean`."""
    normalize: bool | None = None
    """Whether a text embedding is scaled to length 1. Default: from the model's folder, else no."""

    @property
    def lists_sources(self) -> bool:
        return isinstance(self.source, tuple)

    @property
    def sources(self) -> tuple[SourceConfig, ...]:
        """The model's files, also if there is only one."""
        if isinstance(self.source, tuple):
            return self.source
        only = SourceConfig.model_construct(
            source=self.source, sha256=self.sha256, files=self.files
        )
        return (only,)

    @property
    def all_sources(self) -> dict[tuple[str, ...], SourceConfig]:
        """`sources`, by their keys below the model."""
        return {self.source_key(n) or ("source",): file for n, file in enumerate(self.sources)}

    @property
    def all_labels(self) -> dict[tuple[str, ...], Labels]:
        """The model's `labels` and those of its files, by their keys below the model."""
        found = {(*self.source_key(n), "labels"): f.labels for n, f in enumerate(self.sources)}
        found["labels",] = self.labels
        return {key: labels for key, labels in found.items() if labels}

    def source_key(self, index: int) -> tuple[str, ...]:
        """Where the keys of one of `sources` are, below the model."""
        return ("source", str(index)) if self.lists_sources else ()

    def with_source(self, index: int) -> Self:
        """The model with only one of `sources`, whose keys replace its own."""
        entry = self.sources[index]
        return self.model_copy(update={key: getattr(entry, key) for key in entry.model_fields_set})

    def option(self, name: str) -> str | None:
        """The option's value. Its key may be in any letter case."""
        return next((value for key, value in self.options.items() if key.lower() == name), None)

    @field_validator("labels")
    @classmethod
    def _files_have_labels_to_match(cls, labels: object, info: ValidationInfo) -> object:
        source = info.data.get("source")
        if labels is None and isinstance(source, tuple) and any(file.labels for file in source):
            raise ValueError("is required if a file in `source` has labels of its own")
        return labels

    @field_validator("devices", "fallback")
    @classmethod
    def _auto_stands_alone(cls, names: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        if AUTO in names and (len(names) > 1 or info.field_name == "fallback"):
            raise ValueError(
                "auto already tries every device, so it must be the only entry of devices"
            )
        return names
