"""config/schemas/asyncapi.yaml against all that passes between a real agent and its clients."""

import base64
import os
import re
import shutil
import signal
import subprocess
from contextlib import ExitStack
from functools import cache

import cv2
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from jsonschema import Draft7Validator, ValidationError

from falconet.supervisor.updates.request import ConfigMessage
from falconet.tools.remote.signing import sign
from reference import api
from rig import eventually, graphs, media, need
from rig.agents import RunningAgent, write_config
from rig.remote import ConfigSender
from rig.servers import Mosquitto
from rig.subscriber import ROOT_TOPIC, Subscriber, strict_json

TOPICS = api.topics()
RIGHT_HALF = [[0.5, 0], [1, 0], [1, 1], [0.5, 1]]
PICTURE = cv2.imencode(".bmp", media.flat(media.RED))[1].tobytes()


def pattern_of(topic):
    def level(parameter):
        return f"(?:{'|'.join(topic.choices.get(parameter[1], ['[^/]+']))})"

    return re.sub(r"\{(\w+)\}", level, topic.address)


@cache
def topic_of(name):
    found = [topic for topic in TOPICS if re.fullmatch(pattern_of(topic), name)]
    assert len(found) == 1, f"{len(found)} channels match {name}"
    return found[0]


def branches(schema, value):
    """The schema, and those inside it that speak of the same value."""
    yield schema
    for part in (part for word in ("allOf", "anyOf", "oneOf") for part in schema.get(word, ())):
        if Draft7Validator(part).is_valid(value):
            yield from branches(part, value)


def unlisted(schemas, value, path=""):
    """The schemas allow further fields, for later releases; this release must list its own."""
    schemas = [branch for schema in schemas for branch in branches(schema, value)]
    if isinstance(value, list):
        for item in value:
            yield from unlisted([s["items"] for s in schemas if "items" in s], item, path)
    elif isinstance(value, dict):
        named = [s["properties"] for s in schemas if "properties" in s]
        each = [s["additionalProperties"] for s in schemas if s.get("additionalProperties")]
        for name, inner in value.items() if named or each else ():
            if own := [fields[name] for fields in named if name in fields] or each:
                yield from unlisted(own, inner, f"{path}.{name}")
            else:
                yield f"{path}.{name}"


def check(name, payload):
    topic = topic_of(name)
    if topic.content_types == ["image/jpeg"]:
        assert payload.startswith(b"\xff\xd8")
    elif payload[:1] in b"{[" or topic.content_types[0] == "text/plain":
        value = strict_json(payload) if payload[:1] in b"{[" else payload.decode()
        schema = {"anyOf": topic.payloads}
        Draft7Validator(schema).validate(value)
        assert not (strangers := set(unlisted([schema], value))), f"{name} has {strangers}"
    else:
        assert set(topic.content_types) != {"application/json"}, f"{name} is not JSON"


def site(folder, colours, key):
    """A config with every feature that publishes."""
    blobs = graphs.blob_model(folder / "blobs.onnx")
    way = range(0, 100, 4)
    clip = media.square_clip(folder / "walk.mp4", [*way, *[100] * 15, *reversed(way)])
    (stills := folder / "stills").mkdir()
    (stills / "red.bmp").write_bytes(PICTURE)
    models = {
        "blobs": {
            "source": blobs,
            "family": "end2end",
            "labels": ["box"],
            "backend": "onnxruntime",
        },
        "next": {
            "source": blobs,
            "family": "end2end",
            "backend": "onnxruntime",
            "shadow_of": "blobs",
        },
        "paint": colours | {"after": "blobs"},
        "unplugged": colours | {"devices": "ipu:absent"},
    }
    cameras = {
        "cam": {
            "url": clip,
            "models": "blobs",
            "zones": {"right": {"points": RIGHT_HALF, "dwell_after": 0.5, "leave_after": 0}},
            "lines": {"middle": {"points": [[0.5, 1], [0.5, 0]]}},
            "snapshots": {"on_request": True},
        },
        "album": {"url": stills, "models": "blobs", "durable": True},
        "off": {"url": clip, "enabled": False},
        "missing": {"url": folder / "missing.mp4"},
    }
    remote = {
        "enabled": True,
        "diagnostics": True,
        "public_keys": base64.b64encode(key.public_key().public_bytes_raw()).decode(),
    }
    return {"models": models, "cameras": cameras, "remote": remote, "homeassistant": "true"}


def talk(agent, heard, key):
    """Sends each kind of request, and waits for each kind of message."""
    operator = ConfigSender(heard)
    kinds = {"entered", "dwelling", "left", "crossed"}
    eventually(lambda: {event["type"] for event in heard.all("events/cam")} == kinds, 90)
    heard.wait("results/album/blobs")
    heard.wait("shadows/album/next")
    image = b'{"id": 1, "image": "%b"}' % base64.b64encode(PICTURE)
    first = heard.all("events/cam")[0]["id"]
    for topic, answers, payload in [
        ("infer/blobs", "infer/blobs/result", image),
        ("infer/paint", "infer/paint/result", PICTURE),
        ("infer/unplugged", "infer/unplugged/result", '{"text": "words"}'),
        ("snapshots/cam/get", "snapshots/cam/result", '{"id": "s"}'),
        ("snapshots/off/get", "snapshots/off/result", "please"),
        ("history/event/get", "history/event/result", first),
        ("history/snapshot/get", "history/snapshot/result", f'{{"event": "{first}"}}'),
    ]:
        heard.client.publish(f"{ROOT_TOPIC}/{topic}", payload, qos=1)
        heard.wait(answers)
    for counter, (what, field) in enumerate([("log", "lines"), ("doctor", "findings")], 1):
        topic, boot_id = f"{ROOT_TOPIC}/diagnostics/{what}/get", heard.all("info")[-1]["boot_id"]
        heard.client.publish(topic, sign({"boot_id": boot_id}, topic, counter, key), qos=1)
        assert heard.wait(f"diagnostics/{what}/result")[0][field]
    patch = {"config": {"cameras": {"cam": {"priority": 2}}}}
    assert operator.ask("set", {}, base_revision=0)["status"] == "rejected"  # it is not signed
    for counter, (action, request, status) in enumerate(
        [
            ("patch", patch | {"dry_run": True}, "dry_run"),
            ("patch", patch, "applied"),
            ("rollback", {"revision": "file"}, "applied"),
        ],
        1,
    ):
        signed = sign(request | {"id": counter}, f"{ROOT_TOPIC}/config/{action}", counter, key)
        operator.publish(action, signed)
        assert operator.final(counter)["status"] == status
    operator.publish(action, signed)
    assert operator.final(counter, 2)["repeated"]
    agent.edit(lambda config: config["agent"].update(leak_limit_mb=600))
    agent.process.send_signal(signal.SIGHUP)
    eventually(lambda: any("restart_needed" in answer for answer in heard.all("config/result")))
    heard.more("stats")


@pytest.fixture(scope="module")
def traffic(tmp_path_factory, colours):
    """All messages, and the topics that a latecomer finds retained."""
    folder, key = tmp_path_factory.mktemp("site"), Ed25519PrivateKey.generate()
    with ExitStack() as stack:

        def own(thing):
            stack.callback(thing.stop)
            return thing

        broker = own(Mosquitto(folder))
        heard = own(Subscriber(broker.port))
        sections = site(folder, colours, key) | {"agent": {"state_dir": folder / "state"}}
        sections["history"] = "true"
        agent = own(RunningAgent(write_config(folder, broker=broker, **sections)))
        talk(agent, heard, key)
        agent.process.terminate()
        heard.state("status", "offline")
        late = own(Subscriber(broker.port))
        late.client.publish(f"{ROOT_TOPIC}/end", "{}", qos=1)
        late.wait("end")
        messages = [m for m in heard.messages if m.payload and m.topic != f"{ROOT_TOPIC}/end"]
        return messages, {message.topic for message in late.messages if message.retain}


def test_every_message_is_as_the_file_says_and_every_topic_is_used(traffic):
    messages, retained = traffic
    at_qos_0 = {message.topic for message in messages if not message.qos}
    assert {f"{ROOT_TOPIC}/stats", f"{ROOT_TOPIC}/results/cam/blobs"} <= at_qos_0
    for message in messages:
        check(message.topic, message.payload)
        topic, is_durable = topic_of(message.topic), "/results/album/" in message.topic
        assert (message.topic in retained) == topic.retained, message.topic
        # A topic at QoS 0 begins at QoS 1, so that the broker can refuse it.
        assert message.qos >= (topic.qos or is_durable), message.topic
    unused = {topic.address for topic in TOPICS} - {topic_of(m.topic).address for m in messages}
    assert unused == {"falconet/{agent}/probe"}  # this broker closes no connection


@pytest.mark.parametrize(
    ("topic", "old", "new", "complaint"),
    [
        ("stats", b'"p99"', b'"p75":1,"p99"', "latency_ms.p75"),
        ("models/blobs", b'"role"', b'"mood":1,"role"', "placements.mood"),
        ("results/cam/blobs", b'"class_id"', b'"depth":1,"class_id"', "detections.depth"),
        ("results/cam/blobs", b'"box":[', b'"box":[1,', "is not valid"),
        ("events/cam", b'"track_id"', b'"speed":1,"track_id"', "speed"),
        ("info", b'"boot_id"', b'"boot"', "is not valid|boot_id"),
    ],
)
def test_a_field_that_the_file_lacks_is_noticed(traffic, topic, old, new, complaint):
    name = f"{ROOT_TOPIC}/{topic}"
    real = next(m.payload for m in traffic[0] if m.topic == name and old in m.payload)
    with pytest.raises((AssertionError, ValidationError), match=complaint):
        check(name, real.replace(old, new))


def test_a_config_request_has_the_fields_that_the_agent_reads():
    plain, _signed = topic_of(f"{ROOT_TOPIC}/config/set").payloads
    assert set(plain["properties"]) == set(ConfigMessage.model_fields)


def test_a_topic_that_the_file_lacks_is_noticed():
    with pytest.raises(AssertionError, match="0 channels match"):
        check(f"{ROOT_TOPIC}/config/reset", b"{}")


PARSE = """
const {Parser, fromFile} = require("@asyncapi/parser");
fromFile(new Parser(), process.argv[1]).parse().then(({diagnostics}) => {
    for (const one of diagnostics) console.log(one.path.join("."), one.message);
});
"""


@pytest.mark.parity
def test_the_official_parser_has_no_remark(tmp_path):
    need(os.environ.get("NODE_PATH"), "needs @asyncapi/parser on NODE_PATH; see docs/testing.md")

    def remarks(file):
        return subprocess.check_output(["node", "-e", PARSE, file], text=True)

    assert remarks(api.FILE) == ""
    broken = shutil.copytree(api.FILE.parent, tmp_path / "schemas") / api.FILE.name
    broken.write_text(broken.read_text().replace("action: receive", "action: hear"))
    assert "action" in remarks(broken)
