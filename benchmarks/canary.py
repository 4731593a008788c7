"""How often a rollout's judge of detections is wrong, on simulated traffic.

    python benchmarks/canary.py [--agents 500] [--rollouts 50] [--seed 1]

The traffic is made up; the agent's history and the operator's judge are the real ones, with the
default `--watch` and `stats_interval`. Each agent has run for half an hour when it gets the change.

People arrive in groups, at a rate that wanders by a factor of about two within ten minutes. They
stay for a log-normal time. A crowd of 10 to 40 comes every two hours, except at night. Cars park
for two hours on average. At `closing`, an agent's people stop coming at a random moment within 20
minutes of the change.
"""

import argparse
import copy
from collections import Counter
from collections.abc import Iterator

import numpy as np

from falconet.pipeline.detection_counter import DetectionTotals
from falconet.supervisor.detection_history import DetectionHistory
from falconet.tools.fleet import planning
from falconet.tools.fleet.detections import (
    MAX_WINDOWS,
    DetectionJudge,
    DetectionTally,
    Evidence,
    Verdict,
)
from falconet.tools.fleet.reports import StatsReport

WATCH, INTERVAL = 30, 5
WINDOW = WATCH + INTERVAL  # the first `stats` of a window only mark its start
CHANGE, END = 1800, 1800 + 400
PEERS = 4
# Groups in an hour at one camera: the range from which each camera's rate is drawn.
RATES = {"busy": (120, 1200), "day": (10, 300), "closing": (120, 1200), "night": (0.1, 3)}
CHANGES = ("harmless", "sees 30% less", "sees nothing", "sees 90% less", "20 false", "10 times")

Counts = dict[str, np.ndarray]
"""By label: the objects in view in each second."""


def in_view(starts: np.ndarray, stays: np.ndarray) -> np.ndarray:
    steps = np.zeros(END + 1)
    np.add.at(steps, np.clip(starts, 0, END).astype(int), 1)
    np.add.at(steps, np.clip(starts + stays, 0, END).astype(int), -1)
    return np.cumsum(steps)[:END]


def camera(random: np.random.Generator, traffic: str, closes: float) -> Counts:
    rate = np.exp(random.uniform(*np.log(RATES[traffic]))) / 3600
    wander = np.interp(np.arange(END), np.arange(0, END + 600, 600), random.normal(0, 0.7, 5))
    sizes = random.poisson(rate * np.exp(wander)) * random.geometric(0.6, END)
    if traffic != "night":
        sizes += (random.random(END) < 1 / 7200) * random.integers(10, 41, END)
    starts = np.repeat(np.arange(END), sizes * (np.arange(END) < closes))
    stay = random.uniform(4, 20)
    counts = {"person": in_view(starts, random.lognormal(np.log(stay), 0.8, len(starts)))}
    if random.random() < 0.3:
        before = 10 * 3600
        cars = random.poisson(random.choice([0.5, 1, 5]) * (before + END) / 7200)
        counts["car"] = in_view(random.uniform(-before, END, cars), random.exponential(7200, cars))
    return counts


def changed(means: dict[str, float], change: str) -> dict[str, float]:
    if change == "20 false":
        return means | {"person": means["person"] + 20}
    factors = {"sees 30% less": 0.7, "sees nothing": 0, "sees 90% less": 0.1, "10 times": 10}
    return {label: mean * factors.get(change, 1) for label, mean in means.items()}


class Agent:
    def __init__(self, random: np.random.Generator, traffic: str) -> None:
        closes = CHANGE + random.uniform(-1200, 1200) if traffic == "closing" else END
        self._cameras = [camera(random, traffic, closes) for _ in range(random.choice([1, 2, 4]))]
        self._tallies: dict[tuple[str | None, int], DetectionTally] = {}
        self.before = self._stats(CHANGE, 1, [self._past(counts) for counts in self._cameras])

    @staticmethod
    def _past(counts: Counts) -> dict:
        history, totals = DetectionHistory(), {k: np.cumsum(v).tolist() for k, v in counts.items()}
        # Two intervals fill a bucket, so only the last minute needs each of them.
        for now in [*range(10, CHANGE - 60, 10), *range(CHANGE - 60, CHANGE + 1, INTERVAL)]:
            labels = {label: total[now - 1] for label, total in totals.items()}
            report = history.update(now, 1, DetectionTotals(now, labels, True))
        return report

    @staticmethod
    def _stats(now: int, revision: int, reports: list[dict]) -> StatsReport:
        cameras = {str(n): {"models": {"m": {"detections": r}}} for n, r in enumerate(reports)}
        return StatsReport.model_validate({"uptime": now, "revision": revision, "cameras": cameras})

    def tally(self, change: str | None, windows: int) -> DetectionTally:
        """After so many windows. With None, the agent is an untouched one."""
        if not windows:
            return DetectionTally(self.before, is_changed=change is not None)
        if (change, windows) not in self._tallies:
            tally = copy.copy(earlier := self.tally(change, windows - 1))
            for name in ("seconds", "labels", "levels"):
                setattr(tally, name, copy.deepcopy(getattr(earlier, name)))
            for now in range((windows - 1) * WINDOW, windows * WINDOW, INTERVAL):
                tally.add(self._after(change or "harmless", CHANGE + now + INTERVAL))
            self._tallies[change, windows] = tally
        return self._tallies[change, windows]

    def _after(self, change: str, now: int) -> StatsReport:
        means = [
            {label: float(each[now - INTERVAL : now].mean()) for label, each in counts.items()}
            for counts in self._cameras
        ]
        reports = [{"seconds": INTERVAL, "in_view": changed(each, change)} for each in means]
        return self._stats(now, 2, reports)


def judge_one(
    judge: DetectionJudge, agent: Agent, peers: list[Agent], change: str
) -> tuple[Verdict, int]:
    """The verdict, and the seconds until it."""
    for windows in range(1, MAX_WINDOWS + 1):
        others = [peer.tally(None, windows) for peer in peers]
        verdict = judge.verdict(agent.tally(change, windows), others, ["models.m"], windows)
        if verdict.is_final:
            return verdict, windows * WINDOW
    raise AssertionError("the judge never decided")


def roll_out(agents: list[Agent], change: str) -> tuple[bool, int, int]:
    """Whether it stopped, the agents that had the change by then, and those that were left out."""
    usual = [any(r.past.labels for r in agent.before.detections.values()) for agent in agents]
    agents = [agents[index] for index in np.argsort(np.logical_not(usual), kind="stable")]
    judge, done, left_out = DetectionJudge(WATCH), 0, 0
    for size in planning.wave_sizes(len(agents), 1, 100):
        wave, done = agents[done : done + size], done + size
        verdicts = [judge_one(judge, agent, agents[done:][:PEERS], change) for agent in wave]
        for verdict, _ in sorted(verdicts, key=lambda each: each[1]):
            if judge.record(verdict):
                return True, done, left_out
            left_out += verdict.evidence is Evidence.UNUSUAL
    return False, done, left_out


def canaries(agents: list[Agent], change: str) -> Iterator[tuple[Verdict, int]]:
    for index, agent in enumerate(agents):
        peers = [agents[index - 1 - other] for other in range(PEERS)]
        yield judge_one(DetectionJudge(WATCH), agent, peers, change)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--agents", type=int, default=500, help="for each kind of traffic")
    parser.add_argument("--rollouts", type=int, default=50, help="each draws 200 of those agents")
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    random = np.random.default_rng(given.seed)
    for traffic in RATES:
        agents = [Agent(random, traffic) for _ in range(given.agents)]
        for change in CHANGES:
            verdicts, seconds = zip(*canaries(agents, change), strict=True)
            counts = Counter(verdict.evidence for verdict in verdicts)
            shares = ", ".join(f"{kind} {counts[kind] / len(agents):.1%}" for kind in Evidence)
            print(f"{traffic}, {change}: {shares}; median {np.median(seconds):.0f} s", end="")
            draws = [random.permutation(len(agents))[:200] for _ in range(given.rollouts)]
            ends = [roll_out([agents[index] for index in draw], change) for draw in draws]
            stopped = [done for is_stopped, done, _ in ends if is_stopped]
            after = f", after a median of {np.median(stopped):.0f} agents" if stopped else ""
            left_out = np.mean([end[2] for end in ends])
            print(
                f" | {len(stopped)} of {len(ends)} stop{after}; {left_out:.1f} left out", flush=True
            )


if __name__ == "__main__":
    main()
