"""The process of a user's sink: `-m falconet.sinks.plugin_process`.

It reads one pickled call at a time from stdin, and replies with one line of JSON on stdout. The
first call is `open`, and the last is `close`.
"""

import inspect
import json
import os
import pickle
import re
import traceback
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib.metadata import EntryPoint
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from falconet.sinks.base import Sink

# Together they fit the 64 KiB that asyncio reads as one line, even as JSON's longest escapes.
MAX_REASON_CHARACTERS = 300
MAX_TRACEBACK_CHARACTERS = 4000
MIN_MASKED_CHARACTERS = 4  # masking `1` or `on` would make every text unreadable

_METHODS = {"events": "event", "alerts": "event", "results": "result", "state": "state"}


class SinkFailure(NamedTuple):
    """The reply to a call that has raised. The reply to any other call is null."""

    reason: str
    traceback: str
    is_temporary: bool


def mask_options(text: str, options: Mapping[str, str]) -> str:
    """Any option may be a secret, and so may the parts of a URL that libraries quote alone."""
    secrets = set(options.values())
    for value in options.values():
        with suppress(ValueError):
            if (url := urlsplit(value)).netloc:
                password = url.password or url.username or ""
                secrets |= {password, unquote(password), url.path, url.query}
    secrets |= {repr(secret)[1:-1] for secret in secrets}
    longest_first = sorted(secrets, key=len, reverse=True)
    patterns = [re.escape(s) for s in longest_first if len(s) >= MIN_MASKED_CHARACTERS]
    return re.sub("|".join(patterns), "***", text) if patterns else text


def _open(entry_point: str, send: Iterable[str], options: Mapping[str, str]) -> Sink:
    found = EntryPoint("", entry_point, "").load()
    if not (isinstance(found, type) and issubclass(found, Sink)):
        raise TypeError(f"{entry_point} is not a subclass of falconet.sinks.Sink")
    for kind in send:  # a misspelt method would never be called, and nothing would report that
        name = _METHODS[kind]
        if getattr(found, name) is getattr(Sink, name):
            raise TypeError(f"{entry_point} needs a method `{name}`, because `send` has {kind}")
    return found(dict(options))


def _call(sink: Sink, method: str, arguments: list[Any]) -> None:
    if method in ("event", "state"):
        arguments[-1] = json.loads(arguments[-1])
    returned = getattr(sink, method)(*arguments)
    if hasattr(returned, "__await__"):  # otherwise the message would be lost in silence
        raise TypeError(f"the sink's {method} method must not be async")
    if inspect.isgenerator(returned) or inspect.isasyncgen(returned):
        raise TypeError(f"the sink's {method} method must not use yield")


def _describe(error: Exception, options: Mapping[str, str]) -> SinkFailure:
    reason = mask_options(f"{type(error).__name__}: {error}", options)
    trace = mask_options("".join(traceback.format_exception(error)), options)
    is_temporary = isinstance(error, OSError)
    return SinkFailure(
        reason[:MAX_REASON_CHARACTERS], trace[-MAX_TRACEBACK_CHARACTERS:], is_temporary
    )


def main() -> None:
    # The sink and its libraries must not be able to read the calls, or to print into the replies.
    calls, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    method, options = "", {}
    while method != "close":
        method, *arguments = pickle.load(calls)
        failure = None
        try:
            if method == "open":
                entry_point, send, options = arguments
                sink = _open(entry_point, send, options)
            else:
                _call(sink, method, arguments)
        except Exception as error:
            failure = _describe(error, options)
        print(json.dumps(failure), file=replies, flush=True)


if __name__ == "__main__":
    main()
