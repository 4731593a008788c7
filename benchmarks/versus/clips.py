"""1080p H.264 clips of moving people, made once from the sample clips."""

import hashlib
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .peers.job import HEIGHT, SUB_HEIGHT, SUB_WIDTH, WIDTH
from .trial import ROOT

SOURCE = "clips/one-by-one-person-detection.mp4"
PETS = "pets/S2L1.avi"
CACHE, FFMPEG = ROOT / ".tools/clips", ROOT / ".tools/ffmpeg/bin/ffmpeg"
RATE = 25
FIRST_FRAME, FRAMES = 570, 125  # somebody is in view and moving throughout
BUSY_KBITS, STILL_KBITS = 4000, 2000  # of the main stream; the substream has an eighth
MARK_SIDE = 16  # only the main stream has a green square in its bottom left corner
LOOPS = 40  # enough for a trial of 5 s at 1000 frames a second


@dataclass(frozen=True)
class Footage:
    """What a camera shows over and over, in its two streams. Neither has B-frames."""

    main: Path
    substream: Path
    seconds: int

    def bit_rates(self) -> str:
        main, sub = (8e-6 * f.stat().st_size / self.seconds for f in (self.main, self.substream))
        return f"{main:.1f} Mbit/s, and {sub:.2f} for the substream"


def encoded(ffmpeg: Path, source: Path, cache: Path, b_frames: bool) -> Path:
    """At a camera's 4 Mbit/s, with a key frame each second. B-frames are as x264 chooses."""
    filters = f"trim=start_frame={FIRST_FRAME},setpts=N/{RATE}/TB,scale={WIDTH}:{HEIGHT}"
    words = f"-vf {filters} -r {RATE} -frames:v {FRAMES} -c:v libx264 -preset fast -b:v 4M "
    words += f"-maxrate 4M -bufsize 4M -g {RATE} -sc_threshold 0 -bf {3 if b_frames else 0}"
    return _cached(ffmpeg, cache, ["-i", str(source), *words.split()])


def crowd(ffmpeg: Path, data: Path) -> Footage:
    """The part of PETS that has truth, at its own speed. Its frames are repeated to fill `RATE`."""
    return _footage(ffmpeg, data / PETS, f"fps={RATE}", 40, BUSY_KBITS)


def visits(ffmpeg: Path, data: Path) -> Footage:
    """Four times in 20 s, somebody walks up to a table and leaves.

    A visit has 119 frames, so that each starts at another distance from a key frame.
    """
    cut = f"select='between(n,26,110)+between(n,171,204)',loop=4:119,setpts=N/{RATE}/TB"
    return _footage(ffmpeg, data / SOURCE, cut, 20, BUSY_KBITS)


def arrivals(ffmpeg: Path, data: Path, frames: int, gop_seconds: int) -> Footage:
    """Somebody stands at the table, but is gone for the first 10 of every so many frames."""
    cut = f"select='between(n,30,39)+between(n,290,{279 + frames})',loop=-1:{frames}"
    cut += f",setpts=N/{RATE}/TB"
    return _footage(ffmpeg, data / SOURCE, cut, 20, BUSY_KBITS, gop_seconds)


def mostly_still(ffmpeg: Path, data: Path) -> Footage:
    """A minute in which somebody comes and goes for 6 s."""
    passage, room = (
        _footage(ffmpeg, data / SOURCE, f"{cut},setpts=N/{RATE}/TB", seconds, STILL_KBITS)
        for cut, seconds in (("trim=start_frame=55", 6), ("trim=end_frame=50,loop=1:50", 3))
    )
    parts = [*[room] * 4, passage, *[room] * 14]
    main = _joined(ffmpeg, [part.main for part in parts])
    return Footage(main, _joined(ffmpeg, [part.substream for part in parts]), 60)


def small(ffmpeg: Path, clip: Path, size: str, rate: int) -> Path:
    words = f"-vf scale={size},fps={rate} -c:v libx264 -g {rate} -sc_threshold 0 -bf 0"
    return _cached(ffmpeg, clip.parent, ["-i", str(clip), *words.split()])


def _footage(
    ffmpeg: Path, source: Path, cut: str, seconds: int, kbits: int, gop_seconds: int = 1
) -> Footage:
    """Every frame gets new sensor noise, so that a still or repeated one also costs decoding."""

    def stream(filters: str, kbits: int, gop_seconds: int) -> Path:
        words = f"-vf {cut},{filters} -r {RATE} -frames:v {seconds * RATE} -c:v libx264 "
        words += f"-preset veryfast -b:v {kbits}k -maxrate {kbits}k -bufsize {kbits}k "
        words += f"-g {gop_seconds * RATE} -sc_threshold 0 -bf 0"
        return _cached(ffmpeg, CACHE, ["-i", str(source), *words.split()])

    mark = f"drawbox=0:{HEIGHT - MARK_SIDE}:{MARK_SIDE}:{MARK_SIDE}:lime:fill"
    main = stream(f"scale={WIDTH}:{HEIGHT},noise=alls=4:allf=t,{mark}", kbits, gop_seconds)
    substream = stream(f"scale={SUB_WIDTH}:{SUB_HEIGHT},noise=alls=2:allf=t", kbits // 8, 1)
    return Footage(main, substream, seconds)


def _joined(ffmpeg: Path, parts: list[Path]) -> Path:
    lines = "".join(f"file {part.name}\n" for part in parts)
    listing = CACHE / f"{hashlib.sha256(lines.encode()).hexdigest()[:12]}.txt"
    listing.write_text(lines)
    return _cached(ffmpeg, CACHE, ["-f", "concat", "-i", str(listing), "-c", "copy"])


def looped(ffmpeg: Path, clip: Path, loops: int = LOOPS) -> Path:
    return _cached(
        ffmpeg, clip.parent, ["-stream_loop", str(loops - 1), "-i", str(clip), "-c", "copy"]
    )


def _cached(ffmpeg: Path, cache: Path, recipe: list[str]) -> Path:
    clip = cache / f"{hashlib.sha256(' '.join(recipe).encode()).hexdigest()[:12]}.mp4"
    if not clip.exists():
        cache.mkdir(parents=True, exist_ok=True)
        draft = clip.with_suffix(".part.mp4")
        command = [str(ffmpeg), "-nostdin", "-loglevel", "error", "-y", *recipe, str(draft)]
        subprocess.run(command, check=True)
        draft.rename(clip)
    return clip
