"""The flags of `falconet events`."""

import argparse
from pathlib import Path

from falconet.cli import flags

_TIME_HELP = "such as 2h, today, yesterday or 2026-12-30T18:00; with no offset, in the box's zone"


def add_events_flags(events: argparse.ArgumentParser) -> None:
    flags.add_required_config(events)
    add = events.add_argument
    add("--since", metavar="T", help=f"only from this time on, {_TIME_HELP}")
    add("--until", metavar="T", help="only before this time")
    for name in ("camera", "type", "label", "zone", "line", "rule"):
        add(f"--{name}", metavar=name[0].upper(), help=f"only the events of this {name}")
    add("--limit", type=flags.up_to(10**9), metavar="N", help="only the newest N (default: all)")
    one_of = events.add_mutually_exclusive_group().add_argument
    one_of("--json", action="store_true", help="one line of JSON for each event")
    one_of("--snapshot", metavar="ID", help="instead, write this event's picture as a JPEG")
    one_of("--clip", metavar="ID", help="instead, write this event's clip as an MP4")
    add("-o", "--output", type=Path, metavar="FILE", help="where to write it (default: stdout)")
