"""One job for several contenders: their best settings, and rounds of trials."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any

from . import tuning
from .contenders import CORES, DEFAULT, PEERS, TUNED, Settings, choices, falconet, peer
from .installs import Install
from .peers.job import Job
from .servers import Servers
from .trial import SUBSTREAM_WARM_UP, Trial, TrialError, run_trial
from .tuning import rotated

LABELS = "models/coco80.txt"
MODELS = {"fastestdet": "models/FastestDet.onnx", "picodet": "models/picodet_xs_320_processed.onnx"}
FILE_TUNING_SECONDS, LIVE_TUNING_SECONDS = 1.0, 2.0
ATTEMPTS = 3

Figures = dict[str, Any]
Round = dict[str, Figures]
"""By contender."""
_trials = count()


@dataclass(frozen=True)
class BenchmarkPlan:
    """What the command line asked for."""

    data: Path
    ffmpeg: Path
    rounds: int
    contenders: list[str]
    installs: dict[str, Install]
    settings_file: Path

    def job(self, servers: Servers, family: str = "fastestdet", **more: Any) -> Job:
        model, labels = str(self.data / MODELS[family]), str(self.data / LABELS)
        return Job(family, model, labels, port=servers.port, **more)


@dataclass(frozen=True)
class Comparison:
    name: str
    plan: BenchmarkPlan
    servers: Servers
    job: Job
    able: Sequence[str]
    """The contenders that can do this job."""
    camera: Settings = field(default_factory=dict)
    """falconet's keys for each camera."""

    @property
    def contenders(self) -> list[str]:
        return [name for name in self.able if name in self.plan.contenders]

    def settings(self) -> dict[str, Settings]:
        return {
            who: tuning.chosen(
                self.plan.settings_file,
                f"{self.name}, {who}",
                choices(who, self.job),
                lambda settings, who=who: self._cost(who, settings),
            )
            for who in self.contenders
        }

    def rounds(
        self,
        settings: dict[str, Settings],
        seconds: float,
        judge: Callable[[dict[str, Trial]], Round],
    ) -> list[Round]:
        rounds = []
        for number in range(self.plan.rounds):
            order = rotated(self.contenders, number)
            trials = {who: self.trial(who, settings[who], seconds) for who in order}
            rounds.append(judge({who: trials[who] for who in self.contenders}))
        return rounds

    def trial(self, who: str, settings: Settings, seconds: float) -> Trial:
        job = replace(self.job, settings=settings, agent=f"trial{next(_trials)}")
        if who in PEERS:
            command = peer(who, replace(job, settings=settings | {"ffmpeg": str(self.plan.ffmpeg)}))
        else:
            if who not in (DEFAULT, TUNED):
                job = replace(job, substreams=[])
            camera = self.camera | ({"fps": job.fps} if job.fps else {})
            install = self.plan.installs.get(who, self.plan.installs[DEFAULT])
            command = falconet(install, job, camera, once=not job.fps)
        log = self.servers.folder / "contender.log"
        warm_up = SUBSTREAM_WARM_UP if job.substreams and who not in PEERS else 0
        try:
            trial = run_trial(command, job, seconds, log, self.servers.pids, warm_up)
        except TrialError as error:
            raise TrialError(f"{self.name}, {who} with {settings}: {error}") from None
        progress = f"{trial.fps:.1f} fps, {trial.cores_used:.3f} cores"
        print(f"{self.name}, {who} {settings}: {progress}", file=sys.stderr)
        return trial

    def _cost(self, who: str, settings: Settings) -> float:
        """CPU time for a frame. A file should fill the cores, so there idle time counts too."""
        if self.job.fps:
            return self.trial(who, settings, LIVE_TUNING_SECONDS).cpu_ms
        for _ in range(ATTEMPTS):
            trial = self.trial(who, settings, FILE_TUNING_SECONDS)
            # On a busy machine no core is idle, and one thread would wrongly seem the best.
            if trial.is_quiet:
                return (CORES - trial.cores_of_others - trial.cores_of_servers) / trial.fps
        raise tuning.NotQuietError
