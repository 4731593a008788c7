"""What the agent remembers for the page: recent events with their evidence, and the latency."""

import random
import statistics

import pytest

from falconet.history.evidence import Evidence
from falconet.supervisor.cameras import LATENCY_SAMPLES, BranchCounters
from falconet.web.latency import PooledLatency
from falconet.web.recent_events import MAX_EVENTS, RecentEvents


def test_an_event_is_sent_again_when_its_evidence_comes():
    recent = RecentEvents()
    for name in "abc":
        recent.add_event({"id": name}, 0)
    seen = recent.last_change
    assert recent.changed_after(seen) == []
    recent.add_evidence(Evidence("cam", "snapshot", dict.fromkeys(["c", "a", "gone"]), b"jpeg"))
    recent.add_evidence(Evidence("cam", "clip", {"a": 4.5}, b"mp4"))
    recent.add_evidence(Evidence("cam", "clip", {"c": None}, None, "withheld"))
    assert recent.changed_after(seen) == [
        {"id": "a", "evidence": {"snapshot": {"bytes": 4}, "clip": {"bytes": 3, "offset": 4.5}}},
        {"id": "c", "evidence": {"snapshot": {"bytes": 4}, "clip": {"problem": "withheld"}}},
    ]
    assert [recent.picture_of(name) for name in "abc"] == [b"jpeg", None, b"jpeg"]


def test_events_are_limited_and_listed_once_and_their_pictures_expire():
    recent = RecentEvents()
    for n in [*range(MAX_EVENTS + 2), 10]:
        recent.add_event({"id": str(n)}, now=n, no_picture="no page was open")
        recent.add_evidence(Evidence("cam", "snapshot", {str(n): None}, b"jpeg"))
    listed = recent.changed_after(0)
    assert [int(event["id"]) for event in listed] == [*range(2, MAX_EVENTS + 2)]
    assert listed[0]["evidence"] == {"snapshot": {"bytes": 4}}
    recent.expire_pictures(added_before=4)
    assert [recent.picture_of(name) for name in "134"] == [None, None, b"jpeg"]


def add(branch, latencies):
    branch.results += len(latencies)
    branch.latencies.extend(latencies)
    return branch


@pytest.mark.parametrize("seed", range(10))
def test_the_median_is_that_of_all_new_results(seed):
    rng, pooled = random.Random(seed), PooledLatency()
    cameras = {name: {"a": BranchCounters(), "b": BranchCounters()} for name in "xyz"}
    for _ in range(3):
        new = {name: [] for name in cameras}
        for name, branches in cameras.items():
            for branch in branches.values():
                slowest = rng.choice([20, 2000])
                latencies = [rng.randint(1, slowest) for _ in range(rng.randint(1, 60))]
                add(branch, [ms / 1000 for ms in latencies])
                new[name] += latencies
        found, everything = pooled.take(cameras), sorted(ms for n in new for ms in new[n])
        assert found["all"]["p50"] == statistics.median_high(everything)
        assert found["all"]["p99"] == everything[int(0.99 * len(everything))]
        assert found["cameras"]["x"]["p50"] == statistics.median_high(new["x"])
    assert pooled.take(cameras)["all"] == {"p50": None, "p99": None}


def test_a_fast_camera_counts_in_full_although_it_keeps_few_latencies():
    cameras = {name: {"m": add(BranchCounters(), [0.5] * LATENCY_SAMPLES)} for name in "ab"}
    cameras["fast"] = {"m": add(BranchCounters(), [0.01] * 3 * LATENCY_SAMPLES)}
    assert PooledLatency().take(cameras)["all"] == {"p50": 10, "p99": 500}
