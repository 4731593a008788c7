"""The outputs with programs that other people wrote. docs/webhooks.md says how to install them."""

import asyncio
import importlib.util
import json
import shutil
import subprocess

import pytest
import trustme

from rig import eventually, need
from rig.servers import Program, free_port, listening
from sinks.receiver import Receiver
from sinks.scenarios import delivering, event, problem, send

pytestmark = pytest.mark.parity

NGINX = """
daemon off; master_process off; pid nginx.pid; events {}
http {
  access_log off; client_max_body_size 2k;
  client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t;
  scgi_temp_path t;
  server {
    listen 127.0.0.1:%d ssl; ssl_certificate server.pem; ssl_certificate_key server.pem;
    ssl_client_certificate ca.pem; ssl_verify_client on;
    auth_basic hooks; auth_basic_user_file users;
    location / { proxy_pass %s; }
  }
}
"""


def installed(name):
    return need(shutil.which(name) or shutil.which(name, path="/usr/sbin"), f"needs {name}")


@pytest.fixture
def serve(own, tmp_path):
    def serve(port, name, *arguments):
        own(Program([installed(name), *map(str, arguments)], tmp_path / f"{name}.log"))
        eventually(lambda: listening(port))

    return serve


@pytest.mark.parametrize("secret", ["whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaS=", "plain wörds"])
def test_the_reference_library_accepts_the_signature(run_output, own, secret):
    need(importlib.util.find_spec("standardwebhooks"), "needs standardwebhooks")
    from standardwebhooks import Webhook

    receiver = own(Receiver())
    run_output(delivering([1], message="Tür"), webhook=receiver.url, secret=secret)
    ((_, headers, body, _),) = receiver.requests
    verifier = Webhook(secret if secret.startswith("whsec_") else secret.encode())
    assert verifier.verify(body, dict(headers)) == event(1, message="Tür")


def test_nginx_with_a_client_certificate_behind_tinyproxy(
    run_output, own, serve, tmp_path, monkeypatch
):
    receiver, authority, port, proxy = own(Receiver()), trustme.CA(), free_port(), free_port()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    for name in ("server", "client"):
        issued = authority.issue_cert("localhost")
        issued.private_key_and_cert_chain_pem.write_to_path(tmp_path / f"{name}.pem")
    (tmp_path / "users").write_text("me:{PLAIN}p@ss\n")
    (tmp_path / "nginx.conf").write_text(NGINX % (port, receiver.url))
    serve(port, "nginx", "-p", tmp_path, "-e", "stderr", "-c", "nginx.conf")
    (tmp_path / "proxy.conf").write_text(f"Port {proxy}\nListen 127.0.0.1\nBasicAuth box word\n")
    serve(proxy, "tinyproxy", "-d", "-c", "proxy.conf")
    tls = {"ca": "ca.pem", "cert": "client.pem"}

    def fails(number, words, url, **keys):
        async def scenario(sink):
            send(sink, [number], padding="x" * (3000 if number == 2 else 0))
            await problem(sink, words)

        return run_output(scenario, webhook=f"https://{url}:{port}/in", **keys)

    fails(1, "IP address mismatch", "me:p@ss@127.0.0.1", tls=tls)
    fails(2, "answered 400", "me:p@ss@localhost", tls={"ca": "ca.pem"})
    fails(3, "answered 401", "me:wrong@localhost", tls=tls)
    monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{proxy}")
    fails(4, "the proxy answered 407", "me:p@ss@localhost", tls=tls)
    monkeypatch.setenv("https_proxy", f"http://box:word@127.0.0.1:{proxy}")

    async def scenario(sink):
        await problem(sink, "answered 413")
        await asyncio.to_thread(eventually, lambda: receiver.numbers == [1, 3, 4])

    counters = run_output(scenario, webhook=f"https://me:p@ss@localhost:{port}/in", tls=tls)
    assert (counters["waiting"], counters["refused"]) == (1, 1)
    assert not any("Proxy-Authorization" in request.headers for request in receiver.requests)


def test_debian_s_webhook(run_output, serve, tmp_path):
    arguments = [
        {"source": "string", "name": "-c"},
        {"source": "string", "name": f'echo "$0 $1" >> {tmp_path}/got'},
        {"source": "header", "name": "Webhook-Id"},
        {"source": "payload", "name": "type"},
    ]
    token = {"type": "value", "value": "right", "parameter": {"source": "url", "name": "token"}}
    hook = {
        "id": "in",
        "execute-command": "/bin/sh",
        "pass-arguments-to-command": arguments,
        "include-command-output-in-response": True,
        "trigger-rule": {"match": token},
        "trigger-rule-mismatch-http-response-code": 403,
    }
    (tmp_path / "hooks.json").write_text(json.dumps([hook]))
    serve(port := free_port(), "webhook", "-hooks", "hooks.json", "-ip", "127.0.0.1", "-port", port)

    async def scenario(sink):
        send(sink, range(20))
        await problem(sink, "answered 403")

    run_output(scenario, webhook=f"http://127.0.0.1:{port}/hooks/in?token=wrong")
    run_output(delivering([]), webhook=f"http://127.0.0.1:{port}/hooks/in?token=right")
    assert (tmp_path / "got").read_text().splitlines() == [f"{n:032x} entered" for n in range(20)]


@pytest.mark.parametrize("way", ["create", "nocreate", "copytruncate"])
def test_logrotate(run_output, tmp_path, way):
    file = tmp_path / "events.jsonl"
    (tmp_path / "rules").write_text(f"{file} {{\nrotate 5\n{way}\n}}\n")
    command = [installed("logrotate"), "-f", "-s", tmp_path / "status", tmp_path / "rules"]

    async def scenario(sink):
        for number in range(3):
            await delivering([number])(sink)
            await asyncio.to_thread(subprocess.run, command, check=True)

    run_output(scenario, file=file)
    rotated = [json.loads((tmp_path / f"events.jsonl.{n}").read_text()) for n in (3, 2, 1)]
    assert rotated == [event(0), event(1), event(2)]
