"""Which pipeline process runs which camera. Plain functions of plain data.

A camera stays where it is for as long as its process lives, because moving it would end its tracks.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

# A pipeline spends most of its time outside Python's interpreter lock, in the decoder and the core,
# and the workers need cores too. Each further process costs memory.
CORES_FOR_EACH = 4
# Each camera's threads take that lock for every packet. With 64 cameras in one process, they spent
# their time handing it over, and results were seconds late; with 32 they kept up.
CAMERAS_FOR_EACH = 24
MAX_AUTOMATIC = 8
MAX_ISOLATED = 8  # processes beyond `agent.pipelines`, for cameras that crash
ISOLATE_AFTER = 2  # crashes within the time below
CRASH_MEMORY_SECONDS = 3600.0


@dataclass(frozen=True)
class PipelineCrash:
    time: float
    suspects: frozenset[str]
    reason: str
    is_external: bool


def shared_pipelines(setting: int | Literal["auto"], cores: int, cameras: int) -> int:
    if setting != "auto":
        return setting
    for_cameras = min(math.ceil(cameras / CAMERAS_FOR_EACH), cores)
    return min(max(1, cores // CORES_FOR_EACH, for_cameras), MAX_AUTOMATIC)


def assign(cameras: Iterable[str], current: Mapping[str, int], shared: int) -> dict[str, int]:
    """A new camera goes to the one of the `shared` pipelines that has the fewest."""
    assigned = {name: current.get(name, -1) for name in cameras}
    load = Counter(assigned.values())
    for name in assigned:
        if name not in current:
            assigned[name] = min(range(shared), key=load.__getitem__)
            load[assigned[name]] += 1
    return assigned


def repeated_suspects(crashes: Collection[PipelineCrash]) -> list[str]:
    """The suspects of the last crash that were suspects before."""
    *_, last = crashes
    if last.is_external:
        return []
    counts = Counter(name for crash in crashes if not crash.is_external for name in crash.suspects)
    return sorted(name for name in last.suspects if counts[name] >= ISOLATE_AFTER)


def isolate(
    neighbours: Collection[str],
    crashes: Collection[PipelineCrash],
    assigned: Mapping[str, int],
    shared: int,
) -> dict[str, int]:
    """Where to move cameras after the last of these crashes, which ended the `neighbours`' process.

    If several cameras are suspects again, half of them move, so the next crash tells more.
    """
    repeated = repeated_suspects(crashes)
    if not repeated or len(neighbours) < 2:
        return {}
    numbers = range(shared, shared + MAX_ISOLATED)
    target = next((number for number in numbers if number not in assigned.values()), numbers[-1])
    moving = repeated[: max(1, len(repeated) // 2)]
    return {name: target for name in moving if assigned[name] != target}
