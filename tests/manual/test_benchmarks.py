"""After `scripts/demo` alone, each benchmark starts or says what to install."""

import subprocess
import sys

import pytest

from rig import ROOT

pytestmark = pytest.mark.extended

NOT_INSTALLED = "pytest trustme pycocotools jsonschema playwright websockets matplotlib trackeval"
BENCHMARKS = [
    file.relative_to(ROOT)
    for file in sorted([*ROOT.glob("benchmarks/*.py"), *ROOT.glob("benchmarks/*/__main__.py")])
    if '__name__ == "__main__"' in file.read_text()
]


@pytest.mark.parametrize("file", BENCHMARKS, ids=str)
def test_a_benchmark_gives_help_without_the_test_extra(file):
    module = ".".join(file.with_suffix("").parts)
    code = f"""
import runpy, sys
sys.modules |= dict.fromkeys({NOT_INSTALLED.split()})
sys.path.insert(0, "benchmarks")
runpy.run_module("{module}", run_name="__main__", alter_sys=True)
"""
    done = subprocess.run([sys.executable, "-c", code, "--help"], cwd=ROOT, capture_output=True)
    said = (done.stdout + done.stderr).decode()
    assert "Traceback" not in said
    assert "usage:" in said or "pip install" in said
