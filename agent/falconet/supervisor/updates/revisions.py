"""What an agent remembers about its configs. Each method is one transition, and does no I/O.

A revision's number identifies its content: a rollback returns to the old number, and a new change
gets a number that was never used. Until the first change, the file is revision 0.

The aliases, and the values of the enums, are those of the stored file (see `storage.py`).
"""

import operator
from collections.abc import Iterable
from enum import Enum, auto
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field

from falconet.supervisor.updates.documents import Json
from falconet.supervisor.updates.request import ConfigAnswer, RequestId

MAX_REVISIONS = 20
MAX_ANSWERS = 256  # for `set` requests, and as many for all others
MAX_CRASHES = 3

_REMEMBERED_FIELDS = ("id", "status", "revision", "error")


class _Immutable(BaseModel):
    model_config = ConfigDict(
        frozen=True, hide_input_in_errors=True, validate_by_name=True, serialize_by_alias=True
    )

    def _with(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Revision(_Immutable):
    config: dict[str, Any]
    untrusted: tuple[str, ...] = Field((), alias="foreign")
    """As in `DesiredConfig`."""
    request: RequestId | None = None
    by_message: bool = False
    """It may run only while `remote.enabled` is on."""
    drawn: bool = Field(False, exclude_if=operator.not_)
    """It was made in the web page's editor."""
    previous: int | None = None
    proven: bool = False
    """It has passed its probation."""
    sent_secrets: tuple[str, ...] | None = Field(None, exclude_if=lambda names: names is None)
    """The secrets in its URLs that came in a message. None if an earlier release stored it."""


class ProbationState(Enum):
    RUNNING = True
    """If a start finds this state, the agent has crashed or lost power."""
    NOT_RUNNING = False
    """The revision has passed, or the agent was stopped cleanly."""


class ProbationRecord(_Immutable):
    """Counts the agent's own crashes under the current revision. `Probation` judges the workers."""

    crashes: int = 0
    state: ProbationState = Field(ProbationState.NOT_RUNNING, alias="running")

    def resumed(self) -> Self:
        has_crashed = self.state is ProbationState.RUNNING
        return self._with(crashes=self.crashes + has_crashed, state=ProbationState.RUNNING)

    def paused(self) -> Self:
        return self._with(state=ProbationState.NOT_RUNNING)


class FileState(Enum):
    ACCEPTED = False
    ROLLED_BACK = True
    """The last edit of the file failed its probation."""


class FileRead(Enum):
    """Why the local file was read."""

    START = auto()
    RELOAD = auto()


class RevisionHistory(_Immutable):
    current: int = 0
    highest: int = 0
    revisions: dict[int, Revision] = {}
    file: dict[str, Any] | None = None
    """The changeable part of the local file, as it was when it last took effect."""
    file_state: FileState = Field(FileState.ACCEPTED, alias="file_failed")
    before_file: Revision | None = Field(None, exclude_if=operator.not_)
    """The revision that was restored when `file` failed. Until the file is tried again, the paths
    and secrets that this revision got from the earlier file stay trusted."""
    came_from: int | None = None
    """The revision that ran before a requested rollback."""
    probation: ProbationRecord = Field(ProbationRecord(), exclude=True)

    @property
    def revision(self) -> Revision:
        return self.revisions[self.current]

    def file_wins(self, file: Json, remote_enabled: bool, read: FileRead) -> bool:
        """Whether `file` replaces the current revision. The rule: the later writer wins."""
        if self.revision.by_message and not remote_enabled:
            return True  # the revision is no longer allowed
        if file == self.revision.config:
            return False  # there is nothing to replace
        if file != self.file:
            return True  # the file was edited after the revision was made
        if self.file_state is FileState.ROLLED_BACK:
            return read is FileRead.RELOAD  # a failed file is tried again only on request
        if self.revision.drawn:
            return False  # the web page wrote last
        return not remote_enabled  # a message wrote last, if only with a rollback

    def after_reading(self, file: Json, remote_enabled: bool, read: FileRead) -> Self:
        if self.file_wins(file, remote_enabled, read):
            return self.with_new_revision(Revision(config=file))._with(file=file, before_file=None)
        return self if file == self.file else self._with(file=file, before_file=None)

    def after_start(self, file: Json, remote_enabled: bool) -> Self:
        if not self.highest:
            return self._with(revisions={0: Revision(config=file, proven=True)}, file=file)
        history = self
        if self.file_state is FileState.ROLLED_BACK and not self.before_file:
            history = self._with(before_file=self.revision)  # earlier releases did not store it
        history = history.after_reading(file, remote_enabled, FileRead.START)
        if history.current == self.current and not self.revision.proven:
            return history._with(probation=self.probation.resumed())
        return history

    def after_clean_stop(self) -> Self:
        return self._with(probation=self.probation.paused())

    def with_new_revision(self, revision: Revision) -> Self:
        number = self.highest + 1
        revisions = self.revisions | {number: revision._with(previous=self.current)}
        return self._with(
            highest=number, revisions=_pruned(revisions, number), file_state=FileState.ACCEPTED
        )._switched_to(number)

    def with_origins(self, untrusted: Iterable[str], sent_secrets: Iterable[str]) -> Self:
        """Records what the current revision did not get from the file."""
        return self._with_current(
            untrusted=tuple(sorted(untrusted)), sent_secrets=tuple(sorted(sent_secrets))
        )

    def after_requested_rollback(self, number: int) -> Self:
        return self._switched_to(number)._with(came_from=self.current)

    def after_passed_probation(self) -> Self:
        history = self._with_current(proven=True)._with(probation=ProbationRecord())
        if self.revision.config == self.file:
            return history._with(before_file=None, file_state=FileState.ACCEPTED)
        return history

    def after_failed_probation(self, number: int) -> Self:
        """Returns to `number`. An edit of the file is undone together with all that it removed."""
        history, failed = self._switched_to(number), self.revision.config
        if failed == self.file:
            return history._with(before_file=history.revision, file_state=FileState.ROLLED_BACK)
        if self.before_file and failed == self.before_file.config:
            return history._with(before_file=history.revision)
        return history

    def rollback_candidates(self, remote_enabled: bool) -> list[int]:
        """The revisions to try if the current one fails, the best first."""
        numbers = _ancestors(self.revisions, self.current)
        if self.came_from in self.revisions and self.revisions[self.came_from].proven:
            numbers.insert(0, self.came_from)
        return [n for n in numbers if remote_enabled or not self.revisions[n].by_message]

    def lineage(self, revision: Revision) -> list[Revision]:
        """The revision and its ancestors, the nearest first."""
        if revision.previous not in self.revisions:
            return [revision]
        return [revision, *self.lineage(self.revisions[revision.previous])]

    def lineage_numbers(self) -> list[int]:
        """The current revision and its ancestors, the nearest first."""
        return [self.current, *_ancestors(self.revisions, self.current)]

    def _switched_to(self, number: int) -> Self:
        is_proven = self.revisions[number].proven
        state = ProbationState.NOT_RUNNING if is_proven else ProbationState.RUNNING
        return self._with(current=number, came_from=None, probation=ProbationRecord(state=state))

    def _with_current(self, **changes: Any) -> Self:
        return self._with(revisions=self.revisions | {self.current: self.revision._with(**changes)})


def _ancestors(revisions: dict[int, Revision], number: int) -> list[int]:
    ancestors = []
    while (previous := revisions[number].previous) is not None:
        ancestors.append(number := previous)
    return ancestors


def _pruned(revisions: dict[int, Revision], newest: int) -> dict[int, Revision]:
    """Drops the oldest revision, but never the last good one or the one before the newest."""
    if len(revisions) <= MAX_REVISIONS:
        return revisions
    ancestors = _ancestors(revisions, newest)
    good = next((number for number in ancestors if revisions[number].proven), None)
    dropped = min(number for number in revisions if number not in (good, ancestors[0]))
    parent = revisions[dropped].previous
    return {
        number: revision._with(previous=parent) if revision.previous == dropped else revision
        for number, revision in revisions.items()
        if number != dropped
    }


class AnswerState(Enum):
    UNSENT = False
    SENT = True
    """It is in the outbox."""


class _LoggedAnswer(_Immutable):
    is_set: bool
    answer: ConfigAnswer


class RequestLog(_Immutable):
    """Makes each request apply only once, and get its answer even after a crash."""

    counter: int = 0
    """Of the last signed request."""
    answers: tuple[_LoggedAnswer, ...] = ()
    retained: RequestId | None = None
    """The `set` that the broker delivers again on each connection. Its answer is never dropped."""
    preparing: RequestId | None = Field(None, alias="begun")
    """The request whose models are loading. If a start finds one, it was interrupted."""
    attempts: int = Field(0, alias="interruptions")
    """How often `preparing` has been tried without an answer or a clean stop."""
    last: ConfigAnswer | None = None
    last_state: AnswerState = Field(AnswerState.SENT, alias="told")

    @property
    def unsent(self) -> ConfigAnswer | None:
        return self.last if self.last_state is AnswerState.UNSENT else None

    def answer_to(self, request: RequestId) -> ConfigAnswer | None:
        return next((entry.answer for entry in self.answers if entry.answer["id"] == request), None)

    def with_retained(self, request: RequestId) -> Self:
        return self._with(retained=request)

    def with_counter(self, counter: int) -> Self:
        return self._with(counter=counter)

    def with_attempt(self, request: RequestId) -> Self:
        """Loading a model may crash the agent, so a retained `set` gets only a few attempts."""
        earlier = self.attempts if request == self.preparing else 0
        return self._with(preparing=request, attempts=earlier + 1)

    def with_answer(self, answer: ConfigAnswer, is_set: bool = False) -> Self:
        request = answer["id"]
        is_set |= any(entry.is_set for entry in self.answers if entry.answer["id"] == request)
        kept = [entry for entry in self.answers if entry.answer["id"] != request]
        droppable = [e for e in kept if e.is_set == is_set and e.answer["id"] != self.retained]
        if len(droppable) >= MAX_ANSWERS:
            kept.remove(droppable[0])
        new = _LoggedAnswer(is_set=is_set, answer={key: answer[key] for key in _REMEMBERED_FIELDS})
        return self._with(
            answers=(*kept, new),
            last=answer,
            last_state=AnswerState.UNSENT,
            preparing=None,
            attempts=0,
        )

    def after_sending(self) -> Self:
        return self._with(last_state=AnswerState.SENT)

    def after_reporting_interruption(self) -> Self:
        """No answer is logged, so the sender may use the same ID again."""
        return self._with(preparing=None)

    def after_clean_stop(self) -> Self:
        return self._with(attempts=0)
