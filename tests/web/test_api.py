"""The routes under /api of a real agent. Every answer is also checked against openapi.yaml."""

import http.client
import json
import random
import re
import signal
from collections import deque
from contextlib import ExitStack, closing
from datetime import datetime
from urllib.parse import parse_qsl, urlsplit

import pytest
import yaml
from jsonschema import Draft202012Validator

from falconet.config.load import load
from falconet.history import counts, database
from falconet.history.evidence import Evidence
from falconet.history.limits import Limits
from falconet.history.reader import HistoryReader, folder_of
from falconet.history.store import HistoryStore
from falconet.history.tables import NewEvent
from falconet.payloads import timestamp
from falconet.web import api
from rig import ROOT, eventually
from rig.agents import RunningAgent, falconet, write_config
from rig.web_clients import HttpClient

OPENAPI = yaml.safe_load((ROOT / "config/schemas/openapi.yaml").read_text())
TOKEN, METRICS_TOKEN = "t" * 16, "m" * 16
CLIP = random.Random(1).randbytes(8 << 20)  # more than a socket's buffers hold
TIMES = ["2026-10-24T21:59:59.999Z", "2026-10-25T00:30:00.000Z", "2026-10-25T01:30:00.000Z"]
IDS = WHOLE, WITHHELD, VANISHING = [f"{number:032x}" for number in range(3)]
ROUTES = [path.format(id=WHOLE) for path in OPENAPI["paths"]]
CLIP_PATH = f"/api/events/{WHOLE}/clip.mp4"


def resolved(item):
    _, _, section, name = item["$ref"].split("/") if "$ref" in item else [None] * 4
    return OPENAPI["components"][section][name] if name else item


def operation_of(path):
    general = re.sub(r"(?<=/events/)[^/]+", "{id}", urlsplit(path).path)
    return OPENAPI["paths"][general]["get"]


def keys_of(path):
    return {
        p["name"] for p in map(resolved, operation_of(path)["parameters"]) if p["in"] == "query"
    }


def stored_history(config):
    """Three crossings around the night on which Berlin's clocks go back."""
    crossing = {
        "type": "crossed",
        "camera": "door",
        "line": "007",
        "label": "person",
        "direction": "in",
    }
    items = [NewEvent.of(crossing | {"id": i, "time": t}) for i, t in zip(IDS, TIMES, strict=True)]
    items += [
        Evidence("door", "snapshot", {WHOLE: None}, b"\xff\xd8\xff\xd9"),
        Evidence("door", "clip", {WHOLE: 1.5}, CLIP),
        Evidence("door", "snapshot", {WITHHELD: None}, None, "the model is down"),
        Evidence("door", "clip", {VANISHING: 0.0}, CLIP),
        Evidence("door", "snapshot", {VANISHING: None}, b"\xff\xd8\xff\xd9"),
    ]
    with closing(HistoryStore(folder_of(config), Limits(14, 1 << 30), 0)) as store:
        store.write(deque(items))
    return HistoryReader(folder_of(config))


class Client:
    def __init__(self, agent, reader):
        self.agent, self.reader, self.port = agent, reader, HttpClient.of(agent).port

    def begin(self, path, method="GET", token=TOKEN, **headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=90)
        login = {"Authorization": f"Bearer {token}"} if token else {}
        connection.request(method, path, headers=login | headers | {"Connection": "close"})
        return connection.getresponse()

    def ask(self, path, method="GET", **more):
        with self.begin(path, method, **more) as response:
            response.body = response.read()
        described = resolved(operation_of(path)["responses"][str(response.status)])
        content = described["content"][response.headers.get_content_type()]
        if method == "GET" and response.headers.get_content_type() == "application/json":
            response.json = json.loads(response.body)
            schema = content["schema"] | {"components": OPENAPI["components"]}
            Draft202012Validator(schema).validate(response.json)
        if response.status == 200:
            assert {key.lower() for key, _ in parse_qsl(urlsplit(path).query)} <= keys_of(path)
        return response

    def error(self, path, status, **more):
        response = self.ask(path, **more)
        assert response.status == status
        return response.json["error"]


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("api")
    http = {"listen": "127.0.0.1:0", "token": TOKEN, "metrics_token": METRICS_TOKEN}
    agent = {"state_dir": folder, "timezone": "Europe/Berlin"}
    config = write_config(folder, {}, {}, agent=agent, http=http, history={"days": 3660})
    reader = stored_history(load(config))
    agent = RunningAgent(config)
    try:
        yield Client(agent, reader)
    finally:
        agent.stop()


@pytest.mark.parametrize("path", ROUTES)
def test_a_route_has_the_rules_of_the_page(client, path):
    whole, head = client.ask(path), client.ask(path, "HEAD")
    assert (whole.status, head.status) == (200, 200)
    assert int(head.headers["Content-Length"]) == len(whole.body)
    assert whole.headers["Cache-Control"] == "no-store"
    for token in None, "wrong", METRICS_TOKEN:
        assert "http.token" in client.error(path, 401, token=token)
    assert "http.hosts" in client.error(path, 403, Host="other.example")
    assert "another site" in client.error(path, 403, Origin="http://other.example")
    assert "unknown query key 'token'" in client.error(f"{path}?token=x", 400)


def test_the_file_has_every_query_key():
    assert keys_of("/api/events") == set(api._EVENT_KEYS)
    assert keys_of("/api/counts") == set(api._COUNT_KEYS)


def test_events_are_paged_and_filtered(client):
    def ids(query):
        return [event["id"] for event in client.ask(f"/api/events?{query}").json["events"]]

    cursor = client.ask("/api/events?limit=2").json["next"]
    assert ids(f"limit=2&cursor={cursor}") == [WHOLE]
    assert ids("since=2026-10-25&Camera=DOOR&zone=&type=crossed") == [VANISHING, WITHHELD]
    assert ids("since=2026-10-25T02:00+01:00") == [VANISHING]  # the plus is not escaped
    assert ids("line=gate") == []
    evidence = client.ask(f"/api/events/{WHOLE}").json["evidence"]
    assert evidence == {"snapshot": {"bytes": 4}, "clip": {"bytes": len(CLIP), "offset": 1.5}}


def test_counts_are_the_same_from_the_route_and_the_command(client):
    def command(*flags):
        return falconet("counts", "-c", client.agent.config, "--until", "2026-11-01", *flags).stdout

    answer = client.ask("/api/counts?until=2026-11-01").json
    assert (answer["timezone"], answer["by"]) == ("Europe/Berlin", "hour")
    assert [row["start"][8:] for row in answer["counts"]] == [
        "24T23:00:00+02:00", "25T02:00:00+02:00", "25T02:00:00+01:00",
    ]  # fmt: skip
    sheet = client.ask("/api/counts?by=Day&format=CSV&since=2026-10-25&line=007").body.decode()
    assert sheet.splitlines()[1:] == [
        '2026-10-25 00:00:00,2026-10-24 22:00:00,"door","line","\'007","person",2,0,0'
    ]
    printed = command("--by", "day", "--since", "2026-10-25", "--line", "007", "--csv")
    assert printed.splitlines() == sheet.splitlines()
    assert command().splitlines()[3].split() == ["2026-10-25", "02:00", "+01:00", "door", "line", "007", "person", "1", "0"]  # fmt: skip


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("events?camra=a", "did you mean 'camera'"),
        ("events?zone=a&ZONE=", "zone: is given more than once"),
        ("events?limit=0", "from 1 to 1000"),
        ("events?limit=-1", "from 1 to 1000"),
        ("events?limit=" + "9" * 5000, "from 1 to 1000"),
        ("events?cursor=x", "cursor:"),
        ("events?type=cross", "did you mean 'crossed'"),
        ("counts?by=week", "hour, day"),
        ("counts?format=xls", "json, csv"),
        ("counts?until=0001-01-01", "until: '0001-01-01' is not a time"),
        ("counts?since=2026-02-02&until=2026-01-01", "later than until"),
        ("counts?label=" + "a" * 257, "at most 256"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_query_gets_its_cause(client, query, words):
    assert words in client.error(f"/api/{query}", 400)


@pytest.mark.parametrize(
    ("header", "status", "part"),
    [
        ("bytes=0-0", 206, slice(1)),
        ("bytes=100000-400000", 206, slice(100_000, 400_001)),
        ("bytes=-5", 206, slice(-5, None)),
        ("bytes=8000000-" + "9" * 30, 206, slice(8_000_000, None)),
        ("bytes=5-1", 200, slice(None)),
        ("bytes=0-1,5-6", 200, slice(None)),
    ],
)
def test_a_range_of_a_clip(client, header, status, part):
    response, places = client.ask(CLIP_PATH, Range=header), range(len(CLIP))[part]
    assert (response.status, response.body == CLIP[part]) == (status, True)
    expected = f"bytes {places[0]}-{places[-1]}/{len(CLIP)}" if status == 206 else None
    assert response.headers["Content-Range"] == expected


def test_what_is_missing_says_why(client):
    response = client.ask(CLIP_PATH, Range=f"bytes={len(CLIP)}-")
    assert (response.status, response.headers["Content-Range"]) == (416, f"bytes */{len(CLIP)}")
    assert "the model is down" in client.error(f"/api/events/{WITHHELD}/snapshot.jpg", 404)
    assert client.error(f"/api/events/{WITHHELD}/clip.mp4", 404) == "this event has no clip"
    for unknown in "f" * 32, "..%2Fhistory.sqlite":
        assert "no event" in client.error(f"/api/events/{unknown}/clip.mp4", 404)
    for path, method, status in ("/api/other", "GET", 404), ("/api/events", "DELETE", 405):
        with client.begin(path, method) as response:
            assert (response.status, list(json.load(response))) == (status, ["error"])


def test_a_download_outlasts_the_deletion_of_its_file(client):
    path = f"/api/events/{VANISHING}/clip.mp4"
    with client.begin(path) as response:
        client.reader.file(VANISHING, "clip").unlink()
        assert "was deleted" in client.error(path, 404)
        assert response.read() == CLIP


def test_a_file_that_was_cut_short_is_not_served(client):
    client.reader.file(VANISHING, "snapshot").write_bytes(b"\xff")
    assert "damaged" in client.error(f"/api/events/{VANISHING}/snapshot.jpg", 503)


def test_clients_that_do_not_read_hold_up_nobody_and_leave_no_open_file(client):
    with ExitStack() as stack:
        for _ in range(3 * api.THREADS):
            stack.enter_context(client.begin(CLIP_PATH))
        assert client.ask("/api/events").status == client.ask(CLIP_PATH).status == 200
    eventually(lambda: not [f for f in client.agent.process.open_files() if f.path.endswith("mp4")])


@pytest.mark.long
def test_a_large_answer_is_refused_and_stalled_clients_hold_up_only_large_answers(client):
    visit = {"type": "entered", "camera": "park", "label": "car" * 80}
    start = int(datetime.fromisoformat("2026-11-02T00:00Z").timestamp())
    visits = (
        visit | {"zone": f"bay {bay}", "time": timestamp(start + 3600 * hour)}
        for bay in range(256)
        for hour in range(240)
    )
    file = client.reader.folder / database.FILE_NAME
    with closing(database.connect(file, "rw")) as db, database.transaction(db):
        counts.add(db, visits)
    assert "over 16 MiB" in client.error("/api/counts", 400)
    large = "/api/counts?until=2026-11-09"
    with ExitStack() as stack:
        assert [stack.enter_context(client.begin(large)).status for _ in range(3)] == [200] * 3
        assert client.ask("/api/events").status == 200
        assert "other large answers" in client.error(large, 503)
        client.agent.logged("cut short")
        assert client.ask(large, "HEAD").status == 200
    with closing(database.connect(file, "rw")) as db:  # other tests share this agent
        db.execute("DELETE FROM counts WHERE camera = 'park'")


def test_with_no_viewers_allowed_every_route_is_off(client):
    def allow(viewers, status):
        client.agent.edit(lambda config: config["http"].update(max_viewers=viewers))
        client.agent.process.send_signal(signal.SIGHUP)
        eventually(lambda: {client.ask(path, "HEAD").status for path in ROUTES} == {status})

    allow(0, 404)
    assert "max_viewers" in client.error("/api/counts", 404)
    allow(1, 200)


def test_an_agent_without_history_says_so(start):
    web = HttpClient.of(start(http="127.0.0.1:0"))
    response = web.get("/api/events")
    assert (response.status, "history: true" in json.loads(response.text)["error"]) == (404, True)
