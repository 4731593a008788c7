"""`falconet events`: lists the history, or saves one event's picture or clip."""

import sys
import time
from argparse import Namespace
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime, tzinfo
from itertools import chain, islice
from pathlib import Path

import orjson

from falconet.cli.formatting import format_event, terminal_safe
from falconet.config.load import load
from falconet.config.schema import Config
from falconet.errors import ConfigError, InvalidInputError, OutputError, StorageError
from falconet.history import database
from falconet.history.evidence import EvidenceKind
from falconet.history.reader import MAX_LIMIT, EventQuery, HistoryReader, StoredEvent, folder_of
from falconet.history.times import parse_time


def main(arguments: Namespace) -> int:
    config = load(arguments.config)
    reader = open_history(config, "events")
    if arguments.snapshot is not None:
        _save(reader, arguments.snapshot, "snapshot", arguments.output)
    elif arguments.clip is not None:
        _save(reader, arguments.clip, "clip", arguments.output)
    elif arguments.output:
        raise ConfigError("--output needs --snapshot ID or --clip ID")
    else:
        _list(reader, arguments, config.agent.time_zone())
    return 0


def open_history(config: Config, command: str) -> HistoryReader:
    """Raises StorageError if there is none, because the usual cause is the wrong state folder."""
    folder = folder_of(config)
    try:
        (folder / database.FILE_NAME).stat()
    except OSError as error:
        if isinstance(error, FileNotFoundError) and not config.history.enabled:
            raise StorageError("history is off; add `history: true` to the config") from None
        raise StorageError(
            f"there is no history to read in {folder}: {error.strerror}. The agent creates it when "
            f"it starts. For the systemd service, run: sudo falconet service exec {command}"
        ) from None
    return HistoryReader(folder)


def time_flag(arguments: Namespace, name: str, zone: tzinfo) -> float | None:
    text = getattr(arguments, name)
    try:
        return None if text is None else parse_time(text, zone, time.time())
    except InvalidInputError as error:
        raise ConfigError(f"--{name}: {error}") from None


def write_out(parts: Iterable[bytes]) -> None:
    """A file that was cut short, as on a full disk, must not look like a success."""
    try:
        sys.stdout.buffer.writelines(parts)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OutputError(f"cannot write to stdout: {error.strerror}") from None


def _list(reader: HistoryReader, arguments: Namespace, zone: tzinfo) -> None:
    query = EventQuery(
        time_flag(arguments, "since", zone),
        time_flag(arguments, "until", zone),
        limit=min(arguments.limit or MAX_LIMIT, MAX_LIMIT),
        **{name: getattr(arguments, name) for name in database.FILTERS},
    )
    events = islice(_all_pages(reader, query), arguments.limit)
    lines = (orjson.dumps(e) if arguments.json else _line(e, zone).encode() for e in events)
    if first := next(lines, None):
        write_out(line + b"\n" for line in chain([first], lines))
    else:
        print("falconet: the history has no such event", file=sys.stderr)


def _all_pages(reader: HistoryReader, query: EventQuery) -> Iterator[StoredEvent]:
    """No query stays open while a pager waits, which would stop the agent's writing."""
    while True:
        page = reader.events(query)
        yield from page["events"]
        if page["next"] is None:
            return
        query = replace(query, cursor=page["next"])


def _line(event: StoredEvent, zone: tzinfo) -> str:
    when = datetime.fromisoformat(event["time"]).astimezone(zone).isoformat(" ", "seconds")
    kept = ", ".join(k for k in ("snapshot", "clip") if "bytes" in event["evidence"].get(k, {}))
    text = f"{when}  {event['id']}  {event['camera']}: {format_event(event)}"
    return terminal_safe(f"{text}  [{kept}]" if kept else text)


def _save(reader: HistoryReader, event_id: str, kind: EvidenceKind, output: Path | None) -> None:
    content, _ = reader.part(event_id.strip(), kind)
    if output and str(output) != "-":
        try:
            output.write_bytes(content)
        except OSError as error:
            raise ConfigError(f"cannot write {output}: {error.strerror}") from None
    elif sys.stdout.isatty():
        raise ConfigError(f"give --output FILE for the {kind}, or redirect it into a file")
    else:
        write_out([content])
