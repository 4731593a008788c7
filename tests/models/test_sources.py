"""Models from folders, web servers and the Hub."""

import hashlib
import os
import pty
import shutil
import subprocess
import termios
from contextlib import suppress
from pathlib import Path

import av
import cv2
import huggingface_hub
import pytest

from falconet.model_store import entry, formats
from rig import eventually, graphs, need, samples, tflite
from rig.agents import COMMAND, falconet, has_ended, json_lines
from rig.servers import HOST, WebServer, free_port


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    content = graphs.colour_model(
        tmp_path_factory.mktemp("web") / "m.onnx", extra_matmuls=1
    ).read_bytes()
    return content, hashlib.sha256(content).hexdigest()


@pytest.fixture
def server(own, model):
    content, _ = model

    def respond(request):
        if request.path.startswith("/moved"):
            request.reply(302, Location="/m.onnx")
        elif request.path in ("/cut", "/stalled"):
            request.reply(200, content[:600_000], Content_Length=len(content))
            request.server.stopping.wait(60 if request.path == "/stalled" else 0)
        elif request.path == "/huge":
            request.reply(200, Content_Length=1 << 40)
        elif request.path == "/m.onnx":
            request.reply(200, content, Content_Length=len(content))
        else:
            request.send_error(404, f"there is no {request.path}")

    return own(WebServer(respond))


def infer(source, clip, *flags):
    return falconet("infer", source, clip, "-b", "onnxruntime", "--json", *flags)


def test_a_download_is_cached_and_repeated_when_the_cache_is_damaged(
    server, model, clip, state_dir
):
    def works():
        done = infer(f"{server.url}/moved?token=1", clip, "--sha256", model[1].upper())
        return len(json_lines(done.stdout)) == 30

    assert works()
    assert works()
    assert server.requests == ["/moved?token=1", "/m.onnx"]
    (cached,) = state_dir.glob("models/v1/*/model.onnx")
    cached.write_bytes(model[0][:-1] + b"\xff")
    assert works()
    assert cached.read_bytes() == model[0]


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("/m.onnx", "has the sha256 [found], not the expected 0000"),
        ("/gone?token=Hunter2", "answered 404 Not Found"),
        ("/cut", "cannot download"),
        ("/huge", "over the download limit"),
        (None, "refused"),
    ],
)
def test_a_bad_download_is_explained_and_not_kept(server, model, clip, state_dir, path, cause):
    url = server.url + path if path else f"http://{HOST}:{free_port()}/m.onnx"
    done = infer(url.replace("//", "//me:Hunter2@"), clip, "--sha256", "0" * 64)
    assert done.returncode == 2
    assert cause.replace("[found]", model[1]) in done.stderr
    assert "Hunter2" not in done.stderr
    assert not list(state_dir.rglob("entry.json"))


def test_a_terminal_gets_a_progress_bar_and_readable_logs(server, model, clip):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    flags = ["--sha256", model[1], "--log-level", "info"]
    command = [*COMMAND, "infer", f"{server.url}/m.onnx", clip, *flags]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=theirs, check=True)
    os.close(theirs)
    shown = b""
    with open(ours, "rb", 0) as terminal, suppress(OSError):  # noqa: PTH123
        while chunk := terminal.read(4096):
            shown += chunk
    assert b"100%|" in shown
    assert b"model is ready" in shown
    assert b'"event"' not in shown


def test_a_download_shows_on_the_broker_and_does_not_delay_a_stop(start, heard, server, model):
    agent = start(models={"m": {"source": f"{server.url}/stalled", "sha256": model[1]}})
    eventually(lambda: "downloading" in (heard.state("models/m", "loading")["reason"] or ""))
    (fetcher,) = agent.children("falconet.model_store.fetcher")
    agent.process.terminate()
    assert agent.process.wait(5) == 0
    assert has_ended(fetcher)


def test_the_service_does_not_fetch_a_wrong_file_every_minute(start, server):
    agent = start(models={"m": {"source": f"{server.url}/m.onnx", "sha256": "0" * 64}})
    agent.logged("retry_in")
    (down,) = (line for line in json_lines(agent.log) if line["event"] == "model is down")
    assert down["retry_in"] > 3600


@pytest.mark.parametrize(
    ("names", "main", "form", "companions"),
    [
        ("a.xml a.bin notes.xml config.json", "a.xml", "ir", "a.bin"),
        ("m.json m.pdiparams config.json", "m.json", "paddle", "m.pdiparams"),
        ("saved_model.pb keras.pb variables/v.index", "saved_model.pb", "savedmodel", "variables/v.index"),
        ("x.TFLITE", "x.TFLITE", "tflite", ""),
        ("onnx/model.onnx onnx/model.onnx_data onnx/q.onnx model.safetensors", "onnx/model.onnx", "onnx", "onnx/model.onnx_data"),
    ],
)  # fmt: skip
def test_which_file_is_the_model(names, main, form, companions):
    assert formats.pick_file(names.split(), "folder") == main
    assert formats.format_of(Path(main)) == form
    assert [name for name in names.split() if formats.belongs_to(main, name)] == companions.split()


def test_a_format_that_the_backend_does_not_read(tmp_path, clip):
    tflite.echo(tmp_path / "m.tflite", ["float32"])
    assert (
        "onnxruntime cannot run tflite models on cpu" in infer(tmp_path / "m.tflite", clip).stderr
    )


def test_a_file_is_hashed_again_only_if_it_may_have_changed(tmp_path, monkeypatch):
    reads, read = [], entry.sha256_of
    monkeypatch.setattr(entry, "sha256_of", lambda path: reads.append(path) or read(path))
    file = tmp_path / "m.onnx"
    file.write_bytes(b"old")
    first = file.stat()

    def reads_for_two_looks(content):
        reads.clear()
        for _ in range(2):
            assert entry.cached_sha256(file) == hashlib.sha256(content).hexdigest()
        return len(reads)

    monkeypatch.setattr(entry, "UNCHANGED_SECONDS", 3600)
    assert reads_for_two_looks(b"old") == 2
    monkeypatch.setattr(entry, "UNCHANGED_SECONDS", -3600)
    assert reads_for_two_looks(b"old") == 1

    def rewritten_as_cp_p_does():
        file.write_bytes(b"new")
        os.utime(file, ns=(first.st_atime_ns, first.st_mtime_ns))
        return file.stat().st_ctime_ns != first.st_ctime_ns

    eventually(rewritten_as_cp_p_does)
    assert reads_for_two_looks(b"new") == 1


def test_a_folder_gives_its_model_and_labels(tmp_path, colours, clip):
    (folder := tmp_path / "folder").mkdir()
    assert "neither an .onnx file" in infer(folder, clip).stderr
    shutil.copy(colours["source"], folder / "Best.ONNX")
    (folder / "labels.txt").write_text("r\ng\nb\n")
    assert json_lines(infer(folder, clip).stdout)[1]["classes"][0]["label"] == "g"
    assert "has the sha256" in infer(folder, clip, "--sha256", "0" * 64).stderr
    shutil.copy(colours["source"], folder / "other.onnx")
    assert "name one: Best.ONNX, other.onnx" in infer(folder, clip).stderr


def test_a_file_that_is_no_model(tmp_path, clip):
    (tmp_path / "m.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    done = falconet("infer", tmp_path / "m.onnx", clip)
    assert done.returncode == 2
    (line,) = done.stderr.splitlines()
    assert line.startswith(f"falconet: {tmp_path}/m.onnx is a Git LFS pointer")


def test_an_unreachable_hub(clip):
    done = falconet("infer", "hf://a/b", clip, env={"HF_ENDPOINT": f"http://{HOST}:{free_port()}"})
    assert done.returncode == 2
    assert "cannot download hf://a/b" in done.stderr


@pytest.fixture(scope="module")
def bicycle(tmp_path_factory):
    """A frame of the street clip that shows a parked bicycle; and a Hub that answers."""
    try:
        huggingface_hub.model_info("microsoft/resnet-50", timeout=20)
    except Exception as error:
        need(False, f"needs the Hugging Face Hub: {error}")
    with av.open(str(samples.street_clip())) as video:
        frame = next(f for n, f in enumerate(video.decode(video=0)) if n == 224)
    path = tmp_path_factory.mktemp("street") / "bicycle.png"
    cv2.imwrite(path, frame.to_ndarray(format="bgr24"))
    return path


def test_resnet_from_the_hub_and_then_without_it(bicycle, state_dir):
    first = falconet("infer", "hf://microsoft/resnet-50", bicycle, "--json")
    labels = [item["label"] for item in json_lines(first.stdout)[0]["classes"]]
    assert any("bicycle" in label or "bike" in label for label in labels), labels
    assert not list(state_dir.rglob("*.safetensors"))
    no_hub = {"HF_ENDPOINT": f"http://{HOST}:{free_port()}"}
    again = falconet("infer", "hf://microsoft/resnet-50", bicycle, "--json", env=no_hub)
    assert again.stdout == first.stdout


def test_detr_from_a_checkpoint_folder_agrees_across_backends(bicycle):
    patterns = ["*.json", "model.safetensors"]
    folder = huggingface_hub.snapshot_download("facebook/detr-resnet-50", allow_patterns=patterns)
    best = []
    for backend in ("onnxruntime", "openvino"):
        done = falconet("infer", folder, bicycle, "-b", backend, "--size", "640x272", "--json")
        best.append(json_lines(done.stdout)[0]["detections"][0])
    assert best[0]["label"] == best[1]["label"] == "bicycle"
    assert best[0]["box"] == pytest.approx(best[1]["box"], abs=0.2)
