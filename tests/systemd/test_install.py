"""Always under a root of the test's own."""

import os
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from falconet.config.load import load
from falconet.errors import ConfigError
from falconet.systemd import interpreter_paths, sandbox, shipped, unit
from falconet.systemd.install import install
from rig import ROOT, need
from rig.agents import falconet

PYTHON = Path(sys.executable)
UNIT = "etc/systemd/system/falconet.service"


def system(program, *arguments):
    need(shutil.which(program), "apt install systemd")
    done = subprocess.run([program, *arguments], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    return done.stdout


def assert_sound(file):
    assert not system("systemd-analyze", "verify", "--recursive-errors=no", "--man=no", file)
    report = system("systemd-analyze", "security", "--offline=true", file)
    assert float(re.search(r"Overall exposure level.*: ([\d.]+)", report)[1]) <= 2.0


def outcomes(root):
    return {file.name: outcome for file, outcome in install(root, PYTHON)}


def test_the_shipped_unit_is_sound():
    assert_sound(ROOT / "systemd/falconet.service")


def test_the_command_makes_a_root_that_systemd_accepts(tmp_path):
    root = tmp_path / "an image"
    done = falconet("service", "install", "--root", root, umask=0o077)
    assert done.returncode == 0, done.stderr
    assert f"systemctl '--root={root}' enable falconet" in done.stdout
    assert_sound(root / UNIT)
    settings = dict(unit.service_settings((root / UNIT).read_text()))
    assert settings["ExecStart"].replace('"', "").startswith(f"{PYTHON} -P -m falconet run")
    assert not load(root / "etc/falconet/falconet.yaml").cameras
    closed = [path.name for path in root.rglob("*") if not path.stat().st_mode & 0o004]
    assert closed == ["credentials"]

    need(os.geteuid() == 0, "systemd-sysusers needs root")
    subprocess.run(["systemd-sysusers", f"--root={root}"], check=True, capture_output=True)
    groups = re.findall(r"^(\w+):.*:falconet$", (root / "etc/group").read_text(), re.MULTILINE)
    assert sorted(groups) == ["apex", "fastrpc", "plugdev", "render", "video"]


def test_a_second_install_keeps_the_config_and_adds_new_credentials(tmp_path):
    assert set(outcomes(tmp_path).values()) == {"written"}
    config = tmp_path / "etc/falconet/falconet.yaml"
    config.write_text("mine")
    assert set(outcomes(tmp_path).values()) == {"kept", "unchanged"}
    for name in ("MQTT_PASSWORD", "MQTT_PASSWORD~", ".swp", "a\nUser=root"):
        config.with_name("credentials").joinpath(name).write_text("hunter2")
    assert outcomes(tmp_path)["falconet.service"] == "written"
    text = (tmp_path / UNIT).read_text()
    loaded = [value for key, value in unit.service_settings(text) if key == "LoadCredential"]
    assert loaded == ["MQTT_PASSWORD:/etc/falconet/credentials/MQTT_PASSWORD"]
    assert "hunter2" not in text
    assert config.read_text() == "mine"
    assert_sound(tmp_path / UNIT)


@pytest.mark.parametrize(
    ("link", "target", "text"),
    [("etc", "{outside}", "leads out of"), (UNIT, os.devnull, "masked"), ("etc", "loop/../etc", "cannot install")],
)  # fmt: skip
def test_an_unusable_root_is_refused(tmp_path, link, target, text):
    root, outside = tmp_path / "root", tmp_path / "outside"
    outside.mkdir()
    (root / link).parent.mkdir(parents=True)
    (root / link).symlink_to(target.format(outside=outside))
    with pytest.raises(ConfigError, match=text):
        outcomes(root)
    assert not any(outside.iterdir())


def test_systemd_finds_an_interpreter_with_an_odd_path(tmp_path):
    python = tmp_path / "100%n of: my café/python"
    python.parent.mkdir()
    python.symlink_to(PYTHON)
    (tmp_path / "falconet.service").write_text(unit.for_interpreter(python, [python.parent], []))
    assert_sound(tmp_path / "falconet.service")


@pytest.mark.parametrize("name", ["a\nb", "o'brien", "${HOME}", "a\\b", "\udcff"])
def test_a_path_that_no_unit_can_hold(name):
    with pytest.raises(ConfigError, match="a unit cannot name"):
        unit.for_interpreter(Path("/opt", name, "python"), [], [])


def test_an_interpreter_that_has_falconet_only_by_a_variable(tmp_path, monkeypatch):
    venv.create(tmp_path / "bare", symlinks=True)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    with pytest.raises(ConfigError, match="No module named 'falconet'"):
        list(install(tmp_path / "root", tmp_path / "bare/bin/python"))
    assert not (tmp_path / "root").exists()


def test_only_the_interpreters_own_folders_are_let_in(tmp_path):
    environment = tmp_path / "home/ann/venv"
    places = [environment, environment / "lib/site", Path("/usr/lib")]
    places[1].mkdir(parents=True)
    for folder in (environment, environment / "lib", places[1]):
        folder.chmod(0o755)
    environment.parent.chmod(0o700)
    assert interpreter_paths.bind_mounts(places, [tmp_path / "home"]) == [environment]

    with pytest.raises(ConfigError, match=r"chmod o\+x /"):
        interpreter_paths.bind_mounts(places, hidden=[])
    environment.chmod(0o750)
    with pytest.raises(ConfigError, match=re.escape(f"chmod -R o+rX {environment}") + "$"):
        interpreter_paths.bind_mounts(places, [tmp_path / "home"])


def test_exec_takes_the_sandbox_and_drop_ins_but_not_the_life_cycle():
    drop_in = "# a.conf\n[Service]\nEnvironment=A=5%% \\\n# why\n  B=2\n[Unit]\nWants=x.service\n"
    command = sandbox.command_like(shipped.text_of(shipped.UNIT) + drop_in, PYTHON, ["infer", "$a"])
    settings = [word.removeprefix("--property=") for word in command]
    assert {"User=falconet", "ProtectSystem=strict", "Environment=A=5%  B=2"} <= set(settings)
    assert not [s for s in settings if s.startswith(("Exec", "Type", "Restart", "Watch", "Want"))]
    assert command[-2:] == ["infer", "$$a"]
    with pytest.raises(ConfigError, match="masked"):
        sandbox.command_like("# Unit falconet.service is masked.", PYTHON, ["check"])


def test_the_packages_python_writes_only_the_config_and_its_credentials(tmp_path):
    credentials = tmp_path / "etc/falconet/credentials"
    credentials.mkdir(parents=True)
    (credentials / "TOKEN").write_text("hunter2")
    config, drop_in = dict(install(tmp_path, shipped.PACKAGE_PREFIX / "bin/python3"))
    assert not load(config).cameras
    assert drop_in.parent == tmp_path / f"{UNIT}.d"
    settings = dict(unit.service_settings(drop_in.read_text()))
    assert settings["LoadCredential"] == "TOKEN:/etc/falconet/credentials/TOKEN"


def test_another_python_does_not_hide_the_packages_unit(tmp_path):
    packaged = tmp_path / shipped.PACKAGE_UNIT.relative_to("/")
    packaged.parent.mkdir(parents=True)
    packaged.touch()
    with pytest.raises(ConfigError, match="the package falconet is installed"):
        outcomes(tmp_path)
    assert not (tmp_path / "etc").exists()
