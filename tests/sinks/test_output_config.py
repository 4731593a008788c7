"""Mistakes under `outputs`."""

import pytest

from falconet.config.load import load
from falconet.errors import ConfigError

HOOK = "webhook: 'https://me:Hunter2@localhost/Hunter2'"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("send: events", "outputs.a: needs one of webhook, file and sink"),
        (f"{HOOK}, file: x", "outputs.a: has webhook and file; give each an output of its own"),
        ("file: x, secret: Hunter2", "secret is for a webhook, and this output is a file"),
        ("sink: scripted, max_mb: 1", "max_mb is for a webhook or a file, and this output is a"),
        (f"{HOOK}, options: {{a: Hunter2}}", "options is for a sink"),
        (f"{HOOK}, send: [results]", "a webhook takes only events or alerts, but send has results"),
        ("file: x, send: alert", "alerts"),
        (f"{HOOK}, secret: '${{EMPTY}}'", "outputs.a.secret: is empty; if it is a ${VAR}"),
        ("webhook: '${EMPTY}'", "outputs.a.webhook: is empty"),
        (f"{HOOK}, secret: whsec_Hunter2!", "must have base64 after whsec_"),
        (f"{HOOK}, secret: whsk_Hunter2", "only a shared secret"),
        (f"{HOOK}, secret: ab,Hunter2", "put the whole value in single quotes"),
        (f"{HOOK}, secret:Hunter2", "write a key, a colon and a space"),
        ("webhook: ftp://localhost/Hunter2", "must begin with http:// or https://"),
        ("webhook: localhost/Hunter2", "must be a URL"),
        ("webhook: 'http://localhost', tls: {ca: x}", "tls needs a webhook that begins with https"),
        ("file: https://localhost/Hunter2", "looks like a URL"),
        ("sink: Webhook", "webhook is built in"),
        ("file: x}, b: {file: ./x", "outputs: a and b have the same file"),
    ],
)
def test_a_mistake_is_named_without_a_secret(tmp_path, monkeypatch, scripted_sink, keys, message):
    monkeypatch.setenv("EMPTY", "")
    (file := tmp_path / "falconet.yaml").write_text(f"outputs: {{a: {{{keys}}}}}")
    with pytest.raises(ConfigError) as raised:
        load(file)
    assert message in str(raised.value)
    assert "Hunter2" not in str(raised.value)
