"""Checks a stored revision before it runs again: after a rollback, a restart or a failed probation.

The file may have changed since the revision was made. So the revision may use only what a patch
could use today. A path, variable or password that was removed from the file does not come back.
"""

from collections.abc import Iterator
from contextlib import suppress

from falconet.errors import ConfigError
from falconet.supervisor.updates.desired import DesiredConfig, LocalConfig
from falconet.supervisor.updates.documents import Json
from falconet.supervisor.updates.proposal import with_allowlists
from falconet.supervisor.updates.revisions import Revision, RevisionHistory
from falconet.supervisor.updates.secrets import Secret, secrets_in, variable_uses


def revalidate(
    local: LocalConfig, history: RevisionHistory, running: DesiredConfig | None = None
) -> DesiredConfig:
    """Checks the current revision of `history`. Raises ConfigError."""
    trusted = [local.desired, *filter(None, [running])]
    if before := history.before_file:
        with suppress(ConfigError):
            trusted.append(local.resolve(before.config, before.untrusted))
    desired = local.resolve(history.revision.config)
    local.check_privacy(desired, running)
    if problems := [*_no_longer_allowed(desired, trusted, sent_in(history, history.revision))]:
        raise ConfigError("\n".join(problems))
    return with_allowlists(desired, trusted)


def check_with_drawing(local: LocalConfig, config: Json) -> None:
    """Checks the file with some drawn shapes on it. Raises ConfigError."""
    revalidate(local, RevisionHistory(revisions={0: Revision(config=config, sent_secrets=())}))


def record_origins(
    local: LocalConfig, history: RevisionHistory, desired: DesiredConfig
) -> RevisionHistory:
    """Records what the current revision, which is `desired`, did not get from the file."""
    own = set(secrets_in(local.desired.plain).values())
    if before := history.before_file:
        sent = sent_in(history, before)
        with suppress(ConfigError):
            earlier = secrets_in(local.resolve(before.config).plain)
            own |= {secret for name, secret in earlier.items() if name not in sent}
    names = {name for name, secret in secrets_in(desired.plain).items() if secret not in own}
    names |= sent_in(history, history.revision)
    return history.with_origins(desired.untrusted, names)


def sent_secrets(
    message: Json, history: RevisionHistory, desired: DesiredConfig
) -> tuple[str, ...]:
    """The secrets of `desired` that this message or an earlier one has sent in full.

    They stay valid even if the file had the same password and later changes it.
    """
    earlier = sent_in(history, history.revision)
    written = {s for name, s in secrets_in(history.revision.config).items() if name in earlier}
    written.update(secrets_in(message).values())
    return tuple(name for name, secret in secrets_in(desired.stored).items() if secret in written)


def _no_longer_allowed(
    desired: DesiredConfig, trusted: list[DesiredConfig], sent: set[str]
) -> Iterator[str]:
    uses = {use for other in trusted for use in variable_uses(other.stored, other.plain)}
    problems = {
        ".".join(key): f"uses ${{{use[0]}}}, which the local file no longer uses there"
        for use, key in variable_uses(desired.stored, desired.plain).items()
        if use not in uses
    }
    known = {secret for other in trusted for secret in secrets_in(other.plain).values()}
    for name, secret in secrets_in(desired.plain).items():
        if secret not in known and name not in sent:
            key, _, part = name.rpartition(":")
            problem = f"has a {part} that the file no longer has; send the whole URL in a patch"
            problems.setdefault(key, problem)
    return (f"{key}: {problem}" for key, problem in problems.items())


def sent_in(history: RevisionHistory, revision: Revision) -> set[str]:
    """Earlier releases did not record them. Then a secret counts as the file's if every revision
    since the file's own has it."""
    if revision.sent_secrets is not None:
        return set(revision.sent_secrets)
    secrets = secrets_in(revision.config)
    inherited: set[Secret] = set(secrets.values())
    for earlier in history.lineage(revision):
        inherited &= set(secrets_in(earlier.config).values())
        if not (earlier.by_message or earlier.drawn):
            break
    else:  # the file's revision is no longer kept
        inherited &= set(secrets_in(history.file).values())
    return {name for name, secret in secrets.items() if secret not in inherited}
