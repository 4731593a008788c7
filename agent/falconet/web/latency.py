"""The latency of all results of a camera, and of the box, since the last `stats` message.

That message has percentiles for each camera and model, and percentiles cannot be combined. So
these are taken from the results themselves.
"""

from bisect import bisect_right
from collections.abc import Mapping
from itertools import accumulate, chain, islice

from falconet.payloads import Payload
from falconet.supervisor.cameras import BranchCounters

_Sample = tuple[float, float]
"""A latency, and the number of results that it stands for."""


class PooledLatency:
    def __init__(self) -> None:
        self._counted: dict[BranchCounters, int] = {}

    def take(self, cameras: Mapping[str, Mapping[str, BranchCounters]]) -> Payload:
        before = self._counted
        self._counted = {b: b.results for branches in cameras.values() for b in branches.values()}
        samples = {
            camera: [s for b in branches.values() for s in _samples(b, before.get(b, 0))]
            for camera, branches in cameras.items()
        }
        return {
            "all": _percentiles([*chain(*samples.values())]),
            "cameras": {camera: _percentiles(some) for camera, some in samples.items()},
        }


def _samples(branch: BranchCounters, counted: int) -> list[_Sample]:
    """A fast branch has more new results than it keeps latencies."""
    results = branch.results - counted
    latencies = [*islice(reversed(branch.latencies), results)]
    return [(latency, results / len(latencies)) for latency in latencies]


def _percentiles(samples: list[_Sample]) -> Payload:
    if not samples:
        return {"p50": None, "p99": None}
    samples = sorted(samples)
    ranks = [*accumulate(results for _, results in samples)]
    return {
        name: round(1000 * samples[bisect_right(ranks, share * ranks[-1])][0], 1)
        for name, share in (("p50", 0.5), ("p99", 0.99))
    }
