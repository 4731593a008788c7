"""The flags of `falconet compare`."""

import argparse

from falconet.cli import flags
from falconet.cli.operator_arguments import _add_broker_flags

SECONDS = 120.0


def add_compare_flags(compare: argparse.ArgumentParser) -> None:
    add = compare.add_argument
    add("--agent", metavar="ID", help="listen to this agent; without it, run the files of -c FILE")
    seconds = f"with --agent: how long to listen; Ctrl-C reports earlier (default: {SECONDS:g})"
    add("--seconds", type=flags.positive, metavar="N", help=seconds)
    add("--model", metavar="NAME", help="only this shadow")
    add("--camera", metavar="NAME", help="only this camera")
    iou = "how much two boxes must overlap to be one object (default: 0.5)"
    add("--iou", type=flags.share, default=0.5, metavar="F", help=iou)
    top = "how many of the most different frames to list (default: 10)"
    add("--top", type=flags.up_to(200, 0), default=10, metavar="N", help=top)
    add("--draw", type=flags.folder, metavar="DIR", help="for files: save those frames here")
    add("--json", action="store_true", help="print JSON")
    _add_broker_flags(compare)
