"""`config.json`: the revision history and the request log, as one flat JSON object.

They share a file so that a revision and its answer are stored in one atomic write.
"""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import orjson
import structlog
from pydantic_core import to_json

from falconet.errors import StorageError
from falconet.files import locked, replace_file
from falconet.supervisor.updates.documents import Json
from falconet.supervisor.updates.revisions import RequestLog, RevisionHistory

FILE_NAME = "config.json"
FORMAT = 1


@dataclass(frozen=True)
class StoredState:
    history: RevisionHistory = RevisionHistory()  # noqa: RUF009 - it is immutable
    requests: RequestLog = RequestLog()  # noqa: RUF009

    @classmethod
    def from_data(cls, data: Json) -> "StoredState":
        """Each part takes its own keys. Raises ValueError."""
        history = RevisionHistory.model_validate(data | {"probation": data})
        return cls(history, RequestLog.model_validate(data))

    def as_data(self) -> Json:
        data = {"format": FORMAT}
        for part in (self.history, self.history.probation, self.requests):
            data |= part.model_dump(mode="json")
        return data


class HistoryFile:
    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE_NAME
        self._backup = self.path.with_suffix(".previous")
        self._read_only_reason: str | None = None

    def read(self) -> StoredState:
        """If neither the file nor its backup can be read, logs an error and starts empty."""
        for file in (self.path, self._backup):
            try:
                data = orjson.loads(file.read_bytes())
                if data["format"] > FORMAT:
                    return self._never_overwrite("a later release of falconet wrote it")
                state = StoredState.from_data(data)
                if data["format"] == FORMAT and state.history.current in state.history.revisions:
                    return state
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError as error:
                return self._never_overwrite(str(error.strerror))
            except (ValueError, TypeError, KeyError):
                pass
            log = structlog.get_logger().bind(file=str(file))
            log.error("the stored config is damaged and is set aside")
            with suppress(OSError):
                file.replace(f"{file}.damaged")
        return StoredState()

    def _never_overwrite(self, reason: str) -> StoredState:
        self._read_only_reason = reason
        structlog.get_logger().error(
            "the stored config cannot be used", file=str(self.path), reason=reason
        )
        return StoredState()

    def write(self, state: StoredState) -> None:
        """Raises StorageError."""
        try:
            if self._read_only_reason:
                raise OSError(0, self._read_only_reason)
            with locked(self.path.parent):
                replace_file(self.path, to_json(state.as_data()), self._backup)
        except OSError as error:
            raise StorageError(
                f"cannot store the config in {self.path}: {error.strerror}"
            ) from None

    def is_missing(self) -> bool:
        return not os.path.exists(self.path)  # noqa: PTH110 - pathlib's raises for lack of permission
