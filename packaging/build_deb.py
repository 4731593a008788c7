"""Builds one package for each architecture. scripts/build-deb runs this file."""

import argparse
import hashlib
import os
import platform
import shutil
import subprocess
import sys
import time
from email.utils import formatdate
from pathlib import Path
from string import Template

import elf
import licences
import runtime
from runtime import CHECKOUT, TARGETS, WORK, Target

from falconet.systemd import shipped, unit

TEMPLATES = Path(__file__).with_name("debian")
SCRIPTS = ("preinst", "postinst", "prerm", "postrm")
DOCS = Path("/usr/share/doc/falconet")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/build-deb")
    parser.add_argument("architectures", nargs="*", metavar="amd64|arm64", help="default: both")
    parser.add_argument("--version", help="default: the project's, with the commit's time and hash")
    parser.add_argument("--fast", action="store_true", help="compress lightly, for tests")
    arguments = parser.parse_args()
    if unknown := set(arguments.architectures) - set(TARGETS):
        parser.error(f"no package for {', '.join(unknown)}; choose amd64 or arm64")
    targets = [TARGETS[name] for name in arguments.architectures or TARGETS]
    _check_tools(targets)
    os.umask(0o022)
    try:
        version, seconds = (arguments.version, int(time.time())) if arguments.version else _commit()
        subprocess.run(["dpkg", "--validate-version", "--", version], check=True)
        for target in targets:
            build(target, version, seconds, arguments.fast)
    except subprocess.CalledProcessError as error:
        sys.exit(f"build-deb: {error.cmd[0]} failed with status {error.returncode}")


def _check_tools(targets: list[Target]) -> None:
    if platform.machine() != "x86_64":
        sys.exit("build-deb: needs an x86-64 machine")
    tools = ["micromamba", "cmake", "dpkg-deb", *(target.tool("g++") for target in targets)]
    tools += [target.emulator for target in targets if target.emulator]
    if missing := [tool for tool in tools if not shutil.which(tool)]:
        sys.exit(f"build-deb: cannot find {', '.join(missing)}; see the top of scripts/build-deb")


def _commit() -> tuple[str, int]:
    """The version and its time. A count of commits would go back in a shallow clone."""

    def git(*words: str) -> str:
        return subprocess.check_output(["git", *words], cwd=CHECKOUT, text=True)

    committed, commit = git("log", "-1", "--format=%ct %h").split()
    is_changed = bool(git("status", "--porcelain"))
    seconds = int(time.time() if is_changed else committed)
    when = time.strftime("%Y%m%d.%H%M%S", time.gmtime(seconds))
    release = runtime.PROJECT["project"]["version"]
    return f"{release}+{when}.g{commit}{'.dirty' if is_changed else ''}", seconds


def build(target: Target, version: str, seconds: int, fast: bool) -> None:
    root = WORK / target.name / "root"
    shutil.rmtree(root, ignore_errors=True)
    prefix = _under(root, shipped.PACKAGE_PREFIX)
    conda = runtime.assemble(target, prefix)
    _add_system_files(root, version, seconds)
    licences.write(_under(root, DOCS), conda, prefix)

    files = sorted(path for path in root.rglob("*") if path.is_file() and not path.is_symlink())
    _refuse_build_paths(files)
    _set_modes(root)
    # As dpkg-gencontrol counts: whole KiB for each file.
    installed = sum(-(-file.stat().st_size // 1024) for file in files)
    fields = {"version": version, "architecture": target.name, "size": installed}
    _add_control_files(root, files, fields | {"libraries": elf.depends(prefix, target.tool("g++"))})

    package = CHECKOUT / "dist" / f"falconet_{version.split(':')[-1]}_{target.name}.deb"
    package.parent.mkdir(exist_ok=True)
    draft = root.with_suffix(".deb")
    compression = ["-Zzstd", "-z1"] if fast else ["-Zxz"]
    subprocess.run(
        ["dpkg-deb", "--root-owner-group", *compression, "--build", root, draft],
        env=os.environ | {"SOURCE_DATE_EPOCH": str(seconds)},
        stdout=subprocess.DEVNULL,
        check=True,
    )
    shutil.move(draft, package)
    shutil.rmtree(root)
    print(
        f"{package}: {package.stat().st_size / 1e6:.0f} MB, {installed * 1024e-6:.0f} MB installed"
    )


def _under(root: Path, place: Path | str) -> Path:
    return root / Path(place).relative_to("/")


def _write(file: Path, text: str, mode: int = 0o644) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    file.chmod(mode)


def _add_system_files(root: Path, version: str, seconds: int) -> None:
    """What `falconet service install` writes to /etc, a package has in /usr/lib."""
    python = shipped.PACKAGE_PREFIX / "bin/python3"
    _write(_under(root, shipped.PACKAGE_UNIT), unit.for_interpreter(python, [], []))
    for place in (shipped.USERS, *shipped.UDEV_RULES):
        _write(root / "usr/lib" / place.relative_to("/etc"), shipped.text_of(place))
    _write(root / "usr/bin/falconet", (TEMPLATES / "falconet").read_text(), 0o755)
    overrides = (TEMPLATES / "lintian-overrides").read_text()
    _write(root / "usr/share/lintian/overrides/falconet", overrides)

    # Messages name these pages, and a box may have no other way to them.
    docs = _under(root, DOCS)
    shutil.copytree(CHECKOUT / "docs", docs / "docs")
    shutil.copy(CHECKOUT / "README.md", docs)
    changelog = Template((TEMPLATES / "changelog").read_text())
    _write(docs / "changelog", changelog.substitute(version=version, date=formatdate(seconds)))
    subprocess.run(["gzip", "-9n", docs / "changelog"], check=True)


def _refuse_build_paths(files: list[Path]) -> None:
    paths = [os.fsencode(CHECKOUT / name) for name in ("agent", "build", "csrc", ".venv")]
    for file in files:
        content = file.read_bytes()
        if any(path in content for path in paths):
            sys.exit(f"build-deb: {file} contains a path of this machine")


def _set_modes(root: Path) -> None:
    """Wheels and conda packages come with any modes, and the service's user must read them all."""
    for path in root.rglob("*"):
        if not path.is_symlink():
            path.chmod(0o755 if path.is_dir() or path.parent.name == "bin" else 0o644)


def _add_control_files(root: Path, files: list[Path], fields: dict[str, object]) -> None:
    control = root / "DEBIAN"
    _write(control / "control", Template((TEMPLATES / "control").read_text()).substitute(fields))
    for name in SCRIPTS:
        _write(control / name, (TEMPLATES / name).read_text(), 0o755)
    sums = (f"{hashlib.md5(f.read_bytes()).hexdigest()}  {f.relative_to(root)}\n" for f in files)
    _write(control / "md5sums", "".join(sums))


if __name__ == "__main__":
    main()
