"""From a file, or from command-line flags, to a checked config."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import structlog
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from falconet.config.agent import DriverConfig, default_state_dir
from falconet.config.camera_defaults import DEFAULTS
from falconet.config.document import ConfigProblem, Key, YamlDocument, no_break_spaces, parse
from falconet.config.history import CLIPS_NEED_HISTORY
from falconet.config.quoting import COMMENT, shown_key
from falconet.config.schema import Config
from falconet.config.section import Section
from falconet.config.values import ValidationContext
from falconet.environments.environment import BackendEnvironment, known_drivers
from falconet.errors import ConfigError
from falconet.spelling import suggest
from falconet.systemd.credentials import variables
from falconet.validation import explain
from falconet_drivers.backends import backend_names

MAX_FILE_BYTES = 1 << 20
MAX_PROBLEMS_SHOWN = 50

_S = TypeVar("_S", bound=Section)


def load(path: Path, files_must_exist: bool = False, strict: bool = False) -> Config:
    """Raises ConfigError with one line for each problem.

    The service does not set `files_must_exist`, because a disk that is mounted late must not stop
    the other cameras. For `strict`, see `report_warnings`.
    """
    config, warnings = _checked(path, read_file(path), files_must_exist)
    report_warnings(path, warnings, strict)
    return config


def load_with_text(
    path: Path, files_must_exist: bool
) -> tuple[Config, object, list[ConfigProblem]]:
    """Returns the config, the file as plain data with unexpanded variables, and the warnings."""
    content = read_file(path)
    config, warnings = _checked(path, content, files_must_exist)
    return config, parse(content, None).data, warnings


def report_warnings(path: Path, warnings: Sequence[ConfigProblem], strict: bool) -> None:
    """Logs the secrets that YAML may have truncated. If `strict`, raises ConfigError instead.

    A comment after a value is only ever logged, because it is usually a real comment.
    """
    if strict and any(warning.message != COMMENT for warning in warnings):
        raise ConfigError(report(path, warnings))
    for warning in warnings:
        reason = report(path, [warning])
        structlog.get_logger().warning("a secret in the config may be cut short", reason=reason)


def read_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise ConfigError(f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MiB")
    return content


def _checked(
    path: Path, content: bytes, files_must_exist: bool
) -> tuple[Config, list[ConfigProblem]]:
    document = parse(content, variables())
    if document.readable and not document.data:
        raise ConfigError(f"{path} is empty; it needs models and cameras")
    config, problems = (
        _validate(document, path.absolute().parent) if document.readable else (None, [])
    )
    if config and files_must_exist:
        problems += [
            ConfigProblem(document.line_of(key), key, f"{file} does not exist")
            for key, file in _named_files(config)
            if not os.path.exists(file)  # noqa: PTH110 - pathlib's raises for lack of permission
        ]
    # A variable that is not set would be reported again as an empty value.
    own = document.problems + document.warnings
    if problems or document.problems or config is None:
        explained = {problem.line for problem in own}
        problems = own + [problem for problem in problems if problem.line not in explained]
        raise ConfigError(report(path, no_break_spaces(content) + sorted(set(problems))))
    return config, document.warnings


def load_or_default(path: Path | None, strict: bool = False) -> Config:
    """For the commands that take a config only for its drivers and state folder."""
    return load(path, strict=strict) if path else Config()


def load_drivers(path: Path | None) -> Config:
    """Only `agent` and `drivers`. A model may name a driver that is about to be installed."""
    if path is None:
        return Config()
    document = parse(read_file(path), variables())
    if isinstance(document.data, dict) and document.data and not document.problems:
        others = Config.field_names().keys() - {"agent", "drivers"}
        document.data = {k: v for k, v in document.data.items() if k.lower() not in others}
        config, problems = _validate(document, path.absolute().parent)
        if config and not problems:
            return config
    return load(path)  # it reports the problems


def from_flags(section: type[_S], values: Mapping[str, Any], config: Config | None = None) -> _S:
    """Validates values from the command line."""
    context = _context(config, Path.cwd(), []) if config else ValidationContext(Path.cwd())
    try:
        return section.model_validate(values, context=context)
    except ValidationError as error:
        problems = [f"{_flag(detail)}: {_message(detail)}" for detail in _details(error)]
        raise ConfigError("\n".join(problems)) from None


def from_data(data: Mapping[str, Any], base: Path, running: Config) -> Config:
    """Validates the config in a message."""
    try:
        context = _context(running, base, list(_section(data, "models")))
        return Config.model_validate(data, context=context)
    except ValidationError as error:
        # Not all of them: each costs a search for the nearest name.
        details = _details(error)[: MAX_PROBLEMS_SHOWN + 1]
        raise ConfigError(
            report(None, [_problem_at(YamlDocument(data), _key(d), _message(d)) for d in details])
        ) from None


def _context(config: Config, base: Path, models: list[str]) -> ValidationContext:
    drivers = {driver.name: driver for driver in config.sdk_drivers()}
    return ValidationContext(base, models, drivers, list(config.servers))


def _validate(document: YamlDocument, base: Path) -> tuple[Config | None, list[ConfigProblem]]:
    """Sections refer to each other by name. The names are taken from the raw data, so that a
    problem in one section does not hide those in another."""
    declared = {
        name: _driver_in(name, entry, base)
        for name, entry in _section(document.data, "drivers").items()
    }
    state_dir = _child(_child(document.data, "agent"), "state_dir")
    state = base / os.path.expanduser(str(state_dir)) if state_dir else default_state_dir()  # noqa: PTH111
    installed = {driver.name: driver for driver in known_drivers([], state)}
    models, servers = (list(_section(document.data, key)) for key in ("models", "servers"))
    context = ValidationContext(base, models, installed | declared, servers)
    try:
        config = Config.model_validate(document.data, context=context)
        unnamed = [
            ("drivers", name, "backend")
            for name, entry in config.drivers.items()
            if entry.backend is None and name.lower() not in backend_names()
        ]
        problems = [(key, "is required") for key in unnamed] + [
            (("cameras", name, "clips"), CLIPS_NEED_HISTORY)
            for name, camera in config.cameras.items()
            if camera.clips and not config.history.enabled
        ]
        return config, [_problem_at(document, key, text) for key, text in problems]
    except ValidationError as error:
        return None, [_problem_in(document, detail) for detail in _details(error)]


def _driver_in(name: str, entry: object, base: Path) -> BackendEnvironment:
    """A plugin in the driver's own interpreter may declare a kind of device that a model names."""
    try:
        driver = DriverConfig.model_validate(entry, context=ValidationContext(base))
    except ValidationError:  # reported with the rest of the file
        driver = DriverConfig()
    backend = driver.backend or str(_child(entry, "backend") or name).lower()
    return BackendEnvironment(name, backend, driver.python, driver.sdk, driver.env)


def _problem_in(document: YamlDocument, detail: ErrorDetails) -> ConfigProblem:
    key = _key(detail)
    if detail["type"] == "extra_forbidden":
        for known, problem in document.if_unknown.items():
            if known[-1] == key[-1] and document.line_of(known) == document.line_of(key):
                return problem
    return _problem_at(document, key, _message(detail))


def _problem_at(document: YamlDocument, key: Key, message: str) -> ConfigProblem:
    """A key that the camera has only inherited is reported at its line in `camera_defaults`."""
    default = (DEFAULTS, *key[2:])
    if key[:1] == ("cameras",) and len(key) > 2:
        inherited, own = _depth(document.data, default) - 1, _depth(document.data, key) - 2
        if inherited > max(own, 0):
            return ConfigProblem(document.line_of(default), key, f"{message} (from {DEFAULTS})")
    return ConfigProblem(document.line_of(key), key, message)


def _depth(data: object, key: Key) -> int:
    """How many parts of the key are written."""
    if not key or (inner := _child(data, key[0].lower())) is None:
        return 0
    return 1 + _depth(inner, key[1:])


def _child(data: object, name: str) -> object:
    items = data.items() if isinstance(data, dict) else ()
    return next((value for key, value in items if key.lower() == name), None)


def _section(data: object, name: str) -> dict[str, object]:
    section = _child(data, name)
    return section if isinstance(section, dict) else {}


def _details(error: ValidationError) -> list[ErrorDetails]:
    # A list whose items all failed is also reported as too short.
    parents = {_key(detail)[:-1] for detail in error.errors()}
    details = [d for d in error.errors() if d["type"] != "too_short" or _key(d) not in parents]
    # A wrong default is reported once, not again for each camera.
    defaults = {(_key(d)[1:], d["msg"]) for d in details if _key(d)[:1] == (DEFAULTS,)}
    return [
        d for d in details if _key(d)[:1] != ("cameras",) or (_key(d)[2:], d["msg"]) not in defaults
    ]


def _flag(detail: ErrorDetails) -> str:
    return next(part for part in reversed(detail["loc"]) if isinstance(part, str))


def _key(detail: ErrorDetails) -> Key:
    return tuple(str(part) for part in detail["loc"] if part != "[key]")


def _message(detail: ErrorDetails) -> str:
    if detail["type"] != "extra_forbidden":
        return explain(detail)
    *where, name = _key(detail)
    if shown_key([name]) != name[:80]:
        return "write a key, a colon and a space before the value"
    if where == [DEFAULTS] and name.lower() in ("url", "substream"):
        return "cannot be a default; each camera has its own"
    return f"unknown key; {suggest(name, Config.section_at(where).field_names())}"


def _named_files(config: Config) -> Iterator[tuple[Key, Path]]:
    named: dict[Key, object] = {}
    for name in ("ca", "cert", "key"):
        named["mqtt", "tls", name] = getattr(config.mqtt.tls, name, None)
        for server, entry in config.servers.items():
            named["servers", server, "tls", name] = getattr(entry.tls, name, None)
    for name in ("cert", "key"):
        named["http", "tls", name] = getattr(config.http.tls, name, None)
    for name, driver in config.drivers.items():
        named["drivers", name, "python"] = driver.python
        named["drivers", name, "sdk"] = driver.sdk
    for name, model in config.models.items():
        named |= {("models", name, *key): file.source for key, file in model.all_sources.items()}
        named |= {("models", name, *key): labels for key, labels in model.all_labels.items()}
    for name, camera in config.cameras.items():
        if camera.enabled and not camera.address.is_live:
            named["cameras", name, "url"] = camera.url
            named["cameras", name, "substream"] = camera.substream
    return ((key, value) for key, value in named.items() if isinstance(value, Path))


def report(path: Path | None, problems: Sequence[ConfigProblem]) -> str:
    lines = []
    for problem in problems[:MAX_PROBLEMS_SHOWN]:
        key = shown_key(problem.key)
        where = f"{path}, line {problem.line}: " if path else ""
        lines.append(f"{where}{key and key + ': '}{problem.message}")
    if (hidden := len(problems) - MAX_PROBLEMS_SHOWN) > 0:
        lines.append(f"and {hidden} more problems" if path else "and more problems")
    return "\n".join(lines)
