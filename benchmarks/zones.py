"""The CPU time of one result in `Scene.track` and `Scene.apply_rules`, events and counts included.

    python benchmarks/zones.py

The peer is the Python implementation that the core replaced. The two take turns on each result.
"""

import argparse
import cmath
import random
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial

from python_scene import COMMIT, EARLIER, PRESENT, camera_with, import_earlier, scene_of

from falconet.analytics.events import SceneInput

WIDTH, HEIGHT, FPS, ROWS = 3840, 2160, 5, 16
WARM_UP = 10

Results = Iterator[list[dict]]


def detection(label: str, edges: tuple[float, ...], rng: random.Random) -> dict:
    box = [round(edge + rng.gauss(0, 2), 1) for edge in edges]
    return {"label": label, "class_id": 0, "score": round(rng.uniform(0.6, 0.95), 4), "box": box}


def ring(centre: complex, radius: float, corners: int) -> list[tuple[float, float]]:
    points = (centre + cmath.rect(radius, cmath.tau * n / corners) for n in range(corners))
    return [(point.real, point.imag) for point in points]


def walkers(count: int, rng: random.Random) -> Results:
    """They turn at the frame's borders, and 5% are missed in each result."""
    places = [complex(rng.uniform(50, WIDTH - 50), rng.uniform(150, HEIGHT)) for _ in range(count)]
    steps = [cmath.rect(rng.uniform(60, 160) / FPS, rng.uniform(0, cmath.tau)) for _ in places]
    while True:
        found = []
        for n, place in enumerate(places):
            ahead = place + steps[n]
            is_inside = 50 < ahead.real < WIDTH - 50 and 150 < ahead.imag < HEIGHT
            steps[n] *= cmath.rect(1, rng.gauss(0, 0.1)) if is_inside else -1
            places[n] += steps[n]
            x, y = places[n].real, places[n].imag
            if rng.random() >= 0.05:
                found.append(detection("person", (x - 25, y - 130, x + 25, y), rng))
        yield found


def bay(number: int) -> list[tuple[float, float]]:
    row, column = divmod(number, ROWS)
    corners = ((0, 0), (1, 0), (1, 1), (0, 1))
    return [((column + x) / ROWS, (row + y) / ROWS) for x, y in corners]


def parked_cars(count: int, rng: random.Random) -> Results:
    boxes = [
        (left * WIDTH + 30, top * HEIGHT + 20, right * WIDTH - 30, bottom * HEIGHT - 20)
        for (left, top), _, (right, bottom), _ in map(bay, range(count))
    ]
    while True:
        yield [detection("car", box, rng) for box in boxes]


def heap(rng: random.Random) -> Results:
    """256 nearly equal boxes. Two heaps take turns, so that there are 512 tracks."""
    while True:
        for x in (1000, 2500):
            edges = ((x + rng.gauss(0, 3), 1000 + rng.gauss(0, 3)) for _ in range(256))
            yield [detection("person", (x, y, x + 8, y + 8), rng) for x, y in edges]


def flood(rng: random.Random) -> Results:
    """256 boxes without area at new places, so that 256 tracks start and end in each result."""
    while True:
        places = [[rng.randrange(WIDTH), rng.randrange(HEIGHT)] for _ in range(256)]
        yield [{"label": "person", "score": 0.9, "box": place * 2} for place in places]


def cases() -> Iterator[tuple[str, str, dict, Callable[[random.Random], Results]]]:
    centres = (0.25 + 0.25j, 0.75 + 0.25j, 0.25 + 0.75j, 0.75 + 0.75j)
    square = {
        "zones": {
            f"z{n}": {"points": ring(centre, 0.24, 8), "labels": ["person"]}
            for n, centre in enumerate(centres)
        },
        "lines": {"a": {"points": [[0.5, 0], [0.5, 1]]}, "b": {"points": [[0, 0.4], [1, 0.6]]}},
        "masks": {"tree": {"points": ring(0.05 + 0.05j, 0.04, 4)}},
        "filters": [{"labels": ["person", "car"], "min_score": 0.3}],
    }
    for count in (1, 3, 10, 100):
        title = f"{count} walking; 4 zones, 2 lines, a mask, a filter"
        yield "walkers", title, square, partial(walkers, count)
    yield "walkers", "100 walking; tracking alone", {}, partial(walkers, 100)
    for bays, cars in ((128, 100), (256, 200)):
        zones = {f"bay-{n}": {"points": bay(n)} for n in range(bays)}
        yield "bays", f"{cars} parked; {bays} zones", {"zones": zones}, partial(parked_cars, cars)
    most = {
        "zones": {f"z{n}": {"points": ring(0.5 + 0.5j, 0.4 + n / 3000, 64)} for n in range(256)},
        "lines": {f"l{n}": {"points": [[n / 256, 0], [1 - n / 256, 1]]} for n in range(256)},
        "masks": {f"m{n}": {"points": ring(0.5 + 0.5j, 0.5, 64), "labels": "x"} for n in range(32)},
    }
    yield "limits", "256 boxes in a heap; tracking alone", {}, heap
    shapes = "256 zones of 64 corners, 256 lines, 32 masks"
    yield "limits", f"256 parked; {shapes}", most, partial(parked_cars, 256)
    yield "limits", f"256 new boxes without area; {shapes}", most, flood


def measure(keys: dict, results: Results, count: int) -> tuple[list[float], float]:
    """The mean milliseconds of the earlier and the present scene, and the events in a result."""
    config = camera_with(**keys)
    scenes = [scene_of(package, config) for package in (EARLIER, PRESENT)]
    times, events = [[], []], []
    for frame in range(WARM_UP + count):
        result = SceneInput("m", frame / FPS, "", frame, WIDTH, HEIGHT, next(results))
        updates = []
        for scene, taken in zip(scenes, times, strict=True):
            began = time.thread_time()
            updates.append(scene.apply_rules("m", scene.track(result)))
            taken.append(time.thread_time() - began)
        assert vars(updates[0]) == vars(updates[1]), f"the two differ in frame {frame}"
        events.append(len(updates[1].events))
    means = [1000 * statistics.mean(taken[WARM_UP:]) for taken in times]
    return means, statistics.mean(events[WARM_UP:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=("walkers", "bays", "limits"))
    parser.add_argument("--results", type=int, help="for each case; default: 300, or 5 at limits")
    arguments = parser.parse_args()
    import_earlier()
    print(f"| scene | events a result | {COMMIT}, ms | now, ms | ratio |\n|---|---|---|---|---|")
    for section, title, keys, results in cases():
        if arguments.only in (None, section):
            count = arguments.results or (5 if section == "limits" else 300)
            (earlier, now), events = measure(keys, results(random.Random(0)), count)
            cells = f"{events:.1f} | {earlier:.3f} | {now:.3f} | {earlier / now:.1f}"
            print(f"| {title} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
