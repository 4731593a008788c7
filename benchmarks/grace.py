"""What `grace` costs in a full car park: 256 zones with a car in each, as CPU time.

python benchmarks/grace.py
"""

import argparse
import itertools
import random
import time
from collections.abc import Callable

from python_scene import camera_with
from zones import FPS, HEIGHT, WIDTH, bay, parked_cars

from falconet.analytics.events import SceneInput
from falconet.analytics.scene import Scene
from falconet.analytics.visits import pack_visits

BAYS, SECONDS = 256, 60


class CarPark:
    def __init__(self, grace: float) -> None:
        zones = {f"bay-{n}": {"points": bay(n), "grace": grace} for n in range(BAYS)}
        self.scene = Scene("yard", itertools.count(1))
        self.scene.configure(self.scene.prepare(camera_with(zones=zones)))
        self.frame = self.events = self.saved_bytes = 0
        self.seconds = 0.0

    def show(self, found: list[dict]) -> None:
        result = SceneInput("m", self.frame / FPS, "", self.frame, WIDTH, HEIGHT, found)
        self.frame += 1
        self.timed(lambda: self.scene.apply_rules("m", self.scene.track(result)).events)
        if self.frame % (2 * FPS) == 0:
            self.timed(self.scene.note_moves)

    def timed(self, step: Callable[[], list | None]) -> None:
        began = time.thread_time()
        self.events += len(step() or ())
        if visits := self.scene.take_unsaved():
            self.saved_bytes += len(pack_visits(visits))
        self.seconds += time.thread_time() - began

    def report(self, title: str, count: int = 1) -> None:
        milliseconds = 1000 * self.seconds / count
        print(f"| {title} | {milliseconds:.2f} | {self.events} | {self.saved_bytes} |")
        self.seconds, self.events, self.saved_bytes = 0.0, 0, 0


def main() -> None:
    argparse.ArgumentParser(description=__doc__.splitlines()[0]).parse_args()
    parks, results = (
        {grace: CarPark(grace) for grace in (0, 300)},
        parked_cars(BAYS, random.Random(0)),
    )
    print("| step | CPU, ms | events | bytes to store |\n|---|---|---|---|")
    for title in ("first minute", "second minute"):
        for found in itertools.islice(results, SECONDS * FPS):
            for park in parks.values():
                park.show(found)
        for grace, park in parks.items():
            park.report(f"a result of the {title}, grace {grace}", SECONDS * FPS)
    for grace, park in parks.items():
        park.timed(lambda park=park: park.scene.close("camera_lost").events)
        for found in itertools.islice(results, FPS):
            park.show(found)
        park.report(f"a drop and the second after it, grace {grace}")


if __name__ == "__main__":
    main()
