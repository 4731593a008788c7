"""The `mqtt` section."""

import re
from typing import Annotated, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SecretStr,
    model_validator,
)

from falconet.config.section import Section
from falconet.config.values import (
    LocalPath,
    check_prefix,
    from_text,
    number,
    one_of,
    switch,
)
from falconet.mqtt.address import SECURE, Protocol, parse_broker
from falconet.urls import Url

_SURROGATE = re.compile("[\ud800-\udfff]")


class TlsConfig(Section):
    ca: LocalPath | None = None
    """The authorities that may sign the server's certificate, in PEM. Default: the system's."""
    cert: LocalPath | None = None
    """A client certificate, in PEM."""
    key: LocalPath | None = None
    """The private key of that certificate. Default: in the certificate's file."""
    key_password: SecretStr | None = None
    """The password of that key."""

    @model_validator(mode="after")
    def _key_has_a_certificate(self) -> "TlsConfig":
        if self.key and not self.cert:
            raise ValueError("key needs cert beside it")
        return self


class MqttTlsConfig(TlsConfig):
    alpn: str | None = Field(None, pattern=r"^[!-~]{1,255}$")
    """The protocol to ask for by ALPN. AWS IoT Core needs `x-amzn-mqtt-ca` on port 443."""


class MqttConfig(Section):
    url: Annotated[Url, from_text(lambda text, _: parse_broker(text))] | None = None
    """`mqtt://host:port`, or `mqtts://` for TLS. For WebSocket, `ws://` or `wss://` with a path,
    which is `/mqtt` if left out. Default: the embedded broker."""
    username: str | None = Field(None, max_length=4096)
    """The user name, unless `url` holds it."""
    password: SecretStr | None = Field(None, max_length=16384)
    """The password. It is best given as `${VAR}`."""
    tls: Annotated[MqttTlsConfig | None, BeforeValidator(switch)] = None
    """`true`, or these keys. Default: on for `mqtts://` and `wss://`."""
    prefix: Annotated[str, AfterValidator(check_prefix)] = "falconet"
    """The first levels of every topic: up to 256 characters, not beginning with `$`."""
    client_id: str | None = Field(None, min_length=1, max_length=256)
    """The MQTT client ID, for a broker whose rules depend on it. Default: new at each start."""
    embedded_port: int = Field(1883, ge=0, le=65535)
    """The embedded broker's port; 0 for any. Unless it is set, a free one is taken when 1883 is in
    use."""
    protocol: Annotated[Protocol, one_of(get_args(Protocol), "protocol")] = "auto"
    """The MQTT version. `auto` is 5 if the broker supports it."""
    outbox_mb: float = number(default=256.0, ge=0.01, le=1 << 16)
    """The size of the outbox on the disk, in MiB. When it is full, old messages are dropped."""
    snapshot_expiry: float = number(default=86400.0, ge=1, le=366 * 86400)
    """A snapshot is removed from the broker and the outbox this many seconds after it was taken."""

    @model_validator(mode="after")
    def _is_consistent(self) -> "MqttConfig":
        if self.url is None and (self.username or self.password or self.tls):
            raise ValueError("username, password and tls need a url; the embedded broker has none")
        if self.url and self.url.username is not None and self.username is not None:
            raise ValueError("the user name is given twice, in url and in username")
        password = self.password and self.password.get_secret_value()
        login = (self.url.username, self.url.password) if self.url else ()
        if any(text and _SURROGATE.search(text) for text in (*login, password)):
            raise ValueError("the user name and password must be UTF-8")
        if not (self.client_id or "").isprintable():
            raise ValueError("client_id must not hold a control character")
        if self.url and self.password and not (self.username or self.url.username):
            raise ValueError("password needs a username")
        if (
            self.url
            and self.url.scheme in SECURE.values()
            and "tls" in self.model_fields_set
            and not self.tls
        ):
            raise ValueError(f"tls is off, but the url begins with {self.url.scheme}://")
        return self
