"""The package's own Python, with falconet and its libraries, less what a box never uses."""

import os
import shlex
import shutil
import subprocess
import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import elf
from uv import find_uv_bin

from falconet.systemd.shipped import PACKAGE_PREFIX

CHECKOUT = Path(__file__).resolve().parents[1]
WORK = CHECKOUT / "build/deb"
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())

# The newest that Rockchip's SDK has wheels for. SDK environments on boxes link to this Python, so
# another minor version here breaks them all at the upgrade.
PYTHON = "3.12"
STDLIB = f"lib/python{PYTHON}"
SITE = f"{STDLIB}/site-packages"
PLUGINS = "/usr/local/lib/falconet"

UNUSED_STDLIB = (
    *("site-packages", "config-*", "ensurepip", "idlelib", "lib2to3", "pydoc_data", "test"),
    *("tkinter", "turtle*", "curses", "*.orig", "**/__pycache__"),
    *(f"lib-dynload/{name}*" for name in ("_test", "_tkinter", "_curses", "_crypt", "nis", "xx")),
    "lib-dynload/readline*",
)
UNUSED_IN_WHEELS = (
    *("bin", ".lock", "**/tests", "**/include", "**/*.pyi", "**/*.a", "**/*.pyx", "**/*.pxd"),
    *("falconet-*/direct_url.json", "falconet-*/uv_*.json"),
    # The C library. The Python module has its own copy of the code.
    *("onnxruntime/capi/libonnxruntime.so*", "onnxruntime/transformers", "onnx/backend/test"),
    # falconet uses LiteRT's interpreter, on the CPU or with a delegate.
    *(f"ai_edge_litert/{name}" for name in ("libLiteRtWebGpu*", "tools", "vendors", "aot")),
    *("openvino/cmake", "openvino/libs/libopenvino_gguf_frontend*"),
)
EXTERNALLY_MANAGED = f"""[externally-managed]
Error=This Python belongs to the Debian package falconet.
 To repair it, install the package again. To add a plugin, use --target {PLUGINS}
"""


@dataclass(frozen=True)
class Target:
    name: str
    machine: str
    conda_platform: str
    emulator: str | None = None

    def tool(self, name: str) -> str:
        return f"{self.machine}-linux-gnu-{name}"


TARGETS = {
    "amd64": Target("amd64", "x86_64", "linux-64"),
    "arm64": Target("arm64", "aarch64", "linux-aarch64", "qemu-aarch64"),
}


def assemble(target: Target, prefix: Path) -> Path:
    """Fills `prefix`. Returns the conda environment that its Python came from."""
    conda = _conda_environment(target)
    _copy_python(target, conda, prefix)
    _install_wheels(target, conda, prefix)
    _link_to_the_system(prefix)
    (prefix / STDLIB / "EXTERNALLY-MANAGED").write_text(EXTERNALLY_MANAGED)
    (prefix / SITE / "plugins.pth").write_text(f"{PLUGINS}\n")
    # The service cannot write bytecode. A hash stays valid when an image tool resets file times.
    compile_all = [_host_python(), "-I", "-W", "ignore", "-m", "compileall", "-q", "-j0"]
    compile_all += ["--invalidation-mode=checked-hash", "-s", prefix, "-p", PACKAGE_PREFIX]
    subprocess.run([*compile_all, prefix / STDLIB], check=True)
    return conda


@cache
def _conda_environment(target: Target) -> Path:
    """Its files are hard links into micromamba's cache, so nothing may change them."""
    folder = WORK / target.name / "conda"
    shutil.rmtree(folder, ignore_errors=True)
    create = ["micromamba", "create", "--yes", "--quiet", "--no-pyc", "--prefix", folder]
    create += ["--override-channels", "--channel=conda-forge", "--platform", target.conda_platform]
    subprocess.run([*create, "--relocate-prefix", PACKAGE_PREFIX, f"python={PYTHON}"], check=True)
    return folder


def _host_python() -> Path:
    return _conda_environment(TARGETS["amd64"]) / "bin/python3"


def _copy_python(target: Target, conda: Path, prefix: Path) -> None:
    shutil.copytree(conda / STDLIB, prefix / STDLIB)
    _delete(prefix / STDLIB, UNUSED_STDLIB)
    (prefix / "bin").mkdir()
    shutil.copy(conda / f"bin/python{PYTHON}", prefix / "bin")
    for name in ("python", "python3"):
        (prefix / "bin" / name).symlink_to(f"python{PYTHON}")
    # For an SDK whose recipe has `libpython_in`.
    shutil.copy(conda / f"lib/libpython{PYTHON}.so.1.0", prefix / "lib")
    while libraries := [n for n in elf.missing(prefix) if (conda / "lib" / n).exists()]:
        for name in libraries:
            shutil.copy(conda / "lib" / name, prefix / "lib")
    # Not the wheels' files: strip can damage a library that auditwheel has rewritten.
    subprocess.run([target.tool("strip"), "--strip-unneeded", *elf.files(prefix)], check=True)
    (prefix / "ssl").mkdir()
    shutil.copy(conda / "ssl/openssl.cnf", prefix / "ssl")


def _install_wheels(target: Target, conda: Path, prefix: Path) -> None:
    def install(python: Path, folder: Path, *what: str | Path, **env: str) -> None:
        command = [find_uv_bin(), "pip", "install", "--quiet", "--link-mode=copy", "--python"]
        command += [python, "--target", folder, "-c", CHECKOUT / "constraints.txt", *what]
        subprocess.run(command, env=os.environ | env, check=True)

    site, build_tools = prefix / SITE, conda / "build-tools"
    debian_12 = f"--python-platform={target.machine}-manylinux_2_36"
    wanted = ["-r", CHECKOUT / "pyproject.toml", "--excludes", CHECKOUT / "packaging/unused.txt"]
    install(_host_python(), site, debian_12, "--no-build", *wanted)
    install(_host_python(), build_tools, *PROJECT["build-system"]["requires"])
    install(
        _runnable_python(target, conda),
        site,
        *("--no-deps", "--no-build-isolation", "--no-cache", CHECKOUT),
        CXX=target.tool("g++"),
        CXXFLAGS=shlex.quote(f"-ffile-prefix-map={CHECKOUT}=."),
        PYTHONPATH=str(build_tools),
        SKBUILD_BUILD_DIR=str(conda.with_name("core")),
    )
    shutil.move(site / "bin/uv", prefix / "bin")
    _delete(site, UNUSED_IN_WHEELS)


def _runnable_python(target: Target, conda: Path) -> Path:
    python = conda / "bin/python3"
    if not target.emulator:
        return python
    # With -0, sys.executable is this script, so the host needs no binfmt_misc entry.
    script = python.with_name("emulated-python")
    qemu = f"{target.emulator} -L /usr/{target.machine}-linux-gnu"
    script.write_text(f'#!/bin/sh\nexec {qemu} -0 "$0" {shlex.quote(str(python))} "$@"\n')
    script.chmod(0o755)
    return script


def _link_to_the_system(prefix: Path) -> None:
    """apt keeps these up to date, and a site adds its own CA there."""
    (prefix / "ssl/cert.pem").symlink_to("/etc/ssl/certs/ca-certificates.crt")
    (prefix / "ssl/certs").symlink_to("/etc/ssl/certs")
    # Where the system has no time zones, Python uses those of the tzdata wheel.
    (prefix / "share").mkdir()
    (prefix / "share/zoneinfo").symlink_to("../../../share/zoneinfo")


def _delete(folder: Path, patterns: tuple[str, ...]) -> None:
    for pattern in patterns:
        for path in sorted(folder.glob(pattern), reverse=True):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
