"""`falconet devices`."""

import json
from argparse import Namespace
from dataclasses import asdict

from falconet.devices import discover


def main(arguments: Namespace) -> int:
    devices = discover()
    if arguments.json:
        print(json.dumps([asdict(device) for device in devices], indent=2))
        return 0
    rows = [("ID", "STATE", "BACKENDS", "NAME")] + [
        (d.id, d.state, ", ".join(d.backends), f"{d.name} ({d.reason})" if d.reason else d.name)
        for d in devices
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    return 0
