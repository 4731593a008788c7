"""`falconet devices`."""

import json
import sys
from argparse import Namespace
from dataclasses import asdict

from falconet.cli.signals import run_until_signalled
from falconet.config.load import load_or_default
from falconet.devices.inventory import survey
from falconet_drivers.inventory import Device


def main(arguments: Namespace) -> int:
    drivers = load_or_default(arguments.config).all_drivers()

    async def look() -> int:
        found = await survey(drivers)
        for name, probe in found.probes.items():
            if probe.error:
                print(f"falconet: driver {name} is unusable: {probe.error}", file=sys.stderr)
        if arguments.json:
            print(json.dumps([asdict(device) for device in found.devices], indent=2))
        else:
            _print_table(list(found.devices))
        return 0

    return run_until_signalled(look(), stop_is_success=False)


def _print_table(devices: list[Device]) -> None:
    rows = [("ID", "STATE", "BACKENDS", "NAME", "ALIASES")] + [
        (d.id, d.state, ", ".join(d.backends) or "-", d.name, ", ".join(d.aliases)) for d in devices
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row, reason in zip(rows, [None, *(device.reason for device in devices)], strict=True):
        print("  ".join(map(str.ljust, row, widths)).rstrip())
        if reason:
            print(f"  {reason}")
