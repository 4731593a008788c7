"""The webhook output, against a server on loopback."""

import asyncio
import base64
import itertools
import random
import socket
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme
from pydantic import SecretStr
from structlog.testing import capture_logs

from falconet.config.load import load
from falconet.config.outputs import signing_key
from falconet.errors import OutputError
from falconet.sinks import output
from falconet.sinks.outbox import spool, store
from falconet.sinks.webhook import client, protocol
from falconet.sinks.webhook import sink as webhook
from falconet.sinks.webhook.folders import AbandonedOutboxes, outbox_folder
from rig.agents import write_config
from sinks.receiver import Receiver
from sinks.scenarios import delivering, event, problem, send, until


@pytest.fixture
def receiver(own, monkeypatch):
    monkeypatch.setattr(webhook, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(webhook, "RETRY_SECONDS", 0.01)
    return own(Receiver())


def failing(numbers, words):
    async def scenario(sink):
        send(sink, numbers)
        await problem(sink, words)

    return scenario


def test_the_signature_of_the_reference_libraries_own_test():
    key = signing_key(SecretStr("whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw\n"))
    body, name = b'{"test": 2432232314}', "msg_p5jXN8AQM9LWM0D4loKWxJek"
    assert protocol.signed_headers(key, name, body, 1614265330.9) == {
        "webhook-id": name,
        "webhook-timestamp": "1614265330",
        "webhook-signature": "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=",
    }


@pytest.mark.parametrize(
    ("header", "date", "seconds"),
    [
        (" 120 ", "", 120),
        ("9" * 5000, "", 3600),
        ("Sun, 06 Nov 1994 08:49:37 GMT", "Sun, 06 Nov 1994 08:49:07 GMT", 30),
        ("Thu Jan  1 00:01:50 1970", "nonsense", 100),
        ("Sun, 06 Nov 1994 08:49:37 GMT", "Mon, 07 Nov 1994 08:49:07 GMT", None),
        *((text, "", None) for text in ("", "0", "-5", "nan", "soon", "1 Jan 99999999999 0:0")),
    ],
    ids=lambda value: str(value)[:30],
)
def test_retry_after(header, date, seconds):
    assert protocol.retry_after(header, date, now=10.0) == seconds


def test_a_request_has_the_event_the_login_and_the_exact_path(run_output, receiver):
    async def scenario(sink):
        sink.event(event(1))
        sink.event(event(2, "alert", message="Tür"))
        await sink.flush()

    url = receiver.url.replace("//", "//me:p@ss%2Fé@") + "/a%2Fb/ü?sig=x%3D%7e"
    counters = run_output(scenario, webhook=url, secret="plain", send="Alerts")
    assert receiver.accepted == [event(2, "alert", message="Tür")]
    ((target, headers, body, _),) = receiver.requests
    assert target == "/a%2Fb/%C3%BC?sig=x%3D%7e"
    assert base64.b64decode(headers["Authorization"].removeprefix("Basic ")) == "me:p@ss/é".encode()
    assert headers["Content-Type"] == "application/json"
    signed = protocol.signed_headers(b"plain", f"{2:032x}", body, int(headers["webhook-timestamp"]))
    assert {name: headers[name] for name in signed} == signed
    assert (counters["delivered"], counters["waiting"], counters["problem"]) == (1, 0, None)


@pytest.mark.parametrize("status", [302, 307, 400, 401, 403, 404, 410, 422, 429, 500, 503])
def test_a_receiver_that_takes_nothing_for_a_while_gets_all_in_order(run_output, receiver, status):
    async def scenario(sink):
        receiver.answer = lambda _: status
        send(sink, range(3))
        await problem(sink, f"{receiver.url} answered {status}")
        await until(lambda: len(receiver.requests) > 8)
        assert "TOKEN" not in str(sink.counters())
        receiver.answer = lambda _: 200
        send(sink, range(3, 5))
        await until(lambda: len(receiver.accepted) == 5 and not sink.problems)

    with capture_logs() as log:
        run_output(scenario, webhook=f"{receiver.url}/TOKEN")
    assert {request.target for request in receiver.requests} == {"/TOKEN"}
    assert "TOKEN" not in str(log)
    assert receiver.numbers == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("failures", range(3, 9))
@pytest.mark.parametrize("status", [400, 500])
def test_a_receiver_may_recover_between_any_two_requests(run_output, receiver, status, failures):
    async def scenario(sink):
        receiver.answer = lambda _: status if len(receiver.requests) < failures else 200
        send(sink, range(10))
        await until(lambda: len(receiver.accepted) == 10)

    run_output(scenario, webhook=receiver.url)
    first, *others = receiver.numbers
    assert others == sorted(others)
    assert first == 0 or status in protocol.REFUSALS


def test_a_refused_event_is_kept_and_blocks_no_other(run_output, receiver, monkeypatch):
    monkeypatch.setattr(webhook, "REFUSED_SECONDS", 0.01)

    async def scenario(sink):
        receiver.answer = lambda event: 413 if event["n"] in (1, 3) else 200
        send(sink, range(5))
        await until(lambda: receiver.numbers == [0, 2, 4])
        tries = len(receiver.requests)
        await until(lambda: len(receiver.requests) > tries + 3)
        assert "keeps refused events: for event 000" in sink.problems[0]
        assert (sink.counters()["refused"], sink.counters()["waiting"]) == (2, 2)
        receiver.answer = lambda _: 200
        await until(lambda: len(receiver.accepted) == 5 and not sink.problems)

    assert run_output(scenario, webhook=receiver.url)["waiting"] == 0
    assert sorted(receiver.numbers[3:]) == [1, 3]


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.long) for n in range(1, 20))]
)
@pytest.mark.parametrize("statuses", [(200, 200, 401, 503), (200, 200, 400, 503)])
def test_random_answers_and_restarts_lose_nothing(
    run_output, receiver, monkeypatch, statuses, seed
):
    monkeypatch.setattr(webhook, "REFUSED_SECONDS", 0.01)
    monkeypatch.setattr(webhook, "FINISH_SECONDS", 0.02)
    chance, numbers = random.Random(seed), iter(range(30))
    receiver.answer = lambda _: chance.choice(statuses)

    async def some(sink):
        for number in itertools.islice(numbers, 10):
            send(sink, [number])
            await asyncio.sleep(0.002)

    async def the_rest(sink):
        await some(sink)
        await until(lambda: len(set(receiver.numbers)) == 30 and not sink.counters()["waiting"])

    for scenario in (some, some, the_rest):
        run_output(scenario, webhook=receiver.url)
    first_arrivals = list(dict.fromkeys(receiver.numbers))
    assert (sorted(first_arrivals) if 400 in statuses else first_arrivals) == list(range(30))


def test_retry_after_delays_the_next_try(run_output, receiver):
    answers = [200, lambda out: out.write(b"HTTP/1.1 429 Slow\r\nRetry-After: 1\r\n\r\n")]
    receiver.answer = lambda _: answers.pop()
    run_output(delivering([1]), webhook=receiver.url)
    first, second = receiver.requests
    assert second.time - first.time >= 1
    assert first.headers["webhook-id"] == second.headers["webhook-id"]
    assert first.headers["webhook-timestamp"] < second.headers["webhook-timestamp"]
    assert "webhook-signature" not in first.headers


def endless(start, part):
    def write(out):
        out.write(start)
        while True:
            out.write(part)

    return write


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (lambda _: time.sleep(2), "no answer within"),
        (endless(b"", b"HTTP/1.1 100 Continue\r\n\r\n"), "no answer within"),
        (lambda _: None, "closed without an answer"),
        (lambda out: out.write(b"SSH-2.0 /TOKEN\r\n\r\n"), "not valid HTTP"),
        (endless(b"HTTP/1.1 200 OK\r\n", b"a: b\r\n" * 100), "headers are too large"),
    ],
)
def test_a_broken_answer_is_tried_again(run_output, receiver, monkeypatch, answer, cause):
    if "within" in cause:
        monkeypatch.setattr(client, "REQUEST_SECONDS", 0.1)
    receiver.answer = lambda _: answer
    counters = run_output(failing([1], cause), webhook=f"{receiver.url}/TOKEN")
    assert (counters["waiting"], "TOKEN" in counters["problem"]) == (1, False)


@pytest.mark.parametrize("part", [b"x" * 65536, b""], ids=["endless", "unfinished"])
def test_only_the_status_counts(run_output, receiver, part):
    def answer(out):
        out.write(b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n")
        while not receiver.stopped.wait(0.001):
            out.write(part)

    receiver.answer = lambda _: answer
    assert run_output(delivering([1, 2]), webhook=receiver.url)["delivered"] == 2
    assert len(receiver.requests) == 2


def test_a_slow_name_server_holds_no_thread_of_the_event_loop(run_output, receiver, monkeypatch):
    asked, answer, look_up = threading.Event(), threading.Event(), socket.getaddrinfo

    def slow(_host, *more):
        asked.set()
        answer.wait(60)
        return look_up("127.0.0.1", *more)

    async def scenario(sink):
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        send(sink, [1])
        while not asked.is_set():  # noqa: ASYNC110 - the one thread must stay free
            await asyncio.sleep(0.01)
        await asyncio.wait_for(asyncio.to_thread(answer.set), 30)
        await sink.flush()

    monkeypatch.setattr(socket, "getaddrinfo", slow)
    run_output(scenario, webhook=receiver.url.replace("127.0.0.1", "bücher.test"))
    assert receiver.requests[0].headers["Host"].startswith("xn--bcher-kva.test:")


def test_tls_is_verified_and_a_private_authority_may_come_later(run_output, own, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    receiver, file = own(Receiver(context)), tmp_path / "ca.pem"
    run_output(failing([1], "its certificate is refused (unable to get"), webhook=receiver.url)
    assert not receiver.requests

    async def scenario(sink):
        await problem(sink, "outputs.out.tls.ca: cannot use")
        authority.cert_pem.write_to_path(file)
        await sink.flush()

    run_output(scenario, webhook=receiver.url, tls={"ca": file})
    assert receiver.numbers == [1]


def test_the_proxy_s_variables(run_output, receiver, own, monkeypatch):
    proxy = own(Receiver())
    monkeypatch.setenv("HTTP_PROXY", proxy.url.replace("http://", "me:pw@"))
    run_output(delivering([1]), webhook=f"{receiver.url}/x")
    ((target, headers, *_),) = proxy.requests
    assert (target, headers["Proxy-Authorization"]) == (f"{receiver.url}/x", "Basic bWU6cHc=")
    monkeypatch.setenv("no_proxy", "example.test, 127.0.0.1")
    run_output(delivering([2]), webhook=receiver.url)
    assert (proxy.numbers, receiver.numbers) == ([1], [2])
    assert "Proxy-Authorization" not in receiver.requests[0].headers


@pytest.mark.parametrize("status", [400, 503])
def test_a_full_outbox_drops_its_oldest_and_says_so(run_output, receiver, status):
    async def scenario(sink):
        receiver.answer = lambda _: status
        await failing([0], str(status))(sink)
        send(sink, range(1, 30), padding="x" * 1000)
        await problem(sink, "has dropped messages: its outbox is at max_mb")
        receiver.answer = lambda _: 200
        await until(lambda: not (sink.counters()["waiting"] or sink.counters()["refused"]))

    dropped = run_output(scenario, webhook=receiver.url, max_mb=0.01)["dropped"]["events"]
    assert 20 <= dropped <= 23
    assert set(range(dropped, 30)) <= set(receiver.numbers)


def test_events_of_a_disk_that_comes_back_are_sent(run_output, receiver, state_dir, monkeypatch):
    monkeypatch.setattr(spool, "RETRY_SECONDS", 0)
    monkeypatch.setattr(store, "RETRY_SECONDS", 0.05)
    receiver.answer = lambda _: 503
    run_output(failing([1], "503"), webhook=receiver.url)
    away = state_dir.rename(state_dir.with_name("away"))
    state_dir.touch()

    async def scenario(sink):
        receiver.answer = lambda _: 200
        await delivering([2])(sink)
        await problem(sink, "has its events only in memory: cannot write")
        state_dir.unlink()
        away.rename(state_dir)
        await until(lambda: receiver.numbers == [2, 1] and not sink.problems)

    run_output(scenario, webhook=receiver.url)


def test_waiting_events_follow_the_name_and_are_never_forgotten(
    run_output, receiver, own, tmp_path
):
    async def abandoned():
        sink = AbandonedOutboxes(config)
        async with sink.running():
            return await until(lambda: sink.problems)

    config = load(write_config(tmp_path, {}, {}))
    run_output(delivering([0]), name="empty", webhook=receiver.url)
    receiver.answer = lambda _: 401
    run_output(failing([1, 2], "401"), name="..", webhook=receiver.url)
    folder = outbox_folder(config, "..")
    (text,) = asyncio.run(abandoned())
    assert text.endswith(f"undelivered events (2); add the output again, or delete {folder}")
    assert list((config.agent.own_folder / "webhooks").iterdir()) == [folder]

    moved = own(Receiver())
    with capture_logs() as log:
        run_output(delivering([]), name="..", webhook=f"{moved.url}/TOKEN")
    assert moved.numbers == [1, 2]
    assert [(entry["waiting"], entry["to"]) for entry in log if "to" in entry] == [(2, moved.url)]


@pytest.mark.parametrize(
    ("status", "keys", "cause"),
    [
        (422, {}, r"answered 422 .*\(events not delivered: 3\)"),
        (401, {}, "answered 401"),
        (200, {"max_mb": 0.01}, "its outbox is at max_mb"),
    ],
)
def test_once_fails_unless_all_is_delivered(run_output, receiver, monkeypatch, status, keys, cause):
    async def scenario(sink):
        send(sink, range(3), padding="x" * 5000)
        if status == 401:
            await problem(sink, "401")
            monkeypatch.setattr(output, "DELIVERY_SECONDS", 0.05)
        with pytest.raises(OutputError, match=f"cannot deliver to output out: .*{cause}"):
            await sink.flush()

    receiver.answer = lambda _: status
    run_output(scenario, once=True, webhook=receiver.url, **keys)
