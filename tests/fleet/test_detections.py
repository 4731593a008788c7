"""What is detected: from an agent's results, through its history and `stats`, to a verdict."""

import itertools
import random

import pytest

from falconet.pipeline.detection_counter import MAX_LABELS, DetectionCounter, DetectionTotals
from falconet.supervisor.detection_history import DetectionHistories, longest_lull
from falconet.tools.fleet.detections import DetectionJudge, DetectionTally, Evidence, Verdict
from falconet.tools.fleet.reports import StatsReport

WATCH, INTERVAL, CHANGE = 30, 5, 600
YARD = ("yard", "m")


def steady(count=1, label="person"):
    return lambda _: {label: count}


def bursts(every):
    return lambda now: {"person": 4 * (now % every < 10)}


def until(end, scene):
    return lambda now: scene(now) if now < end else {}


NOTHING = steady(0)


class Agent:
    """A scene is a function of time, which gives the objects in view by label."""

    def __init__(self, scenes):
        self.scenes = scenes if isinstance(scenes, dict) else {YARD: scenes}
        self.now, self.revision = 0, 1
        self._histories, self._counters = DetectionHistories(), {}
        self.run(CHANGE)

    def change(self, scenes, revision=2):
        self.scenes, self.revision = (
            scenes if isinstance(scenes, dict) else {YARD: scenes},
            revision,
        )

    def run(self, seconds, tally=None):
        for _ in range(seconds // INTERVAL):
            for key, scene in self.scenes.items():
                found = [{"label": k} for k, count in scene(self.now).items() for _ in range(count)]
                counter = self._counters.setdefault(key, DetectionCounter())
                counter.add(self.now, self.revision, found)
            self.now += INTERVAL
            totals = {key: self._counters[key].totals() for key in self.scenes}
            reports, cameras = self._histories.update(self.now, self.revision, totals), {}
            for (camera, model), report in reports.items():
                cameras.setdefault(camera, {"models": {}})["models"][model] = {"detections": report}
            stats = {"uptime": self.now, "revision": self.revision, "cameras": cameras}
            self.stats = StatsReport.model_validate(stats)
            if tally:
                tally.add(self.stats)


def judged(before, after, changed=("models.m.source",), peers=(), judge=None):
    """The verdict, and the windows that it took."""
    agent, judge, others = Agent(before), judge or DetectionJudge(WATCH), list(map(Agent, peers))
    tally = DetectionTally(agent.stats, is_changed=True)
    tallies = [DetectionTally(other.stats, is_changed=False) for other in others]
    agent.change(after)
    for windows in itertools.count(1):
        for each, its_tally in zip([agent, *others], [tally, *tallies], strict=True):
            each.run(WATCH + INTERVAL, its_tally)
        if (verdict := judge.verdict(tally, tallies, changed, windows)).is_final:
            return verdict, windows
    raise AssertionError


@pytest.mark.parametrize(
    ("before", "after", "evidence", "windows"),
    [
        pytest.param(steady(), steady(), "usual", 1, id="the same"),
        pytest.param(steady(4), steady(2), "usual", 1, id="half"),
        pytest.param(steady(), steady(8), "usual", 1, id="some more"),
        pytest.param(steady(), NOTHING, "unusual", 2, id="nothing"),
        pytest.param(steady(), steady(1, "pedestrian"), "unusual", 2, id="another label"),
        pytest.param(steady(), steady(9), "unusual", 2, id="too many"),
        pytest.param(NOTHING, steady(6), "unusual", 2, id="too many at night"),
        pytest.param(NOTHING, NOTHING, "none", 1, id="a quiet night"),
        pytest.param(bursts(50), NOTHING, "unusual", 5, id="bursts end"),
        pytest.param(bursts(80), bursts(80), "usual", 2, id="bursts go on"),
        pytest.param(bursts(200), NOTHING, "none", 1, id="lulls too long to wait for"),
        pytest.param(until(CHANGE - 15, steady()), NOTHING, "none", 1, id="gone just before"),
        pytest.param(until(CHANGE - 70, steady()), NOTHING, "none", 1, id="gone before"),
        pytest.param(
            steady(), lambda now: {"person": 1 + 50 * (now < CHANGE + 25)}, "usual", 2, id="a crowd"
        ),
        pytest.param(
            lambda _: {"person": 5, "car": 1}, steady(5), "unusual", 2, id="one label of two"
        ),
    ],
)
def test_one_camera(before, after, evidence, windows):
    verdict, taken = judged(before, after)
    assert (verdict.evidence, taken) == (evidence, windows), verdict.text


@pytest.mark.parametrize(
    ("after", "peer", "evidence"),
    [
        (NOTHING, steady(), "unusual"),
        (NOTHING, NOTHING, "unusual"),
        (NOTHING, until(CHANGE, steady()), "none"),
        (steady(30), steady(), "unusual"),
        (steady(30), lambda now: {"person": 1 if now < CHANGE else 30}, "usual"),
    ],
)
def test_what_the_untouched_agents_share_is_not_blamed_on_the_change(after, peer, evidence):
    assert judged(steady(), after, peers=[peer])[0].evidence == evidence


def test_one_camera_is_outvoted_unless_the_change_names_it():
    before = {(name, "m"): steady() for name in ("yard", "yard2", "door")}
    after = before | {YARD: NOTHING}
    assert judged(before, after, ["models.m.source", "cameras.yard2.fps"])[0].evidence == "usual"
    assert judged(before, after, ["models.m.source", "cameras.yard.masks"])[0].evidence == "unusual"


def test_a_model_that_the_change_does_not_affect_is_no_evidence_for_it():
    scenes = {YARD: NOTHING, ("yard", "other"): steady()}
    assert judged(scenes, scenes)[0].evidence == "none"
    assert judged(scenes, scenes, ["camera_defaults.fps"])[0].evidence == "usual"


def test_a_model_under_a_new_name_is_compared_with_the_one_that_it_replaces():
    changed = ["models.m", "models.next"]
    assert "away: model next on" in judged(steady(), {("yard", "next"): NOTHING}, changed)[0].text
    assert judged(steady(), {("yard", "next"): steady()}, changed)[0].evidence == "usual"
    assert "no changed detector" in judged(steady(), {}, changed)[0].text


def test_a_camera_with_a_new_url_has_no_past():
    assert judged(steady(), NOTHING, ["cameras.yard.url"])[0].evidence == "none"


def test_an_earlier_release_gives_no_evidence():
    stats = StatsReport.model_validate({"uptime": 1, "cameras": {"yard": {"models": {"m": {}}}}})
    verdict = DetectionJudge(WATCH).verdict(DetectionTally(stats, True), [], ["models.m"], 1)
    assert (verdict.evidence, verdict.text) == ("none", "its release does not report detections")


@pytest.mark.parametrize(("usual", "stops"), [(0, True), (4, True), (5, False)])
def test_an_agent_that_stands_alone_does_not_stop_the_others(usual, stops):
    judge = DetectionJudge(WATCH)
    for _ in range(usual):
        assert not judge.record(Verdict(Evidence.USUAL, "", frozenset({"person", "car"})))
    for _ in range(50):
        judge.record(Verdict(Evidence.USUAL, "", frozenset({"person"})))
    lost_cars = Verdict(Evidence.UNUSUAL, "", unusual=frozenset({"car"}))
    assert judge.record(lost_cars) == stops
    assert judge.record(lost_cars)


def test_no_agent_waits_long_for_a_label_that_three_have_seen():
    judge = DetectionJudge(WATCH)
    for _ in range(3):
        judge.record(judged(steady(), steady())[0])
    verdict, windows = judged(bursts(50), NOTHING, judge=judge)
    assert (verdict.evidence, windows) == ("none", 2)


def test_what_a_failed_revision_saw_is_forgotten_after_its_rollback():
    agent = Agent(steady())
    for scene in (NOTHING, steady(50)):
        agent.change(scene)
        agent.run(300)
        agent.change(steady(), revision=1)
        agent.run(10)
        past = agent.stats.detections[YARD].past
        assert (past.busy, past.labels["person"].mean) == (1, 1)
        assert past.labels["person"].lull <= 10


def test_totals_do_not_depend_on_the_frame_rate_and_are_bounded():
    for fps in (1, 20):
        counter = DetectionCounter()
        for frame in range(10 * fps + 1):
            counter.add(frame / fps, 1, [{"label": "car"}] * 2)
        assert counter.totals().labels == {"car": pytest.approx(20)}
    for frame in range(1000):
        counter.add(11 + frame, 1, [{"label": str(frame)}])
    assert len(counter.totals().labels) == MAX_LABELS + 1


def test_a_pipeline_that_restarts_counts_on_and_a_classifier_has_no_past():
    histories = DetectionHistories()
    histories.update(100, 1, {YARD: DetectionTotals(100, {"car": 300}, True)})
    report = histories.update(105, 1, {YARD: DetectionTotals(2, {"car": 6}, True)})[YARD]
    assert (report["seconds"], report["in_view"]) == (2, {"car": 3})
    assert histories.update(110, 1, {YARD: DetectionTotals(7, {}, False)})[YARD]["past"] is None


def test_the_longest_lull_agrees_with_trying_every_run():
    seeded = random.Random(1)
    for _ in range(300):
        excess = [seeded.randint(-3, 4) for _ in range(seeded.randint(1, 12))]
        lengths = [seeded.randint(1, 9) for _ in excess]
        runs = itertools.combinations(range(len(excess) + 1), 2)
        low = [sum(lengths[a:b]) for a, b in runs if sum(excess[a:b]) < 0]
        assert longest_lull(lengths, excess) == max(low, default=0)
