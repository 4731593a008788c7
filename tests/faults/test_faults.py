"""A short seeded run of the faults that benchmarks/soak.py injects for a long time."""

import random

import pytest

from rig import faults
from rig.fault_testbed import FaultTestbed

pytestmark = pytest.mark.extended

EACH_ONCE = [
    faults.clock_jumped,
    faults.worker_segfault,
    faults.broker_restarted,
    faults.disk_full,
    faults.pipeline_killed,
    faults.clock_jumped,
    faults.camera_stalled,
    faults.agent_killed_in_a_change,
    faults.connection_half_open,
    faults.worker_stopped,
]
KILLS = 3 * [faults.agent_killed, faults.agent_killed_in_a_change]


@pytest.mark.parametrize("run", [EACH_ONCE, pytest.param(KILLS, marks=pytest.mark.long)])
def test_the_agent_recovers_and_loses_nothing(tmp_path, own, run):
    site, rng = own(FaultTestbed(tmp_path, fps=10)), random.Random(1)
    for fault in run:
        faults.inject(site, fault, rng)
    assert set(site.losses().values()) == {0}
    assert site.heard.leaps <= run.count(faults.disk_full)
