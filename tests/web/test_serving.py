"""What a running agent serves: pictures, metrics and health."""

import json
import re
import socket
import subprocess
from contextlib import ExitStack
from shutil import which
from urllib.parse import urlencode
from urllib.request import urlopen

import numpy as np
import pytest
import yaml
from websockets.exceptions import InvalidStatus

from falconet.web.listener import MAX_CONNECTIONS
from falconet.web.preview_hub import NO_VIEWER
from rig import ROOT, eventually, graphs, media, need
from rig.servers import HOST, Program, free_port, listening

MONITORING = ROOT / "config/monitoring"
DASHBOARD = json.loads((MONITORING / "grafana.json").read_text())
TARGETS = [target for panel in DASHBOARD["panels"] for target in panel["targets"]]
ALERTS = yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"][0]["rules"]


def marks(frame, kind):
    return [mark for mark in frame["marks"] if mark["kind"] == kind]


def test_a_box_is_shown_on_its_own_frame(web, visit):
    visitor = visit(web)
    visitor.watch("walk", "blobs")
    frames = visitor.next("frame", 12)
    for frame in frames:
        bright = np.flatnonzero(frame["picture"][72, :, 0] > 120)
        (box,) = marks(frame, "outline")
        # The next frame's square is 8 away.
        assert 128 * box["points"][0][0] == pytest.approx(bright[0], abs=3)
        assert frame["shapes"]["zones"]["right"][0] == [0.5, 0]
        assert "right" in frame["occupancy"]["zones"]
    assert any(marks(frame, "path") for frame in frames)
    numbers = [frame["frame"] for frame in frames]
    assert numbers == sorted(set(numbers))


def test_a_class_is_shown_on_its_own_frame(web, visit):
    visitor = visit(web)
    visitor.watch("flicker", "colours")
    for frame in visitor.next("frame", 10):
        (caption,) = marks(frame, "caption")
        assert caption["lines"][0][0].startswith(graphs.COLOURS[frame["picture"][0, 0].argmax()])


def test_a_camera_shows_upright_without_a_model_or_with_one_that_is_down(web, visit):
    visitor = visit(web)
    visitor.watch("turned")
    picture = visitor.next("frame")[0]["picture"]
    assert np.abs(picture - np.rot90(media.quadrants()).astype(int)).mean() < 8
    visitor.watch("flicker", "absent")
    (frame,) = visitor.next("frame", that=lambda frame: frame["camera"] == "flicker")
    assert (frame["model"], frame["marks"]) == (None, [])


def test_a_still_camera_is_awake_while_it_is_watched(web, visit):
    eventually(lambda: web.metric("camera_gated_frames_total", camera="parked"))
    visitor = visit(web)
    visitor.watch("parked", "colours")
    visitor.next("frame", 3)
    gated = web.metric("camera_gated_frames_total", camera="parked")
    visitor.next("frame", 5)
    assert web.metric("camera_gated_frames_total", camera="parked") == gated
    visitor.stop()
    eventually(lambda: web.metric("camera_gated_frames_total", camera="parked") > gated)


def test_a_slow_viewer_misses_frames_and_holds_nobody_up(web, visit):
    slow, quick = visit(web), visit(web)
    for visitor in (slow, quick):
        visitor.watch("flicker", "colours")
    slow.next("frame", confirm=False)
    latest = quick.next("frame", 20)[-1]["frame"]
    slow.next("news", 2)
    assert len(slow.received["frame"]) == 1
    slow.send("shown", camera="flicker")
    assert slow.next("frame")[0]["frame"] >= latest


def test_pictures_are_made_only_while_somebody_looks(web, visit):
    visitor = visit(web)
    (event, *_) = visitor.next("event", that=lambda e: "bytes" in e["evidence"].get("snapshot", ()))
    visitor.send("snapshot", id=event["id"])
    assert visitor.next("snapshot")[0]["picture"][72, :, 0].max() > 120
    visitor.watch("walk", "blobs")
    visitor.next("frame")
    visitor.stop()

    def let_frames_pass(count):
        start = web.metric("results_total", camera="walk", model="blobs")
        eventually(
            lambda: web.metric("results_total", camera="walk", model="blobs") > start + count
        )

    let_frames_pass(15)
    made = web.metric("page_pictures_total")
    let_frames_pass(30)
    assert (web.metric("page_pictures_total"), web.metric("page_viewers")) == (made, 0)

    later = visit(web)
    (first, _) = later.next("news", 2)
    assert first["stats"]
    evidence = {listed["id"]: listed["evidence"] for listed in first["events"]}
    assert evidence[event["id"]] == event["evidence"]
    assert {"snapshot": {"problem": NO_VIEWER}} in evidence.values()
    for event_id in (event["id"], "unknown"):
        later.send("snapshot", id=event_id)
    assert [reply["picture"] is None for reply in later.next("snapshot", 2)] == [False, True]
    assert "admin:***@" in later.everything
    assert "Hunter2" not in later.everything


def test_viewers_and_connections_are_limited(web, visit):
    eventually(lambda: not web.metric("page_viewers"))
    for visitor in (visit(web), visit(web)):
        visitor.next("news")
    assert visit(web).close_code() == 4429
    with ExitStack() as stack:
        for _ in range(MAX_CONNECTIONS + 1):
            last = stack.enter_context(socket.create_connection((HOST, web.port), 30))
            last.sendall(b"HEAD /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
            try:
                if not last.recv(1000):
                    break
            except ConnectionResetError:
                break
        else:
            pytest.fail("every connection was taken")


@pytest.mark.parametrize(
    "text",
    [
        "{",
        '{"type": "watch", "views": {"walk": {"size": 100000}}}',
        '{"type": "draw", "camera": "walk", "edits": [{"kind": "url", "name": "a"}]}',
        '{"type": "draw", "camera": "walk", "edits": [{"kind": "zones", "old": "a"}]}',
    ],
)
def test_a_malformed_message_closes_the_socket(web, visit, text):
    eventually(lambda: not web.metric("page_viewers"))
    visitor = visit(web)
    visitor.socket.send(text)
    assert visitor.close_code() == 4400


def test_the_page_cannot_draw_unless_the_file_allows_it(web, visit):
    answer = visit(web).draw("walk", zones={"right": None})
    assert (answer["status"], answer["revision"]) == ("rejected", 0)
    assert "remote changes are off" in answer["error"]


def test_other_sites_are_refused(web, visit):
    for path in ("/", "/metrics", "/healthz", "/live"):
        assert web.get(path, Host="other.example").status == 403
        assert web.get(path, Origin="http://other.example").status == 403
    with pytest.raises(InvalidStatus, match="403"):
        visit(web, origin="http://other.example")
    for path, status in (("/", 200), ("/page.js", 200), ("/../server.py", 404), ("/live", 400)):
        response = web.get(path)
        assert response.status == status
        assert "default-src 'none'" in response.headers["Content-Security-Policy"]
    with socket.create_connection((HOST, web.port), 30) as bare:
        bare.sendall(b"GET / HTTP/1.1\r\nAuthorization Bearer Hunter3\r\n\r\n")
        assert b" 400 " in bare.recv(100)
    assert "Hunter3" not in web.agent.log


def test_health_names_each_problem(web):
    response = web.get("/healthz")
    told = json.loads(response.text)
    assert (response.status, told["status"]) == (200, "degraded")
    assert [problem.split()[:2] for problem in told["problems"]] == [["model", "absent"]]
    assert web.get("/healthz?strict").status == 503


def test_the_metrics_agree_with_each_other(web):
    eventually(lambda: web.metric("results_total", camera="walk", model="blobs") > 5)
    samples = web.samples()

    def value(name, **labels):
        (one,) = [s for s in samples if s.name == f"falconet_{name}" and s.labels == labels]
        return one.value

    lane = {"camera": "walk", "model": "blobs"}
    results = value("results_total", **lane)
    assert value("latency_seconds_count", **lane) == pytest.approx(results, abs=5)
    stages = [
        value("stage_seconds_sum", model="blobs", device="cpu", stage=s)
        for s in ("prepare", "infer", "read")
    ]
    assert min(*stages, value("decode_seconds_sum", camera="walk")) > 0
    assert sum(stages) < value("latency_seconds_sum", **lane)
    assert value("camera_state", camera="off", state="disabled") == 1
    assert value("model_state", model="absent", state="ready") == 0
    assert web.get("/metrics", Accept="application/openmetrics-text").text.endswith("# EOF\n")


def test_every_series_that_is_queried_or_documented_exists(web):
    eventually(lambda: web.metric("latency_seconds_count"))
    samples = web.samples()
    queries = [(t["expr"], t.get("legendFormat", "")) for t in TARGETS]
    queries += [(alert["expr"], alert["annotations"]["summary"]) for alert in ALERTS[1:]]
    for query, legend in queries:
        names = re.findall(r"\b(?:falconet|process)_\w+", query)
        assert names
        assert set(names) <= {sample.name for sample in samples}, query
        labels = {label for s in samples if s.name in names for label in s.labels}
        groups = " ".join(re.findall(r"(?:by|without) \((.*?)\)", query))
        used = re.findall(r'(\w+)[=!]~?=?"', query) + re.findall(r"\w+", groups)
        used += re.findall(r"(\w+) ?}}", legend)
        assert set(used) <= labels | {"instance"}, query
    served = set(re.findall(r"# TYPE falconet_(\w+)", web.get("/metrics").text))
    rows = re.findall(
        r"(?m)^\| (`.*?) \|",
        (ROOT / "docs/metrics.md")
        .read_text()
        .partition("## Metrics")[2]
        .partition("## `/healthz`")[0],
    )
    assert set(re.findall(r"`(\w+)`", " ".join(rows))) == served


@pytest.mark.long
def test_prometheus_accepts_the_metrics_alerts_and_dashboard(web, own, tmp_path):
    need(which("promtool") and which("prometheus"), "apt install prometheus")
    subprocess.run(
        ["promtool", "check", "metrics"], input=web.get("/metrics").text.encode(), check=True
    )
    job = {"job_name": "falconet", "static_configs": [{"targets": [f"{HOST}:{web.port}"]}]}
    every = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    settings = {
        "global": every,
        "scrape_configs": [job],
        "rule_files": [str(MONITORING / "alerts.yml")],
    }
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(settings))
    port = free_port()
    flags = [
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address={HOST}:{port}",
    ]
    own(Program(["prometheus", *flags], tmp_path / "prometheus.log"))
    eventually(
        lambda: listening(port) and "ready to receive" in (tmp_path / "prometheus.log").read_text()
    )

    def ask(query):
        with urlopen(f"http://{HOST}:{port}/api/v1/query?{urlencode({'query': query})}") as reply:
            return [row for row in json.load(reply)["data"]["result"] if row["value"][1] != "NaN"]

    for target in TARGETS:
        query = target["expr"].replace("$instance", ".+").replace("$__rate_interval", "1m")
        eventually(lambda query=query: ask(query), 60)
    (alert,) = eventually(lambda: ask("ALERTS"))
    assert (alert["metric"]["alertname"], alert["metric"]["model"]) == (
        "FalconetModelDown",
        "absent",
    )
