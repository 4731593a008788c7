"""The order of a rollout, and the retained set for an agent that is offline."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from falconet.errors import ConfigError
from falconet.supervisor.updates.desired import CHANGEABLE, MAX_DIFFERENCES, changeable_part
from falconet.supervisor.updates.documents import Json, as_text, at, digest, merge_patch
from falconet.supervisor.updates.request import ConfigMessage, read_request
from falconet.supervisor.updates.secrets import MASK
from falconet.tools.fleet import request_ids
from falconet.tools.fleet.detections import has_usual_labels
from falconet.tools.fleet.remote_agent import RemoteAgent
from falconet.tools.fleet.reports import ConfigStateReport, Difference

GROWTH = 3  # a wave may be this many times as large as all that have passed


def rollout_order(agents: Collection[RemoteAgent], canaries: Collection[str]) -> list[RemoteAgent]:
    """Agents that would show a problem come first: healthy ones, whose cameras see something."""

    def rank(agent: RemoteAgent) -> tuple[bool, bool, bool, bool, str]:
        streams = sum(camera.state == "streaming" for camera in agent.cameras.values())
        detects = agent.samples and has_usual_labels(agent.samples[-1])
        return agent.id not in canaries, bool(agent.problems), not streams, not detects, agent.id

    return sorted(agents, key=rank)


def wave_size(passed: int, canaries: int, largest: int) -> int:
    """The waves stay canary waves until enough agents have passed."""
    return canaries - passed if passed < canaries else min(largest, GROWTH * passed)


def wave_sizes(agents: int, canaries: int, largest: int) -> list[int]:
    sizes: list[int] = []
    while left := agents - sum(sizes):
        sizes.append(min(left, wave_size(sum(sizes), canaries, largest)))
    return sizes


def check_patch(patch: Json) -> None:
    """Raises ConfigError. If no agent is online, nothing else would refuse an invalid patch."""
    if not isinstance(patch, dict):
        raise ConfigError("the patch must hold keys such as models and cameras")
    allowed = (*CHANGEABLE, "agent.groups")
    for name, inner in patch.items():
        is_agent = name.lower() == "agent" and isinstance(inner, dict)
        for key in [f"{name}.{part}" for part in inner] if is_agent else [name]:
            if key.lower() not in allowed:
                raise ConfigError(f"{key}: a rollout may change only {', '.join(allowed)}")


def missing_key(config: Json) -> str | None:
    """Finds an incomplete entry, as a patch makes for a camera or model that an agent lacks."""
    for section, key in (("cameras", "url"), ("models", "source")):
        entries = at(config, section)
        if not isinstance(entries, dict):
            continue
        for name, entry in entries.items():
            if at(entry, key) is None:
                return f"{section}.{name} would have no {key}"
    return None


def patched(config: Json, patch: Json) -> Json:
    """As the agent would merge it: masks stay, and the agent puts their secrets back."""
    return changeable_part(merge_patch(config, patch))


def changes_nothing(config: Json, patch: Json) -> bool:
    """An estimate: only the agent knows the defaults and the secrets."""
    return bool(as_text(patched(config, patch)) == as_text(changeable_part(config)))


def based_on(state: ConfigStateReport) -> dict[str, Any]:
    """The digest is computed here, so that the agent confirms the config that we have seen."""
    check = {"base_sha256": digest(state.config)} if state.sha256 else {}
    return {"base_revision": state.revision} | check


def retained_set(
    agent: RemoteAgent, topic: str, keys: Sequence[bytes] = ()
) -> ConfigMessage | None:
    with suppress(ConfigError):
        return read_request(agent.retained, topic, keys)
    return None


def waiting_set(agent: RemoteAgent, topic: str) -> ConfigMessage | None:
    """The retained set, unless the agent has answered it or is certain to refuse it."""
    request, state = retained_set(agent, topic), agent.state
    if request is None or state is None or request.dry_run:
        return None
    answered = request.id in (state.retained, state.last and state.last.id)
    outdated = request.base_revision not in (None, state.revision)
    outdated |= request.base_sha256 not in (None, state.sha256)
    is_old = state.remote == "signed" and (request.counter or 0) <= state.counter
    return None if answered or outdated or is_old else request


def is_from_rollout(request: ConfigMessage | None) -> bool:
    return request is not None and str(request.id).startswith(request_ids.PREFIX)


def config_to_build_on(agent: RemoteAgent, topic: str, key: bytes | None) -> Json:
    """The config that the agent will run when it returns. Raises ConfigError if no set may be
    retained for it."""
    state = agent.state
    assert state
    if state.remote == "signed" and not state.sha256:
        raise ConfigError("its release cannot confirm the config that would be signed")
    if (waiting := waiting_set(agent, topic)) is None:
        return state.config
    if not is_from_rollout(waiting):
        raise ConfigError(f"somebody's retained set ({waiting.id}) waits for it")
    if waiting.config is None:
        raise ConfigError(f"a rollback ({waiting.id}) waits for it")
    # Otherwise we would sign a config that anybody could have published.
    if state.remote == "signed" and not (key and retained_set(agent, topic, [key])):
        raise ConfigError(f"a set that was signed with another key ({waiting.id}) waits for it")
    return waiting.config


def can_be_set_back(diff: Collection[Difference]) -> bool:
    """Whether a `set` of the old config is exact. A secret that was replaced is not known here."""
    return len(diff) < MAX_DIFFERENCES and not any(MASK in str((d.old, d.new)) for d in diff)
