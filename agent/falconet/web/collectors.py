"""Counters and states as metrics, from one status snapshot. They cost nothing between scrapes."""

from collections.abc import Iterable, Iterator

from prometheus_client import Metric

from falconet.serving.placement import PlacementRole, PlacementState
from falconet.serving.status import ModelState
from falconet.supervisor.status import StatusSnapshot
from falconet.video.metadata import CameraState, TamperKind
from falconet_drivers.inventory import READY

Row = tuple[*tuple[str, ...], float]
"""The values of the labels, and the number."""


def family(name: str, meaning: str, labels: str, rows: Iterable[Row]) -> Metric:
    """It is a counter if its name ends in `_total`."""
    kind = "counter" if name.endswith("_total") else "gauge"
    metric = Metric(f"falconet_{name.removesuffix('_total')}", meaning, kind)
    for row in rows:
        metric.add_sample(
            f"falconet_{name}", dict(zip(labels.split(), row[:-1], strict=True)), float(row[-1])
        )
    return metric


def single(name: str, meaning: str, value: float) -> Metric:
    return family(name, meaning, "", [(value,)])


def of_cameras(status: StatusSnapshot) -> Iterator[Metric]:
    cameras = status.cameras
    states = {name: camera.health.state for name, camera in cameras.items()}
    states |= dict.fromkeys(status.disabled_cameras, CameraState.DISABLED)
    yield family(
        "camera_state",
        "1 for the state that a camera is in.",
        "camera state",
        ((name, state, state is states[name]) for name in states for state in CameraState),
    )
    for name, counter, meaning in (
        ("frames", "frames", "Frames that came from the source."),
        ("skipped_frames", "skipped", "Frames left out on purpose."),
        ("gated_frames", "gated", "Those of them that fell in a still scene."),
        ("dropped_frames", "dropped", "Frames lost because decoding could not keep up."),
        ("damaged_frames", "damaged", "Frames that could not be read."),
        ("failures", "failures", "Times that the source failed or could not be opened."),
        ("main_decoded_frames", "main_decoded", "Frames of the main stream decoded for detail."),
        ("main_missed", "main_missed", "Requests for the main stream's detail that got none."),
    ):
        rows = ((n, getattr(camera.counters, counter)) for n, camera in cameras.items())
        yield family(f"camera_{name}_total", meaning, "camera", rows)
    yield family(
        "camera_held_bytes",
        "The main stream's packets that are held for detail or clips.",
        "camera",
        ((name, camera.counters.held_bytes) for name, camera in cameras.items()),
    )
    yield family(
        "camera_stream_failing",
        "Whether a camera with a substream goes on with only one of its two streams.",
        "camera",
        ((name, bool(camera.stream_problem)) for name, camera in cameras.items()),
    )
    yield family(
        "camera_tampered",
        "1 while a camera's picture is wrong in this way.",
        "camera kind",
        ((n, kind, kind is c.health.tamper) for n, c in cameras.items() for kind in TamperKind),
    )
    branches = [(n, m, b) for n, camera in cameras.items() for m, b in camera.branches.items()]
    yield family(
        "results_total",
        "Frames that a model has answered.",
        "camera model",
        ((camera, model, branch.results) for camera, model, branch in branches),
    )
    yield family(
        "unanswered_frames_total",
        "Frames that got no result, as the model was `busy` or absent, or `failed` on them.",
        "camera model reason",
        (
            (camera, model, reason, count)
            for camera, model, branch in branches
            for reason, count in (("busy", branch.dropped), ("failed", branch.failed))
        ),
    )


def of_scenes(status: StatusSnapshot) -> Iterator[Metric]:
    counts = {name: c.occupancy for name, c in status.cameras.items() if c.occupancy}
    yield family(
        "zone_occupancy",
        "Tracks that are in a zone.",
        "camera zone",
        ((c, name, zone["total"]) for c in counts for name, zone in counts[c]["zones"].items()),
    )
    yield family(
        "zone_unknown",
        "1 while a zone is blind, so that a count of 0 does not mean that it is free.",
        "camera zone",
        ((c, name, "unknown" in zone) for c in counts for name, zone in counts[c]["zones"].items()),
    )
    yield family(
        "line_crossings_total",
        "Tracks that have crossed a line.",
        "camera line direction",
        (
            (camera, name, direction, count["total"])
            for camera in counts
            for name, line in counts[camera]["lines"].items()
            for direction, count in line.items()
        ),
    )


def of_models(status: StatusSnapshot) -> Iterator[Metric]:
    models = status.models
    yield family(
        "model_state",
        "1 for the state that a model is in.",
        "model state",
        ((name, s, s is r.status.state) for name, r in models.items() for s in ModelState),
    )
    yield family(
        "placement_ready",
        "Whether a model is ready on a device where it should be.",
        "model device role",
        (
            (name, place.device, place.role, place.state is PlacementState.READY)
            for name, model in models.items()
            for place in model.status.placements
            # Or every box with a built-in GPU that nobody set up would look faulty.
            if (place.role, place.state) != (PlacementRole.AUTO, PlacementState.UNAVAILABLE)
        ),
    )
    yield family(
        "model_on_slower_device",
        "Whether a model runs on a slower device than it should.",
        "model",
        ((name, bool(model.status.slower_than)) for name, model in models.items()),
    )
    yield family(
        "model_measured_seconds",
        "The time of one inference, as `auto` has measured it.",
        "model device",
        ((n, d, ms / 1000) for n, m in models.items() for d, ms in m.status.measured_ms.items()),
    )
    for name, counter, meaning in (
        ("errors", "errors", "Inferences that the backend refused."),
        ("not_finite", "not_finite", "Inferences that put out NaN or infinity."),
        ("restarts", "restarts", "Workers that were lost and replaced."),
    ):
        rows = ((key, getattr(model, counter)) for key, model in models.items())
        yield family(f"model_{name}_total", meaning, "model", rows)
    yield family(
        "device_busy_seconds_total",
        "A model's time on a device. Its rate is the share of the device's time.",
        "model device",
        ((name, d, work.busy_seconds) for name, r in models.items() for d, work in r.work.items()),
    )
    yield family(
        "device_ready",
        "Whether a device that is present can be used.",
        "device kind",
        ((d.id, d.kind, d.state == READY) for d in status.devices),
    )


def of_delivery(status: StatusSnapshot) -> Iterator[Metric]:
    mqtt, outbox = status.counters["mqtt"], status.counters["outbox"]
    yield single("broker_connected", "Whether the broker is connected.", not status.broker_failure)
    yield single("broker_connections_total", "Connections made.", mqtt["connections"])
    yield single("broker_dropped_total", "Live messages dropped.", mqtt["dropped"])
    yield single("broker_refused_total", "Messages that the broker refused.", mqtt["refused"])
    yield single("twin", "Whether another agent uses this ID.", bool(mqtt["problem"]))
    yield single("outbox_messages", "Durable messages that wait.", outbox["waiting"])
    yield single("outbox_bytes", "Their size.", outbox["bytes"])
    yield single("outbox_failing", "Whether the outbox has a problem.", bool(outbox["problem"]))
    yield family(
        "outbox_dropped_total",
        "Durable messages that were lost.",
        "kind",
        outbox["dropped"].items(),
    )


def of_outputs(status: StatusSnapshot) -> Iterator[Metric]:
    outputs = status.counters.get("outputs", {})
    yield family(
        "output_failing",
        "Whether an output is down, or has lately dropped a message.",
        "output",
        ((name, bool(output["problem"])) for name, output in outputs.items()),
    )
    yield family(
        "output_dropped_total",
        "Messages that an output never got, or failed on.",
        "output kind",
        ((name, kind, n) for name in outputs for kind, n in outputs[name]["dropped"].items()),
    )


def of_history(status: StatusSnapshot) -> Iterator[Metric]:
    """With `history` off, these have no samples."""
    found = [status.counters["history"]] if "history" in status.counters else []
    held = ((kind, h[kind]) for h in found for kind in ("events", "snapshots", "clips"))
    yield family("history_stored", "What the history holds.", "kind", held)
    yield family("history_bytes", "Its size on the disk.", "", ((h["bytes"],) for h in found))
    failing = ((bool(h["problem"]),) for h in found)
    yield family("history_failing", "Whether the history has a problem.", "", failing)
    for name, meaning in (
        ("dropped", "What was not stored because the disk was too slow, or failed."),
        ("evicted", "What was deleted early, or not stored, for lack of room."),
    ):
        rows = (row for h in found for row in h[name].items())
        yield family(f"history_{name}_total", meaning, "kind", rows)


def of_control(status: StatusSnapshot) -> Iterator[Metric]:
    yield single("stalled", "Whether the agent is stuck, and needs a restart.", bool(status.stall))
    yield single("config_revision", "The revision that runs.", status.revision)
    yield single("config_on_trial", "Whether it may still be rolled back.", status.on_probation)
    rows = status.counters.get("requests", {}).items()
    yield family("requests_total", "Inferences and snapshots on demand.", "outcome", rows)
