"""A webhook's receiver on loopback, whose answers a test decides."""

import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Request(NamedTuple):
    target: str
    headers: object
    body: bytes
    time: float


class Receiver:
    """`answer(event)` gives a status, or a function that writes the whole answer to a file."""

    def __init__(self, tls=None):
        self.answer = lambda _event: 204
        self.requests = []
        self.accepted = []
        self.stopped = threading.Event()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def handle(self):
                with suppress(OSError):  # an agent was killed, or has read enough
                    super().handle()

            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                event = json.loads(body)
                answer = receiver.answer(event)
                receiver.requests.append(Request(self.path, self.headers, body, time.monotonic()))
                if callable(answer):
                    self.close_connection = True
                    answer(self.wfile)
                    return
                if answer < 300:
                    receiver.accepted.append(event)
                self.send_response(answer, f"says {self.path}")
                self.send_header("Location", "/elsewhere")
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    @property
    def numbers(self):
        return [event["n"] for event in self.accepted]

    def stop(self):
        self.stopped.set()
        self._server.shutdown()
        self._server.server_close()
