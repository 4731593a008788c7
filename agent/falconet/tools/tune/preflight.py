"""The checks before anything is measured or stored."""

import fcntl
import os
import pwd
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import fmean

import psutil

from falconet.config.agent import AgentConfig
from falconet.errors import ConfigError, StorageError
from falconet.serving.tunings import tunings_dir
from falconet.systemd import shipped

BUSY_PERCENT = 25
MEASURE_SECONDS = 1.0


def check_state_dir(
    agent: AgentConfig, config_file: Path, what: str = "tunings", command: str = "tune"
) -> None:
    """The service must find what is stored, and must be able to write beside it."""
    as_the_service = f"sudo falconet service exec {command}"
    is_given = "state_dir" in agent.model_fields_set or os.environ.get("STATE_DIRECTORY")
    if not is_given and config_file.resolve() == shipped.CONFIG.resolve():
        raise ConfigError(
            f"the service does not read {what} from {agent.state_dir}; run: {as_the_service}"
        )
    try:
        owner = agent.state_dir.stat().st_uid
    except OSError:
        return
    if owner not in (0, os.geteuid()):
        try:
            name = pwd.getpwuid(owner).pw_name
        except KeyError:
            name = f"user {owner}"
        raise ConfigError(
            f"{agent.state_dir} belongs to {name}, who could not use what you store; "
            f"run this as {name}, or for the systemd unit: {as_the_service}"
        )


def check_quiet() -> None:
    """The best setting on a busy CPU is not the best on a free one."""
    loads = psutil.cpu_percent(MEASURE_SECONDS, percpu=True)
    ours = [loads[n] for n in os.sched_getaffinity(0) if n < len(loads)] or loads
    if (busy := fmean(ours)) > BUSY_PERCENT:
        raise ConfigError(
            f"other programs use {busy:.0f}% of the CPU, which would distort the measurements; "
            "stop the service first (systemctl stop falconet), or pass --force"
        )


@contextmanager
def exclusive_scratch(agent: AgentConfig) -> Iterator[Path]:
    """Gives a scratch folder beside the tunings: /tmp may be in memory, and is another disk."""
    root = tunings_dir(agent)
    scratch = root / ".scratch"
    with ExitStack() as stack:
        try:
            agent.own_folder.mkdir(0o700, parents=True, exist_ok=True)
            root.mkdir(0o700, exist_ok=True)  # the cameras' pictures pass through it
            lock = stack.enter_context((root / ".lock").open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConfigError(f"another `falconet tune` is running in {root}") from None
        except OSError as error:
            raise StorageError(f"cannot write to {root}: {error.strerror}") from None
        shutil.rmtree(scratch, ignore_errors=True)  # of a run that was killed
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        yield scratch
