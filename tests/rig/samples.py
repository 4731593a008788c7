"""The demo's samples, without a request to their makers' server."""

import shutil

from falconet.cli import demo_samples
from falconet.errors import ConfigError
from rig import ROOT, need


def street_clip():
    try:
        return demo_samples.street_clip(ROOT / ".tools/clips")
    except ConfigError as error:
        return need(False, f"needs PyPI: {error}")


def store_samples(data, state_dir):
    """Leaves the state folder as the demo's first run does."""
    (state_dir / "demo").mkdir(parents=True)
    shutil.copy(data / "models" / demo_samples.FASTESTDET.name, state_dir / "demo")
    shutil.copy(data / "clips" / demo_samples.ROOM.name, state_dir / "demo")
