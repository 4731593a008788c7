"""When the server starts, and when it cannot."""

import asyncio
import errno
import re
import socket
import subprocess
import sys

import pytest
from aiohttp import web

from falconet.config.http import LOOPBACK, Endpoint, HttpTlsConfig
from falconet.errors import ConfigError
from falconet.tasks import background
from falconet.web.listener import Listener
from rig import eventually
from rig.agents import COMMAND, falconet, write_config
from rig.servers import HOST
from rig.web_clients import HttpClient


@pytest.fixture
def taken():
    with socket.create_server((HOST, 0)) as holder:
        yield holder.getsockname()[1]


def test_the_demo_has_a_page_to_draw_on(visit, blobs, walk, state_dir):
    flags = ["--model", blobs["source"], "--family", "end2end", "-b", "onnxruntime"]
    command = [*COMMAND, "demo", "--seconds", "inf", "--camera", walk["url"], *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        try:
            visitor = visit(HttpClient(re.search(r"http://\S+", demo.stdout.readline())[0]))
            answer = visitor.draw("camera", zones={"right": walk["zones"]["right"]["points"]})
            assert answer["status"] == "applied", answer
            assert visitor.next("event")[0]["zone"] == "right"
        finally:
            demo.terminate()
        assert demo.wait(30) == 0
    assert list(state_dir.rglob("outbox*"))
    assert not list(state_dir.rglob("config.json"))


def test_a_port_that_is_taken_ends_the_start(tmp_path, colours, clip, taken):
    config = write_config(tmp_path, {"m": colours}, {"cam": {"url": clip}}, http=taken)
    done = falconet("run", "-c", config)
    assert done.returncode == 2
    assert f"cannot listen on {HOST}:{taken}: Address already in use" in done.stderr


def test_an_invalid_certificate_is_reported(clip):
    with pytest.raises(ConfigError, match=f"http.tls: cannot use {clip}"):
        Listener(Endpoint(LOOPBACK, 0), HttpTlsConfig.model_construct(cert=clip), False)


def test_an_address_that_comes_late_is_waited_for_and_the_demo_takes_any_port(monkeypatch, taken):
    create_server, refusals = socket.create_server, [OSError(errno.EADDRNOTAVAIL, "")]

    def at_first_absent(*arguments, **more):
        if refusals:
            raise refusals.pop()
        return create_server(*arguments, **more)

    async def ask():
        server = web.Server(lambda _: asyncio.sleep(0, web.Response(text="here")))
        listener = Listener(Endpoint(LOOPBACK, taken), None, any_port=True)
        async with background(listener.run(server)):
            await asyncio.to_thread(eventually, lambda: HttpClient(listener.url).port != taken)
            return await asyncio.to_thread(HttpClient(listener.url).get, "/")

    monkeypatch.setattr(socket, "create_server", at_first_absent)
    assert asyncio.run(ask()).text == "here"


def test_an_agent_without_http_imports_none_of_it():
    code = "import sys, falconet.cli.run, falconet.supervisor.agent; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not modules & {"aiohttp", "prometheus_client", "falconet.web"}
