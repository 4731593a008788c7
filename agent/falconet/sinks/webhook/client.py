"""One POST to a webhook, within limits of time and size. Only an agent with a webhook imports it.

The text of an aiohttp error may hold the whole URL, so none is passed on.
"""

import asyncio
import os
import socket
import ssl
import time
from contextlib import suppress
from functools import partial

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from falconet.config.outputs import OutputConfig, signing_key
from falconet.errors import OutputError
from falconet.sinks.webhook import protocol
from falconet.sinks.webhook.route import proxy_for, tls_context
from falconet.tasks import in_thread

REQUEST_SECONDS = 20.0  # Standard Webhooks recommends 15 to 30
BODY_SECONDS = 0.1
MAX_BODY_BYTES = 64 << 10
KEEP_ALIVE_SECONDS = 1.0  # below that of servers, which might close it just as a request starts


class _Resolver(AbstractResolver):
    """aiohttp's own uses the event loop's few threads. A slow name server would then delay the
    broker's connection, and the agent's exit."""

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        look_up = partial(socket.getaddrinfo, host, port, family, socket.SOCK_STREAM)
        flags = socket.AI_NUMERICHOST | socket.AI_NUMERICSERV
        return [
            ResolveResult(
                hostname=host, host=str(place[0]), port=port, family=kind, proto=proto, flags=flags
            )
            for kind, _, proto, _, place in await in_thread("webhook DNS", look_up)
        ]

    async def close(self) -> None:
        pass


class WebhookClient:
    def __init__(self, name: str, config: OutputConfig) -> None:
        assert config.webhook
        self._name = name
        self._config = config
        self._url = config.webhook
        self._key = signing_key(config.secret) if config.secret else None
        self._session: aiohttp.ClientSession | None = None

    async def open(self) -> aiohttp.ClientSession:
        """Raises ConfigError for TLS files that cannot be used. A later try reads them again."""
        if self._session is None:
            context: ssl.SSLContext | bool = True
            if self._url.scheme == "https":
                context = await in_thread(
                    "webhook TLS", partial(tls_context, self._name, self._config)
                )
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(
                    ssl=context, resolver=_Resolver(), keepalive_timeout=KEEP_ALIVE_SECONDS
                ),
                headers={"User-Agent": "falconet", "Accept-Encoding": "identity"},
                cookie_jar=aiohttp.DummyCookieJar(),
                auto_decompress=False,
            )
        return self._session

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    async def post(self, event_id: str, body: bytes) -> None:
        """Raises AnswerError for an answer other than 2xx, and another FalconetError for none."""
        session, url, proxy = await self.open(), self._url, proxy_for(self._url)
        headers = protocol.signed_headers(self._key, event_id, body, time.time())
        headers["Content-Type"] = "application/json"
        if login := protocol.basic_login(url):
            headers["Authorization"] = login
        for_proxy: dict[str, str] = {}
        if proxy and (login := protocol.basic_login(proxy)):
            # Only an https request has a tunnel, with headers of its own.
            (for_proxy if url.scheme == "https" else headers)["Proxy-Authorization"] = login
        try:
            async with asyncio.timeout(REQUEST_SECONDS):
                answer = await session.post(
                    # A token in the path or query may depend on its exact escapes.
                    URL(f"{URL(str(url))}{url.target}", encoded=True),
                    data=body,
                    headers=headers,
                    allow_redirects=False,
                    proxy=str(proxy) if proxy else None,
                    proxy_headers=for_proxy,
                )
        except (aiohttp.ClientError, OSError, ValueError) as error:
            if self._config.tls:
                await self.close()  # so that renewed files are read
            way = f" through the proxy {proxy}" if proxy else ""
            raise OutputError(f"cannot reach {url}{way}: {_cause(error)}") from None
        await _discard_body(answer)
        if not 200 <= answer.status < 300:
            times = answer.headers.get("Retry-After", ""), answer.headers.get("Date", "")
            wait = protocol.retry_after(*times, time.time())
            raise protocol.AnswerError(url, answer.status, wait)


async def _discard_body(answer: aiohttp.ClientResponse) -> None:
    """Only the status counts. A short body is read so that the connection can be used again."""
    with suppress(aiohttp.ClientError, OSError, EOFError):
        async with answer, asyncio.timeout(BODY_SECONDS):
            await answer.content.readexactly(MAX_BODY_BYTES)


def _cause(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        detail = getattr(error.certificate_error, "verify_message", "invalid").rstrip(".")
        return f"its certificate is refused ({detail}); a private authority goes in tls.ca"
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered {error.status}"
    cause = error.os_error if isinstance(error, aiohttp.ClientConnectorError) else error
    for candidate in (cause, cause.__cause__):
        if isinstance(candidate, ssl.SSLError):
            return f"TLS failed ({getattr(candidate, 'reason', None) or 'no reason given'})"
    if isinstance(cause, socket.gaierror):
        return f"the host name is not found ({cause.strerror})"
    if isinstance(cause, TimeoutError):
        return f"no answer within {REQUEST_SECONDS:g} s"
    if isinstance(cause, OSError) and cause.errno:
        return os.strerror(cause.errno)
    if isinstance(cause, aiohttp.ClientResponseError):
        return "its answer is not valid HTTP, or its headers are too large"
    if isinstance(cause, ValueError):
        return "the URL's host name is not valid"
    return "the connection failed, or was closed without an answer"
