"""How a webhook is reached: its TLS settings and its proxy."""

import ssl
from urllib import request

from falconet.config.broker import TlsConfig
from falconet.config.outputs import OutputConfig
from falconet.errors import ConfigError
from falconet.urls import Url, parse_url
from falconet_drivers.tls import client_context


def tls_context(name: str, config: OutputConfig) -> ssl.SSLContext:
    """Reads files. Raises ConfigError if they cannot be used."""
    tls = config.tls or TlsConfig()
    password = tls.key_password.get_secret_value() if tls.key_password else ""
    try:
        return client_context(f"outputs.{name}.tls", tls.ca, tls.cert, tls.key, password)
    except ValueError as error:
        raise ConfigError(str(error)) from None


def proxy_for(url: Url) -> Url | None:
    """By `https_proxy` or `http_proxy`, and `no_proxy`. Raises ConfigError."""
    named = request.getproxies().get(url.scheme, "").strip()
    if not named or request.proxy_bypass(f"{url.host}:{url.port or ''}".rstrip(":")):
        return None
    try:
        proxy = parse_url(named if "://" in named else f"http://{named}")
    except ValueError as error:
        raise ConfigError(f"{url.scheme}_proxy: {error}") from None
    if proxy.scheme != "http":
        raise ConfigError(f"{url.scheme}_proxy: must begin with http://")
    return proxy
