"""Tells the operator what an edit of the file or a failure has undone, and how to get it back."""

from shlex import quote

import structlog

from falconet.errors import ConfigError
from falconet.supervisor.updates import plans
from falconet.supervisor.updates.desired import MAX_DIFFERENCES, shown_without_check
from falconet.supervisor.updates.documents import at
from falconet.supervisor.updates.request import Action, ConfigAnswer, ConfigMessage
from falconet.supervisor.updates.revisions import RevisionHistory


def describe(before: RevisionHistory, plan: plans.UpdatePlan) -> ConfigAnswer:
    """The fields for the answer, after the file was read or a rollback. It reads the disk."""
    history, fields = plan.history, ConfigAnswer()
    if history.current == before.current and history.file == before.file:
        return fields
    if unused := [drawn for drawn in history.drawing if drawn.problem][:MAX_DIFFERENCES]:
        fields["unused"] = [{"key": ".".join(d.key), "reason": d.problem} for d in unused]
    replaced = history.revisions.get(before.current)
    if history.current != before.current and replaced and replaced.undone:
        old, new = shown_without_check(replaced.config), plan.desired.shown
        shapes = replaced.unused_shapes
        fields["undone"] = [
            {"key": ".".join(key), "old": shapes.get(key, at(old, *key)), "new": at(new, *key)}
            for key in replaced.undone[:MAX_DIFFERENCES]
        ]
        fields["restore"] = _way_back(before.current, plan)
    return fields


def log(fields: ConfigAnswer) -> None:
    logger = structlog.get_logger()
    if undone := fields.get("undone"):
        logger.warning(
            "this config has undone changes made by messages or on the page",
            undone={entry["key"]: entry["old"] for entry in undone},
            restore=fields["restore"],
        )
    if unused := fields.get("unused"):
        logger.warning(
            "drawn shapes cannot run with this config file; they return when they can",
            unused={entry["key"]: entry["reason"] for entry in unused},
        )


def _way_back(number: int, plan: plans.UpdatePlan) -> str:
    """The command is named only after it has been tried."""
    by_hand = "write the old values into the config file"
    try:
        message = ConfigMessage(id=0, revision=number, only_undone=True)
        plans.for_request(Action.ROLLBACK, message, plan)
    except ConfigError as error:
        return f"{by_hand}; no message can set them now: {error}"
    config = plan.local.config
    command = f"falconet config rollback {number} --only-undone --agent {quote(config.agent.id)}"
    if config.remote.enabled:
        return f"run: {command}"
    return f"{by_hand}, or turn remote.enabled on and run: {command}"
