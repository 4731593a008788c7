"""The flags of `falconet cameras` and `falconet init`."""

import argparse
from pathlib import Path
from typing import NoReturn

from falconet.cli import flags

PASSWORD_VARIABLE = "FALCONET_CAMERA_PASSWORD"


def add_cameras_actions(cameras: argparse.ArgumentParser) -> None:
    actions = cameras.add_subparsers(dest="action", required=True, metavar="ACTION")

    def action(name: str, summary: str) -> argparse.ArgumentParser:
        added = actions.add_parser(name, help=summary, description=summary)
        added.add_argument("--json", action="store_true", help="print JSON")
        _add_login_flags(added)
        return added

    _add_search_flags(action("discover", "list ONVIF cameras, with main stream and substream"))
    add = action("probe", "measure one stream and its cost, and save a picture").add_argument
    add("url", metavar="URL", help="anything that a camera's url takes")
    add(
        "--seconds",
        type=flags.up_to(300),
        default=5,
        metavar="N",
        help="how much video to measure (default: 5, or up to 15 until a second keyframe comes)",
    )
    add("--model", metavar="FILE", help="also measure this detector on the stream's picture")
    add(
        "--fps",
        type=flags.up_to(1000),
        default=5,
        metavar="N",
        help="frames a second that you will analyse (default: 5)",
    )
    add(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help="where to save the JPEG (default: a new file in this folder)",
    )


def add_init_flags(init: argparse.ArgumentParser) -> None:
    _add_search_flags(init)
    _add_login_flags(init)
    add = init.add_argument
    add(
        "--camera",
        nargs="+",
        action="append",
        default=[],
        metavar=("NAME URL", "SUBSTREAM"),
        help="a camera without ONVIF; may be repeated. There is then no multicast search",
    )
    add("--model", metavar="FILE", help="your own detector (default: a pinned download)")
    add(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help="default: the service's config if you may write it, else falconet.yaml",
    )
    add("--force", action="store_true", help="replace an existing config, and keep a copy of it")


def _add_search_flags(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "addresses",
        nargs="*",
        metavar="ADDRESS",
        help="HOST, HOST:PORT or the URL of an ONVIF device (default: search by multicast)",
    )
    add("--interface", metavar="NAME", help="search only on this network interface, such as eth1")
    add(
        "--timeout",
        type=flags.duration,
        default=5.0,
        metavar="S",
        help="seconds to search, and to wait for each ONVIF answer (default: 5)",
    )


def _add_login_flags(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "-u",
        "--user",
        help=f"the cameras' user name; the password is from --password-file, ${PASSWORD_VARIABLE} "
        "or a prompt",
    )
    add("--password-file", metavar="FILE", help="a file that holds the password; - is stdin")
    # Otherwise argparse takes this as short for --password-file, and an error quotes the password.
    add("--password", "-p", type=_refuse_password, help=argparse.SUPPRESS)


def _refuse_password(_: str) -> NoReturn:
    raise argparse.ArgumentTypeError(
        f"other users can read a command line; use --password-file, ${PASSWORD_VARIABLE} or the "
        "prompt"
    )
