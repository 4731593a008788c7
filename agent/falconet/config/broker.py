"""The `mqtt` section."""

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
)
from falconet.mqtt.address import Protocol, parse_broker
from falconet.spelling import choose
from falconet.urls import Url


class TlsConfig(Section):
    ca: LocalPath | None = None
    cert: LocalPath | None = None
    key: LocalPath | None = None
    key_password: SecretStr | None = None

    @model_validator(mode="after")
    def _key_has_a_certificate(self) -> "TlsConfig":
        if self.key and not self.cert:
            raise ValueError("key needs cert beside it")
        return self


def _tls_switch(value: object) -> object:
    if isinstance(value, str):
        word = choose(value, ("true", "false", "yes", "no", "on", "off"), "value")
        return {} if word in ("true", "yes", "on") else None
    return value


class MqttConfig(Section):
    url: Annotated[Url, from_text(lambda text, _: parse_broker(text))] | None = None
    username: str | None = Field(None, max_length=4096)
    password: SecretStr | None = Field(None, max_length=16384)
    tls: Annotated[TlsConfig | None, BeforeValidator(_tls_switch)] = None
    prefix: Annotated[str, AfterValidator(check_prefix)] = "falconet"
    client_id: str | None = Field(None, min_length=1, max_length=256)
    embedded_port: int = Field(1883, ge=0, le=65535)
    protocol: Annotated[Protocol, one_of(get_args(Protocol), "protocol")] = "auto"
    outbox_mb: float = number(default=256.0, ge=0.01, le=1 << 16)

    @model_validator(mode="after")
    def _is_consistent(self) -> "MqttConfig":
        if self.url is None and (self.username or self.password or self.tls):
            raise ValueError("username, password and tls need a url; the embedded broker has none")
        if self.url and self.url.username is not None and self.username is not None:
            raise ValueError("the user name is given twice, in url and in username")
        if self.url and self.password and not (self.username or self.url.username):
            raise ValueError("password needs a username")
        if (
            self.url
            and self.url.scheme == "mqtts"
            and "tls" in self.model_fields_set
            and not self.tls
        ):
            raise ValueError("tls is off, but the url begins with mqtts://")
        return self
