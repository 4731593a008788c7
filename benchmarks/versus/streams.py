"""Publishes many clips to an RTSP server on one clock, over and over: `[[CLIP, URL, SECONDS], …]`.

SECONDS says where in its clip a stream starts. The program prints the wall time of that start.
One process does it all, from packets in memory, because it shares the contenders' cores.
"""

import heapq
import json
import math
import sys
import time
from collections.abc import Iterator
from fractions import Fraction
from functools import cache
from itertools import count

import av

from .clips import RATE


@cache
def _read(clip: str) -> tuple[av.VideoStream, list[tuple[bytes, bool]]]:
    source = av.open(clip)
    video = source.streams.video[0]
    return video, [(bytes(p), p.is_keyframe) for p in source.demux(video) if p.size]


def _sending(clip: str, url: str, position: float) -> Iterator[float]:
    """Yields when the next frame is due, in seconds from the start, and sends it when resumed."""
    template, packets = _read(clip)
    first = math.ceil(position * RATE)
    with av.open(url, "w", format="rtsp", options={"rtsp_transport": "tcp"}) as server:
        stream = server.add_stream_from_template(template)
        server.start_encoding()
        for number in count(first):
            yield number / RATE - position
            data, is_keyframe = packets[number % len(packets)]
            packet = av.Packet(data)
            packet.stream, packet.time_base = stream, Fraction(1, RATE)
            packet.pts = packet.dts = number - first
            packet.is_keyframe = is_keyframe
            server.mux(packet)


def main(wanted: list[tuple[str, str, float]]) -> None:
    senders = [_sending(*each) for each in wanted]
    queue = sorted((next(sender), index) for index, sender in enumerate(senders))
    start = time.monotonic()
    print(time.time(), flush=True)
    while True:
        due, index = queue[0]
        if (wait := start + due - time.monotonic()) > 0:
            time.sleep(wait)
        heapq.heapreplace(queue, (next(senders[index]), index))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
