"""What is deleted from the caches, and above all what is not."""

import asyncio
import fcntl
import hashlib
import json
import shutil
import signal
import time

import pytest

from falconet.config.load import load
from falconet.model_store import pruning
from falconet.model_store.entry import digest_of
from falconet.model_store.needs import Needs, write_needs
from falconet.model_store.store import obtain
from falconet.supervisor import caches
from falconet.urls import parse_url
from falconet_drivers.cache_use import InUse
from rig import ROOT, eventually, graphs
from rig.agents import falconet, write_config
from rig.clocks import FakeClock
from rig.servers import WebServer
from updates.box import Box

DAY = 24 * 3600
CAMERAS = {"cam": {"url": "rtsp://127.0.0.1:9/live"}}


def sha(number):
    return f"{number:064x}"


def by_url(number):
    return {"source": "http://127.0.0.1:9/m.onnx", "sha256": sha(number)}


def stored(state_dir, number, mib=1):
    """The entry of `by_url(number)`. It is newer than all earlier ones."""
    entry = state_dir / "models/v1" / digest_of(sha(number))
    newest = max((each.used for each in pruning.list_entries(state_dir)), default=0)
    entry.mkdir(parents=True)
    InUse(entry).close()
    (entry / "entry.json").write_text(json.dumps({"files": {"model.onnx": sha(number)}}))
    (entry / "model.onnx").write_bytes(bytes(mib << 20))
    eventually(lambda: entry.touch() or entry.stat().st_ctime > newest)
    return entry


def compiled(state_dir, number, version, device="cpu"):
    entry = state_dir / "compiled/v1" / digest_of(number, version, device)
    newest = max((each.used for each in pruning.list_entries(state_dir)), default=0)
    note = {"model": digest_of({"model.onnx": sha(number)}), "settings": f"{number} {device}"}
    InUse(entry, json.dumps(note).encode()).close()
    entry.mkdir()
    eventually(lambda: entry.touch() or entry.stat().st_ctime > newest)
    return entry


def store_revisions(state_dir, *models, **more):
    revisions = {n: {"config": {"models": {"m": model}}} for n, model in enumerate(models)}
    file = state_dir / "agents/box/config.json"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps({"format": 1, "revisions": revisions} | more))
    return file


def test_the_command_keeps_all_that_is_needed_or_in_use(tmp_path, state_dir):
    config = write_config(tmp_path, {"m": by_url(0)}, CAMERAS)
    # This revision cannot run now: its driver and its variable are gone.
    gone = {"source": "http://127.0.0.1:9/m?t=${GONE}", "backend": "gone", "sha256": sha(1)}
    store_revisions(state_dir, gone, {"source": ["missing.onnx", by_url(2)]})
    write_needs(state_dir / "agents/other", Needs({digest_of(sha(3))}))
    write_needs(state_dir / "agents/box", Needs({digest_of(sha(6))}))  # of an earlier run
    models = [stored(state_dir, number) for number in range(7)]
    stale, *needed = (compiled(state_dir, 1, *how) for how in (["v1"], ["v2"], ["v1", "gpu"]))
    unused = [models[6], stale, compiled(state_dir, 6, "v1")]
    (unfinished := state_dir / "models/v1" / f"{digest_of('x')}.partial").mkdir()
    (foreign := state_dir / "models/v1/notes.txt").touch()
    loaded = InUse(models[4])
    with models[5].with_suffix(".lock").open("w") as download:
        fcntl.flock(download, fcntl.LOCK_EX)
        before = sorted(state_dir.rglob("*"))
        listed = falconet("models", "prune", "-c", config, "--dry-run").stdout
        assert f"would delete {models[6]} (1.0 MiB)" in listed
        assert sorted(state_dir.rglob("*")) == before
        done = falconet("models", "prune", "-c", config)
    loaded.close()
    assert done.returncode == 0
    assert f"in use: {models[4]}" in done.stdout
    assert all(path.exists() for path in (*models[:6], *needed, foreign))
    assert not [path for e in (*unused, unfinished) for path in state_dir.rglob(f"{e.stem}*")]


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("box/config.json", "{", "is damaged"),
        ("box/config.previous", '{"format": 2}', "another release"),
        (
            "box/config.json",
            '{"format": 1, "revisions": {"1": {"config": {"models": {"m": {"source": "hf://a/${GONE}"}}}}}}',
            "GONE is not set",
        ),
        ("other/needed-models.json", '{"format": 2}', "another release"),
    ],
)
def test_nothing_is_deleted_if_the_needs_are_unknown(tmp_path, state_dir, file, content, cause):
    entry, file = stored(state_dir, 1), state_dir / "agents" / file
    file.parent.mkdir(parents=True)
    file.write_text(content)
    done = falconet("models", "prune", "-c", write_config(tmp_path, {"m": by_url(0)}, CAMERAS))
    assert (done.returncode, entry.exists(), file.read_text()) == (2, True, content)
    assert cause in done.stderr


def test_the_limit_takes_the_least_recently_used_and_spares_the_new(tmp_path, state_dir):
    def left(limit, days):
        config = write_config(tmp_path, {"m": by_url(0)}, CAMERAS, agent={"cache_mb": limit})
        needs = Needs({entries[0].name})
        caches.prune_to_limit(load(config).agent, needs, time.time() + days * DAY)
        return [number for number, entry in enumerate(entries) if entry.exists()]

    entries = [stored(state_dir, number, mib=2) for number in range(4)]
    eventually(
        lambda: InUse(entries[1]).close() or pruning.list_entries(state_dir)[-1].path == entries[1]
    )
    assert left(limit=0, days=0.9) == left(limit=9, days=2) == [0, 1, 2, 3]
    assert left(limit=7, days=2) == [0, 1, 3]
    assert left(limit=0, days=2) == [0]


def test_a_nearly_full_disk_is_pruned_below_the_limit(tmp_path, state_dir, monkeypatch):
    entry, config = stored(state_dir, 1), write_config(tmp_path, {"m": by_url(0)}, CAMERAS)
    monkeypatch.setattr(caches, "MIN_FREE_BYTES", 2 * shutil.disk_usage(tmp_path).total)
    caches.prune_to_limit(load(config).agent, Needs(), time.time() + 2 * DAY)
    assert not entry.exists()


@pytest.fixture
def served(tmp_path, own):
    """`served(n)` is the config of a colour model that is unlike the others, by URL."""

    def respond(request):
        content = (tmp_path / request.path[1:]).read_bytes()
        request.reply(200, content, Content_Length=len(content))

    def model(n):
        file = graphs.colour_model(tmp_path / f"{n}.onnx", (1, 3, 32 + n, 32))
        sha256 = hashlib.sha256(file.read_bytes()).hexdigest()
        return {"source": f"{server.url}/{n}.onnx", "sha256": sha256, "backend": "onnxruntime"}

    server = own(WebServer(respond))
    return model


def test_a_model_is_in_use_from_its_download_until_it_is_dropped(served, state_dir):
    model, during = served(0), []
    entry = state_dir / "models/v1" / digest_of(model["sha256"])
    file = asyncio.run(
        obtain(
            parse_url(model["source"]),
            model["sha256"],
            state_dir,
            lambda _: during.append(pruning.delete(entry)),
        )
    )
    assert set(during) == {False}
    assert not pruning.delete(entry)
    del file
    assert pruning.delete(entry)
    assert not list(entry.parent.iterdir())


@pytest.mark.parametrize("release", ["9ff3b9b", "c525bbb"])
def test_the_revisions_of_earlier_releases_are_understood(release, tmp_path, state_dir):
    agent = load(write_config(tmp_path, {"m": by_url(0)}, CAMERAS)).agent
    file = next((ROOT / "tests/released" / release).rglob("agents/*/config.json"))
    entries = {entry.name for entry in file.parents[2].glob("models/v1/*")}
    needed = caches.needs_of_revisions(file.parent, tmp_path).keys & entries
    assert needed
    # That agent is another one, which has not run since the upgrade.
    shutil.copytree(file.parent, agent.state_dir / "agents/other")
    shutil.copytree(file.parents[2] / "models", agent.state_dir / "models")
    unneeded = caches.unneeded(agent, Needs(), pruning.list_entries(agent.state_dir))
    assert {entry.path.name for entry in unneeded} & needed == set()


def test_a_path_into_the_cache_is_needed(tmp_path, state_dir):
    model, labels, unused = (stored(state_dir, number) for number in range(3))
    (tmp_path / "m.onnx").symlink_to(model / "model.onnx")
    config = write_config(
        tmp_path, {"m": {"source": "m.onnx", "labels": labels / "l.txt"}}, CAMERAS
    )
    assert falconet("models", "prune", "-c", config).returncode == 0
    assert [entry.exists() for entry in (model, labels, unused)] == [True, True, False]


def test_the_agent_spares_what_was_put_there_until_it_has_needed_it(served, tmp_path, state_dir):
    def maintain(box):
        caches.maintain(box.now, time.time() + 90 * DAY)
        return [entry.exists() for entry in (ahead, by_hand, unused)]

    def box_with(model):
        agent = {"id": "box", "state_dir": str(state_dir), "cache_mb": 0}
        return Box(tmp_path, {"agent": agent, "models": {"m": model}, "cameras": CAMERAS})

    later, by_hand, unused = served(0), stored(state_dir, 1), stored(state_dir, 2)
    ahead = state_dir / "models/v1" / digest_of(later["sha256"])
    by_hand.with_suffix(".use").unlink()  # an earlier release writes none either
    assert falconet("models", "fetch", "-c", box_with(later).file).returncode == 0
    assert maintain(box_with(by_url(0))) == maintain(box_with(later)) == [True, True, False]
    assert maintain(box_with(by_url(0))) == [False, True, False]


@pytest.mark.extended
def test_an_agent_prunes_by_itself_and_can_still_roll_back(
    served, start, heard, operator, state_dir, tmp_path
):
    def entry(model):
        return state_dir / "models/v1" / digest_of(model["sha256"])

    first, second, clock = served(0), served(1), FakeClock(tmp_path)
    junk = [stored(state_dir, 1), compiled(state_dir, 1, "v1")]
    clock.set(2 * DAY)
    remote = {"enabled": True}
    agent = start(models={"m": first}, agent={"cache_mb": 0}, remote=remote, env=clock.env)
    heard.state("models/m", "ready")
    eventually(lambda: not any(path.exists() for path in junk))

    # The file changes, but the agent still runs the old one.
    agent.edit(lambda config: config["models"].update(m=second))
    assert "deleted 0.0 MiB" in falconet("models", "prune", "-c", agent.config).stdout
    (first_compiled,) = state_dir.glob("compiled/v1/*/")
    junk = stored(state_dir, 2)
    agent.process.send_signal(signal.SIGHUP)
    eventually(lambda: operator.state["revision"] == 1 and not junk.exists())
    assert all(path.exists() for path in (entry(first), entry(second), first_compiled))

    for number in range(2):
        (tmp_path / f"{number}.onnx").unlink()
    assert operator.ask("rollback")["revision"] == 0
    agent.process.terminate()
    agent.process.wait(30)
    before = sorted(state_dir.rglob("*"))
    assert falconet("models", "prune", "-c", agent.config).returncode == 0
    assert sorted(state_dir.rglob("*")) == before
