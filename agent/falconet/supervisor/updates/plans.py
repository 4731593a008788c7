"""Plans: which config would run, and what the history would be, after a request or a failure."""

from contextlib import suppress
from dataclasses import dataclass, field, replace

from falconet.errors import ConfigError
from falconet.supervisor.updates.desired import DesiredConfig, LocalConfig
from falconet.supervisor.updates.documents import digest
from falconet.supervisor.updates.proposal import check_media, propose
from falconet.supervisor.updates.request import Action, ConfigMessage
from falconet.supervisor.updates.revalidation import record_origins, revalidate, sent_secrets
from falconet.supervisor.updates.revisions import FileRead, Revision, RevisionHistory


@dataclass(frozen=True)
class UpdatePlan:
    local: LocalConfig
    desired: DesiredConfig
    history: RevisionHistory
    restart_needed: list[str] = field(default_factory=list)


def for_current_revision(
    local: LocalConfig, history: RevisionHistory, running: DesiredConfig | None = None
) -> UpdatePlan:
    """Raises ConfigError if the file no longer allows that revision."""
    desired = revalidate(local, history, running)
    return UpdatePlan(local, desired, record_origins(local, history, desired))


def for_request(action: Action, message: ConfigMessage, now: UpdatePlan) -> UpdatePlan:
    """Raises ConfigError. It reads the disk."""
    local, history = now.local, now.history
    if message.base_revision not in (None, history.current):
        raise ConfigError(f"base_revision is {message.base_revision}, but {history.current} runs")
    # The number is not enough: revision 0 changes with the file, and `config/state` may be forged.
    if message.base_sha256 and message.base_sha256 != digest(now.desired.shown):
        raise ConfigError("base_sha256 does not match the running config")
    if action == Action.RELOAD:
        return _for_reload(local, history)
    if message.revision is not None:
        action = Action.ROLLBACK  # also as a retained set
    if action == Action.ROLLBACK and message.revision != "file":
        return _for_rollback(message.revision, now)

    if action == Action.ROLLBACK:
        desired, by_message = local.desired, False
        local.check_privacy(desired, now.desired)
    else:
        desired, by_message = propose(action, message.config, now.desired, local), True
    if desired.stored == history.revision.config:
        return now
    sent = sent_secrets(message.config, history, desired) if by_message else ()
    if action == Action.WEB_PATCH and local.config.http.edit:  # allowed even with `remote` off
        by_message = history.revision.by_message
    new = Revision(
        config=desired.stored,
        request=message.id,
        by_message=by_message,
        drawn=action == Action.WEB_PATCH,
        sent_secrets=sent,
    )
    history = record_origins(local, history.with_new_revision(new), desired)
    return UpdatePlan(local, desired, history)


def _for_rollback(number: int | None, now: UpdatePlan) -> UpdatePlan:
    history = now.history
    if number is None:
        number = history.revision.previous
    if number is None or number not in history.revisions:
        kept = ", ".join(map(str, sorted(history.revisions)))
        raise ConfigError(f"there is no such earlier revision; those kept are: {kept}")
    if number == history.current:
        return now
    plan = for_current_revision(now.local, history.after_requested_rollback(number), now.desired)
    check_media(plan.desired, now.desired)
    return plan


def _for_reload(old: LocalConfig, history: RevisionHistory) -> UpdatePlan:
    new = old.read_again()
    local, restart = old.with_live_keys_of(new), old.needs_restart(new)
    # If the file no longer allows what a message has set, the second try lets the file win.
    for remote_enabled in dict.fromkeys([local.config.remote.enabled, False]):
        reloaded = history.after_reading(local.desired.stored, remote_enabled, FileRead.RELOAD)
        try:
            return replace(for_current_revision(local, reloaded), restart_needed=restart)
        except ConfigError as error:
            reason = error
    hint = f"\nchanges to {', '.join(restart)} take a restart" if restart else ""
    raise ConfigError(f"{reason}{hint}")


def for_failed_revision(
    local: LocalConfig, history: RevisionHistory, running: DesiredConfig | None = None
) -> UpdatePlan:
    """Rolls back all but the privacy of the failed revision."""
    plan, failed = _for_earlier_revision(local, history), history.revision
    try:
        config = running.config if running else local.joined_with(failed.config)
    except ConfigError:
        return plan
    desired = plan.desired.with_privacy_of(config, running.stored if running else failed.config)
    if desired is plan.desired:
        return plan
    earlier = plan.history.revision
    # It counts as proven, because there is nothing left to roll back.
    changes = {"config": desired.stored, "request": None, "proven": True}
    new = earlier.model_copy(
        update=changes | {"by_message": failed.by_message or earlier.by_message}
    )
    return UpdatePlan(local, desired, plan.history.with_new_revision(new))


def _for_earlier_revision(local: LocalConfig, history: RevisionHistory) -> UpdatePlan:
    """The nearest one that is still allowed, or else the file."""
    for number in history.rollback_candidates(local.config.remote.enabled):
        with suppress(ConfigError):
            return for_current_revision(local, history.after_failed_probation(number))
    file = Revision(config=local.desired.stored, proven=True)
    return UpdatePlan(local, local.desired, history.with_new_revision(file))
