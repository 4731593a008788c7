import json
import random
import re
from pathlib import Path

import pytest

from falconet.config import schema
from falconet.config.agent import default_state_dir
from falconet.config.load import load
from falconet.errors import ConfigError
from reference.keys import keys_of
from rig import ROOT

CLEAN = """\
agent:
  id: gate
mqtt:
  url: mqtt://broker
  username: u
  password: 0123
models:
  people:
    source: m.onnx
    family: picodet
    only: [person]
cameras:
  yard:
    url: rtsp://admin:Hunter2@cam/live
    fps: 5
    models: [people]
"""
REFERENCE = ROOT / "config/falconet.yaml"


@pytest.fixture
def read(tmp_path):
    def read(text, **more):
        file = tmp_path / "c.yaml"
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load(file, **more)

    return read


@pytest.fixture
def faults(read):
    def faults(text, **more):
        with pytest.raises(ConfigError) as caught:
            read(text, **more)
        assert "Hunter2" not in str(caught.value)
        return [line.partition("c.yaml")[2].strip(", ") for line in str(caught.value).splitlines()]

    return faults


def test_values_are_what_was_typed(read, tmp_path):
    config = read(CLEAN.replace("yard", "off").replace("gate", "1.10"))
    assert config.mqtt.password.get_secret_value() == "0123"
    assert (config.agent.id, config.cameras["off"].fps) == ("1.10", 5)
    assert config.models["people"].source == tmp_path / "m.onnx"
    assert "Hunter2" not in repr(config)
    assert "0123" not in repr(config.mqtt)


@pytest.mark.parametrize(
    "variant",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-16"),
        "---\n\n" + CLEAN.replace("\n", "  \n\n").rstrip(),
        CLEAN.replace("cameras", "Cameras").replace("fps", "FPS").replace("picodet", "PicoDet"),
        CLEAN.replace("[people]", "People").replace("[person]", "person"),
        CLEAN.replace("mqtt://", "").replace("rtsp:", "RTSP:"),
        CLEAN.replace("fps: 5", "fps: '5.0'\n    timeout:\n    Motion: false"),
        CLEAN.replace("fps: 5", "<<: [{fps: 5}, {fps: 9, models: []}]"),
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, variant):
    assert read(variant).model_dump(warnings=False) == read(CLEAN).model_dump(warnings=False)


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("fps", "fsp", "line 15: cameras.yard.fsp: unknown key; did you mean 'fps'?"),
        ("cameras", "camera", "line 12: camera: unknown key; did you mean 'cameras'?"),
        ("fps: 5", "fps: 0", "line 15: cameras.yard.fps: must be greater than 0"),
        ("fps: 5", "fps: nan", "line 15: cameras.yard.fps: must be a finite number"),
        ("fps: 5", "FPS: 2,5", "line 15: cameras.yard.fps: must be a number, with a point"),
        ("fps: 5", "fps: 5\n    Fps: 6", "line 16: cameras.yard.Fps: is given twice, first on line 15"),
        ("fps: 5", "motion: maybe", "line 15: cameras.yard.motion: unknown value"),
        ("fps: 5", "size: 640x480", "line 15: cameras.yard.size: applies only to a V4L2 camera"),
        ("fps: 5", "fps: ${RATE}", "line 15: cameras.yard.fps: the environment variable RATE is not"),
        ("[people]", "[peple]", "line 16: cameras.yard.models.0: unknown model 'peple'; did you mean"),
        ("picodet", "picodett", "line 10: models.people.family: unknown family 'picodett'; did you"),
        ("    source: m.onnx\n", "", "line 8: models.people.source: is required"),
        ("m.onnx", "https://h/m?t=Hunter2", "line 8: models.people.sha256: is required for a model"),
        ("m.onnx", "hf://name", "line 9: models.people.source: must be hf://owner/name"),
        ("only: [person]", "devices: [cpuu]", "line 11: models.people.devices.0: unknown kind of device"),
        ("only: [person]", "threshold: 60", "line 11: models.people.threshold: must be less than or"),
        ("only: [person]", "options: a|1", "line 11: models.people.options: unknown option 'a'; the"),
        ("only: [person]", "only: []", "line 11: models.people.only: must not be empty"),
        ("yard", "back/yard", "line 13: cameras.back/yard: a name has"),
        ("gate", "'#'", "line 2: agent.id: a name has"),
        ("rtsp://", "rtps://", "line 14: cameras.yard.url: unknown scheme 'rtps'; did you mean"),
        ("rtsp://", "rtsp:/", "line 14: cameras.yard.url: looks like a URL"),
        ("  username: u\n", "", "line 3: mqtt: password needs a username"),
        ("    fps", "\tfps", "line 15: YAML does not allow tabs here"),
        ("    fps", "   fps", "line 15: this is not valid YAML"),
        ("0123", "*Hunter2", "line 6: this is not valid YAML"),
        ("0123", "!Hunter2", "line 6: mqtt.password: a value that begins with ! must be quoted"),
        ("0123", "&Hunter2", "line 6: mqtt.password: a value that begins with & must be quoted"),
        ("0123", "{Hunter2}", "line 6: mqtt.password: must be text"),
        ("[person]", '["\\ud800"]', "line 11: models.people.only.0: is not valid Unicode"),
        ("0123", '"\\UFFFFFFFF"', "line 1: a \\U escape in double quotes is not a valid character"),
        ("0123", "${MY-PASS}", "line 6: mqtt.password: write ${NAME}"),
        ("password: 0123", "tls: {key_password Hunter2}", "line 6: mqtt.tls.key_password: write a key"),
        ("agent:", "drivers: {old: {python: p}}\nagent:", "line 1: drivers.old.backend: is required"),
        ("only: [person]", "devices: [auto, cpu]", "line 11: models.people.devices: auto already tries"),
        ("password: 0123", "tls: {key_password:Hunter2}", "line 6: mqtt.tls.key_password: write a key"),
    ],
)  # fmt: skip
def test_a_problem_names_its_key_and_line(faults, old, new, fault):
    (found,) = faults(CLEAN.replace(old, new))
    assert found.startswith(fault)


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [("fps: 5", "fps:\xa05", 15), ("id: gate", "id:\xa0gate", 2), ("    fps", "\xa0 \xa0 fps", 15)],
)
def test_a_no_break_space_from_a_web_page_is_named_first(faults, old, new, line):
    assert faults(CLEAN.replace(old, new))[0].startswith(
        f"line {line}: this line has a no-break space"
    )


def test_an_emoji_as_json_writes_it(read):
    assert list(read(CLEAN.replace("yard", json.dumps("\N{AUTOMOBILE}"))).cameras) == [
        "\N{AUTOMOBILE}"
    ]


def test_a_no_break_space_in_a_value_stays(read):
    config = read(CLEAN.replace("0123", "\xa0x"))
    assert config.mqtt.password.get_secret_value() == "\xa0x"


def test_all_problems_come_at_once_in_the_order_of_the_file(faults):
    found = faults(CLEAN.replace("[people]", "[x]").replace("id:", "di:").replace("picodet", "x"))
    assert [line.split(":")[0] for line in found] == ["line 2", "line 10", "line 16"]


def test_files_are_looked_for_only_on_request(read, faults, tmp_path):
    read(CLEAN)
    assert faults(CLEAN, files_must_exist=True) == [
        f"line 9: models.people.source: {tmp_path}/m.onnx does not exist"
    ]


def test_a_variable_is_a_value_never_yaml(read, monkeypatch):
    monkeypatch.setenv("PASS", "x\nagent: {id: ${HOME}} #")
    monkeypatch.setenv("EMPTY", "")
    text = CLEAN.replace("0123", "${PASS}$${PASS}$1").replace("fps: 5", "fps: ${EMPTY:-7}")
    config = read(text)
    assert config.mqtt.password.get_secret_value() == "x\nagent: {id: ${HOME}} #${PASS}$1"
    assert config.cameras["yard"].fps == 7


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# nothing\n", "is empty"),
        (f"```yaml\n{CLEAN}```\n", "line 1: ``` marks code"),
        ("just words", "must be a section"),
        (CLEAN.replace("gate", "tür").encode("latin-1"), "line 2: this is not UTF-8"),
        ("#" * (1 << 20) + "\n", "over the limit"),
        ("a: " + "[" * 100_000, "nested deeper"),
        ("a: &a [*a]", "nested deeper"),
        (LAUGHS, "over 100000 values"),
        ("cameras:\n" + "".join(f"  c{n}: {{url: v}}\n" for n in range(257)), "at most 256"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "bytes",
)
def test_limits_and_non_configs(faults, text, cause):
    assert cause in faults(text)[0]


def test_no_damage_gives_anything_but_a_config_or_a_config_error(read):
    rng, outcomes = random.Random(0), set()
    scraps = [*":-[]{}&*!|>'\"%@#,?~\n\t\0 ", "${", "<<", "null", "\n  ", '"\\ud800"', "é"]
    for _ in range(400):
        text = CLEAN
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text))
            text = text[:at] + rng.choice(scraps) + text[at + rng.choice([0, 1, 6]) :]
        try:
            outcomes.add(type(read(text)))
        except ConfigError as error:
            outcomes.add(type(error))
    assert outcomes == {schema.Config, ConfigError}


@pytest.mark.parametrize("file", sorted((ROOT / "config").glob("*.yaml")), ids=lambda f: f.name)
def test_examples_load(file):
    assert load(file).models


def keys_in(section):
    """Each key at any depth, with its value and whether the file sets it."""
    for key in keys_of(type(section)):
        name = section.field_names()[key.name]
        value = getattr(section, name)
        yield key, value, name in section.model_fields_set
        inner = value.values() if isinstance(value, dict) else value
        for one in inner if isinstance(value, dict | tuple) else [value]:
            if key.kind.section and isinstance(one, key.kind.section):
                yield from keys_in(one)


def test_the_reference_shows_the_defaults():
    for key, value, is_set in keys_in(load(REFERENCE)):
        if is_set and not (key.required or (key.kind.section and value)):
            assert value == key.owner.model_fields[key.owner.field_names()[key.name]].default, (
                key.name
            )


def test_the_reference_shows_every_key_with_a_valid_value(read, monkeypatch):
    for name in ("MQTT_PASSWORD", "KEY_PASSWORD"):
        monkeypatch.setenv(name, "x")
    monkeypatch.setattr("falconet.config.outputs.installed_sinks", lambda: {"csv": "a:B"})
    found = list(keys_in(read(re.sub(r"(?m)^( +)# ", r"\1", REFERENCE.read_text()))))
    shown = {(key.owner, key.name) for key, _, is_set in found if is_set}
    assert {(key.owner, key.name) for key, _, _ in found} == shown


def test_the_state_folder_s_default(monkeypatch):
    monkeypatch.setenv("STATE_DIRECTORY", "/var/lib/a:/var/lib/b")
    monkeypatch.setenv("XDG_STATE_HOME", "/xdg")
    assert default_state_dir() == Path("/var/lib/a")
    monkeypatch.delenv("STATE_DIRECTORY")
    assert default_state_dir() == Path("/xdg/falconet")
