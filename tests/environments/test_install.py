"""The real uv, kept offline, with a wheel made on the spot."""

import asyncio
import json
import shutil
import subprocess
import sys
import zipfile
from dataclasses import replace

import pytest

from falconet.config.load import load_drivers
from falconet.environments.archive import MACHINES, own_architecture
from falconet.environments.environment import known_drivers
from falconet.environments.fetch import PACKAGE_PYTHON, fetch
from falconet.environments.install import install
from falconet.environments.interpreter import dotted
from falconet.environments.programs import output_of
from falconet.environments.records import read_record
from falconet.errors import ConfigError, WorkerError
from falconet_drivers.recipes import InstallRecipe
from rig import ROOT
from rig.agents import falconet
from rig.workers import sdk_python

TOY = InstallRecipe("toy", "", ("toy==1",), (3, 8), (3, 99))
OWN_PYTHON = f"3.{sys.version_info.minor}"
OURS = own_architecture()
(OTHER,) = MACHINES.keys() - {OURS}


@pytest.fixture(autouse=True)
def wheels(tmp_path, monkeypatch):
    for version in "12":
        with zipfile.ZipFile(tmp_path / f"toy-{version}-py3-none-any.whl", "w") as wheel:
            info = f"toy-{version}.dist-info"
            wheel.writestr("toy.py", f"print({version})")
            wheel.writestr(
                f"{info}/METADATA", f"Metadata-Version: 2.1\nName: toy\nVersion: {version}\n"
            )
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            wheel.writestr(f"{info}/RECORD", "")
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr("os.sync", lambda: None)  # it would wait for the other tests' writes


async def imported(driver):
    return (await output_of("toy", [driver.python, "-c", "import toy"], {}, 60)).decode().strip()


def run(state_dir, recipe=TOY, python=None, probe_version=imported, carried=None):
    return asyncio.run(install("openvino", recipe, state_dir, python, probe_version, carried))


def fetched(tmp_path, python=OWN_PYTHON, architecture=OURS, recipe=TOY):
    """The folder to carry, and the archive in it. The wheels are gone afterwards."""
    file, _ = asyncio.run(fetch(recipe, tmp_path / "stick", architecture, python))
    shutil.rmtree(tmp_path / "cache")
    for wheel in tmp_path.glob("*.whl"):
        wheel.unlink()
    return tmp_path / "stick", file


def version_in_use(state_dir):
    assert [f.name for f in (state_dir / "drivers").iterdir() if f.is_dir()] == ["toy"]
    return asyncio.run(imported(known_drivers([], state_dir)[-1]))


def test_it_is_created_once_and_again_when_it_changes_or_breaks(state_dir):
    (state_dir / "drivers/.toy.new/left by a crash").mkdir(parents=True)
    assert (run(state_dir), run(state_dir), version_in_use(state_dir)) == (True, False, "1")
    (state_dir / "drivers/toy/bin/python").unlink()
    assert (run(state_dir), version_in_use(state_dir)) == (True, "1")
    assert run(state_dir, replace(TOY, requirements=("toy==2",)))
    assert version_in_use(state_dir) == read_record(state_dir / "drivers/toy").version == "2"


def test_a_failure_leaves_what_was_there(state_dir):
    async def refuse(_):
        raise WorkerError("it does not import")

    run(state_dir)
    with pytest.raises(WorkerError, match=r"uv pip install failed.*toy==3"):
        run(state_dir, replace(TOY, requirements=("toy==3",)))
    with pytest.raises(WorkerError, match="does not import"):
        run(state_dir, replace(TOY, requirements=("toy==2",)), probe_version=refuse)
    assert version_in_use(state_dir) == "1"


def test_another_interpreter(state_dir):
    run(state_dir)
    python = sdk_python("python38")
    assert run(state_dir, python=str(python))
    assert read_record(state_dir / "drivers/toy").python == str(python.resolve())


def test_a_python_that_cannot_be_had(state_dir):
    with pytest.raises(WorkerError, match="name one of your own with --python"):
        run(state_dir, replace(TOY, oldest=(3, 98)))
    assert not (state_dir / "drivers/toy").exists()


def test_a_carried_sdk_is_installed_without_its_wheels(state_dir, tmp_path):
    stick, _ = fetched(tmp_path)
    assert (run(state_dir, carried=stick), run(state_dir, carried=stick)) == (True, False)
    assert version_in_use(state_dir) == "1"


@pytest.mark.extended
def test_a_carried_python_needs_nothing_from_where_it_came(state_dir, tmp_path):
    stick, _ = fetched(tmp_path, str(sdk_python("python38")))
    assert run(state_dir, carried=stick)
    folder = state_dir / "drivers/toy"
    code = "import ctypes, site, ssl, toy; print(ssl.__file__, site.ENABLE_USER_SITE)"
    said = subprocess.check_output([folder / "bin/python", "-c", code], text=True)
    assert said == f"1\n{folder}/lib/python3.8/ssl.py False\n"


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ({"architecture": OTHER}, f"is for {OTHER}, and this machine is {OURS}"),
        ({"python": "3.8"}, f"is for Python 3.8, .* again with --python {OWN_PYTHON}"),
        ({"recipe": replace(TOY, requirements=("toy==2",))}, "this release needs toy==1"),
    ],
)
def test_an_sdk_for_another_box_is_refused(state_dir, tmp_path, how, cause):
    stick, _ = fetched(tmp_path, **how)
    with pytest.raises(ConfigError, match=cause):
        run(state_dir, carried=stick)
    assert not (state_dir / "drivers/toy").exists()


def test_a_damaged_archive_is_refused(state_dir, tmp_path):
    stick, file = fetched(tmp_path)
    whole = file.read_bytes()
    flipped = bytearray(whole)
    flipped[whole.index(b"packages/toy.py") + len("packages/toy.py") + 3] ^= 1
    file.write_bytes(whole)
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("packages/../../outside", "")
    for content in (file.read_bytes(), whole[:-30], flipped):
        file.write_bytes(content)
        with pytest.raises(ConfigError, match="is damaged or incomplete"):
            run(state_dir, carried=stick)
    assert not (state_dir / "drivers/toy").exists()


def test_a_python_that_cannot_be_carried(tmp_path):
    for python, cause in (
        (sdk_python("python38"), f"not for {OTHER}"),
        ("/bin/true", "nor a Python"),
    ):
        with pytest.raises(ConfigError, match=cause):
            fetched(tmp_path, str(python), OTHER)


def test_the_default_python_is_the_debian_packages():
    runtime = (ROOT / "packaging/runtime.py").read_text()
    assert f'\nPYTHON = "{dotted(PACKAGE_PYTHON)}"\n' in runtime


def test_the_service_keeps_no_cache_of_wheels(state_dir, monkeypatch):
    monkeypatch.setenv("HOME", str(state_dir))
    for name in ("UV_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    run(state_dir)
    assert version_in_use(state_dir) == "1"
    assert [path.name for path in state_dir.iterdir()] == ["drivers"]


def test_two_at_once(state_dir):
    async def start_another(driver):
        with pytest.raises(ConfigError, match="by another process"):
            await install("openvino", TOY, state_dir, None, imported)
        return await imported(driver)

    assert (run(state_dir, probe_version=start_another), version_in_use(state_dir)) == (True, "1")


def test_a_folder_of_the_users_is_kept(state_dir):
    (state_dir / "drivers/toy/work").mkdir(parents=True)
    with pytest.raises(ConfigError, match="not made by falconet"):
        run(state_dir)
    assert (state_dir / "drivers/toy/work").exists()


@pytest.mark.parametrize(
    ("arguments", "messages"),
    [
        (["popart"], ["on PyPI are unrelated", "graphcore.ai/downloads"]),
        (["myraid"], ["did you mean 'myriad'?"]),
        (["myriad", "--python", sys.executable], ["proprietary", "needs Python 3.8 to 3.9"]),
        (["paddle", "--python", "/bin/true"], ["is not a Python interpreter"]),
    ],
)
def test_the_command_refuses(state_dir, arguments, messages):
    done = falconet("drivers", "install", *arguments)
    assert (done.returncode, state_dir.exists()) == (2, False)
    assert all(message in done.stderr for message in messages), done.stderr


def test_a_config_may_name_the_driver_that_is_to_be_installed(tmp_path):
    file = tmp_path / "c.yaml"
    file.write_text("agent: {state_dir: own}\nmodels: {m: {source: m.onnx, backend: myriad}}")
    assert load_drivers(file).agent.state_dir == tmp_path / "own"
    file.write_text(file.read_text().replace("agent", "agnet"))
    with pytest.raises(ConfigError, match="agnet: unknown key"):
        load_drivers(file)


def test_the_list(state_dir, tmp_path):
    run(state_dir)
    (tmp_path / "c.yaml").write_text("drivers: {mine: {backend: openvino, env: {KEY: Hunter2}}}")
    listed = falconet("drivers", "list", "--json", "-c", tmp_path / "c.yaml").stdout
    sources = {row["name"]: row["source"] for row in json.loads(listed)}
    assert list(sources.values())[2:6] == ["agent", "config", "installed", "not installed"]
    assert "Hunter2" not in listed


def test_the_script_checks_every_name_before_it_starts(tmp_path, monkeypatch):
    monkeypatch.setenv("SDK_STATE_DIR", str(tmp_path / "sdks"))
    command = [ROOT / "scripts/setup-sdks", "python38", "popart"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, (tmp_path / "sdks").exists()) == (2, False)
    assert "unknown popart; the choices are: kserve mlserver myriad" in done.stderr
