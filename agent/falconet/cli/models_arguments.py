"""The actions of `falconet models`."""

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
