"""This checkout and an earlier commit, installed side by side so that only falconet differs.

Each gets a new virtual environment that holds nothing but two paths: its own byte-compiled copy of
falconet, and the libraries of the running interpreter. The checkout is copied too, because an
editable install adds an import hook to the start of every process. A library that only the earlier
commit needs is installed beside that commit.
"""

import io
import os
import re
import shutil
import site
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import venv
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path

from .trial import ROOT, TrialError

RELEASED = "9ff3b9b"
BUILDS = ROOT / ".tools/baselines"


@dataclass(frozen=True)
class Install:
    python: Path
    source: Path
    """The repository's files at that commit."""
    state_dir: Path
    """Its own, so that no version starts from what another has stored."""


def checkout(folder: Path) -> Install:
    """The working tree as it is now, with the core that `scripts/setup` has built."""
    packages = folder / "checkout/packages"
    for package in ROOT / "agent/falconet", ROOT / "drivers/falconet_drivers":
        shutil.copytree(package, packages / package.name, ignore=lambda *_: ["__pycache__"])
    (core,) = (file for file in distribution("falconet").files or () if file.match("_core*.so"))
    shutil.copy(core.locate(), packages / "falconet")
    _run(sys.executable, "-m", "compileall", "-q", packages)
    return _install(folder / "checkout", packages, ROOT)


def baseline(folder: Path, revision: str) -> Install:
    """The commit is built once, with its own core, and kept in .tools/baselines."""
    commit = _run("git", "rev-parse", "--verify", f"{revision}^{{commit}}").decode().strip()
    build = BUILDS / f"{commit[:12]}-{sys.implementation.cache_tag}"
    if not build.exists():
        print(f"Building {revision} into {build}; this takes a minute or two.", file=sys.stderr)
        _build(commit, build)
    install = _install(folder / "baseline", build / "packages", build / "source")
    unmet = _unmet(install)
    if missing := re.findall(r"requires (\S+), which is not installed", unmet):
        print(f"Installing {', '.join(missing)} for {revision}, into {build}.", file=sys.stderr)
        _pip_install(missing, build / "packages")
        unmet = _unmet(install)
    # Sharing the libraries is sound only if their versions are within the baseline's bounds.
    if unmet:
        raise TrialError(f"{revision} needs other libraries than these:\n{unmet}")
    return install


def _unmet(install: Install) -> str:
    """A line for each of falconet's requirements that is missing, or has a wrong version."""
    check = subprocess.run([install.python, "-m", "pip", "check"], capture_output=True, text=True)
    return "\n".join(line for line in check.stdout.splitlines() if line.startswith("falconet "))


def _build(commit: str, build: Path) -> None:
    BUILDS.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=BUILDS) as scratch:
        draft = Path(scratch, "build")
        source, packages = draft / "source", draft / "packages"
        with tarfile.open(fileobj=io.BytesIO(_run("git", "archive", commit))) as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)  # from Python 3.11.4
            archive.extractall(source)
        _pip_install([str(source)], packages)
        draft.rename(build)


def _pip_install(wanted: list[str], packages: Path) -> None:
    """With the same build tools as scripts/setup uses. pip byte-compiles what it installs."""
    tested = (ROOT / "constraints.txt").as_uri()
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", packages, *wanted]
    _run(*pip, PIP_CONSTRAINT=tested, PIP_BUILD_CONSTRAINT=tested)


def _install(folder: Path, packages: Path, source: Path) -> Install:
    venv.create(environment := folder / "venv", symlinks=True)
    own = Path(sysconfig.get_path("purelib", "venv", {"base": str(environment)}))
    # Python does not read the .pth files of a folder that a .pth file names. So the libraries come
    # along, and the editable install among them does not.
    (own / "paths.pth").write_text("\n".join([str(packages), *site.getsitepackages(), ""]))
    python = environment / "bin/python"
    found = Path(_run(python, "-c", "import falconet._core as c; print(c.__file__)").decode())
    if not found.is_relative_to(packages):
        raise TrialError(f"{python} imports {found}, which is not in {packages}; unset PYTHONPATH")
    return Install(python, source, folder / "state")


def _run(*command: str | Path, **env: str) -> bytes:
    done = subprocess.run(command, cwd=ROOT, env=os.environ | env, capture_output=True)
    if done.returncode:
        output = (done.stdout + done.stderr).decode(errors="replace")[-2000:]
        raise TrialError(f"{' '.join(map(str, command))} failed:\n{output}")
    return done.stdout
