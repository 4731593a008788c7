"""`falconet run`."""

from argparse import Namespace
from contextlib import closing, nullcontext

from falconet.cli.signals import run_until_signalled
from falconet.config.load import load
from falconet.service.agent import Agent
from falconet.service.jsonl import ResultFile


def main(arguments: Namespace) -> int:
    config = load(arguments.config, files_must_exist=arguments.once)

    async def serve() -> int:
        with closing(ResultFile(arguments.jsonl)) if arguments.jsonl else nullcontext() as jsonl:
            await Agent(config, arguments.once, jsonl).run()
        return 0

    return run_until_signalled(serve(), stop_is_success=not arguments.once)
