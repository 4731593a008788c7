"""`Scene` as it was before tracking and rules moved to the core, beside the present one.

It is read from the git history, and uses the present config classes.
"""

import importlib
import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

from optional import optional_imports

from falconet.config.camera import CameraConfig
from falconet.config.values import ValidationContext

COMMIT = "e810837"
EARLIER, PRESENT = "earlier_analytics", "falconet.analytics"
FOLDER = "agent/falconet/analytics"
ROOT = Path(__file__).parents[1]


def import_earlier() -> None:
    """Makes that commit's `falconet.analytics` importable as EARLIER."""
    archive = subprocess.check_output(["git", "archive", f"{COMMIT}:{FOLDER}"], cwd=ROOT)
    with tempfile.TemporaryDirectory() as folder, optional_imports("pip install lap"):
        (package := Path(folder, EARLIER)).mkdir()
        subprocess.run(["tar", "-x", "-C", package], input=archive, check=True)
        for file in package.rglob("*.py"):
            text = file.read_text().replace("scene import RuleConfig", "rules import RuleConfig")
            file.write_text(text.replace(PRESENT, EARLIER))
        sys.path.append(folder)
        importlib.import_module(f"{EARLIER}.scene")
        sys.path.remove(folder)


def camera_with(**keys) -> CameraConfig:
    context = ValidationContext(ROOT, ["m", "other"])
    return CameraConfig.model_validate({"url": "clip.mp4", "track": True, **keys}, context=context)


def scene_of(package: str, config: CameraConfig):
    scene = importlib.import_module(f"{package}.scene").Scene("yard", itertools.count(1))
    scene.configure(scene.prepare(config))
    return scene
