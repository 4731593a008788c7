import asyncio
import os

import pytest

from falconet import retry
from falconet.config.load import load
from falconet.config.outputs import installed_sinks
from falconet.sinks.output_kinds import output_sink
from rig.agents import write_config
from rig.workers import STAND_INS


@pytest.fixture
def scripted_sink(monkeypatch):
    """Installs the sink `scripted`, for this process and its children."""
    monkeypatch.syspath_prepend(STAND_INS / "sink")
    monkeypatch.setenv("PYTHONPATH", str(STAND_INS / "sink"))
    installed_sinks.cache_clear()
    yield
    installed_sinks.cache_clear()


@pytest.fixture
def short_pauses(monkeypatch):
    monkeypatch.setattr(retry, "FIRST_DELAY", 0.01)
    monkeypatch.setattr(retry, "LONGEST_DELAY", 0.01)


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def run_output(tmp_path, short_pauses):
    """Runs `scenario(sink)` on an output with these keys, and returns its counters at the end."""

    def run_output(scenario, once=False, name="out", **keys):
        config = load(write_config(tmp_path, {}, {}, outputs={name: keys}))

        async def main():
            sink = output_sink(config, name, once)
            async with sink.running():
                await scenario(sink)
                await sink.finish()
                return sink.counters()

        return asyncio.run(main())

    return run_output
