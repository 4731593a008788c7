"""Runs a released commit, and stores what it writes under `<commit>/`. Then tests that commit.

    PYTHONPATH=tests .venv/bin/python -m released.write_fixtures 9ff3b9b

Run it to pin a new release. Never run it to make a failing test pass: the old files are what users
have. The release runs with this environment's packages and compiled core. Releases up to e810837
also need `pip install lap`.
"""

import shutil
import subprocess
import sys
import sysconfig
import tempfile
import threading
import venv
from contextlib import ExitStack
from pathlib import Path

import cv2
import numpy as np
import pytest

from falconet import _core
from released.pinned_box import HERE, ONE_CORE, PinnedBox, send, wait_for_results
from rig import ROOT, eventually
from rig.agents import COMMAND, falconet
from rig.remote import ConfigSender
from rig.servers import HOST, Mosquitto, WebServer, free_port
from rig.subscriber import Subscriber

WRITE_DRIVER_RECORD = """
import pathlib, sys
from falconet.sdks import recipes, records
recipe = recipes.RECIPES["onnxruntime-openvino"]
(folder := records.drivers_dir(pathlib.Path(sys.argv[1])) / recipe.name).mkdir(parents=True)
record = records.Record(recipe.backend, list(recipe.requirements), "/usr/bin/python3", "1.24.1")
records.write_record(folder, record)
"""
WHOLE_PICTURE = {"points": [[0, 0], [1, 0], [1, 1], [0, 1]]}


def install(commit, folder):
    """Returns the release's interpreter."""
    archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    shutil.copy(_core.__file__, folder / "agent/falconet")
    venv.create(folder / "venv", symlinks=True)
    (packages,) = folder.glob("venv/lib/*/site-packages")
    paths = [folder / "agent", folder / "drivers", sysconfig.get_path("purelib")]
    (packages / "release.pth").write_text("".join(f"{path}\n" for path in paths))
    return str(folder / "venv/bin/python")


def write_state(folder, target, own):
    """Returns the routes and metrics that the release serves."""
    never = threading.Event()
    model = (HERE / "files/blobs.onnx").read_bytes()
    web = own(WebServer(lambda r: never.wait() if "hangs" in r.path else r.reply(body=model)))
    broker = own(Mosquitto(folder))
    heard = own(Subscriber(broker.port))
    operator, box = ConfigSender(heard), PinnedBox(folder / "box", broker.url, web.url)

    subprocess.run([COMMAND[0], "-c", WRITE_DRIVER_RECORD, box.state], check=True)
    box.add_interpreter()
    tune = ["tune", "-c", box.config, "-m", "colours", "--force", "-t", "0.2"]
    (pictures := folder / "pictures").mkdir()
    for number, blocks in enumerate(np.random.default_rng(0).integers(0, 256, (40, 2, 2, 3))):
        cv2.imwrite(pictures / f"{number}.png", np.uint8(blocks).repeat(16, 0).repeat(16, 1))
    flags = ["--precision", "float16", "--pictures", pictures]
    done = falconet(*tune, *flags, env=box.env, prefix=ONE_CORE)
    assert list(box.state.rglob("tuning.json")), done.stdout + done.stderr

    # Revision 1 comes from a retained set, and passes its trial.
    agent = own(box.start(TRIAL="1"))
    wait_for_results(heard)
    config = operator.state["config"]
    config["cameras"]["cam"]["fps"] = 4
    send(operator, "set", 100, retain=True, id="first", config=config)
    assert operator.final("first")["status"] == "applied"
    eventually(lambda: operator.state["revision"] == 1 and not operator.state["trial"])
    agent.process.terminate()
    agent.process.wait()

    # Revision 2 stays on trial.
    agent = own(box.start())
    heard.more("results/cam/blobs")
    send(operator, "patch", 200, id="wrong", config={"cameras": {"cam": {"fps": -1}}})
    assert operator.final("wrong")["status"] == "rejected"
    zones = {"zones": {"all": WHOLE_PICTURE}, "durable": True, "fps": 2}
    send(operator, "patch", 300, id="second", config={"cameras": {"cam": zones}})
    assert operator.final("second")["status"] == "applied"
    heard.wait("events/cam")
    agent.process.terminate()
    agent.process.wait()

    # The broker is away, and the power fails during a visit.
    lines = folder / "results.jsonl"
    agent = own(box.start("--jsonl", lines, BROKER=f"mqtt://{HOST}:{free_port()}"))
    eventually(lambda: lines.exists() and lines.read_text().count('"blobs"') >= 6)
    agent.stop()
    shutil.copytree(box.state, target / "state", ignore=shutil.ignore_patterns("bin", "*.lock"))

    # It fails twice more, the first time while a change is prepared.
    agent = own(box.start())
    heard.more("config/state")
    wait_for_results(heard)
    served = box.served_names()
    hanging = {"source": f"{web.url}/hangs.onnx", "sha256": "0" * 64}
    send(operator, "patch", 400, id="unfinished", config={"models": {"more": hanging}})
    eventually(lambda: "/hangs.onnx" in web.requests)
    agent.stop()
    never.set()
    shutil.copy(box.state / "agents/box/config.json", target / "config-with-unfinished-change.json")
    agent = own(box.start())
    operator.final("unfinished")
    agent.stop()
    shutil.copy(box.state / "agents/box/config.json", target / "config-after-three-crashes.json")
    return served


def main(commit):
    target = HERE / commit
    shutil.rmtree(target, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        COMMAND[0] = install(commit, folder)
        with ExitStack() as stack:
            served = write_state(folder, target, lambda it: stack.callback(it.stop) and it)
        listing = [COMMAND[0], "-P", HERE / "interface.py", folder / "config/schemas"]
        names = subprocess.check_output(listing, text=True).splitlines()
        (target / "names.txt").write_text("".join(f"{n}\n" for n in sorted({*names, *served})))
        return pytest.main([str(HERE), "-q", "-m", "", "-k", f"{commit} or program"])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
