"""A user's rule: what it sees, what it may emit, and what happens when it is wrong."""

import json
import textwrap
from datetime import UTC, datetime

import pytest
from jsonschema import Draft202012Validator
from structlog.testing import capture_logs

from falconet import deadlines
from falconet.analytics.events import SceneInput
from falconet.analytics.rules.user import ALERT_BURST, ALERTS_PER_SECOND
from falconet.cli.watch import format_message
from falconet.errors import ConfigError
from rig import ROOT
from rig.scenes import HEIGHT, MIDDLE, WIDTH, SceneSimulator, camera_with, detection_at

EVENT = Draft202012Validator(json.loads((ROOT / "config/schemas/event.json").read_text()))
ZONES = {"door": {"points": MIDDLE}}
HEAD = "from falconet.rules import Alert, Rule\nclass Mine(Rule):\n"


@pytest.fixture
def rule(tmp_path):
    """From a class body, which begins on line 3, to a config entry."""

    def write(body, name="mine.py", **options):
        (tmp_path / name).write_text(HEAD + textwrap.indent(textwrap.dedent(body).strip(), "    "))
        return {"python": str(tmp_path / name), "options": options}

    return write


def of_type(camera, kind):
    for event in camera.events:
        EVENT.validate(json.loads(json.dumps(event, allow_nan=False)) | {"seq": 0})
    return [event for event in camera.events if event["type"] == kind]


def test_it_sees_tracks_answers_zones_and_time(rule):
    entry = rule("""
        def update(self, scene):
            for track, since in scene.zones["door"]:
                track.answers["paint"].clear()  # a copy
                seen = [since, scene.now, scene.time, track.position, track.answers]
                yield Alert("in", track=track, zone="door", data={"seen": seen})
        def track_ended(self, track, scene, reason):
            return [Alert(reason, track=track)]
    """)
    camera = SceneSimulator(zones=ZONES, rules={"r": entry})
    camera.play(0.3, lambda _: [detection_at(500)])
    answers, time = {"paint": {"text": "red"}}, "2026-01-01T10:00:00.000Z"
    (found,) = camera.scene.track(SceneInput("m", 0.4, time, 3, WIDTH, HEIGHT, [detection_at(500)]))
    camera.events += camera.scene.apply_rules("m", [found | {"answers": answers}]).events
    camera.play(0.1)
    camera.events += camera.scene.close("stopped").events

    (entered,), (first, *_, last) = of_type(camera, "entered"), of_type(camera, "alert")
    wall = datetime(2026, 1, 1, 10, tzinfo=UTC).isoformat()
    assert first["data"]["seen"] == [0, 0.4, wall, [0.5, 0.8], {"paint": {"text": "red"}}]
    assert (first["rule"], first["track_id"], first["zone"]) == ("r", 1, "door")
    assert entered["answers"] == last["answers"] == {"paint": {"text": "red"}}
    assert last["message"] == "stopped"
    assert format_message("events/yard", last).endswith("alert r: stopped, person #1")


@pytest.mark.parametrize("copied", ["copy.deepcopy(scene)", "pickle.loads(pickle.dumps(scene))"])
def test_a_copy_of_the_scene_keeps_its_visits(rule, copied):
    entry = rule(f"""
        def update(self, scene):
            import copy, pickle
            if scene.zones["door"]:
                self.kept = {copied}
        def track_ended(self, track, scene, reason):
            ids = [[visit.track.id for visit in each.zones["door"]] for each in (self.kept, scene)]
            yield Alert(data={{"ids": ids}})
    """)
    camera = SceneSimulator(zones=ZONES, rules={"r": entry})
    camera.play(1, lambda _: [detection_at(500)])
    camera.events += camera.scene.close("stopped").events
    assert [alert["data"]["ids"] for alert in of_type(camera, "alert")] == [[[1], []]]


def test_it_gets_no_track_without_an_id(rule):
    entry = rule("""
        def update(self, scene):
            yield Alert(data={"ids": [track.id for track in scene.tracks]})
        def track_ended(self, track, scene, reason):
            yield Alert(data={"ended": track.id})
    """)
    camera = SceneSimulator(rules={"r": entry})
    result = camera.show(detection_at(100), detection_at(500, score=0.2))
    assert [found["track_id"] for found in result.detections] == [1, None]
    camera.events += camera.scene.close("stopped").events
    assert [event["data"] for event in of_type(camera, "alert")] == [{"ids": [1]}, {"ended": 1}]
    assert format_message("events/yard", camera.events[0]).endswith('alert r: {"ids":[1]}')


@pytest.mark.parametrize(
    ("statement", "error"),
    [
        ("1 / 0", "mine.py, line 4: ZeroDivisionError: division by zero"),
        ("raise SystemExit(3)", "line 4: SystemExit: 3"),
        ("scene.zones['dor']", "line 4: KeyError: 'dor'"),
        ("scene.tracks.pop().id = 7", "line 4: FrozenInstanceError"),
        ("yield {'type': 'left', 'zone': 'door'}", "must yield Alert objects, not dict"),
        ("return 'text'", "must yield Alert objects, not str"),
        ("yield Alert(type='left')", "line 4: TypeError"),
        ("yield Alert('x' * 257)", "up to 256 characters"),
        ("yield Alert(zone='dor')", "did you mean 'door'?"),
        ("yield Alert(track=1)", "must be a track of the scene, not int"),
        ("yield Alert(data=[1])", "must be a dict, not list"),
        ("yield Alert(data={'a': {1}})", "must be JSON"),
        ("yield Alert(data={'a': 'x' * 4096})", "over the limit of 4096 bytes"),
    ],
)
def test_a_broken_rule_costs_only_its_own_events_and_says_so(rule, statement, error):
    good = rule("def update(self, scene):\n    return Alert(track=scene.tracks[0])", "good.py")
    bad = rule(f"def update(self, scene):\n    {statement}")
    cameras = [
        SceneSimulator(1, zones=ZONES, rules=rules)
        for rules in ({"good": good}, {"bad": bad, "good": good})
    ]
    with capture_logs() as logs:
        for camera in cameras:
            camera.play(62, lambda _: [detection_at(500)])
    without, with_it = cameras
    assert [event for event in with_it.events if event.get("rule") != "bad"] == without.events
    assert (len(of_type(without, "alert")), len(of_type(without, "entered"))) == (62, 1)
    reports = of_type(with_it, "rule_error")
    assert [report["failures"] for report in reports] == [1, 60]
    assert error in reports[0]["error"]
    assert error in format_message("events/yard", reports[0])
    assert [(log["camera"], log["rule"]) for log in logs] == [("yard", "bad")] * 2


def test_an_endless_flood_is_cut_to_the_limit(rule):
    entry = rule("def update(self, scene):\n    while True:\n        yield Alert()")
    camera = SceneSimulator(4, rules={"r": entry})
    camera.play(10.25)
    assert camera.event_types.count("alert") == ALERT_BURST + 10 * ALERTS_PER_SECOND
    assert "too many alerts" in of_type(camera, "rule_error")[0]["error"]


def test_its_code_runs_under_a_deadline(rule):
    entry = rule("""
        from falconet.deadlines import overdue
        at_import = [*overdue(float("inf")).values()]
        def update(self, scene):
            now = [*Mine.overdue(float("inf")).values()]
            yield Alert(data={"work": self.at_import + now})
    """)
    (alert,) = SceneSimulator(rules={"r": entry}).show().events
    assert alert["data"]["work"] == ["the rule r"] * 2
    assert not deadlines.overdue(float("inf"))


COUNTER = """
    def __init__(self, step=1):
        self.count, self.step = 0, step
    def update(self, scene):
        self.count += self.step
        yield Alert(str(self.count))
"""


def test_state_lasts_until_the_entry_changes_and_only_then_is_the_file_read(rule):
    entry = rule(COUNTER)
    camera = SceneSimulator(rules={"r": entry})
    camera.show()
    rule("this is half an edit")
    camera.configure(rules={"r": entry}, zones=ZONES, track={"lost_after": 5})
    camera.show()
    with pytest.raises(ConfigError, match="line 3: SyntaxError"):
        camera.scene.prepare(camera_with(rules={"r": entry | {"options": {"step": "5"}}}))
    camera.show()
    camera.configure(rules={"r": rule(COUNTER, step="5")})
    camera.show()
    assert [event["message"] for event in camera.events] == ["1", "2", "3", "5"]


def test_a_rule_that_changes_a_list_option_keeps_its_state(rule):
    entry = rule(
        """
        def __init__(self, names):
            self.names = names
        def update(self, scene):
            yield Alert(self.names.pop(0))
        """,
        names=["first", "second"],
    )
    camera = SceneSimulator(rules={"r": entry})
    camera.show()
    camera.configure(rules={"r": entry | {"options": {"names": ["first", "second"]}}})
    camera.show()
    assert [event["message"] for event in camera.events] == ["first", "second"]


def test_options_get_the_types_of_their_parameters(rule):
    body = """
        def __init__(self, a: float, b: list[int], c=True, d=2, e=None, f: str = "x"):
            self.got = [a, b, c, d, e, f]
        def update(self, scene):
            yield Alert(repr(self.got))
    """
    entry = rule(body, a="1", b=["2"], c="no", d="2.5", e="007", f=None)
    (alert,) = SceneSimulator(rules={"r": entry}).show().events
    assert alert["message"] == "[1.0, [2], False, 2.5, '007', 'x']"


UPDATE = "\ndef update(self, scene): pass"


@pytest.mark.parametrize(
    ("body", "options", "error"),
    [
        ("import no_such_module", {}, r": .*mine.py, line 3: ModuleNotFoundError"),
        ("def updte(self, scene): pass", {}, "needs a method `update`"),
        ("def update(self): pass", {}, r"must be `def update\(self, scene\)`"),
        ("async def update(self, scene): pass", {}, "must be `def update"),
        (UPDATE, {"x": "1"}, "options.x: unknown option"),
        (COUNTER, {"stepp": "1"}, "options.stepp: unknown option; did you mean 'step'"),
        (COUNTER, {"step": "many"}, "options.step: must be a number"),
        ("def __init__(self, zone): pass" + UPDATE, {}, "options.zone: is required"),
        ("def __init__(self, token): int(token)" + UPDATE, {"token": "Hunter2"}, r"3: .*'\*\*\*'"),
    ],
)
def test_a_rule_that_cannot_start_names_its_key_and_the_cause(rule, body, options, error):
    with pytest.raises(ConfigError, match=rf"^cameras\.yard\.rules\.r.*{error}"):
        SceneSimulator(rules={"r": rule(body, **options)})


@pytest.mark.parametrize(
    ("content", "error"),
    [
        (None, "cannot read .*: No such file"),
        (b"", "it has none"),
        (HEAD.encode() + b" pass\nclass Two(Rule): pass", "it has Mine, Two"),
        (b"#" * (2 << 20), "over the limit of 1 MiB"),
        ("x = 1".encode("utf-16"), "r.py.*(SyntaxError|ValueError)"),
    ],
    ids=["missing", "empty", "two", "large", "utf-16"],
)
def test_a_file_that_is_not_one_rule(tmp_path, content, error):
    if content is not None:
        (tmp_path / "r.py").write_bytes(content)
    with pytest.raises(ConfigError, match=error):
        SceneSimulator(rules={"r": {"python": str(tmp_path / "r.py")}})


def test_a_file_from_windows_with_a_dataclass_and_a_base_class(tmp_path):
    text = """\
        from __future__ import annotations
        from dataclasses import dataclass
        from falconet.rules import Alert, Rule
        class Base(Rule):
            def update(self, scene):
                yield Alert(f"{self.limit} größer")
        @dataclass
        class Mine(Base):
            limit: float
    """
    (file := tmp_path / "R 1.PY").write_text(textwrap.dedent(text), "utf-8-sig", newline="\r\n")
    camera = SceneSimulator(rules={"r": {"python": str(file), "options": {"limit": "2"}}})
    assert camera.show().events[0]["message"] == "2.0 größer"
    assert list(tmp_path.iterdir()) == [file]
