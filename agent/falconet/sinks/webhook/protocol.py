"""A webhook request's headers, and what an answer means.

The signature is version 1 of Standard Webhooks: https://www.standardwebhooks.com.
"""

import base64
import hmac
import re
from datetime import UTC
from email.utils import parsedate_to_datetime
from http.client import responses

from falconet.errors import OutputError
from falconet.retry import JITTER
from falconet.urls import Url

MAX_RETRY_AFTER = 3600.0

# The receiver objects to this one event. Not 403 or 500: they usually mean that it is broken for
# all events, whose order must then be kept.
REFUSALS = (400, 409, 413, 415, 422)

_HINTS = {
    401: "check the login or token in the URL, the secret, and this machine's clock",
    403: "check the login or token in the URL, the secret, and this machine's clock",
    404: "check the URL's path",
    407: "check the proxy's login",
    410: "the receiver wants no more events at this URL",
}


class AnswerError(OutputError):
    """An answer other than 2xx. Its text has nothing that the server wrote, as that may quote the
    URL."""

    def __init__(self, url: Url, status: int, retry_after: float | None = None) -> None:
        hint = _HINTS.get(status)
        if 300 <= status < 400:
            hint = "redirects are not followed, so give the final URL"
        words = f"{url} answered {status} {responses.get(status, '')}".rstrip()
        super().__init__(f"{words}; {hint}" if hint else words)
        self.status = status
        # The jitter shortens a wait, and this one must not end early.
        self.retry_after = retry_after / (1 - JITTER) if retry_after else None


def signed_headers(key: bytes | None, event_id: str, body: bytes, now: float) -> dict[str, str]:
    """`now` is the time of this try, because receivers refuse an old timestamp."""
    headers = {"webhook-id": event_id, "webhook-timestamp": str(int(now))}
    if key:
        digest = hmac.digest(key, f"{event_id}.{int(now)}.".encode() + body, "sha256")
        headers["webhook-signature"] = f"v1,{base64.b64encode(digest).decode()}"
    return headers


def basic_login(url: Url) -> str | None:
    if url.username is None:
        return None
    login = f"{url.username}:{url.password or ''}".encode(errors="surrogateescape")
    return f"Basic {base64.b64encode(login).decode()}"


def retry_after(header: str, date: str, now: float) -> float | None:
    """The seconds that `Retry-After` asks for, or None for the usual backoff.

    A time is compared with the answer's `Date`, because the clock of the box may be wrong.
    """
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", header.strip()):
        seconds = float(header)
    elif moment := _timestamp(header):
        seconds = moment - (_timestamp(date) or now)
    else:
        return None
    return min(seconds, MAX_RETRY_AFTER) if seconds >= 1 else None


def _timestamp(text: str) -> float | None:
    try:
        moment = parsedate_to_datetime(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None
