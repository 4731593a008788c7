"""`falconet run`."""

import signal
from argparse import Namespace
from contextlib import suppress

from falconet.cli import gc_paused
from falconet.cli.signals import new_loop, run_until_signalled
from falconet.supervisor.pipeline_child import PipelineChild
from falconet.systemd.notify import Notifier


def main(arguments: Namespace) -> int:
    notifier = Notifier()  # before any child starts
    # The first pipeline process does its imports on another core, while this one does its own.
    loop, first_pipeline = new_loop(), PipelineChild()
    with suppress(OSError):  # the supervisor tries again, and reports the error
        loop.run_until_complete(first_pipeline.start())
    with gc_paused():
        from falconet.supervisor.agent import Agent
        from falconet.supervisor.updates.desired import LocalConfig

    once = arguments.once
    local = LocalConfig.read(arguments.config, files_must_exist=once)
    agent: Agent | None = None

    async def serve() -> int:
        nonlocal agent
        agent = Agent(
            local.desired, None if once else local, once, arguments.jsonl, notifier=notifier
        )
        agent.runtime.pipelines.adopt(first_pipeline)
        page = None
        if not once:
            loop.add_signal_handler(signal.SIGHUP, agent.reload)
            if local.config.http.listen:
                from falconet.web.server import Server

                page = Server(agent).running()
        await agent.run(page)
        return 0

    def stop() -> None:
        if agent:
            agent.record_clean_stop()

    return run_until_signalled(serve(), not once, stop, loop)
