"""Which of a camera's settings would make its stream cheaper or more useful."""

from collections.abc import Iterator

from falconet.tools.cameras.found import MIN_SUBSTREAM_WIDTH
from falconet.tools.cameras.probe import StreamFacts

LARGEST_SUBSTREAM_PIXELS = 1280 * 720
LONGEST_KEYFRAME_SECONDS = 2.1  # 2 s is a common setting, and timestamps jitter
USEFUL_FPS = 15


def advice(facts: StreamFacts, fps: float) -> Iterator[str]:
    """`fps` is how many frames a second will be analysed."""
    if facts.damaged:
        yield f"{facts.damaged} frames were damaged. Check the network, or lower the bit rate."
    if facts.dropped:
        yield f"This box dropped {facts.dropped} frames. Lower the stream's size or frame rate."
    if facts.width * facts.height > LARGEST_SUBSTREAM_PIXELS:
        yield (
            "Add the camera's second stream as substream, at about 640x360. This stream is then "
            "decoded only for detail."
        )
    elif max(facts.width, facts.height) < MIN_SUBSTREAM_WIDTH:
        yield "Raise the size to about 640x360. A detector misses small objects in this stream."
    if facts.codec != "picture" and facts.fps:
        yield from _encoder_advice(facts, facts.fps, fps)


def _encoder_advice(facts: StreamFacts, rate: float, fps: float) -> Iterator[str]:
    if "jpeg" in facts.codec:
        yield "Choose H.264. It needs far less bandwidth than MJPEG."
    elif (facts.keyframe_interval or facts.seconds) > LONGEST_KEYFRAME_SECONDS:
        yield (
            f"Set the keyframe (I-frame) interval to 1 s, which is {max(1, round(rate))} "
            'frames, and switch off any "smart" codec such as H.264+. Connecting is then faster, '
            "and detail costs less."
        )
    if facts.has_b_frames:
        yield "Switch off B-frames. They delay every result."
    if rate > (enough := max(USEFUL_FPS, fps)) * 1.25:
        yield (
            f"Lower the frame rate to {enough:g}. Only {fps:g} frames a second are analysed, but "
            "most of the others must be decoded too."
        )
    elif rate < fps * 0.9:
        yield f"Raise the frame rate to at least {fps:g}, the rate that is to be analysed."
