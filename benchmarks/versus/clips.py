"""1080p H.264 clips of people on the move, made once from the small sample clip."""

import hashlib
import subprocess
from pathlib import Path

from .peers.job import HEIGHT, WIDTH

RATE = 25
FIRST_FRAME, FRAMES = 570, 125  # somebody is in view and moving throughout
LOOPS = 40  # enough for a trial of 5 s at 1000 frames a second


def encoded(ffmpeg: Path, source: Path, cache: Path, b_frames: bool) -> Path:
    """At a camera's 4 Mbit/s, with a key frame each second. B-frames are as x264 chooses."""
    filters = f"trim=start_frame={FIRST_FRAME},setpts=N/{RATE}/TB,scale={WIDTH}:{HEIGHT}"
    words = f"-vf {filters} -r {RATE} -frames:v {FRAMES} -c:v libx264 -preset fast -b:v 4M "
    words += f"-maxrate 4M -bufsize 4M -g {RATE} -sc_threshold 0 -bf {3 if b_frames else 0}"
    return _made(ffmpeg, cache, ["-i", str(source), *words.split()])


def looped(ffmpeg: Path, clip: Path) -> Path:
    return _made(
        ffmpeg, clip.parent, ["-stream_loop", str(LOOPS - 1), "-i", str(clip), "-c", "copy"]
    )


def _made(ffmpeg: Path, cache: Path, recipe: list[str]) -> Path:
    clip = cache / f"{hashlib.sha256(' '.join(recipe).encode()).hexdigest()[:12]}.mp4"
    if not clip.exists():
        cache.mkdir(parents=True, exist_ok=True)
        draft = clip.with_suffix(".part.mp4")
        command = [str(ffmpeg), "-nostdin", "-loglevel", "error", "-y", *recipe, str(draft)]
        subprocess.run(command, check=True)
        draft.rename(clip)
    return clip
