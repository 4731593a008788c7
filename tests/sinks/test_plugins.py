"""Users' sinks, in their real processes."""

import asyncio
import csv
import json
import re
import shlex
import tomllib

import pytest
import yaml
from structlog.testing import capture_logs

from falconet.config.load import load
from falconet.errors import ConfigError, OutputError, causes
from falconet.sinks import ResultMessage, plugin
from falconet.sinks.fanout import Sinks
from falconet.sinks.plugin_process import mask_options
from falconet.supervisor.updates.desired import LocalConfig
from falconet.supervisor.updates.proposal import propose
from rig import ROOT, eventually, graphs, media
from rig.agents import falconet, json_lines, write_config
from rig.pages import blocks

pytestmark = pytest.mark.usefixtures("scripted_sink", "short_pauses")


@pytest.fixture
def output(tmp_path):
    def output(name="out", send=("events", "results", "state"), sink="scripted", **options):
        options["file"] = tmp_path / f"{name}.jsonl"
        return {name: {"sink": sink, "send": list(send), "options": options}}

    return output


@pytest.fixture
def calls(tmp_path):
    def calls(name="out"):
        file = tmp_path / f"{name}.jsonl"
        return json_lines(file.read_text().rpartition("\n")[0]) if file.exists() else []

    return calls


@pytest.fixture
def run(tmp_path, broker, colours, clip):
    """Runs `scenario(sinks)`, and returns the outputs' counters and the problems at its end."""

    def run(outputs, scenario, once=False):
        cameras = {"cam": {"url": clip}}
        config = load(write_config(tmp_path, {"m": colours}, cameras, broker, outputs=outputs))

        async def main():
            sinks = Sinks(config, None, once)
            sinks.configure(config)
            async with sinks.running():
                await scenario(sinks)
                await sinks.flush()
                return sinks.counters()["outputs"], sinks.problems

        return asyncio.run(main())

    return run


def event(number, do=None):
    return {"camera": "cam", "type": "test", "n": number, "do": do}


def result(frame, once=False):
    return ResultMessage("cam", "m", b'{"frame":%d}' % frame, once)


async def until(condition):
    await asyncio.to_thread(eventually, condition)


def test_each_failure_costs_at_most_its_own_message(run, output, calls):
    script = [None, "refuse once", "raise", "crash once", "crash", None]

    async def scenario(sinks):
        for number, do in enumerate(script):
            sinks.event(event(number, do))

    with capture_logs() as log:
        counters, problems = run(output(token="Hunter2"), scenario)
    assert calls() == [["event", 0], ["event", 1], ["event", 3], ["event", 5], ["close"]]
    problem = "output out has dropped messages: the sink's process exited with status 1: "
    assert problems == [counters["out"].pop("problem")]
    assert re.fullmatch(re.escape(problem) + r".*bad token \*\*\*.*", problems[0])
    dropped = {"events": 2, "state": 0, "results": 0}
    assert counters == {"out": {"delivered": 4, "waiting": 0, "dropped": dropped, "restarts": 4}}
    (warning,) = [entry for entry in log if entry["event"] == "output drops messages"]
    assert warning["exception"].endswith("ValueError: bad token ***\n")
    assert "Hunter2" not in str(log)


def test_a_sink_may_take_only_alerts(run, output, calls):
    async def scenario(sinks):
        sinks.event(event(1))
        sinks.event(event(2) | {"type": "alert"})

    run(output(send=["alerts"]), scenario)
    assert calls() == [["event", 2], ["close"]]


def test_a_hung_sink_delays_no_other_and_keeps_events_and_the_newest_results(
    run, output, calls, heard, monkeypatch, tmp_path
):
    monkeypatch.setitem(plugin.MAX_MESSAGES, "results", 5)

    async def scenario(sinks):
        await until(lambda: sinks.mqtt.publisher.connected)
        sinks.event(event(0))
        await until(lambda: calls("hung") and calls("other"))
        monkeypatch.setattr(plugin, "CALL_SECONDS", 1.0)
        sinks.event(event(1, "hang once"))
        await until((tmp_path / "hung.1").exists)
        monkeypatch.setattr(plugin, "CALL_SECONDS", 30.0)
        for frame in range(20):
            sinks.result(result(frame))
        sinks.event(event(2))

    (tmp_path / "other.1").touch()
    counters, _ = run(output("hung") | output("other", ["events"]), scenario)
    events = [["event", number] for number in range(3)]
    assert calls("hung") == [*events, *(["result", n] for n in range(15, 20)), ["close"]]
    assert (counters["hung"]["dropped"]["results"], counters["hung"]["restarts"]) == (15, 1)
    assert calls("other") == [*events, ["close"]]
    assert (tmp_path / "other.2").stat().st_mtime < (tmp_path / "hung.2").stat().st_mtime
    assert [r["frame"] for r in heard.wait("results/cam/m", 20)] == list(range(20))


def test_state_comes_when_it_changes_and_again_after_a_crash(run, output, calls):
    async def scenario(sinks):
        for topic, payload in [("a", 1), ("a", 2), ("b", 1), ("unknown", None)]:
            sinks.state(topic, payload)
        await until(lambda: len(calls()) == 2)
        sinks.state("a", 2)
        sinks.state("b", None)
        await until(lambda: len(calls()) == 3)
        sinks.event(event(0, "crash once"))

    run(output(), scenario)
    before = [["state", "a", 2], ["state", "b", 1], ["state", "b", None]]
    assert calls() == [*before, ["event", 0], ["state", "a", 2], ["close"]]


def test_once_loses_nothing_past_the_queue_s_limit(run, output, calls, monkeypatch):
    monkeypatch.setitem(plugin.MAX_MESSAGES, "results", 5)

    async def scenario(sinks):
        sinks.event(event(0, "crash once"))
        for frame in range(400):
            sinks.result(result(frame, once=True))
        assert sinks.is_full
        await asyncio.gather(sinks.drain(), sinks.drain())
        assert not sinks.is_full

    run(output(), scenario, once=True)
    assert calls() == [["event", 0], *(["result", frame] for frame in range(400)), ["close"]]


@pytest.mark.parametrize(
    ("settings", "do", "reason"),
    [
        ({}, "raise", "ValueError: bad token"),
        ({"close": "fails"}, None, "OSError: the last rows cannot be written"),
        ({"sink": "missing"}, None, "cannot start: ModuleNotFoundError: .*no_such_module"),
        ({"sink": "not_a_sink"}, None, "not a subclass of falconet.sinks.Sink"),
        ({"sink": "misspelt", "send": ["events"]}, None, "needs a method `event`"),
        ({"sink": "yielding", "send": ["events"]}, None, "event method must not use yield"),
    ],
)
def test_once_fails_if_anything_is_lost(run, output, settings, do, reason):
    async def scenario(sinks):
        sinks.event(event(0, do))

    with pytest.raises(ExceptionGroup) as raised:
        run(output(**settings), scenario, once=True)
    (error,) = causes(raised.value)
    assert isinstance(error, OutputError)
    assert re.match(f"cannot deliver to output out: .*{reason}", str(error))


def test_the_parts_of_a_url_are_masked_alone_too():
    options = {"url": "https://me:Hunter%402@hooks.example/T0/secret?key=abcd", "n": "1"}
    text = "1 try: Hunter@2 at hooks.example with url: /T0/secret?key=abcd"
    assert mask_options(text, options) == "1 try: *** at hooks.example with url: ***?***"


def test_only_the_file_defines_outputs(tmp_path, output, colours, clip):
    sections = {"outputs": output(word="Hunter2"), "remote": True}
    local = LocalConfig.read(
        write_config(tmp_path, {"m": colours}, {"c": {"url": clip}}, **sections)
    )
    assert "Hunter2" not in repr(local.config) + json.dumps(local.desired.shown)
    # The right secret is refused like a wrong one, or a sender could guess it.
    same = {"out": {"options": {"word": "Hunter2"}}}
    for outputs in ({"new": {"sink": "scripted"}}, {"out": {"send": "state"}}, {"out": None}, same):
        with pytest.raises(ConfigError, match=r"outputs\..*a message may change only"):
            propose("patch", {"outputs": outputs}, local.desired, local)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sink": "scriptd"}, "outputs.out.sink: unknown sink 'scriptd'; did you mean 'scripted'"),
        ({"send": ["event"]}, "outputs.out.send.*did you mean 'events'"),
    ],
)
def test_a_mistake_in_the_config_is_named(tmp_path, output, settings, message):
    with pytest.raises(ConfigError, match=message):
        load(write_config(tmp_path, {}, {}, outputs=output(**settings)))


def test_the_manual_s_example(tmp_path, broker):
    page = ROOT / "docs/sinks.md"
    project = tomllib.loads(*blocks(page, "toml"))
    (module,), (source,) = project["tool"]["setuptools"]["py-modules"], blocks(page, "python")
    (tmp_path / f"{module}.py").write_text(source)
    (info := tmp_path / "my_sinks-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: my-sinks\nVersion: 1.0\n")
    ((group, points),) = project["project"]["entry-points"].items()
    (info / "entry_points.txt").write_text(
        "\n".join([f"[{group}]", *map("=".join, points.items())])
    )

    model = {
        "source": graphs.blob_model(tmp_path / "m.onnx"),
        "family": "end2end",
        "labels": ["box"],
    }
    camera = {
        "url": media.square_clip(tmp_path / "parked.mp4", [80] * 20),
        "zones": {"bay": {"points": [[0.5, 0], [1, 0], [1, 1], [0.5, 1]]}},
    }
    models, outputs = (
        {"m": model | {"backend": "onnxruntime"}},
        yaml.safe_load(blocks(page, "yaml")[-1]),
    )
    write_config(tmp_path, models, {"cam": camera}, broker, **outputs).rename(
        tmp_path / "falconet.yaml"
    )
    (command,) = re.findall(r"(?m)^falconet (.*)", "".join(blocks(page, "sh")))
    done = falconet(*shlex.split(command), env={"PYTHONPATH": str(tmp_path)}, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    rows = csv.DictReader((tmp_path / "visits.csv").read_text().splitlines())
    assert [(row["type"], row["camera"], row["zone"], row["label"]) for row in rows] == [
        ("entered", "cam", "bay", "box"),
        ("left", "cam", "bay", "box"),
    ]
