"""Plans: which config would run, and what the history would be, after a request or a failure."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from falconet.config.camera_defaults import SHAPE_KEYS
from falconet.config.document import Key
from falconet.errors import ConfigError
from falconet.supervisor.updates import drawing, page_edits
from falconet.supervisor.updates.desired import DesiredConfig, LocalConfig
from falconet.supervisor.updates.documents import Json, at, digest, with_value
from falconet.supervisor.updates.page_edits import PageMessage
from falconet.supervisor.updates.proposal import accept, check_media, propose
from falconet.supervisor.updates.request import Action, ConfigMessage
from falconet.supervisor.updates.revalidation import (
    check_with_drawing,
    record_origins,
    revalidate,
    sent_in,
    sent_secrets,
)
from falconet.supervisor.updates.revisions import FileRead, Revision, RevisionHistory


@dataclass(frozen=True)
class UpdatePlan:
    local: LocalConfig
    desired: DesiredConfig
    history: RevisionHistory
    restart_needed: list[str] = field(default_factory=list)


def history_at_start(local: LocalConfig, stored: RevisionHistory) -> RevisionHistory:
    check = partial(check_with_drawing, local)
    return stored.after_start(local.desired.stored, local.config.remote.enabled, check)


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
        number = _kept_revision(message.revision, history)
        return (
            _for_undone(number, message, now) if message.only_undone else _for_rollback(number, now)
        )
    if action == Action.WEB_PATCH:
        return _for_page(message, now)
    if action == Action.ROLLBACK:
        local.check_privacy(local.desired, now.desired)
        new = Revision(config=local.desired.stored, request=message.id, drawing=())
        return _with_revision(now, local.desired, new)
    desired = propose(action, message.config, now.desired, local)
    old, file = history.revision.config, local.desired.stored
    stored = drawing.without_leftover_rules(history.drawing, old, desired.stored)
    if stored != desired.stored:
        desired = accept(stored, now.desired, local)
    new = Revision(
        config=desired.stored,
        request=message.id,
        by_message=True,
        sent_secrets=sent_secrets(message.config, history, desired),
        drawing=drawing.after_message(history.drawing, old, desired.stored, file),
    )
    return _with_revision(now, desired, new)


def _with_revision(
    now: UpdatePlan, desired: DesiredConfig, new: Revision, renames: Mapping[Key, str] = {}
) -> UpdatePlan:
    if new.config == now.history.revision.config:
        # `rollback file` also drops the drawn shapes that wait for a better file.
        return now if new.drawing else replace(now, history=now.history.with_drawing(()))
    history = now.history.with_new_revision(new, renames)
    return UpdatePlan(now.local, desired, record_origins(now.local, history, desired))


def _for_page(message: ConfigMessage, now: UpdatePlan) -> UpdatePlan:
    local, history = now.local, now.history
    renames: dict[tuple[str, str], str] = {}
    renamed_keys: dict[Key, str] = {}
    if isinstance(message, PageMessage):
        desired, renames = _edited_on_page(message, now), message.renames
        for (kind, name), old_name in renames.items():
            renamed_keys["cameras", message.camera, *SHAPE_KEYS[kind], name] = old_name
    else:
        desired = propose(Action.WEB_PATCH, message.config, now.desired, local)
    old, file = now.desired.stored, local.desired.stored
    new = Revision(
        config=desired.stored,
        request=message.id,
        # With `http.edit` it may run even with `remote` off.
        by_message=history.revision.by_message or not local.config.http.edit,
        drawn=True,
        sent_secrets=sent_secrets(message.config, history, desired),
        drawing=drawing.after_page_edit(history.drawing, old, desired.stored, file, renames),
    )
    return _with_revision(now, desired, new, renamed_keys)


def _edited_on_page(message: PageMessage, now: UpdatePlan) -> DesiredConfig:
    stored = page_edits.edited(now.desired, message.camera, message.edits)
    try:
        if any(edit.kind == "privacy_areas" and edit.old for edit in message.edits):
            page_edits.check_privacy_areas(now.desired, now.local.unchecked(stored), message.camera)
        return accept(stored, now.desired, now.local)
    except ConfigError as error:
        raise page_edits.in_plain_words(error, message.camera) from None


def _kept_revision(number: int | None, history: RevisionHistory) -> int:
    if number is None:
        number = history.revision.previous
    if number is None or number not in history.revisions:
        kept = ", ".join(map(str, sorted(history.revisions)))
        raise ConfigError(f"there is no such earlier revision; those kept are: {kept}")
    return number


def _for_undone(number: int, message: ConfigMessage, now: UpdatePlan) -> UpdatePlan:
    """Puts back what the file or a failure has taken from that revision, and keeps the rest."""
    local, history = now.local, now.history
    source, config, file = history.revisions[number], now.desired.stored, local.desired.stored
    if not source.undone:
        raise ConfigError(
            f"neither the file nor a failure has undone anything of revision {number}"
        )
    shapes = source.unused_shapes
    for key in source.undone:
        value = shapes.get(key, at(source.config, *key))
        if value is not None or at(config, *key) is not None:
            config = with_value(config, key, value)
    kept = drawing.after_message(history.drawing, now.desired.stored, config, file)
    returned = [
        drawn.based_on(file).model_copy(update={"problem": None})
        for drawn in history.drawing_of(number)
        if drawn.is_in(config) and not drawn.is_in(now.desired.stored)
    ]
    sent = sent_in(history, history.revision) | {
        name
        for name in sent_in(history, source)
        if any(
            f"{name}.".replace(":", ".").startswith(".".join((*key, ""))) for key in source.undone
        )
    }
    new = Revision(
        config=local.unchecked(config).stored,
        request=message.id,
        by_message=True,
        sent_secrets=tuple(sorted(sent)),
        drawing=tuple({drawn.identity: drawn for drawn in (*kept, *returned)}.values()),
    )
    if new.config == history.revision.config:
        return now
    plan = for_current_revision(local, history.with_new_revision(new), now.desired)
    check_media(plan.desired, now.desired)
    return plan


def _for_rollback(number: int, now: UpdatePlan) -> UpdatePlan:
    history = now.history
    if number == history.current:
        return now
    plan = for_current_revision(now.local, history.after_requested_rollback(number), now.desired)
    check_media(plan.desired, now.desired)
    return plan


def _for_reload(old: LocalConfig, history: RevisionHistory) -> UpdatePlan:
    new = old.read_again()
    local, restart = old.with_live_keys_of(new), old.needs_restart(new)
    file, check = local.desired.stored, partial(check_with_drawing, local)
    # If the file no longer allows what a message has set, the second try lets the file win.
    for remote_enabled in dict.fromkeys([local.config.remote.enabled, False]):
        reloaded = history.after_reading(file, remote_enabled, FileRead.RELOAD, check)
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
    plan = _with_later_drawing(_for_earlier_revision(local, history), history)
    plan = _with_later_privacy(plan, history, running)
    return replace(plan, history=plan.history.with_undone_of(history))


def _with_later_privacy(
    plan: UpdatePlan, history: RevisionHistory, running: DesiredConfig | None
) -> UpdatePlan:
    local, failed = plan.local, history.revision
    try:
        config = running.config if running else local.joined_with(failed.config)
    except ConfigError:
        return plan
    desired = plan.desired.with_privacy_of(config, running.stored if running else failed.config)
    if desired is plan.desired:
        return plan
    earlier = plan.history.revision
    # It counts as proven, because there is nothing left to roll back.
    areas = [drawn for drawn in history.drawing if drawn.kind == "privacy_areas" and drawn.shape]
    shapes = {drawn.identity: drawn for drawn in (*plan.history.drawing, *areas)}
    changes = {"config": desired.stored, "request": None, "proven": True}
    changes |= {"drawing": tuple(shapes.values()), "file_digest": None}
    new = earlier.model_copy(
        update=changes | {"by_message": failed.by_message or earlier.by_message}
    )
    return UpdatePlan(local, desired, plan.history.with_new_revision(new))


def _with_later_drawing(plan: UpdatePlan, failed: RevisionHistory) -> UpdatePlan:
    """A rollback passes over the revisions that the file no longer allows. Their shapes stay."""
    local, history, number = plan.local, plan.history, failed.current
    with suppress(ConfigError):
        revalidate(local, failed)
        # It is allowed, so it has crashed, and its own change may be the cause.
        if failed.came_from is not None or failed.revision.previous is None:
            return plan
        number = failed.revision.previous
    if (shapes := failed.drawing_of(number)) == history.drawing or not shapes:
        return plan

    def with_config(config: Json, shapes: drawing.Drawing = ()) -> UpdatePlan:
        # It counts as proven, because a rollback from it would only make it again.
        changes = {"config": config, "drawing": shapes, "request": None, "proven": True}
        new = history.revision.model_copy(update=changes | {"drawn": True, "file_digest": None})
        return for_current_revision(local, history.with_new_revision(new))

    shapes = drawing.after_file_edit(shapes, failed.revisions[number].config, local.desired.stored)
    return with_config(*drawing.put_on(history.revision.config, shapes, with_config))


def _for_earlier_revision(local: LocalConfig, history: RevisionHistory) -> UpdatePlan:
    """The nearest one that is still allowed, or else the file."""
    for number in history.rollback_candidates(local.config.remote.enabled):
        with suppress(ConfigError):
            return for_current_revision(local, history.after_failed_probation(number))
    file = Revision(config=local.desired.stored, proven=True)
    return UpdatePlan(local, local.desired, history.with_new_revision(file))
