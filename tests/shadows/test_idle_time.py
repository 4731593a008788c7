"""A shadow and a camera in two processes, on one accelerator, on a simulated clock."""

import os

import pytest

from falconet.inference.scheduler import (
    DeviceShares,
    Peers,
    PoolMember,
    Requester,
    Scheduler,
    Ticket,
    WorkerSlots,
)
from falconet_drivers.activity import Activity
from falconet_drivers.memfd import memfd_create


class Member(PoolMember):
    def busy_seconds(self, now):
        return 0


def simulate(shadow_ms, camera_stops_at=3000):
    """A frame every 100 ms takes 20 ms. Returns when shadows began, and the frames they delayed."""
    now, files = 0, [memfd_create("test") for _ in range(3)]

    def client(index, ms):
        peers = Peers(index, 2)
        slots = WorkerSlots(Activity(files[index]), peers)
        slots.limit = 1
        scheduler = Scheduler(peers, lambda: 1 + now / 1000)
        scheduler.watch_demand("gpu:0")
        shares = DeviceShares(files[2], peers)
        return scheduler, [Member("gpu:0", slots, shares, ms / 1000, 1, capacity=1, on_cpu=False)]

    (camera, real), (idle, shadow) = client(0, 20), client(1, shadow_ms)
    ends, began, delayed = {}, [], []
    for now in range(3000):
        for scheduler, (end, ticket) in list(ends.items()):
            if now == end:
                del ends[scheduler]
                scheduler.release(ticket)
        if now % 100 == 0 and now < camera_stops_at:
            ends[camera] = now + 20, Ticket(Requester("cam"), real, lambda: 1)
            camera.enqueue(ends[camera][1])
            assert ends[camera][1].member
            delayed += [now] * (idle in ends)
        if idle not in ends and idle.grant_idle(ticket := Ticket(Requester("cam"), shadow), 1):
            ends[idle] = now + shadow_ms, ticket
            began.append(now)
    for file in files:
        os.close(file)
    return began, delayed


@pytest.mark.parametrize(("shadow_ms", "runs"), [(30, 58), (60, 29), (90, 0)])
def test_a_shadow_starts_only_if_it_ends_before_the_next_frame(shadow_ms, runs):
    began, delayed = simulate(shadow_ms)
    assert (len(began), delayed) == (runs, [])


def test_a_camera_that_has_stopped_is_not_waited_for():
    began, _ = simulate(90, camera_stops_at=1000)
    assert 1000 < began[0] < 1300
