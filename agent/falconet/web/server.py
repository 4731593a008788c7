"""The routes, and what every request and reply goes through."""

import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from importlib import resources

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from falconet.config.http import HttpConfig
from falconet.payloads import encode
from falconet.supervisor.agent import Agent
from falconet.tasks import background
from falconet.web import access
from falconet.web.api import HistoryApi, errors_as_json
from falconet.web.listener import Listener
from falconet.web.metrics import Metrics
from falconet.web.preview_hub import PreviewHub
from falconet.web.viewer import Viewer

IDLE_SECONDS = 75.0  # above the usual scrape intervals
GOODBYE_SECONDS = 0.2

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    # Trusted types with no policy: the browser itself refuses to parse any text as markup.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; "
        "media-src blob:; connect-src 'self'; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "Server": "falconet",
    "X-Content-Type-Options": "nosniff",
}


class Server:
    """Raises ConfigError. With `any_port`, one that is taken is replaced by a free one."""

    def __init__(self, agent: Agent, any_port: bool = False) -> None:
        assert agent.reconciler
        self._agent, self._reconciler = agent, agent.reconciler
        assert self._rules.listen
        self.listener = Listener(self._rules.listen, self._rules.tls, any_port)
        self._hub = PreviewHub(agent, agent.reconciler)
        self._metrics = Metrics(agent, agent.reconciler, self._hub)
        self._api = HistoryApi(agent, agent.reconciler)

    @property
    def _rules(self) -> HttpConfig:
        return self._reconciler.file.http

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
        runner = web.AppRunner(
            self._application(),
            access_log=None,
            keepalive_timeout=IDLE_SECONDS,
            shutdown_timeout=GOODBYE_SECONDS,
        )
        await runner.setup()
        assert runner.server
        try:
            async with background(self.listener.run(runner.server)):
                yield
        finally:
            await runner.cleanup()
            self._api.close()

    def _application(self) -> web.Application:
        application = web.Application(middlewares=[errors_as_json, self._guard])
        application.on_response_prepare.append(_add_headers)
        routes = application.router
        routes.add_get("/healthz", self._health)
        routes.add_get("/metrics", self._scrape)
        routes.add_get("/live", self._live, allow_head=False)
        self._api.add_routes(routes)
        # Read now, so that an upgrade on the disk cannot pair a new page with this agent.
        for file in (resources.files(__package__) / "static").iterdir():
            if kind := _TYPES.get(file.name.rpartition(".")[2]):
                path = "/" + file.name.removesuffix("index.html")
                routes.add_get(path, partial(self._file, file.read_bytes(), kind))
        return application

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if reason := access.rejection_reason(request.headers, self._rules, socket.gethostname()):
            raise web.HTTPForbidden(text=f"{reason}\n")
        return await handler(request)

    async def _health(self, request: web.Request) -> web.Response:
        snapshot = self._agent.status()
        status, problems = snapshot.health, snapshot.problems
        passes = status == "ok" or (status == "degraded" and "strict" not in request.query)
        told = {"problems": problems} if access.opens_metrics(request.headers, self._rules) else {}
        body = encode({"status": status, **told})
        return web.json_response(body=body, status=200 if passes else 503)

    async def _scrape(self, request: web.Request) -> web.Response:
        if not access.opens_metrics(request.headers, self._rules):
            text = "send http.metrics_token or http.token as `Authorization: Bearer …`\n"
            raise web.HTTPUnauthorized(text=text, headers={"WWW-Authenticate": "Bearer"})
        body, kind = await self._metrics.page(request.headers.get("Accept", ""))
        return web.Response(body=body, headers={"Content-Type": kind})

    async def _live(self, request: web.Request) -> web.StreamResponse:
        return await Viewer(self._hub, self._reconciler).serve(request)

    async def _file(self, content: bytes, kind: str, _: web.Request) -> web.Response:
        if not self._rules.max_viewers:
            raise web.HTTPNotFound(text="the page is off, as http.max_viewers is 0\n")
        return web.Response(body=content, content_type=kind, charset="utf-8")


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs a malformed request with a traceback and the line, which may hold a token."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
