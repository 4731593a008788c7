"""A config to run: the local file's fixed sections, plus the changeable part of one revision."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from falconet.config.camera_defaults import DEFAULTS, NAMED_KEYS
from falconet.config.document import ConfigProblem, Key, expand
from falconet.config.load import from_data, load_with_text, report_warnings
from falconet.config.schema import Config
from falconet.errors import ConfigError
from falconet.path_allowlist import PathAllowlist
from falconet.supervisor.updates.documents import (
    Json,
    as_text,
    at,
    differences,
    map_leaves,
    typed,
    with_value,
)
from falconet.supervisor.updates.drawing import camera_in, shapes_in
from falconet.supervisor.updates.privacy import missing_privacy, weakenings
from falconet.supervisor.updates.secrets import MASK, mask
from falconet.systemd.credentials import variables
from falconet.video.address import Address

CHANGEABLE = ("models", "cameras", DEFAULTS)
MAX_DIFFERENCES = 200
MAX_PROBLEMS = 20
STREAM_KEYS = ("url", "substream")


@dataclass(frozen=True)
class DesiredConfig:
    config: Config
    stored: Json
    """The changeable part, with its `${VAR}` as written."""
    plain: Json
    """The changeable part, with the variables expanded."""
    untrusted: frozenset[str] = frozenset()
    """The entries, such as `models/people`, whose file or download was named by a message. An
    allowlist applies to each. `model_entry` gives a model's entries."""

    @property
    def shown(self) -> Json:
        return mask(self.plain)

    def model_allowlists(self, name: str) -> dict[Key, PathAllowlist]:
        """For each of the model's sources and labels that a message has named, by its key."""
        model = self.config.models[name]
        return {
            key: self.config.remote.model_allowlist
            for key in (*model.all_sources, *model.all_labels)
            if model_entry(name, key) in self.untrusted
        }

    def address(self, name: str) -> Address:
        untrusted = f"cameras/{name}" in self.untrusted
        address = self.config.cameras[name].restricted_address(
            self.config.remote.media_allowlist if untrusted else None
        )
        return replace(address, name=name)

    def streams(self, name: str) -> dict[str, Address]:
        """Each of the camera's streams, by its key."""
        return dict(zip(STREAM_KEYS, self.address(name).streams, strict=False))

    def violations(self) -> Iterator[str]:
        named: list[tuple[str, object, PathAllowlist | None]] = []
        for name, model in self.config.models.items():
            paths = {key: file.source for key, file in model.all_sources.items()} | model.all_labels
            for place, limit in self.model_allowlists(name).items():
                named.append((".".join(["models", name, *place]), paths[place], limit))
        for name in self.config.cameras:
            for key, stream in self.streams(name).items():
                named.append((f"cameras.{name}.{key}", stream.location, stream.allowlist))
        for key, path, allowlist in named:
            if allowlist and isinstance(path, Path) and (violation := allowlist.violation(path)):
                yield f"{key}: {violation}"

    def with_privacy_of(self, source: Config, source_stored: Json) -> "DesiredConfig":
        """Itself if it already hides as much. A camera that may then not run is disabled."""
        if not (missing := missing_privacy(self.config, source)):
            return self
        cameras, stored = dict(self.config.cameras), dict(self.stored["cameras"])
        for name, other in missing.items():
            privacy, camera = source.cameras[other].privacy, cameras[name]
            # An area that only this config has, such as a drawn one, must not be uncovered.
            privacy = privacy.model_copy(update={"areas": camera.privacy.areas | privacy.areas})
            uses_server = privacy.remote_problem(camera.models, self.config.models)
            disabled = {"enabled": False} if uses_server else {}
            cameras[name] = camera.model_copy(update={"privacy": privacy, **disabled})
            written = at(camera_in(source_stored, other), "privacy")
            if areas := shapes_in(self.stored, name, "privacy_areas"):
                areas |= shapes_in(source_stored, other, "privacy_areas")
                written = with_value(written, ("areas",), areas)
            stored[name] = stored[name] | {"privacy": written, **disabled}
        config = self.config.model_copy(update={"cameras": cameras})
        return _desired(config, self.stored | {"cameras": stored}, self.untrusted)

    def diff(self, old: "DesiredConfig") -> list[Json]:
        before, after, entries = old.shown, self.shown, []
        # Compare the stored forms. Otherwise an empty diff would confirm a guess at a variable.
        for key in list(differences(old.stored, self.stored))[:MAX_DIFFERENCES]:
            entries.append({"key": ".".join(key), "old": at(before, *key), "new": at(after, *key)})
        return entries


@dataclass(frozen=True)
class LocalConfig:
    """The config file, as it was last read."""

    path: Path
    config: Config
    text: Json
    """The whole file, with each `${VAR}` as written."""
    warnings: Sequence[ConfigProblem] = ()
    """About secrets that YAML may have truncated."""

    @classmethod
    def read(cls, path: Path, files_must_exist: bool = False) -> "LocalConfig":
        local = cls(path, *load_with_text(path, files_must_exist))
        report_warnings(path, local.warnings, strict=False)
        return local

    def read_again(self) -> "LocalConfig":
        """Raises ConfigError, also for a new warning: the old config can keep running."""
        new = LocalConfig(self.path, *load_with_text(self.path, False))
        known = {(warning.key, warning.message) for warning in self.warnings}
        warnings = [
            warning for warning in new.warnings if (warning.key, warning.message) not in known
        ]
        report_warnings(self.path, warnings, strict=True)
        return new

    @cached_property
    def desired(self) -> DesiredConfig:
        return _desired(self.config, changeable_part(self.text), ())

    def resolve(self, stored: Json, untrusted: Collection[str] = ()) -> DesiredConfig:
        """Joins a changeable part with this file. Raises ConfigError, one line per problem."""
        config = self.joined_with(stored)
        self._check_snapshots(config)
        self._check_rule_code(config)
        return _desired(config, stored, untrusted)

    def unchecked(self, stored: Json) -> DesiredConfig:
        """For showing and comparing, never for running."""
        return _desired(self.joined_with(stored), stored, ())

    def joined_with(self, stored: Json) -> Config:
        """As `resolve`, without asking whether the file allows it."""
        data = _expanded(as_text(stored), variables())
        agent = {"id": self.config.agent.id, "groups": at(data, "agent", "groups")}
        part = from_data(data | {"agent": agent}, self.path.absolute().parent, self.config)
        return self.config.model_copy(
            update={
                "agent": self.config.agent.model_copy(update={"groups": part.agent.groups}),
                **{section: getattr(part, section) for section in CHANGEABLE},
            }
        )

    def check_privacy(self, new: DesiredConfig, running: DesiredConfig | None) -> None:
        """Raises ConfigError if `new` could show what this file or `running` hides."""
        problems = weakenings(new.config, self.config, running.config if running else None)
        if lines := list(dict.fromkeys(problems))[:MAX_PROBLEMS]:
            raise ConfigError("\n".join(lines))

    def _check_rule_code(self, config: Config) -> None:
        """Only the local file may name code, or give it options."""
        file = self.config
        sections = [(DEFAULTS, config.camera_defaults, file.camera_defaults)] + [
            (f"cameras.{name}", camera, file.cameras.get(name, file.camera_defaults))
            for name, camera in config.cameras.items()
        ]
        for key, section, own in sections:
            for rule, entry in section.rules.items() if section else ():
                if entry.runs_code and (not own or own.rules.get(rule) != entry):
                    raise ConfigError(
                        f"{key}.rules.{rule}: only the local config file may add or "
                        "change a rule that runs code; it must be the same as in that file"
                    )

    def _check_snapshots(self, config: Config) -> None:
        """Only the local file may allow pictures to be published, and it names their streams."""
        if config.remote.snapshots:
            return
        for name, camera in config.cameras.items():
            if (wanted := camera.snapshots) and not any(
                camera.url == own.url
                and camera.substream in (None, own.substream)
                and own.snapshots
                and own.snapshots.on_request >= wanted.on_request
                for own in self.config.cameras.values()
            ):
                raise ConfigError(
                    f"cameras.{name}.snapshots: the local file must allow them, for this camera "
                    "or by remote.snapshots"
                )

    def needs_restart(self, new: "LocalConfig") -> list[str]:
        """The changed keys of `new` that a running agent cannot apply."""
        ours, theirs = dict(self.config), dict(new.config)
        keys = [key for key in ours if ours[key] != theirs[key] and key not in self._live_keys(new)]
        ours, theirs = dict(self.config.agent), dict(new.config.agent)
        return keys + [
            f"agent.{key}" for key in ours if ours[key] != theirs[key] and key not in LIVE_AGENT
        ]

    def with_permissions_of(self, new: "LocalConfig") -> "LocalConfig":
        """Takes `remote` and `http` from `new`, which comes from `with_live_keys_of`."""
        permissions = {"remote": new.config.remote, "http": new.config.http}
        return replace(self, config=self.config.model_copy(update=permissions))

    def with_live_keys_of(self, new: "LocalConfig") -> "LocalConfig":
        """Takes every key of `new` that a running agent can apply."""
        agent = {key: getattr(new.config.agent, key) for key in LIVE_AGENT}
        update = {key: getattr(new.config, key) for key in self._live_keys(new)}
        update["agent"] = self.config.agent.model_copy(update=agent)
        return LocalConfig(self.path, self.config.model_copy(update=update), new.text, new.warnings)

    def _live_keys(self, new: "LocalConfig") -> tuple[str, ...]:
        """If the address changes, `http` waits for the restart. Its new settings, such as no token,
        may be unsafe at the old address."""
        ours, theirs = self.config.http, new.config.http
        moved = any(getattr(ours, key) != getattr(theirs, key) for key in FIXED_HTTP)
        return tuple(key for key in LIVE if not (moved and key == "http"))


# Keys that are not listed here need a restart, so that is the default for a new key.
LIVE = (*CHANGEABLE, "agent", "remote", "http")
LIVE_AGENT = ("groups", "stats_interval", "cache_mb")
FIXED_HTTP = ("listen", "tls")


def model_entry(name: str, key: Key) -> str:
    """In `untrusted`: `models/m` and `models/m/labels`, or in a list `models/m/1/labels`."""
    return "/".join(["models", name, *(part for part in key if part != "source")])


def changeable_part(data: Json) -> Json:
    part = {section: at(data, section) or {} for section in CHANGEABLE}
    if not part[DEFAULTS]:  # an earlier release can then run the revision, and has the same hash
        del part[DEFAULTS]
    return {"agent": {"groups": at(data, "agent", "groups") or []}} | part


def shown_without_check(stored: Json) -> Json:
    """For a revision that may no longer be valid. A value whose variable is gone is masked."""
    environment = variables()

    def fill(_: Key, value: Json) -> Json:
        text, problems = expand(value, environment) if isinstance(value, str) else (value, [])
        return MASK if problems else text

    return mask(map_leaves(stored, fill))


def _desired(config: Config, stored: Json, untrusted: Collection[str]) -> DesiredConfig:
    plain = _typed(_expanded(as_text(stored), variables()), config)
    return DesiredConfig(config, _typed(as_text(stored), config), plain, frozenset(untrusted))


def _typed(text: Json, config: Config) -> Json:
    """`zones: none` becomes `zones: {}`, but not beside defaults, which `{}` would inherit."""
    data = typed(text, config)
    if not data.get(DEFAULTS):
        return {key: value for key, value in data.items() if key != DEFAULTS}
    for key in (("cameras", name, *named) for name in config.cameras for named in NAMED_KEYS):
        if at(data, *key) == {} and not isinstance(at(text, *key), dict):
            data = with_value(data, key, False)
    return data


def _expanded(data: Json, environment: Mapping[str, str]) -> Json:
    def fill(key: Key, value: Json) -> Json:
        text, problems = expand(value, environment) if isinstance(value, str) else (value, [])
        if problems:
            raise ConfigError(f"{'.'.join(key)}: {problems[0]}")
        return text

    return map_leaves(data, fill)
