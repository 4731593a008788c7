"""Makes the MP4 files of one camera's cuts, off its loop, and sends them to the supervisor."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import av
import structlog

from falconet.config.privacy import PrivacyConfig
from falconet.errors import FalconetError, PrivacyError
from falconet.history.evidence import Evidence
from falconet.pipeline.clip_queue import ENCODER, ENCODER_BUDGET, REMUXER
from falconet.pipeline.evidence_parts import in_parts
from falconet.pipeline.link import SupervisorLink
from falconet.pipeline.messages import ThreadAssigned
from falconet.pipeline.privacy import CameraPrivacy
from falconet.retry import reason_of
from falconet.video import mp4
from falconet.video.address import Address
from falconet.video.clip_cutting import Cut, scene_times
from falconet.video.held_video import FramePosition
from falconet.video.main_stream import MainStream
from falconet.video.metadata import Redaction
from falconet.video.reencoding import chosen_packets, reencode

STOP_SECONDS = 0.7  # the supervisor waits for one second


class _ObsoleteError(Exception):
    """The job was given up, or `privacy` has changed since it began."""


@dataclass(eq=False)
class _Job:
    clip: Cut
    stream: MainStream
    frames: Sequence[FramePosition]
    privacy: PrivacyConfig = field(default_factory=PrivacyConfig)
    redactions: Mapping[int, Redaction | None] | None = None
    """None if the job is for the remuxer."""

    @property
    def may_copy(self) -> bool:
        return not self.privacy.is_on and mp4.can_remux(self.clip, self.stream)


class ClipWriter:
    """Each event that it is given gets exactly one Evidence."""

    def __init__(
        self, camera: str, link: SupervisorLink, privacy: CameraPrivacy, once: bool
    ) -> None:
        self._privacy_config = PrivacyConfig()
        self._address: Address | None = None
        self._camera = camera
        self._link = link
        self._privacy = privacy
        self._once = once
        self._log = structlog.get_logger().bind(camera=camera)
        self._last_problem: str | None = None
        self._jobs: set[_Job] = set()
        self._changed = threading.Condition()

    def configure(self, privacy: PrivacyConfig, address: Address) -> None:
        """It waits for a clip that is being sent. No later clip has the old `privacy`."""
        with self._changed:
            self._privacy_config, self._address = privacy, address.streams[0]

    def write(self, clip: Cut, stream: MainStream, frames: Sequence[FramePosition]) -> None:
        """Under `--once` it waits for room in the queue."""
        job = _Job(clip, stream.without_packets(), frames)
        with self._changed:
            self._jobs.add(job)
        self._submit(job, wait=self._once)

    def refuse(self, events: Iterable[str], problem: str) -> None:
        log = self._log.debug if problem == self._last_problem else self._log.warning
        log("an event has no clip", reason=problem)
        self._last_problem = problem
        self._link.send(Evidence(self._camera, "clip", dict.fromkeys(events), None, problem))

    def finish(self) -> None:
        """Except under `--once`, there is time only for the clips whose packets are copied."""
        problem = "the camera was stopped before the clip was "
        with self._changed:
            if not self._once:
                for job in [job for job in self._jobs if job.redactions is not None]:
                    if job.may_copy:  # it was only to be checked for damage
                        self._jobs.remove(job)
                        self._jobs.add(unchecked := replace(job))
                        self._submit(unchecked, wait=False, check_damage=False)
                    else:
                        self._fail(job, problem + "re-encoded")
            self._changed.wait_for(lambda: not self._jobs, None if self._once else STOP_SECONDS)
            for job in list(self._jobs):
                self._fail(job, problem + "written")

    def _submit(self, job: _Job, wait: bool, check_damage: bool = True) -> None:
        """The redactions are taken now, while the detections of their moments are still known."""
        job.privacy, clip = self._privacy_config, job.clip
        if job.privacy.blur and not all(e.frame.offset.is_checked for e, _ in clip.events):
            self._fail(job, "what to blur is not known, as the two streams are not matched in time")
            return
        if job.privacy.blur and job.stream.address != self._address:
            self._fail(job, "what to blur is no longer known, as the camera's source has changed")
            return
        if job.privacy.is_on:
            times = scene_times(clip, job.frames)
            job.redactions = {n: self._privacy.redaction_at(times[n]) for n in chosen_packets(clip)}
        elif job.may_copy and not (check_damage and mp4.may_be_damaged(clip, job.stream)):
            job.redactions = None
        else:
            job.redactions = dict.fromkeys(chosen_packets(clip))
        queue, work = (REMUXER, "written") if job.redactions is None else (ENCODER, "re-encoded")
        # A busy camera leaves room for the others.
        has_share = wait or len(self._jobs) <= queue.max_jobs // 2
        if not has_share or not queue.submit(partial(self._run, job), clip.bytes, wait):
            self._fail(job, f"too many clips are waiting to be {work}")

    def _run(self, job: _Job) -> None:
        self._link.send(ThreadAssigned(threading.get_ident(), self._camera))  # in case of a crash
        try:
            self._check(job)
            clip, stream, pace = job.clip, job.stream, partial(self._pace, job)
            if job.redactions is None or (job.may_copy and mp4.is_intact(clip, stream, pace)):
                file = mp4.remux(clip, stream)
            else:
                file = reencode(clip, stream, job.redactions, pace)
            with self._changed:
                self._check(job)
                for part in in_parts(Evidence(self._camera, "clip", file.offsets, file.content)):
                    self._link.send(part)
                self._last_problem = None
                self._remove(job)
        except _ObsoleteError:
            if job in self._jobs:
                self._submit(job, wait=False)
        except PrivacyError as error:
            self._fail(job, str(error))
        except Exception as error:
            if not isinstance(error, FalconetError | av.FFmpegError):
                self._log.error("writing a clip failed", exc_info=error)
            self._fail(job, f"the clip cannot be written: {reason_of(error)}")

    def _check(self, job: _Job) -> None:
        privacy = self._privacy_config
        if job not in self._jobs or (job.privacy is not privacy and job.privacy != privacy):
            raise _ObsoleteError

    def _pace(self, job: _Job) -> None:
        if not self._once:
            ENCODER_BUDGET.pace()
        self._check(job)

    def _fail(self, job: _Job, problem: str) -> None:
        with self._changed:
            if job in self._jobs:
                self.refuse((event.id for event, _ in job.clip.events), problem)
                self._remove(job)

    def _remove(self, job: _Job) -> None:
        self._jobs.remove(job)
        self._changed.notify_all()
