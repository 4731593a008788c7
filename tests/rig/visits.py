"""A scene with the supervisor's list of open visits, on one simulated clock. It can be restarted."""

import itertools

from falconet.analytics.scene import Scene
from falconet.analytics.visits import pack_visits, unpack_visits
from falconet.supervisor.visits import OpenVisits
from rig.scenes import SceneSimulator, camera_with


class RestartableScene(SceneSimulator):
    """`published` has the events as the sinks get them."""

    def __init__(self, fps=10, models=None, **keys):
        self.published = []
        self.visits = OpenVisits(self.published.append, None)
        self.models = models
        self._track_ids = itertools.count(1)
        self._last_result = 0.0
        super().__init__(fps, self._track_ids, **keys)
        self._start()

    def configure(self, waiting=(), **keys):
        self.keys = keys
        setup = self.scene.prepare(camera_with(**keys), models=self.models)
        return self._pass_on(self.scene.configure(setup, waiting))

    def show(self, *detections, **more):
        self._last_result = self.now
        return self._pass_on(super().show(*detections, **more))

    def wait(self, seconds):
        """Time passes with no result."""
        self.now += seconds
        self.scene.note_moves()
        return self._pass_on(self.scene.tick(self.now))

    def close(self, reason):
        return self._pass_on(self.scene.close(reason))

    def restart(self, seconds, reason="restart", **keys):
        """The process is gone for this long. It may come back with another config."""
        self.visits.interrupt(reason, self._last_result, "2026-01-01T10:00:00.000Z", self.now)
        self.now += seconds
        self.keys = keys or self.keys
        self.visits.end_unresumable(camera_with(**self.keys), self.now)
        return self._start()

    @property
    def story(self):
        return [event.get("reason", event["type"]) for event in self.published]

    def _start(self):
        self.scene = Scene("yard", self._track_ids, self.scene.occupancy, lambda: self.now)
        return self.configure(unpack_visits(pack_visits(self.visits.saved.values())), **self.keys)

    def _pass_on(self, update):
        self.visits.update(unpack_visits(pack_visits(self.scene.take_unsaved())))
        for event in update.events:
            self.visits.publish(event)
        return update
