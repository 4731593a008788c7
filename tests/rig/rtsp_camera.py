"""Publishes a clip to an RTSP server at its own speed, over and over: `CLIP URL`."""

import sys
import time

import av

clip, url = sys.argv[1:]
with av.open(url, "w", format="rtsp", options={"rtsp_transport": "tcp"}) as server:
    stream, offset, start = None, 0, time.monotonic()
    while True:
        with av.open(clip) as source:
            video = source.streams.video[0]
            stream = stream or server.add_stream_from_template(video)
            for packet in source.demux(video):
                if packet.size:
                    packet.pts += offset
                    packet.dts += offset
                    time.sleep(max(0, start + packet.dts * packet.time_base - time.monotonic()))
                    packet.stream = stream
                    server.mux(packet)
            offset += video.duration
