"""The arguments of `falconet models` and `falconet drivers fetch`."""

import argparse

from falconet.cli import flags


def add_models_actions(models: argparse.ArgumentParser) -> None:
    actions = models.add_subparsers(dest="action", required=True, metavar="ACTION")
    fetch = actions.add_parser("fetch", help="download and convert all models of a config")
    flags.add_required_config(fetch)
    way = fetch.add_mutually_exclusive_group().add_argument
    way("--to", type=flags.folder, metavar="DIR", help="store them here, to carry to a box")
    way(
        "--from",
        dest="carried",
        type=flags.folder,
        metavar="DIR",
        help="copy them from a folder that --to has filled, and download nothing",
    )
    prune = actions.add_parser(
        "prune", help="delete the cached models that no config or kept revision needs"
    )
    flags.add_required_config(prune)
    prune.add_argument("--dry-run", action="store_true", help="only list them")


def add_driver_fetch_flags(fetch: argparse.ArgumentParser) -> None:
    add = fetch.add_argument
    add("name", metavar="NAME", help="a name from `falconet drivers list`")
    add("--to", type=flags.folder, required=True, metavar="DIR", help="the folder to carry")
    add(
        "--arch",
        choices=("amd64", "arm64"),
        type=str.lower,
        help="the box's architecture; default: this machine's",
    )
    add(
        "--python",
        metavar="VERSION|PATH",
        help="the box's Python, or one to carry; default: the Debian package's, if the SDK allows",
    )
    flags.add_config(fetch, "drivers")
