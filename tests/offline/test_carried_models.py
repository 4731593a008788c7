"""`falconet models fetch`, and carrying what it stores to a box that has no network."""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import huggingface_hub
import pytest

from convert.reference import Reference
from convert.samples import RESNET, pixels
from rig import need
from rig.agents import falconet, json_lines, write_config
from rig.servers import WebServer

HUB_MODEL = "microsoft/resnet-18"
# A new network namespace has no way out. The agent's own broker needs loopback.
OFFLINE = ["unshare", "--net", "sh", "-ec", 'ip link set lo up; exec "$@"', "sh"]
# Another user than the one who fetched, with no right to override a file's mode.
AS_ANOTHER_USER = ["setpriv", "--reuid=4321", "--regid=4321", "--clear-groups"]


@pytest.fixture
def web(tmp_path, own, colours):
    (folder := tmp_path / "web").mkdir()
    shutil.copy(colours["source"], folder / "m.onnx")
    (folder / "labels.txt").write_text("r\ng\nb\n")

    def respond(request):
        file = folder / request.path[1:].partition("?")[0]
        content = file.read_bytes() if file.exists() else b""
        request.reply(200 if content else 404, content, Content_Length=len(content))

    server = own(WebServer(respond))
    model, labels = (
        hashlib.sha256((folder / name).read_bytes()).hexdigest()
        for name in ("m.onnx", "labels.txt")
    )
    server.model = {
        "source": f"{server.url}/m.onnx",
        "sha256": model,
        "labels": f"{server.url}/labels.txt#sha256={labels}",
    }
    return server


def test_a_failure_is_named_and_does_not_stop_the_other_files(web, tmp_path, clip, state_dir):
    missing = {"source": f"{web.url}/gone.hef?token=Hunter2", "sha256": "0" * 64}
    present = {key: web.model[key] for key in ("source", "sha256")}
    models = {"m": {"source": [missing, present], "labels": web.model["labels"]}}
    done = falconet("models", "fetch", "-c", write_config(tmp_path, models, {"c": {"url": clip}}))
    assert (done.returncode, done.stderr) == (
        2,
        f"falconet: m.source.0: {web.url} answered 404 Not Found\n",
    )
    assert f"m.source.1: is stored as {state_dir}/models/v1/" in done.stdout
    assert len(list(state_dir.rglob("entry.json"))) == 2


@pytest.mark.extended
def test_a_damaged_or_incomplete_stick_is_refused(web, tmp_path, clip, state_dir):
    def fetch(*flags):
        return falconet("models", "fetch", "-c", config, *flags)

    config = write_config(tmp_path, {"m": web.model}, {"c": {"url": clip}})
    stick = tmp_path / "stick"
    assert (fetch("--to", stick).returncode, state_dir.exists()) == (0, False)
    (model,) = stick.rglob("model.onnx")
    model.write_bytes(model.read_bytes()[:-1])
    assert "is damaged or incomplete" in fetch("--from", stick).stderr
    assert not list(state_dir.rglob("model.onnx"))
    shutil.rmtree(model.parent)
    assert "does not have this model" in fetch("--from", stick).stderr
    assert len(web.requests) == 2


def test_a_laptop_needs_none_of_the_boxs_drivers_or_passwords(web, tmp_path):
    models = {"m": web.model | {"backend": "theirs"}, "local": {"source": "/opt/box/m.onnx"}}
    config = write_config(tmp_path, models, {"c": {"url": "rtsp://u:${UNSET}@127.0.0.1:9/"}})
    done = falconet("models", "fetch", "-c", config, "--to", tmp_path / "stick")
    assert done.returncode == 0
    assert "copy /opt/box/m.onnx to the box yourself" in done.stdout


@pytest.mark.extended
@pytest.mark.parametrize("way", ["--from", pytest.param("cp", marks=pytest.mark.long)])
def test_an_offline_box_runs_what_was_carried(web, tmp_path_factory, clip, way):
    need(os.geteuid() == 0, "needs root, for a network namespace and another user")
    try:
        huggingface_hub.model_info(HUB_MODEL, timeout=20)
    except Exception as error:
        need(False, f"needs the Hugging Face Hub: {error}")
    laptop = tmp_path_factory.mktemp("laptop")
    (laptop / "checkpoint").mkdir()
    shutil.copy(clip, laptop / "clip.mp4")
    reference = Reference()
    reference.classify(
        "classifier.1", reference.transformers_resnet("resnet.", pixels(1, 8, 8), RESNET)
    )
    reference.save(laptop / "checkpoint", RESNET)
    models = {
        "url": web.model,
        "hub": {"source": f"hf://{HUB_MODEL}"},
        "local": {"source": "checkpoint"},
    }
    models = {name: model | {"backend": "onnxruntime"} for name, model in models.items()}
    cameras = {"c": {"url": "clip.mp4", "fps": 3}}
    config = write_config(laptop, models, cameras, agent={"state_dir": "state"})
    assert falconet("models", "fetch", "-c", config, "--to", laptop / "stick").returncode == 0

    with TemporaryDirectory() as name:  # pytest's own folders are closed to other users
        box = Path(name)
        shutil.copytree(laptop, box, dirs_exist_ok=True)
        shutil.rmtree(laptop)
        box.chmod(0o755)
        os.chown(box, 4321, 4321)
        how = {"prefix": OFFLINE + AS_ANOTHER_USER, "env": {"HOME": name}, "cwd": box}
        if way == "cp":
            subprocess.run([*AS_ANOTHER_USER, "cp", "-r", box / "stick", box / "state"], check=True)
        else:
            bare = falconet("models", "fetch", "-c", config.name, **how)
            assert bare.stderr.count("cannot download") == 2
            copied = falconet("models", "fetch", "-c", config.name, "--from", "stick", **how)
            assert copied.returncode == 0, copied.stderr
        shutil.rmtree(box / "stick")
        done = falconet("run", "-c", config.name, "--once", "--jsonl", "out.jsonl", **how)
        assert done.returncode == 0, done.stderr
        assert "converting" not in done.stderr
        lines = json_lines((box / "out.jsonl").read_text())
    results = [line for line in lines if "classes" in line]
    assert {result["model"] for result in results} == set(models)
    assert next(r for r in results if r["model"] == "url")["classes"][0]["label"] == "r"
