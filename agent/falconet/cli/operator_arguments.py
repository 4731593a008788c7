"""The flags of the commands that talk to agents: `config`, `fleet` and `watch`."""

import argparse
import math
from pathlib import Path
from typing import Any

from falconet.cli import flags


def add_config_actions(config: argparse.ArgumentParser) -> None:
    actions = config.add_subparsers(dest="action", required=True, metavar="ACTION")
    summaries = {
        "get": "print the models, cameras and groups, with secrets masked",
        "set": "replace them",
        "patch": "change some keys; null removes one",
        "rollback": "return to an earlier revision",
    }
    for action, summary in summaries.items():
        added = actions.add_parser(action, help=summary, description=summary)
        add = added.add_argument
        add("--agent", required=True, metavar="ID")
        add("--json", action="store_true", help="print the agent's message as it is")
        if action != "get":
            _add_change_flags(added, action)
        _add_broker_flags(added)


def add_fleet_actions(fleet: argparse.ArgumentParser) -> None:
    actions = fleet.add_subparsers(dest="action", required=True, metavar="ACTION")
    several: dict[str, Any] = {"action": "append", "default": []}
    summary = "every agent with its version, revision, devices, models and health"
    listing = actions.add_parser("list", help=summary, description=summary)
    listing.add_argument("--group", metavar="G", help="only these; may be repeated", **several)
    summary = "patch a group: canary first, then in waves; a failure is rolled back"
    rollout = actions.add_parser("rollout", help=summary, description=summary)
    add = rollout.add_argument
    add("document", metavar="PATCH", help="YAML or JSON; - is stdin, and {…} the text itself")
    add("--group", required=True, metavar="G", help="may be repeated", **several)
    add("--canary", metavar="ID", help="may be repeated (default: a healthy agent)", **several)
    add(
        "--wave",
        type=flags.up_to(10_000),
        default=100,
        metavar="N",
        help="the most agents in a wave (default: 100)",
    )
    add(
        "--watch",
        type=flags.duration,
        default=30.0,
        metavar="N",
        help="seconds to watch each wave (default: 30)",
    )
    slowdown = "the factor by which results may be fewer or slower (default: 2)"
    add("--slowdown", type=flags.factor, default=2.0, metavar="F", help=slowdown)
    add("--online-only", action="store_true", help="retain no set for offline agents")
    add(
        "--tolerate",
        type=flags.up_to(10_000, 0),
        default=0,
        metavar="N",
        help="go on without up to N agents that fail, other than a canary (default: 0)",
    )
    add(
        "--detections",
        type=str.lower,
        choices=("judge", "require", "ignore"),
        default="judge",
        help="`require` also stops if a canary gives no evidence (default: judge)",
    )
    summary = "undo a rollout, also one whose command was killed"
    rollback = actions.add_parser("rollback", help=summary, description=summary)
    add = rollback.add_argument
    add("rollout", nargs="?", metavar="ROLLOUT", help="its ID; without one, the IDs are listed")
    add("--group", metavar="G", help="only these; may be repeated", **several)
    for action in (rollout, rollback):
        add = action.add_argument
        add("--skip", metavar="ID", help="do not change this agent; may be repeated", **several)
        add("--dry-run", action="store_true", help="only check it, and show the differences")
        _add_request_flags(action, 600)
    for action in (listing, rollout, rollback):
        named = "only these agents (required on AWS and Azure); may be repeated"
        action.add_argument("--agent", metavar="ID", help=named, **several)
        action.add_argument("--json", action="store_true")
        _add_broker_flags(action)

    summary = "ask a running agent for its findings"
    doctor = actions.add_parser("doctor", help=summary, description=summary)
    summary = "ask a running agent for its recent log"
    log = actions.add_parser("log", help=summary, description=summary)
    add = log.add_argument
    add("--lines", type=flags.up_to(1000), default=100, metavar="N", help="default: 100")
    levels = ("debug", "info", "warning", "error")
    add("--level", type=str.lower, choices=levels, default="debug", help="the lowest to show")
    for action in (doctor, log):
        action.add_argument("--agent", required=True, metavar="ID")
        action.add_argument("--json", action="store_true")
        _add_request_flags(action, 90)
        _add_broker_flags(action)


def _add_request_flags(command: argparse.ArgumentParser, seconds: float) -> None:
    add, text = command.add_argument, f"seconds (default: {seconds})"
    add("--key", type=Path, metavar="FILE", help="an Ed25519 private key to sign with")
    add("--timeout", type=flags.duration, default=float(seconds), metavar="N", help=text)


def add_watch_flags(watch: argparse.ArgumentParser) -> None:
    add = watch.add_argument
    add("--agent", required=True, metavar="ID")
    add("--camera", metavar="NAME", help="default: all")
    add("--model", metavar="NAME", help="default: all")
    add("--events", action="store_true", help="leave the results out")
    add(
        "--seconds",
        type=flags.positive,
        default=math.inf,
        metavar="N",
        help="default: until Ctrl-C",
    )
    add("--json", action="store_true", help="a line with topic and payload for each message")
    _add_broker_flags(watch)


def _add_broker_flags(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("the broker").add_argument
    add("--broker", metavar="URL")
    add("--username", metavar="NAME", help="the password is $FALCONET_MQTT_PASSWORD")
    add("--prefix", metavar="TOPIC", help="default: falconet")
    for part in ("ca", "cert", "key"):
        add(f"--tls-{part}", metavar="FILE")
    add("--tls-alpn", metavar="NAME")
    flags.add_config(command, "mqtt section, in place of these")


def _add_change_flags(change: argparse.ArgumentParser, action: str) -> None:
    add = change.add_argument
    if action == "rollback":
        add("revision", nargs="?", type=_revision, help="a number, or 'file' (default: the last)")
        add(
            "--only-undone",
            action="store_true",
            help="take from that revision only what an edit of the file has undone",
        )
    else:
        add("document", metavar="FILE", help="YAML or JSON; - is stdin, and {…} the text itself")
    if action == "set":
        add("--retain", action="store_true", help="keep it on the broker for an offline agent")
    add("--dry-run", action="store_true", help="only check it, and show the difference")
    add("--base-revision", type=_whole, metavar="N", help="refuse unless this revision runs")
    add("--id", help="a request that is repeated is applied once (default: a new one)")
    _add_request_flags(change, 600)


def _whole(text: str) -> int:
    if not (text.isdecimal() and len(text) < 16):
        raise argparse.ArgumentTypeError("must be a revision's number")
    return int(text)


def _revision(text: str) -> int | str:
    return "file" if text.lower() == "file" else _whole(text)
