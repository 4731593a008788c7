"""A short seeded run of the faults that benchmarks/soak.py injects for a long time."""

import random

import pytest

from rig import faults
from rig.site import Site

RUNS = {
    "kills": [faults.agent_killed, *2 * [faults.agent_killed_in_a_change]],
    "surroundings": [
        faults.clock_jumped,
        faults.worker_segfault,
        faults.broker_restarted,
        faults.disk_full,
        faults.clock_jumped,
        faults.camera_stalled,
        faults.connection_half_open,
        faults.worker_stopped,
    ],
}


@pytest.mark.parametrize("run", RUNS)
def test_the_agent_recovers_and_loses_nothing(tmp_path, own, run):
    site, chance = own(Site(tmp_path)), random.Random(1)
    for fault in RUNS[run]:
        faults.inject(site, fault, chance)
    assert set(site.losses().values()) == {0}
    assert site.heard.leaps <= RUNS[run].count(faults.disk_full)
