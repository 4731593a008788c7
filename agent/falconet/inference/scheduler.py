"""Decides whose frame goes next, and to which device.

First come, first served would give most of a device to a camera with a heavy model, or with many
models. So each camera has an account of the device's time, divided by its priority, and the camera
that is furthest behind goes next (start-time fair queueing). An idle camera builds up no credit.

Models on one device may have workers of their own, each with room for a frame. A camera that is
well ahead is then held back although its worker has room. It is held only behind a camera that
waits for a worker which is making progress: a hung worker must not stall the others.

Each pipeline process has its own scheduler. They see each other through `DeviceShares`, where the
cameras of another process count like those of another worker.

Within a pool a frame goes to the emptiest device, and among those to the one that has worked
least, so their shares follow their measured speed. A caller picks its frame only once it has a
slot, which keeps live frames fresh. Among cameras with similar accounts, the newest frame goes
first: in strict rotation, each frame would be up to a whole frame interval old.

A shadow model has no account, and never waits in the queue: see idle_time.py.
"""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from falconet.inference.idle_time import DeviceDemand
from falconet_drivers.activity import MAX_CLIENTS, Activity, shared_columns

LEAD_SECONDS = 0.1  # how far a camera's account may be ahead of one that waits
MIN_SECONDS = 0.001
RECHECK_SECONDS = 0.01  # a camera that is held back polls, because other processes cannot wake it
OVERDUE_FACTOR, OVERDUE_MARGIN = 3, 0.1
SHADOW_MARGIN = 1.25  # for its preprocessing, and for a frame that comes early


@dataclass(frozen=True)
class Requester:
    camera: str
    priority: float = 1.0


class Cancel:
    """Ends every `acquire` that waits with it. Any thread may set it."""

    def __init__(self) -> None:
        self._is_set = False
        self.waiting: set[threading.Condition] = set()

    def set(self) -> None:
        self._is_set = True
        for condition in self.waiting.copy():
            with condition:
                condition.notify()

    def is_set(self) -> bool:
        return self._is_set


@dataclass
class Peers:
    """This client's place among the clients of one control plane."""

    index: int = 0
    count: int = 1


class DeviceShares:
    """Shared memory with one row for each client of a device. A client writes only its own row.

    A row holds the client's virtual clock, and the lowest account among its waiting cameras.
    That account expires, so a process that has died or stopped holds nobody back.
    """

    def __init__(self, descriptor: int, peers: Peers) -> None:
        self._peers = peers
        columns = shared_columns(descriptor, *[MAX_CLIENTS] * 5)
        self._clocks, self._accounts, self._expiries = columns[:3]
        self._needed_from, self._needed_until = columns[3:]

    def read(self, now: float) -> tuple[float, float]:
        """The device's virtual clock, and the lowest account that waits in another process."""
        lowest, own = math.inf, self._peers.index
        for index, expiry in enumerate(self._expiries[: self._peers.count]):
            if expiry > now and index != own:
                lowest = min(lowest, self._accounts[index])
        return max(self._clocks[: self._peers.count]), lowest

    def write(self, clock: float, account: float, expiry: float) -> None:
        own = self._peers.index
        self._clocks[own], self._accounts[own], self._expiries[own] = clock, account, expiry

    def is_needed(self, start: float, end: float) -> bool:
        """Whether any client uses the device in this time, or expects to."""
        periods = zip(self._needed_from, self._needed_until[: self._peers.count], strict=False)
        return any(since < end and start < until for since, until in periods)

    def write_need(self, since: float, until: float) -> None:
        own = self._peers.index
        self._needed_from[own], self._needed_until[own] = since, until


class WorkerSlots:
    """How many requests one worker may have in flight, for all its models and clients."""

    def __init__(self, activity: Activity, peers: Peers) -> None:
        self.activity = activity
        self.limit = 0
        self.held = 0
        """By this client."""
        self._peers = peers

    @property
    def is_shared(self) -> bool:
        return self._peers.count > 1

    @property
    def held_elsewhere(self) -> int:
        if not self.is_shared:
            return 0
        return int(sum(self.activity.leases[: self._peers.count])) - self.held

    def add(self, count: int) -> None:
        self.held += count
        self.activity.leases[self._peers.index] = self.held


class PoolMember:
    """What the scheduler knows of one replica."""

    def __init__(
        self,
        device: str,
        slots: WorkerSlots,
        shares: DeviceShares,
        seconds: float,
        batch: int,
        capacity: int,
        on_cpu: bool,
    ) -> None:
        self.device = device
        self.slots = slots
        self.shares = shares
        self.seconds = seconds
        """The recent average time for one input."""
        self.worked = 0.0
        """Seconds of work given to it, for sharing a pool's load."""
        self.capacity = capacity
        """How many frames it works on at once. Further slots are for preprocessing ahead."""
        self.leases = 0
        self.on_cpu = on_cpu
        self.is_open = True
        self.is_paused = False
        self._batch = batch
        # Preprocessing ahead keeps an accelerator busy. On the CPU, a live frame would only age.
        self._live_limit = capacity if on_cpu else None

    def has_room(self, live: bool) -> bool:
        """A client may always hold one slot, so it never has to wait for another's release."""
        slots = self.slots
        limit = (live and self._live_limit) or slots.limit
        has_slot = not slots.held or slots.held + slots.held_elsewhere < limit
        return has_slot and self.is_open and not self.is_paused

    @property
    def is_saturated(self) -> bool:
        """Other processes do not wait for a release, so for them a busy device counts as full."""
        slots = self.slots
        if slots.is_shared and slots.held + slots.held_elsewhere >= self.capacity:
            return True
        return not self.has_room(live=True)

    @property
    def overdue_seconds(self) -> float:
        return OVERDUE_FACTOR * self.seconds * self._batch + OVERDUE_MARGIN

    def busy_seconds(self, now: float) -> float:
        """How long its worker has been on the same request."""
        since = self.slots.activity.running_since
        return now - since if since else 0.0


_M = TypeVar("_M", bound=PoolMember)


class Ticket(Generic[_M]):
    """A request for a slot. It has one when `member` is set."""

    __slots__ = ("frame_time", "member", "pool", "requester", "wake")

    def __init__(
        self,
        requester: Requester,
        pool: Sequence[_M],
        frame_time: Callable[[], float] | None = None,
    ) -> None:
        """`pool` may be changed in place. For a live camera, `frame_time` tells when its newest
        frame came; it is called under the scheduler's lock."""
        self.requester = requester
        self.pool = pool
        self.frame_time = frame_time
        self.member: _M | None = None
        self.wake: threading.Condition | None = None

    def age(self, member: _M, now: float) -> int:
        """In inferences, so that frames which are about as new still go by their accounts."""
        if self.frame_time is None:
            return 0
        return int((now - self.frame_time()) / max(member.seconds, MIN_SECONDS))


class Scheduler(Generic[_M]):
    """Only `acquire` blocks, and takes `lock`. The callers of the other methods must hold it."""

    def __init__(self, peers: Peers, clock: Callable[[], float] = time.monotonic) -> None:
        self.lock = threading.Lock()
        self._peers = peers
        self._now = clock
        self._waiting: list[Ticket[_M]] = []
        self._granted: dict[Ticket[_M], _M] = {}
        self._accounts: dict[tuple[str, str], float] = defaultdict(float)
        self._clocks: dict[str, float] = defaultdict(float)
        self._held_back: Ticket[_M] | None = None
        """The one whose thread rechecks for all that are held back."""
        self._published: dict[str, DeviceShares] = {}
        self._granted_to_shadows: dict[Ticket[_M], _M] = {}
        self._demands: dict[str, DeviceDemand] = {}
        """Only for the accelerators that have had a shadow."""

    def acquire(self, ticket: Ticket[_M], cancel: Cancel | None = None) -> _M | None:
        """Waits for a slot. None if it is cancelled first."""
        with self.lock:
            if cancel and cancel.is_set():
                return None
            self.enqueue(ticket)
            if ticket.member is None:
                self._wait(ticket, cancel or Cancel())
            return ticket.member

    def _wait(self, ticket: Ticket[_M], cancel: Cancel) -> None:
        ticket.wake = wake = threading.Condition(self.lock)
        cancel.waiting.add(wake)
        try:
            while ticket.member is None and not cancel.is_set():
                if not wake.wait(RECHECK_SECONDS if ticket is self._held_back else None):
                    self.dispatch()
        except BaseException:  # Ctrl-C
            if ticket.member:
                self.release(ticket)
            raise
        finally:
            cancel.waiting.remove(wake)
            if ticket.member is None:
                self._waiting.remove(ticket)
                self.dispatch()

    def enqueue(self, ticket: Ticket[_M]) -> None:
        if not self._waiting and len(ticket.pool) == 1 and self._peers.count == 1:
            member = ticket.pool[0]
            if member.leases == len(self._granted) and member.has_room(live=True):
                # Nobody competes, which is the usual case. `dispatch` would do the same.
                self._clocks[member.device] = self._start(ticket, member.device)
                self._grant(ticket, member)
                return
        self._waiting.append(ticket)
        self.dispatch()

    def watch_demand(self, device: str) -> None:
        """Call it for each accelerator on which a shadow is loaded."""
        self._demands.setdefault(device, DeviceDemand())

    def grant_idle(self, ticket: Ticket[_M], inputs: int) -> _M | None:
        """For a shadow: a slot on a device that nobody needs for the time of this many inputs."""
        now = self._now()
        for member in ticket.pool:
            end = now + SHADOW_MARGIN * inputs * member.seconds
            # On a CPU, the kernel interrupts the shadow's worker for any other work.
            is_idle = member.on_cpu or not member.shares.is_needed(now, end)
            if is_idle and member.has_room(live=True):
                member.leases += 1
                member.slots.add(1)
                self._granted_to_shadows[ticket] = ticket.member = member
                self._note_demand(member)
                return member
        return None

    def charge(self, ticket: Ticket[_M], inputs: int) -> None:
        """A slot is charged as one input. This charges for further inputs."""
        if ticket in self._granted_to_shadows:
            return
        member, requester = self._granted[ticket], ticket.requester
        seconds = inputs * member.seconds
        self._accounts[member.device, requester.camera] += seconds / requester.priority
        member.worked += seconds

    def release(self, ticket: Ticket[_M]) -> None:
        member = self._granted.pop(ticket, None) or self._granted_to_shadows.pop(ticket)
        member.leases -= 1
        member.slots.add(-1)
        if self._demands:
            self._note_demand(member)
        if self._waiting or self._published:
            self.dispatch()

    def forget(self, camera: str) -> None:
        for key in [key for key in self._accounts if key[1] == camera]:
            del self._accounts[key]

    def dispatch(self) -> None:
        """Gives out the slots that it can. Call it whenever a pool has changed."""
        now = self._now()
        while True:
            available, backlog = self._candidates(now)
            floors = self._floors(backlog, now) if available else {}
            best = None
            for ticket, member in available:
                lead = self._start(ticket, member.device) - floors[member.device]
                if lead <= LEAD_SECONDS:
                    in_flight = member.leases + member.slots.held_elsewhere
                    rank = in_flight, ticket.age(member, now), lead, member.worked
                    if best is None or rank < best[0]:
                        best = rank, ticket, member
            if best is None:
                break
            _, ticket, member = best
            self._waiting.remove(ticket)
            self._clocks[member.device] = floors[member.device]
            self._grant(ticket, member)
            if self._peers.count > 1:
                self._published[member.device] = member.shares
        before, self._held_back = self._held_back, available[0][0] if available else None
        if self._held_back and self._held_back is not before and self._held_back.wake:
            self._held_back.wake.notify()
        if self._peers.count > 1 or self._published:
            self._publish(backlog, now)

    def _candidates(
        self, now: float
    ) -> tuple[list[tuple[Ticket[_M], _M]], list[tuple[Ticket[_M], _M]]]:
        """The slots that waiting tickets could take, and all who compete for the devices."""
        available, blocked = [], []
        for ticket in self._waiting:
            for member in ticket.pool:
                if member.has_room(live=ticket.frame_time is not None):
                    available.append((ticket, member))
                else:
                    blocked.append((ticket, member))
        if not available and self._peers.count == 1:
            return [], []
        # A camera that fills its worker counts too: it asks again only with its next frame.
        blocked += [pair for pair in self._granted.items() if pair[1].is_saturated]
        members = {member for _, member in blocked}
        working = {m for m in members if m.leases and m.busy_seconds(now) <= m.overdue_seconds}
        return available, available + [pair for pair in blocked if pair[1] in working]

    def _floors(self, backlog: Sequence[tuple[Ticket[_M], _M]], now: float) -> dict[str, float]:
        """For each device, the lowest account that waits for it in any process."""
        floors: dict[str, float] = {}
        for ticket, member in backlog:
            device = member.device
            if device not in floors:
                floors[device] = math.inf
                if self._peers.count > 1:
                    clock, elsewhere = member.shares.read(now)
                    self._clocks[device] = max(clock, self._clocks[device])
                    floors[device] = max(elsewhere, self._clocks[device])
            floors[device] = min(floors[device], self._start(ticket, device))
        return floors

    def _publish(self, backlog: Sequence[tuple[Ticket[_M], _M]], now: float) -> None:
        rows = dict.fromkeys(self._published, (math.inf, 0.0))
        for ticket, member in backlog:
            account, expiry = rows.get(member.device, (math.inf, 0.0))
            # This runs again with the next reply, which may come after the other clients' replies.
            due = now + member.overdue_seconds + member.seconds * member.slots.held_elsewhere
            rows[member.device] = min(account, self._start(ticket, member.device)), max(expiry, due)
            self._published[member.device] = member.shares
        for device, (account, expiry) in rows.items():
            self._published[device].write(self._clocks[device], account, expiry)
            if not expiry:
                del self._published[device]

    def _start(self, ticket: Ticket[_M], device: str) -> float:
        return max(self._accounts[device, ticket.requester.camera], self._clocks[device])

    def _grant(self, ticket: Ticket[_M], member: _M) -> None:
        requester, device = ticket.requester, member.device
        cost = member.seconds / requester.priority
        self._accounts[device, requester.camera] = self._start(ticket, device) + cost
        member.worked += member.seconds
        member.leases += 1
        member.slots.add(1)
        self._granted[ticket] = ticket.member = member
        if ticket.wake:
            ticket.wake.notify()
        if demand := self._demands.get(device):
            if ticket.frame_time:
                demand.add_frame((requester.camera, id(ticket.pool)), self._now())
            self._note_demand(member)

    def _note_demand(self, member: _M) -> None:
        """Tells the shadows of all processes when this one needs the member's device."""
        if demand := self._demands.get(member.device):
            now, granted = (
                self._now(),
                (*self._granted.values(), *self._granted_to_shadows.values()),
            )
            is_busy = any(other.device == member.device for other in granted)
            member.shares.write_need(*demand.next_need(now, is_busy))
