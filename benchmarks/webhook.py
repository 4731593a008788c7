"""The CPU time in which a webhook sends one event of a backlog, and the memory that it needs.

    python benchmarks/webhook.py [--events N]

The events are read from an outbox on the disk, signed, and posted to a receiver in another process
on loopback. The peer is a plain aiohttp loop that posts one body from memory, with no signature.
"""

import argparse
import asyncio
import logging
import multiprocessing
import socket
import tempfile
import time
import uuid
from pathlib import Path

import aiohttp
import psutil
import structlog
from aiohttp import web

from falconet.config.load import from_flags
from falconet.config.outputs import OutputConfig
from falconet.encoding import encode
from falconet.sinks.outbox.spool import Spool
from falconet.sinks.outbox.table import Priority
from falconet.sinks.webhook.sink import WebhookSink

BODY = encode({"type": "entered", "padding": "x" * 350})


def receive(listener: socket.socket) -> None:
    async def accept(request: web.Request) -> web.Response:
        await request.read()
        return web.Response(status=204)

    app = web.Application()
    app.router.add_post("/", accept)
    web.run_app(app, sock=listener, print=None)


async def plain(url: str, count: int) -> float:
    started = time.process_time()
    async with aiohttp.ClientSession() as session:
        for _ in range(count):
            async with session.post(url, data=BODY) as answer:
                answer.raise_for_status()
    return (time.process_time() - started) / count


async def from_outbox(url: str, count: int, folder: Path) -> float:
    spool = Spool(folder, 1 << 30)
    for start in range(0, count, 500):
        batch = range(start, min(count, start + 500))
        spool.write([(Priority.EVENTS, uuid.uuid4().hex, BODY) for _ in batch], ())
    spool.close()
    config = from_flags(OutputConfig, {"webhook": url, "secret": "benchmark", "max_mb": 1024})
    sink, started = WebhookSink("out", config, False, folder), time.process_time()
    async with sink.running():
        await sink.flush()
    assert sink.counters()["delivered"] == count
    return (time.process_time() - started) / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=20_000)
    count = parser.parse_args().events
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        tempfile.TemporaryDirectory() as folder,
    ):
        multiprocessing.Process(target=receive, args=[listener], daemon=True).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        peer = asyncio.run(plain(url, count))
        before = psutil.Process().memory_info().rss
        ours = asyncio.run(from_outbox(url, count, Path(folder)))
        growth = (psutil.Process().memory_info().rss - before) / (1 << 20)
    print(f"{ours * 1000:.2f} ms of CPU for each event, {ours / peer:.1f} times plain aiohttp")
    print(f"memory grew by {growth:.1f} MiB")


if __name__ == "__main__":
    main()
