"""What an agent remembers about its configs. Each method is one transition, and does no I/O.

A revision's number identifies its content: a rollback returns to the old number, and a new change
gets a number that was never used. Until the first change, the file is revision 0.

The aliases, and the values of the enums, are those of the stored file (see `storage.py`).
An earlier release ignores the fields that it does not know, and drops them when it writes the file.
"""

import operator
from collections.abc import Iterable, Mapping
from enum import Enum, auto
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field

from falconet.config.document import Key
from falconet.supervisor.updates.changes import changes, undone_keys
from falconet.supervisor.updates.documents import Json, at, digest
from falconet.supervisor.updates.drawing import (
    Check,
    Drawing,
    after_file_edit,
    after_message,
    after_page_edit,
    camera_in,
    put_on,
    with_shape,
)
from falconet.supervisor.updates.request import ConfigAnswer, RequestId

MAX_REVISIONS = 20
MAX_ANSWERS = 256  # for `set` requests, and as many for all others
MAX_CRASHES = 3
MAX_CHANGES = 50  # that a revision describes

_REMEMBERED_FIELDS = ("id", "status", "revision", "error")


def _is_none(value: object) -> bool:
    return value is None


def _no_check(config: Json) -> None:
    pass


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
    """It was made in the web page's editor, or is the file with what was drawn there."""
    previous: int | None = None
    proven: bool = False
    """It has passed its probation."""
    sent_secrets: tuple[str, ...] | None = Field(None, exclude_if=_is_none)
    """The secrets in its URLs that came in a message. None if an earlier release stored it."""
    drawing: Drawing | None = Field(None, exclude_if=_is_none)
    """Its drawn shapes. None if an earlier release stored it."""
    file_digest: str | None = Field(None, exclude_if=_is_none)
    """Only if it is the file with drawn shapes on it: the digest of that file."""
    time: int | None = Field(None, exclude_if=_is_none)
    """When it was made, in seconds since 1970."""
    changes: tuple[dict[str, Any], ...] | None = Field(None, exclude_if=_is_none)
    """Since the revision that ran before, which may no longer be kept."""
    more_changes: int = Field(0, exclude_if=operator.not_)
    undone: tuple[Key, ...] = Field((), exclude_if=operator.not_)
    """Its keys that messages or the page had set, and that the file or a failure has undone."""

    @property
    def origin(self) -> str:
        if self.drawn and not self.file_digest:
            return "page"
        return "message" if self.by_message else "file"

    @property
    def unused_shapes(self) -> dict[Key, Json]:
        """The drawn shapes that are not in its config, because they could not run."""
        return {
            drawn.key: drawn.shape
            for drawn in self.drawing or ()
            if drawn.problem and drawn.shape and not drawn.is_in(self.config)
        }

    def is_from(self, file: Json) -> bool:
        return bool(self.config == file or self.file_digest == digest(file))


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

    @property
    def drawing(self) -> Drawing:
        return self.drawing_of(self.current)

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
        if self.revision.origin == "page" or self.revision.is_from(file):
            return False  # the web page wrote last
        return not remote_enabled  # a message wrote last, if only with a rollback

    def after_reading(
        self, file: Json, remote_enabled: bool, read: FileRead, check: Check = _no_check
    ) -> Self:
        """`check` says which drawn shapes can run with `file`."""
        file_wins = self.file_wins(file, remote_enabled, read)
        if not file_wins and file == self.file:
            return self
        kept = after_file_edit(self.drawing, self.revision.config, file)
        config, drawing = put_on(file, kept, check)
        mark = digest(file) if config != file else None
        is_allowed = remote_enabled or not self.revision.by_message
        undone = self._undone_by(config, drawing)
        if is_allowed and config == self.revision.config and not undone:
            history = self.with_drawing(drawing)
            if self.revision.file_digest:
                history = history._with_current(file_digest=digest(file))
        else:
            history = self._with_current(undone=undone)
            history = history.with_new_revision(
                Revision(config=config, drawn=bool(mark), drawing=drawing, file_digest=mark)
            )
        return history._with(file=file, before_file=None)

    def after_start(self, file: Json, remote_enabled: bool, check: Check = _no_check) -> Self:
        if not self.highest:
            return self._with(revisions={0: Revision(config=file, proven=True)}, file=file)
        history = self
        if self.file_state is FileState.ROLLED_BACK and not self.before_file:
            history = self._with(before_file=self.revision)  # earlier releases did not store it
        history = history.after_reading(file, remote_enabled, FileRead.START, check)
        if history.current == self.current and not self.revision.proven:
            return history._with(probation=self.probation.resumed())
        return history

    def after_clean_stop(self) -> Self:
        return self._with(probation=self.probation.paused())

    def with_new_revision(self, revision: Revision, renames: Mapping[Key, str] = {}) -> Self:
        """`renames` is as for `changes`."""
        number, changed = self.highest + 1, changes(self.revision.config, revision.config, renames)
        revision = revision._with(
            previous=self.current,
            changes=tuple(changed[:MAX_CHANGES]),
            more_changes=max(0, len(changed) - MAX_CHANGES),
            undone=(),
        )
        revisions = self.revisions | {number: revision}
        return self._with(
            highest=number, revisions=_pruned(revisions, number), file_state=FileState.ACCEPTED
        )._switched_to(number)

    def with_time(self, now: float, before: "RevisionHistory") -> Self:
        """Dates the revisions that were made since `before`."""
        new = {n: r._with(time=round(now)) for n, r in self.revisions.items() if n > before.highest}
        return self._with(revisions=self.revisions | new) if new else self

    def with_origins(self, untrusted: Iterable[str], sent_secrets: Iterable[str]) -> Self:
        """Records what the current revision did not get from the file."""
        return self._with_current(
            untrusted=tuple(sorted(untrusted)), sent_secrets=tuple(sorted(sent_secrets))
        )

    def after_requested_rollback(self, number: int) -> Self:
        """Its drawn shapes now replace those of today's file."""
        drawing = tuple(drawn.based_on(self.file) for drawn in self.drawing_of(number))
        return self._switched_to(number).with_drawing(drawing)._with(came_from=self.current)

    def after_passed_probation(self) -> Self:
        history = self._with_current(proven=True)._with(probation=ProbationRecord())
        if self.revision.is_from(self.file):
            return history._with(before_file=None, file_state=FileState.ACCEPTED)
        return history

    def after_failed_probation(self, number: int) -> Self:
        """Returns to `number`. An edit of the file is undone together with all that it removed."""
        history, failed = self._switched_to(number), self.revision.config
        if self.revision.is_from(self.file):
            return history._with(before_file=history.revision, file_state=FileState.ROLLED_BACK)
        if self.before_file and failed == self.before_file.config:
            return history._with(before_file=history.revision)
        return history

    def with_undone_of(self, failed: "RevisionHistory") -> Self:
        """Records what an automatic rollback has taken from the revision that ran in `failed`."""
        if failed.current not in self.revisions:
            return self
        keys = failed._undone_by(self.revision.config, self.drawing)
        marked = self.revisions[failed.current]._with(undone=keys)
        return self._with(revisions=self.revisions | {failed.current: marked})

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

    def drawing_of(self, number: int) -> Drawing:
        """For a revision of an earlier release, it is worked out from the kept revisions."""
        revision = self.revisions[number]
        if revision.drawing is not None:
            return revision.drawing
        if revision.origin == "file" or revision.previous not in self.revisions:
            return ()
        old, drawing = self.revisions[revision.previous].config, self.drawing_of(revision.previous)
        if revision.drawn:
            return after_page_edit(drawing, old, revision.config, self.file, {})
        return after_message(drawing, old, revision.config, self.file)

    def with_drawing(self, drawing: Drawing) -> Self:
        return self if drawing == self.drawing else self._with_current(drawing=drawing)

    def _undone_by(self, config: Json, drawing: Drawing) -> tuple[Key, ...]:
        """The drawn shapes that only wait for a better file are not among them."""
        base = self.file
        if self.before_file:  # `file` has failed, so the current revision was not made from it
            files = (r.config for r in self.lineage(self.revision) if r.origin == "file")
            base = next(files, base)
        running = self.revision.config
        for drawn in drawing:
            if drawn.problem and at(running, *drawn.key[:2]):
                shape = at(base, *drawn.key)
                running = with_shape(running, drawn.camera, drawn.kind, drawn.name, shape)
        keys = undone_keys(base, running, config)
        undone = [key for key in keys if _in_effect(running, key) != _in_effect(config, key)]
        for key, shape in self.revision.unused_shapes.items():
            # Its record may have moved to the camera's new name.
            is_kept = any(d.key[2:] == key[2:] and d.shape == shape for d in drawing)
            if not is_kept and _in_effect(config, key) != shape:
                undone.append(key)
        return tuple(undone)

    def _switched_to(self, number: int) -> Self:
        is_proven = self.revisions[number].proven
        state = ProbationState.NOT_RUNNING if is_proven else ProbationState.RUNNING
        return self._with(current=number, came_from=None, probation=ProbationRecord(state=state))

    def _with_current(self, **changes: Any) -> Self:
        return self._with(revisions=self.revisions | {self.current: self.revision._with(**changes)})


def _in_effect(config: Json, key: Key) -> Json:
    """A camera loses nothing if it inherits the same value."""
    if key[0] == "cameras" and key[2:]:
        return at(camera_in(config, key[1]), *key[2:])
    return at(config, *key)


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
