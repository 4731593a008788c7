"""Builds stand-ins for NVIDIA's libraries into a folder, for LD_LIBRARY_PATH."""

import re
import subprocess
from pathlib import Path

HERE = Path(__file__).parent


def build_driver(folder):
    _build(folder / "libcuda.so.1", HERE / "driver.c")


def build_toolkit(folder, provider):
    """Every library that `provider` links. What the C files leave out succeeds, doing nothing."""
    listing = subprocess.check_output(["nm", "-D", "--undefined-only", provider], text=True)
    cudnn = ["cudnnCreate", "cudnnSetStream", "cudnnDestroy", "cudnnGetErrorString"]
    wanted = {"libcudnn.so.9": cudnn}  # opened by name, not linked
    for function, library in re.findall(r" U (_*cu\w+)(?:@(\S+))?", listing):
        wanted.setdefault(library or "libcuda.so.1", []).append(function)
    headers = subprocess.check_output(["readelf", "-d", provider], text=True)
    for library in {*wanted, *re.findall(r"\[(libcu\S+)\]", headers)}:
        idle = folder / f"{library}.c"
        line = "__attribute__((weak)) int {}(void) {{ return 0; }}\n"
        idle.write_text("".join(map(line.format, set(wanted.get(library, [])))))
        real = {"libcuda": ["driver.c"], "libcudart": ["runtime.c"]}.get(library.split(".")[0], [])
        _build(folder / library, idle, *(HERE / name for name in real))


def _build(library, *sources):
    flags = ["-shared", "-fPIC", f"-Wl,-soname,{library.name},--default-symver"]
    subprocess.run(["cc", *flags, "-o", library, *sources], check=True)
