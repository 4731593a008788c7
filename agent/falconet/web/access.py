"""Access control: the Host and Origin checks, and the tokens.

Another website can make the user's browser call this server, even on loopback. If the site points
its own name at this box (DNS rebinding), the Host check fails. If it uses the box's name, the
Origin check fails. The token is not a cookie, because browsers send cookies to other ports too.
"""

import hmac
import re
from collections.abc import Mapping
from ipaddress import ip_address

from pydantic import SecretStr

from falconet.config.http import HttpConfig


def rejection_reason(headers: Mapping[str, str], rules: HttpConfig, own_name: str) -> str | None:
    host, origin = headers.get("Host", "").lower(), headers.get("Origin")
    if not _is_ours(host, rules, own_name.lower()):
        return "this host name is not allowed; add it to http.hosts"
    if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
        return "another site may not use this server; a proxy must forward the Host header"
    return None


def _is_ours(host: str, rules: HttpConfig, own_name: str) -> bool:
    if not (parts := re.fullmatch(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+?)\.?)(?::[0-9]+)?", host)):
        return False
    name = parts[1] or parts[2]
    try:
        return ip_address(name).is_loopback or bool(rules.token)
    except ValueError:
        # Another machine can claim the box's name (mDNS), so the name needs a token too.
        short = own_name.partition(".")[0]
        names = (own_name, short, f"{short}.local", *rules.hosts)
        return name == "localhost" or (bool(rules.token) and name in names)


def opens_page(given: str, rules: HttpConfig) -> bool:
    return rules.token is None or _matches(given, rules.token)


def bearer_token(headers: Mapping[str, str]) -> str:
    scheme, _, given = headers.get("Authorization", "").partition(" ")
    return given.strip() if scheme.lower() == "bearer" else ""


def opens_metrics(headers: Mapping[str, str], rules: HttpConfig) -> bool:
    given = bearer_token(headers)
    return opens_page(given, rules) or _matches(given, rules.metrics_token)


def _matches(given: str, token: SecretStr | None) -> bool:
    if token is None or not given.isascii():
        return False
    return hmac.compare_digest(given, token.get_secret_value())
