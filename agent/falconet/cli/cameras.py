"""`falconet cameras discover`, and the choice between it and `probe`."""

import json
from argparse import Namespace
from collections.abc import Iterator

from falconet.cli.cameras_input import find_devices, login_of
from falconet.tools.cameras.found import Login, OnvifDevice, Stream, shown


def main(arguments: Namespace) -> int:
    if arguments.action == "probe":
        from falconet.cli import cameras_probe  # it loads FFmpeg

        return cameras_probe.main(arguments)
    login = login_of(arguments)
    devices = find_devices(arguments, login)
    if arguments.json:
        print(json.dumps([_as_json(device, login) for device in devices], indent=2))
    else:
        for device in devices:
            print(*_as_lines(device, login), sep="\n")
        cameras = sum(len(device.channels) for device in devices)
        failed = sum(bool(device.problems) for device in devices)
        print(f"Cameras: {cameras}. Devices with a problem: {failed}.")
        if cameras:
            print("To write a config for them, run falconet init with the same arguments.")
    return 2 if any(device.problems for device in devices) else 0


def _as_lines(device: OnvifDevice, login: Login | None) -> Iterator[str]:
    yield "  ".join(filter(None, [str(device.url), device.name, device.model]))
    for channel in device.channels:
        prefix = f"channel {channel.number} " if device.channel_count > 1 else ""
        for key, stream in (("main", channel.main), ("substream", channel.substream)):
            text = "none"
            if stream:
                profile = stream.profile
                size = f"{profile.width}x{profile.height}" if profile.pixels else ""
                rate = f"{profile.fps} fps" if profile.fps else ""
                text = f"{profile.codec:4} {size:>9} {rate:>6}  {shown(stream.url, login)}"
            yield f"  {prefix}{key:9}  {text}"
    yield from (f"  note: {note}" for note in device.notes)
    yield from (f"  problem: {problem}" for problem in device.problems)


def _as_json(device: OnvifDevice, login: Login | None) -> dict[str, object]:
    def fields(stream: Stream) -> dict[str, object]:
        settings = {
            k: getattr(stream.profile, k) or None for k in ("codec", "width", "height", "fps")
        }
        return {"url": shown(stream.url, login), **settings}

    return {
        "address": str(device.url),
        "name": device.name or None,
        "model": device.model or None,
        "cameras": [
            {
                "channel": channel.number,
                "main": fields(channel.main),
                "substream": fields(channel.substream) if channel.substream else None,
            }
            for channel in device.channels
        ],
        "notes": device.notes,
        "problems": device.problems,
    }
