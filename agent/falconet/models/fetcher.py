"""The child process that fills an entry: it downloads, checks and converts.

Being a process, it can be killed at once, and the Hub client and the converter never add to the
service's memory. It reads one JSON line, since arguments would show a URL's password to `ps`, and
writes JSON lines of `step`, `done` and `total`, or of `error`.
"""

import fcntl
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

from falconet.errors import ModelError, UnusableModelError
from falconet.models import download
from falconet.models.contents import describe_file
from falconet.models.entry import open_entry, seal_entry, sha256_of
from falconet.models.formats import is_checkpoint
from falconet.models.source import HubModel, Source, parse_source
from falconet.models.store import check_sha256
from falconet.urls import Url
from falconet_drivers import tether

REPORT_SECONDS = 0.2


def _say(**message: object) -> None:
    print(json.dumps(message), flush=True)


class _Reporter:
    def __init__(self) -> None:
        self._next = 0.0

    def __call__(self, done: int, total: int | None) -> None:
        if time.monotonic() >= self._next or done == total:
            self._next = time.monotonic() + REPORT_SECONDS
            _say(step="downloading", done=done, total=total)


def fill(source: Source, expected: str | None, entry: Path, limit: int) -> None:
    staging = entry.with_suffix(".partial")
    staging.mkdir(exist_ok=True)
    try:
        if isinstance(source, Url):
            model = download.from_web(source, staging, limit, _Reporter())
        elif isinstance(source, HubModel):
            model = download.from_hub(source, staging, limit, _Reporter())
        else:
            model = source
        sha256 = sha256_of(model)
        if expected not in (None, sha256) and (what := describe_file(model)):
            raise UnusableModelError(f"the download from {source} is {what}")
        check_sha256(sha256, expected, source)
        if is_checkpoint(model):
            model = _convert(model, staging)
    except UnusableModelError:
        shutil.rmtree(staging)  # other failures keep it: the Hub client resumes from there
        raise
    seal_entry(staging, entry, model, sha256)


def _convert(checkpoint: Path, staging: Path) -> Path:
    _say(step="converting")
    graph = staging / "model.onnx"
    command = [*tether.command("falconet.convert"), str(checkpoint.parent), str(graph)]
    outcome = subprocess.run(command, capture_output=True, text=True, check=False)
    if outcome.returncode:
        silent = f"the converter ended with status {outcome.returncode}; is memory short?"
        raise UnusableModelError((outcome.stderr.strip().splitlines() or [silent])[-1])
    if checkpoint.is_relative_to(staging):
        checkpoint.unlink()
    return graph


def main() -> None:
    job = json.loads(sys.stdin.readline())
    entry = Path(job["entry"])
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        with entry.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # two models may share a source
            if open_entry(entry) is None:
                fill(parse_source(job["source"], Path.cwd()), job["sha256"], entry, job["limit"])
    except ModelError as error:
        _say(error=str(error), unusable=isinstance(error, UnusableModelError))
    except OSError as error:
        _say(error=f"cannot store the model in {entry.parent}: {error}", unusable=False)


if __name__ == "__main__":
    main()
