"""The `falconet` command. Each subcommand is a module with a `main(arguments)`."""

import gc
import importlib
import os
import signal
import sys
import traceback
from contextlib import suppress
from typing import NoReturn

from falconet.cli.arguments import parser
from falconet.errors import FalconetError, causes

MISTAKE = 2


def main() -> NoReturn:
    # Before numpy loads, and for the children too: OpenBLAS starts a spinning thread for each core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    # structlog would load it, for a tenth of a second, to print tracebacks with their passwords.
    sys.modules["rich"] = None  # type: ignore[assignment]
    arguments = parser().parse_args()
    # Until the command takes these signals over, there is nothing to put away.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if arguments.command in ("run", "demo") and not getattr(arguments, "once", False):
        signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    if arguments.command == "run" and not arguments.once:
        signal.signal(signal.SIGHUP, lambda *_: None)  # the file is about to be read anyway
    try:
        # What is imported lives for good, so the collector need not search it, now or later.
        gc.disable()
        from falconet import logs

        logs.configure(arguments.log_level, readable=arguments.command == "demo")
        command = importlib.import_module(f"falconet.cli.{arguments.command}")
        gc.freeze()
        gc.enable()
        status = command.main(arguments)
    except Exception as error:
        status = _report(error)
    with suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    # An orderly exit would wait for threads that are stuck in a dead camera or a name look-up.
    os._exit(status)


def _report(error: Exception) -> int:
    found = list(causes(error))
    if any(isinstance(cause, BrokenPipeError) for cause in found):
        return 128 + signal.SIGPIPE  # as in `falconet infer … | head`
    if all(isinstance(cause, FalconetError) for cause in found):
        for line in str(found[0]).splitlines():
            print(f"falconet: {line}", file=sys.stderr)
        return MISTAKE
    traceback.print_exception(error)
    return 1
