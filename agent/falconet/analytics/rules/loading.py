"""Imports a user's rule, from a file or an entry point, and constructs it with its options."""

import hashlib
import inspect
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import TypeAdapter, ValidationError

from falconet.analytics.rules.base import Rule
from falconet.config.camera import CameraConfig
from falconet.config.quoting import is_secret
from falconet.config.rules import RuleConfig
from falconet.errors import ConfigError
from falconet.spelling import replace_unprintable, suggest
from falconet.urls import parse_url, scheme_of
from falconet.validation import explain

GROUP = "falconet.rules"
MAX_FILE_BYTES = 1 << 20
MAX_ERROR_CHARACTERS = 300

_OPTIONS_KEY = ("cameras", "*", "rules", "*", "options")


class _LoadError(Exception):
    """The key below the rule's own, and what is wrong with it."""


def load_rule(camera: str, name: str, config: RuleConfig) -> Rule:
    """Runs the user's code. Raises ConfigError."""
    key = f"cameras.{camera}.rules.{name}"
    try:
        found = _from_file(config.python) if config.python else _from_plugin(config.plugin or "")
        return found(**_arguments(found, config.options))
    except _LoadError as error:
        raise ConfigError(f"{key}.{error}") from None
    except BaseException as error:  # user code, which may even call sys.exit()
        raise ConfigError(f"{key}: {describe_error(error, config)}") from None


def check_rules(cameras: Mapping[str, CameraConfig]) -> None:
    """Runs the user's code. Raises ConfigError with a line for each rule that cannot be loaded."""
    errors = []
    for camera, config in cameras.items():
        for name, entry in config.rules.items():
            try:
                if entry.runs_code:
                    load_rule(camera, name, entry)
            except ConfigError as error:
                errors.append(str(error))
    if errors:
        raise ConfigError("\n".join(errors))


def describe_error(error: BaseException, config: RuleConfig) -> str:
    """One line with the file and line in the user's code, and without secret options."""
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    try:
        text = str(error)
    except Exception:
        text = ""
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        places.append((error.filename, error.lineno))
        text = error.msg
    if config.python:
        places = [place for place in places if place[0] == str(config.python)]
    else:
        package = str(Path(__file__).parents[2])
        places = [place for place in places if not place[0].startswith((package + "/", "<"))]
    where = "{}, line {}".format(*places[-1]) if places else config.python or config.plugin
    for secret in sorted(_secrets(config.options, _OPTIONS_KEY), key=len, reverse=True):
        text = text.replace(secret, "***")
    what = f"{type(error).__name__}: {text}" if text else type(error).__name__
    return replace_unprintable(f"{where}: {what[:MAX_ERROR_CHARACTERS]}")


def _secrets(value: object, key: tuple[str, ...]) -> Iterator[str]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _secrets(inner, (*key, name))
    elif isinstance(value, list):
        for inner in value:
            yield from _secrets(inner, key)
    elif isinstance(value, str) and value and is_secret(key):
        yield value
    elif isinstance(value, str) and scheme_of(value):
        yield value
        with suppress(ValueError):  # libraries also quote the parts of a URL alone
            url = parse_url(value)
            yield from (part for part in (url.password, url.rest) if part and part != "/")


def _from_file(path: Path) -> type[Rule]:
    """It compiles the file itself: an import would write `__pycache__`, and could miss an edit."""
    try:
        if path.exists() and not path.is_file():
            raise _LoadError(f"python: {path} is not a file")
        with path.open("rb") as file:
            source = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise _LoadError(f"python: cannot read {path}: {error.strerror}") from None
    if len(source) > MAX_FILE_BYTES:
        raise _LoadError(f"python: {path} is over the limit of {MAX_FILE_BYTES >> 20} MiB")
    module = ModuleType(f"falconet_rule_{hashlib.sha256(bytes(path)).hexdigest()[:16]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses look their module up here
    exec(compile(source, str(path), "exec", dont_inherit=True), vars(module))
    defined = {v for v in vars(module).values() if _is_rule(v) and v.__module__ == module.__name__}
    rules = defined - {base for rule in defined for base in rule.__mro__[1:]}
    if len(rules) != 1:
        names = ", ".join(sorted(rule.__name__ for rule in rules)) or "none"
        raise _LoadError(
            f"python: {path} must define one subclass of falconet.rules.Rule; it has {names}"
        )
    return _checked(rules.pop(), f"python: {path}")


def _from_plugin(name: str) -> type[Rule]:
    points = metadata.entry_points(group=GROUP)
    if name not in points.names:
        raise _LoadError(
            f"plugin: no installed package has a rule {name!r}; {suggest(name, points.names)}"
        )
    found = points[name].load()
    if not _is_rule(found):
        raise _LoadError(f"plugin: {points[name].value} is not a subclass of falconet.rules.Rule")
    return _checked(found, f"plugin: {points[name].value}")


def _is_rule(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Rule)


def _checked(rule: type[Rule], where: str) -> type[Rule]:
    """A misspelt method would never be called, and the rule would be silent."""
    methods = {"update": ("self", "scene"), "track_ended": ("self", "track", "scene", "reason")}
    own = [name for name in methods if getattr(rule, name) is not getattr(Rule, name)]
    if not own:
        raise _LoadError(f"{where}: {rule.__name__} needs a method `update` or `track_ended`")
    for name in own:
        method = getattr(rule, name)
        wanted = f"`def {name}({', '.join(methods[name])})`"
        error = _LoadError(f"{where}: {rule.__name__}.{name} must be {wanted}")
        if inspect.iscoroutinefunction(method) or inspect.isasyncgenfunction(method):
            raise error
        try:
            inspect.signature(method).bind(*methods[name])
        except TypeError:
            raise error from None
    return rule


def _arguments(rule: type[Rule], options: Mapping[str, Any]) -> dict[str, Any]:
    """The config holds only text. Each option gets the type of its parameter in `__init__`."""
    listed = inspect.signature(rule, eval_str=True).parameters.values()
    named = {p.name: p for p in listed if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    # Copies: if the rule changed a list in the config, the next reload would restart the rule.
    arguments = {name: deepcopy(value) for name, value in options.items() if value is not None}
    if not any(p.kind == p.VAR_KEYWORD for p in listed):
        for name in sorted(options.keys() - named.keys()):
            raise _LoadError(f"options.{name}: unknown option; {suggest(name, named)}")
    for name, parameter in named.items():
        if name not in arguments:
            if parameter.default is parameter.empty:
                raise _LoadError(f"options.{name}: is required")
            continue
        kind = parameter.annotation
        if kind is parameter.empty:
            # `limit=2` is as likely to mean a float, and the text "5" would be a wrong answer.
            by_default = {bool: bool, int: int | float, float: float}
            kind = by_default.get(type(parameter.default), Any)
        try:
            arguments[name] = TypeAdapter(kind).validate_python(arguments[name])
        except ValidationError as error:
            raise _LoadError(f"options.{name}: {explain(error.errors()[-1])}") from None
    return arguments
