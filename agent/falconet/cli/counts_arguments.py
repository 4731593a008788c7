"""The flags of `falconet counts`."""

import argparse

from falconet.cli import flags


def add_counts_flags(command: argparse.ArgumentParser) -> None:
    flags.add_required_config(command)
    add = command.add_argument
    add("--by", choices=("hour", "day"), type=str.lower, default="hour", help="default: hour")
    add("--since", metavar="T", help="from the hour or day of this time, such as 7d or 2026-12-30")
    add("--until", metavar="T", help="only hours or days that start before this time")
    for name in "camera", "zone", "line", "label":
        add(f"--{name}", metavar=name[0].upper(), help=f"only this {name}")
    formats = command.add_mutually_exclusive_group()
    formats.add_argument("--csv", action="store_true", help="print CSV for a spreadsheet")
    formats.add_argument("--json", action="store_true", help="one line of JSON for each row")
