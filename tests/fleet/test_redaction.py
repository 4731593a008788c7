"""What an agent's diagnostics may tell, and what they must not."""

import base64
import random
import string
from urllib.parse import quote

import orjson
import pytest

from falconet.errors import FalconetError
from falconet.supervisor.diagnostics import MAX_ANSWER_BYTES, log_answer
from falconet.supervisor.redaction import Redactor, secrets_of
from falconet.supervisor.requests import DiagnosticsRequest


def test_no_secret_of_the_config_leaves_in_any_usual_form():
    seeded = random.Random(1)
    for _ in range(50):
        secrets = [
            "Z" + "".join(seeded.choices(string.ascii_letters + " @:/'\"\\%é&", k=8)) + "9"
            for _ in range(5)
        ]
        camera, broker, hook, token, variable = secrets
        config = {
            "cameras": {"yard": {"url": f"rtsp://admin:{quote(camera, '')}@10.0.0.2/live"}},
            "mqtt": {"password": broker},
            "outputs": {"office": {"webhook": "https://hooks.example/x", "secret": "${HOOK}"}},
            "http": {"token": token},
        }
        redactor = Redactor(secrets_of([config], {"HOOK": hook, "SDK_TOKEN": variable}))
        forms = [f for secret in secrets for f in (secret, repr(secret)[1:-1], quote(secret, ""))]
        forms.append(base64.b64encode(f"admin:{camera}".encode()).decode())
        for form in forms:
            assert redactor.text(f"it said <{form}> twice") == "it said <***> twice", form


@pytest.mark.parametrize(
    "text",
    [
        "cannot open rtsp://admin:Hunter2x@10.0.0.2/live",
        "GET https://hooks.example/services/T0/B0/Hunter2x failed",
        "rtsp://10.0.0.2/user=admin&password=Hunter2x&channel=1",
        "http://10.0.0.2/video.cgi?pwd=Hunter2x",
        "cannot read rtmp://live.example/app/Hunter2x: refused",
        "Authorization: Basic Hunter2x",
        "headers={'x-api-key': 'Hunter2x'}",
        '{"token": "a Hunter2x"}',
    ],
)
def test_a_secret_that_the_config_does_not_have_is_masked_by_its_place(text):
    assert "Hunter2x" not in Redactor([]).text(text)


@pytest.mark.parametrize("name", ["AWS_SECRET_ACCESS_KEY", "PGPASSWORD", "HF_TOKEN", "apiKey"])
def test_a_variable_with_a_secret_s_name_is_masked(name):
    assert Redactor(secrets_of([], {name: "Hunter2x"})).text("bad Hunter2x") == "bad ***"


def test_a_plain_setting_of_a_driver_masks_nothing():
    env = {"OMP_NUM_THREADS": "1", "LICENSE": "Hunter2x", "SDK_TOKEN": "abc"}
    variables = {"OLDPWD": "/var", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
    redactor = Redactor(secrets_of([{"drivers": {"sdk": {"env": env}}}], variables))
    assert redactor.text("10.0.0.1 /var Hunter2x abc") == "10.0.0.1 /var *** ***"


def test_the_channel_of_a_recorder_stays():
    text = "rtsp://nvr/cam/realmonitor?channel=2&subtype=0: refused, as is rtsp://door/live"
    assert Redactor([]).text(text) == text


def test_a_log_answer_has_the_latest_lines_that_fit():
    events = [
        {"timestamp": n, "level": "error" if n % 2 else "info", "event": "\udcff" * 9000, "n": n}
        | {"password": "x", "large": 1 << 70}
        for n in range(200)
    ]
    answer = log_answer(events, 50, "warning", Redactor([]))
    count = len(answer["lines"])
    assert [line["n"] for line in answer["lines"]] == list(range(1, 200, 2))[-count:]
    assert (answer["omitted"], answer["lines"][0]["password"]) == (50 - count, "***")
    assert len(orjson.dumps(answer)) <= MAX_ANSWER_BYTES


@pytest.mark.parametrize(
    ("payload", "error"),
    [
        (b"[]", "must be an object"),
        (b"\xff", "not JSON"),
        (b'{"lines": 1001}', "lines"),
        (b'{"level": "loud"}', "level"),
        (b'{"line": 1}', "did you mean 'lines'"),
        (b" " * 5000, "over 4096 bytes"),
    ],
)
def test_a_bad_request_names_its_cause(payload, error):
    with pytest.raises(FalconetError, match=error):
        DiagnosticsRequest.of(payload).verified([], "topic", "boot", 0)
