"""Publishes a clip to an RTSP server at its own speed, over and over: `CLIP URL [START DELAY]`.

With START, the clip began at that time on the wall clock, and the RTCP sender reports say so. Each
packet is sent DELAY seconds late. Two publishers with one START are the two streams of one camera.
"""

import sys
import time

import av

clip, url, *timing = sys.argv[1:]
options, start, joined = {"rtsp_transport": "tcp"}, None, 0
if timing:
    began, delay = map(float, timing)
    options["start_time_realtime"] = str(round(began * 1e6))
    start, joined = time.monotonic() - (time.time() - began) + delay, time.monotonic()
with av.open(url, "w", format="rtsp", options=options) as server:
    stream, offset, start = None, 0, start or time.monotonic()
    while True:
        with av.open(clip) as source:
            video = source.streams.video[0]
            stream = stream or server.add_stream_from_template(video)
            for packet in source.demux(video):
                if packet.size:
                    packet.pts += offset
                    packet.dts += offset
                    if (due := start + packet.dts * packet.time_base) < joined:
                        continue
                    time.sleep(max(0, due - time.monotonic()))
                    packet.stream = stream
                    server.mux(packet)
            offset += video.duration
