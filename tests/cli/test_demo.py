"""The first five minutes."""

import dataclasses
import hashlib
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from falconet.cli import demo_samples
from rig import eventually, need, samples
from rig.agents import COMMAND, falconet
from rig.servers import HOST, WebServer, free_port


class Terminal:
    """A command in tmux, which shows the screen as a person sees it."""

    def __init__(self, folder, command, rows):
        need(shutil.which("tmux"), "needs tmux")
        self._tmux = ["tmux", "-u", "-f", "/dev/null", "-S", "socket"]
        self._folder = folder
        script = f"trap : INT; {shlex.join(command)}; echo status $?; read"
        self.send("new-session", "-d", "-x", "100", "-y", str(rows), "bash", "-c", script)

    def send(self, *words):
        return subprocess.check_output([*self._tmux, *words], text=True, cwd=self._folder)

    def shows(self, pattern):
        """The screen's lines, once it holds the pattern."""

        def look():
            screen = self.send("capture-pane", "-p")
            return re.search(pattern, screen) and screen.strip().splitlines()

        return eventually(look, 120)

    def stop(self):
        self.send("kill-server")


def test_a_terminal_shows_events_and_counts_and_keeps_the_address(data, state_dir, tmp_path, own):
    samples.store_samples(data, state_dir)
    terminal = own(Terminal(tmp_path, [*COMMAND, "demo"], rows=6))
    terminal.shows(r"person #\d+ entered table(?s:.*)zone table: 1 inside")
    *_, counts, latest, address = terminal.shows(r"person #\d+ crossed exit \(in\)(?s:.*)1 in,")
    assert re.fullmatch(r"zone table: \d inside; line exit: 1 in, 0 out", counts)
    assert re.match(r"[\d.]+ results a second; frame \d+ on cpu", latest)
    assert address.startswith("Watch it and draw zones at http://127.0.0.1:")
    terminal.send("send-keys", "C-c")
    assert not any("Watch it" in line for line in terminal.shows("status 0"))


def test_a_pipe_gets_every_result_and_no_json(colours, clip):
    flags = ["--model", colours["source"], "--camera", clip, "--log-level", "info"]
    done = falconet("demo", "--seconds", 1, *flags)
    assert done.returncode == 0
    greeting, *results, total = done.stdout.splitlines()
    assert greeting.startswith("See it at http://127.0.0.1:")
    assert results
    assert all(line.startswith("falconet/demo/results/camera/detector frame") for line in results)
    assert total == f"{len(results)} results arrived in 1 s."
    assert "model is ready" in done.stderr
    assert '"event"' not in done.stderr


def test_a_model_and_camera_of_one_s_own_need_no_folder_for_samples(colours, clip, state_dir):
    state_dir.mkdir()
    (state_dir / "demo").touch()
    done = falconet("demo", "--seconds", 0.1, "--model", colours["source"], "--camera", clip)
    assert done.returncode == 0


def test_a_classifier_runs_on_the_sample_clip_despite_its_zone(data, state_dir, colours):
    samples.store_samples(data, state_dir)
    done = falconet("demo", "--seconds", 0.5, "--model", colours["source"])
    assert (done.returncode, "[error" in done.stderr) == (0, False)
    assert "falconet/demo/results/" in done.stdout


@pytest.mark.parametrize(("flag", "name"), [("--camera", "no.mp4"), ("--model", "no.onnx")])
def test_the_demo_stops_at_a_mistake(colours, clip, flag, name):
    done = falconet("demo", "--model", colours["source"], "--camera", clip, flag, name)
    assert done.returncode == 2
    assert f"{name}: No such file" in done.stderr.splitlines()[-1]


def serve(monkeypatch, own, **reply):
    """FastestDet's place is taken by a file that holds `weights`."""
    server = own(WebServer(lambda request: request.reply(**reply)))
    sha256 = hashlib.sha256(b"weights").hexdigest()
    sample = dataclasses.replace(demo_samples.FASTESTDET, url=server.url, sha256=sha256)
    monkeypatch.setattr(demo_samples, "FASTESTDET", sample)
    return server


def test_a_sample_is_downloaded_once_and_again_if_it_is_damaged(monkeypatch, own, tmp_path, capsys):
    server, file = serve(monkeypatch, own, body=b"weights"), tmp_path / "FastestDet.onnx"
    assert (
        demo_samples.detector(tmp_path) == demo_samples.detector(tmp_path) == {"source": str(file)}
    )
    assert capsys.readouterr().err == "Downloading FastestDet.onnx, by xuehao.ma, BSD-3-Clause.\n"
    file.write_bytes(b"weig")
    demo_samples.detector(tmp_path)
    assert (file.read_bytes(), len(server.requests)) == (b"weights", 2)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [({"status": 403}, "Forbidden"), ({"body": b"<html>Sign in</html>"}, "another file")],
)
def test_the_second_choice_is_announced(monkeypatch, own, tmp_path, capsys, reply, cause):
    serve(monkeypatch, own, **reply)
    assert demo_samples.detector(tmp_path)["source"] == "hf://facebook/detr-resnet-50"
    assert re.search(f"{cause}.*Using DETR", capsys.readouterr().err)
    assert not list(tmp_path.iterdir())


@pytest.mark.install
def test_with_only_a_package_index_and_the_hub_the_demo_still_shows_events():
    code = f"""
import dataclasses
from falconet.cli import demo_samples, main
for name in ("FASTESTDET", "ROOM"):
    dead = dataclasses.replace(getattr(demo_samples, name), url="http://{HOST}:{free_port()}/")
    setattr(demo_samples, name, dead)
main()
"""
    command = [sys.executable, "-c", code, "demo", "--seconds", "20"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Using DETR" in done.stderr
    assert "Using a street clip" in done.stderr
    assert re.search(r"events/camera (person|car|bicycle) #\d+ entered right", done.stdout)
