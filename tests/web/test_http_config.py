"""The `http` section, and the decisions that follow from it, without a server."""

from types import SimpleNamespace

import pytest

from falconet.errors import ConfigError
from falconet.history.evidence import Evidence
from falconet.pipeline.trails import Trails
from falconet.serving.placement import PlacementRole, PlacementState
from falconet.serving.status import PlacementStatus
from falconet.supervisor.updates import plans
from falconet.supervisor.updates.desired import LocalConfig
from falconet.supervisor.updates.request import ConfigMessage
from falconet.supervisor.updates.revisions import RevisionHistory
from falconet.web import access, collectors
from falconet.web.recent_events import RecentEvents

TOKEN = "0123456789abcdef"
KEY = "A" * 43 + "="
ZONE = {"cameras": {"cam": {"zones": {"door": {"points": [[0, 0], [1, 0], [1, 1]]}}}}}


@pytest.fixture
def read(tmp_path):
    def read(text, camera="{url: a.mp4}"):
        (tmp_path / "c.yaml").write_text(f"cameras: {{cam: {camera}}}\n{text}\n")
        return LocalConfig.read(tmp_path / "c.yaml")

    return read


def started(local, history=None):
    history = (history or RevisionHistory()).after_start(
        local.desired.stored, local.config.remote.enabled
    )
    return plans.for_current_revision(local, history)


@pytest.mark.parametrize(
    "text", ["", "false", "off", "none", "{}", "No", "{listen: off}", "{listen: }"]
)
def test_it_is_off(read, text):
    assert read(f"http: {text}").config.http.listen is None


@pytest.mark.parametrize(
    ("text", "endpoint"),
    [
        ("true", "127.0.0.1:8080"),
        ("9000", "127.0.0.1:9000"),
        ("{listen: localhost:9000}", "127.0.0.1:9000"),
        ("{listen: '[::1]:9000'}", "[::1]:9000"),
        (f"{{listen: 0.0.0.0, token: {TOKEN}}}", "0.0.0.0:8080"),
    ],
)
def test_the_ways_to_write_an_address(read, text, endpoint):
    assert str(read(f"http: {text}").config.http.listen) == endpoint


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("0.0.0.0:8080", "other machines can reach 0.0.0.0:8080, so it needs a token"),
        ("{listen: '[::]:8080'}", "needs a token"),
        ("{listen: 8080, hosts: gate.example}", "need http.token"),
        (f"{{listen: 8080, metrics_token: {TOKEN}}}", "need http.token"),
        ("{listen: ':8080'}", "must be an IP address and a port"),
        ("{listen: gate.example:80}", "must be an IP address and a port"),
        ("{listen: 70000}", "at most 65535"),
        ("{listen: 8080, token: Hunter2}", "16 to 512"),
        ("{listen: 8080, token: ''}", "16 to 512"),
        ("{hosts: 'https://gate.example'}", "bare host name"),
        ("{tls: {kee: a}}", "did you mean 'key'"),
    ],
)
def test_a_mistake_is_named(read, text, fault):
    with pytest.raises(ConfigError, match=fault) as caught:
        read(f"http: {text}")
    assert "Hunter2" not in str(caught.value)


@pytest.mark.parametrize("change", [{"edit": True}, {"listen": "9000"}, {"token": TOKEN}, None])
def test_a_message_can_neither_change_it_nor_try_a_token(read, change):
    now = started(read(f"remote: true\nhttp: {{listen: 8080, token: {TOKEN}}}"))
    with pytest.raises(ConfigError, match="a message may change only"):
        plans.for_request("patch", ConfigMessage(id=1, config={"http": change}), now)


def test_rules_for_another_address_wait_for_the_restart(read):
    old = read(f"http: {{listen: 0.0.0.0:8080, token: {TOKEN}}}")
    moved = read("http: {listen: 127.0.0.1:8080}")
    assert old.needs_restart(moved) == ["http"]
    assert old.with_live_keys_of(moved).config.http == old.config.http


@pytest.mark.parametrize(
    ("remote", "edit", "rejection_reason"),
    [
        ("false", "", "remote changes are off"),
        ("true", "", None),
        (f"{{enabled: true, public_keys: ['{KEY}']}}", "", "only signed"),
        (f"{{enabled: true, public_keys: ['{KEY}']}}", "true", None),
        ("false", "true", None),
        ("true", "false", "http.edit is off"),
    ],
)
def test_who_may_draw(read, remote, edit, rejection_reason):
    config = read(f"remote: {remote}\nhttp: {{edit: {edit}}}").config
    said = config.http.edit_rejection_reason(config.remote)
    assert rejection_reason in said if rejection_reason else said is None


@pytest.mark.parametrize(
    ("drawn_under", "restarted_under", "camera"),
    [
        ("http: {edit: true}", "http: {edit: true}", "{url: a.mp4}"),
        ("http: {edit: true}", "http: {edit: false}", "{url: a.mp4}"),
        ("http: {edit: true}", "http: {edit: true}", "{url: b.mp4}"),
        ("remote: true", "remote: true", "{url: a.mp4}"),
        ("remote: true", "remote: false", "{url: a.mp4}"),
    ],
)
def test_a_drawing_lasts(read, drawn_under, restarted_under, camera):
    drawn = plans.for_request(
        "web_patch", ConfigMessage(id=1, config=ZONE), started(read(drawn_under))
    )
    later = started(read(restarted_under, camera), drawn.history)
    assert list(later.desired.config.cameras["cam"].zones) == ["door"]


def test_a_drawing_does_not_preserve_what_a_message_has_set(read):
    now = started(read("remote: true\nhttp: {edit: true}"))
    now = plans.for_request(
        "patch", ConfigMessage(id=1, config={"cameras": {"cam": {"fps": 1}}}), now
    )
    now = plans.for_request("web_patch", ConfigMessage(id=2, config=ZONE), now)
    assert (
        started(read("http: {edit: true}"), now.history).desired.config.cameras["cam"].fps is None
    )


@pytest.mark.parametrize(
    ("host", "origin", "without_token", "with_token"),
    [
        ("127.0.0.1:8080", None, True, True),
        ("LOCALHOST:9999", "http://localhost:9999", True, True),
        ("[::1]:8080", "http://[::1]:8080", True, True),
        ("192.0.2.7:8080", "http://192.0.2.7:8080", False, True),
        ("gate-1.local.:8080", None, False, True),
        ("gate.example", "https://gate.example", False, True),
        ("other.example:8080", "http://other.example:8080", False, False),
        ("localhost.other.example", None, False, False),
        ("127.0.0.1@other.example", None, False, False),
        ("", None, False, False),
        ("127.0.0.1:8080", "http://127.0.0.1:3000", False, False),
        ("127.0.0.1:8080", "null", False, False),
    ],
)
def test_host_and_origin(read, host, origin, without_token, with_token):
    headers = {"Host": host} | ({"Origin": origin} if origin else {})
    sections = "http: 8080", f"http: {{listen: 8080, token: {TOKEN}, hosts: Gate.Example}}"
    passes = [
        not access.rejection_reason(headers, read(text).config.http, "Gate-1") for text in sections
    ]
    assert passes == [without_token, with_token]


@pytest.mark.parametrize("host", ["gate-1", "gate-1.local", "gate-1.site.example"])
def test_a_box_with_a_domain_also_accepts_its_short_name(read, host):
    rules = read(f"http: {{listen: 8080, token: {TOKEN}}}").config.http
    assert not access.rejection_reason({"Host": host}, rules, "gate-1.site.example")


def test_an_old_event_gets_no_picture_from_a_camera_that_counts_from_zero_again():
    recent = RecentEvents()
    for time in (100, 200):
        recent.add_event({"camera": "cam", "model": "m", "frame": 7, "id": str(time)}, time)
    recent.add_evidence(Evidence("cam", "snapshot", {"200": None}, b"jpeg"))
    assert [recent.picture_of(name) for name in ("100", "200")] == [None, b"jpeg"]


def test_a_device_that_auto_cannot_use_is_not_a_problem():
    placements = [
        PlacementStatus("npu", PlacementRole.AUTO, PlacementState.QUARANTINED, "it hangs"),
        PlacementStatus("gpu", PlacementRole.AUTO, PlacementState.UNAVAILABLE, "no driver"),
        PlacementStatus("cpu", PlacementRole.AUTO, PlacementState.READY, None),
        PlacementStatus("myriad", PlacementRole.FALLBACK, PlacementState.UNAVAILABLE, "no driver"),
    ]
    model = SimpleNamespace(status=SimpleNamespace(state=None, placements=placements))
    families = collectors.of_models(SimpleNamespace(models={"m": model}))
    ready = next(family for family in families if family.name == "falconet_placement_ready")
    assert {s.labels["device"]: s.value for s in ready.samples} == {"npu": 0, "cpu": 1, "myriad": 0}


def test_a_trail_ends_under_its_box_and_stays_short():
    trails = Trails()
    for n in range(1000):
        found = trails.follow(
            [{"track_id": 7, "box": [n, 0, n + 10, 50]}, {"track_id": None}], n / 100
        )
    assert list(found) == [7]
    assert found[7][-1] == (1004, 50)
    assert 20 < len(found[7]) < 35
    assert trails.follow([{"track_id": 7, "box": [0, 0, 1, 1]}], 20) == {}
