"""`falconet compare`."""

import math
import sys
from argparse import Namespace

from falconet.cli.compare_arguments import SECONDS
from falconet.cli.compare_output import format_report
from falconet.cli.compare_pictures import FramePictures
from falconet.cli.operator import named_agent, named_broker, unknown_agent
from falconet.cli.signals import run_until_signalled
from falconet.config.load import load
from falconet.encoding import encode
from falconet.errors import ConfigError
from falconet.tools.compare.comparison import Comparison
from falconet.tools.compare.files import compare_files, config_for
from falconet.tools.compare.live import ShadowListener
from falconet.tools.remote.connection import OperatorConnection

EXIT_NO_FRAMES = 3


def main(arguments: Namespace) -> int:
    comparison = Comparison(arguments.iou, arguments.top, arguments.model, arguments.camera)
    pictures = None
    if arguments.agent:
        if arguments.draw:
            raise ConfigError("--draw is for video files; an agent sends no pictures of shadows")
        status = run_until_signalled(_listen(arguments, comparison), stop_is_success=True)
    elif not arguments.config or arguments.broker or arguments.seconds:
        raise ConfigError(
            "give --agent ID to listen to a running agent, or only -c FILE to run its video files"
        )
    else:
        given = load(arguments.config)
        config = config_for(given, comparison)
        pictures = FramePictures(arguments.draw, config) if arguments.draw else None

        async def run() -> int:
            await compare_files(config, given, comparison)
            return 0

        if status := run_until_signalled(run(), stop_is_success=False):
            comparison.notes.append("The run was stopped before the end of the files.")
    report = comparison.report()
    if pictures and not status:
        pictures.add_to(report)
    is_live = bool(arguments.agent)
    print(encode(report).decode() if arguments.json else format_report(report, is_live))
    frames = [shadow["frames"] for shadow in report["shadows"]]
    return status or (0 if frames and all(frames) else EXIT_NO_FRAMES)


async def _listen(arguments: Namespace, comparison: Comparison) -> int:
    broker, prefix = named_broker(arguments)
    connection, root = OperatorConnection(broker, math.inf), named_agent(arguments, prefix)
    listener, seconds = ShadowListener(connection, root, comparison), arguments.seconds or SECONDS
    async with connection.open():
        if not await listener.read_config():
            raise unknown_agent(f"{root}/status")
        print(f"Listening for {seconds:g} s. Ctrl-C reports earlier.", file=sys.stderr)
        await listener.listen(seconds)
    return 0
