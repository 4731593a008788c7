"""Which libraries the package's programs need. dpkg-shlibdeps would need them installed here."""

import re
import subprocess
import sys
from pathlib import Path

_GLIBC = re.compile(r"ld-linux-.*|lib(c|dl|m|mvec|pthread|rt|util)\.so\.\d")
_PACKAGES = {"libgcc_s.so.1": "libgcc-s1", "libstdc++.so.6": "libstdc++6", "libz.so.1": "zlib1g"}
# Only OpenVINO's GPU plugin needs it, and it comes with the GPU's driver.
_OPTIONAL = {"libOpenCL.so.1"}


def files(folder: Path) -> list[Path]:
    def is_elf(path: Path) -> bool:
        with path.open("rb") as file:
            return file.read(4) == b"\x7fELF"

    return [p for p in folder.rglob("*") if p.is_file() and not p.is_symlink() and is_elf(p)]


def missing(folder: Path) -> set[str]:
    """The libraries that the files in `folder` link to, and that are not among them."""
    needed = re.findall(r"\(NEEDED\).*\[(.*)\]", _readelf("--dynamic", folder))
    return set(needed) - {file.name for file in files(folder)}


def depends(folder: Path, compiler: str) -> str:
    """For the control file. Stops the build at a library whose package is not known."""
    libraries = {name for name in missing(folder) - _OPTIONAL if not _GLIBC.fullmatch(name)}
    if unknown := libraries - set(_PACKAGES):
        sys.exit(f"build-deb: add the package of {', '.join(unknown)} to packaging/elf.py")
    symbols = re.findall(r"Name: GLIBC_2\.(\d+)", _readelf("--version-info", folder))
    gcc = subprocess.check_output([compiler, "-dumpversion"], text=True).strip()
    versions = {"libc6": f" (>= 2.{max(map(int, symbols))})", "libstdc++6": f" (>= {gcc})"}
    packages = ["libc6", *sorted(_PACKAGES[name] for name in libraries)]
    return ", ".join(package + versions.get(package, "") for package in packages)


def _readelf(option: str, folder: Path) -> str:
    command = ["env", "LC_ALL=C", "readelf", "--wide", option, *files(folder)]
    return subprocess.check_output(command, text=True)
