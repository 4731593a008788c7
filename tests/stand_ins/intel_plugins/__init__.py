"""The test's end of the stand-in plugins in sitecustomize.py."""

import json
from pathlib import Path


class IntelPlugins:
    def __init__(self, folder):
        self._script = folder / "plugins.json"
        self.env = {"PYTHONPATH": str(Path(__file__).parent), "INTEL_PLUGINS": str(self._script)}
        self.tell()

    def tell(self, **script):
        self._script.write_text(json.dumps(script))

    @property
    def loads(self):
        """`compile` or `import`, the handle and the settings of each."""
        lines = self._script.with_suffix(".log").read_text().splitlines()
        return [tuple(json.loads(line)) for line in lines]
