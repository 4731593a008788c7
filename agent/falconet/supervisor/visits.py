"""One camera's open visits, as the supervisor knows them. It ends those that no pipeline can."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from falconet.analytics.events import Event, left_for
from falconet.analytics.visits import SavedVisit, view_of
from falconet.config.camera import CameraConfig
from falconet.supervisor.visit_store import VisitStore

HANDOVER_SECONDS = 2.0
"""A new pipeline may have taken a visit just before its `grace` ended, and not have said so yet."""


class OpenVisits:
    def __init__(self, publish: Callable[[Event], None], store: VisitStore | None) -> None:
        self.lefts: dict[str, Event] = {}
        """By visit: the event that ends it, if nothing more is known."""
        self.saved: dict[str, SavedVisit] = {}
        """Those in a zone with `grace`."""
        self._publish = publish
        self._store = store
        self._announced: dict[str, SavedVisit] = {}
        """Their `entered` comes next."""
        self._alerts: dict[str, tuple[str, ...]] = {}
        """By visit, also without `grace`, which an edit may add."""

    def publish(self, event: Event) -> None:
        """Drops the events of a visit that has ended, as it may have during a handover."""
        kind, visit = event["type"], event.get("visit", "")
        if kind in ("dwelling", "left") and visit not in self.lefts:
            return
        self._publish(event)
        if kind == "entered":
            self.lefts[visit] = left_for(event)
            if saved := self._announced.pop(visit, None):
                self._save(saved, with_event=True)
        elif kind == "dwelling" and visit in self.saved:
            self._save(replace(self.saved[visit], has_dwelt=True), with_event=True)
        elif kind == "alert" and visit in self.lefts:
            self._alerts[visit] = (*self._alerts.get(visit, ()), event["rule"])
            if visit in self.saved:
                self._save(self.saved[visit], with_event=True)
        elif kind == "left":
            del self.lefts[visit]
            self._alerts.pop(visit, None)
            if self.saved.pop(visit, None) and self._store:
                self._store.forget(visit)

    def update(self, visits: Iterable[SavedVisit]) -> None:
        self._announced = {}
        for visit in visits:
            if visit.id in self.lefts:
                self._save(visit)
            else:
                self._announced[visit.id] = visit

    def adopt(self, visit: SavedVisit) -> None:
        """A waiting visit of the agent's last run."""
        self.lefts[visit.id], self._alerts[visit.id] = visit.left, visit.alerts
        self._save(visit)

    def interrupt(self, reason: str, seen: float, seen_time: str, now: float) -> None:
        """Their process has gone. Its last result was at `seen`, on the monotonic clock."""
        for name, left in list(self.lefts.items()):
            if not (visit := self.saved.get(name)):
                self.publish(left | {"reason": reason})  # nobody knows how long it lasted
            elif visit.waits_since is None:
                visit = visit.seen_until(seen, seen_time)
                self._save(replace(visit, left=visit.left | {"reason": reason}, waits_since=now))

    def end_unresumable(self, camera: CameraConfig, now: float) -> None:
        """Only while no pipeline has the visits, so that all of them wait."""
        view = view_of(camera)
        for visit in list(self.saved.values()):
            zone = camera.zones.get(visit.left["zone"])
            if not (zone and visit.fits(zone, view)):
                self.publish(visit.left | {"reason": "changed"})
            elif not zone.grace or now - (visit.waits_since or 0) > zone.grace + HANDOVER_SECONDS:
                self.publish(visit.left)

    def end_waiting(self, reason: str | None = None) -> None:
        for visit in list(self.saved.values()):
            self.publish(visit.left | {"reason": reason or visit.left["reason"]})

    def _save(self, visit: SavedVisit, with_event: bool = False) -> None:
        entered = self.lefts[visit.id]
        heading = {
            key: entered[key] for key in ("schema", "agent", "camera", "id") if key in entered
        }
        alerts = self._alerts.get(visit.id, ())
        visit = self.saved[visit.id] = replace(visit, left=heading | visit.left, alerts=alerts)
        if self._store:
            self._store.save(visit, with_event)
