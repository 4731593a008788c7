"""The command line's arguments. It imports nothing heavy, so that `--help` is instant."""

import argparse
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

from falconet.cli import flags
from falconet.cli.cameras_arguments import add_cameras_actions, add_init_flags
from falconet.cli.compare_arguments import add_compare_flags
from falconet.cli.counts_arguments import add_counts_flags
from falconet.cli.events_arguments import add_events_flags
from falconet.cli.models_arguments import add_driver_fetch_flags, add_models_actions
from falconet.cli.operator_arguments import add_config_actions, add_fleet_actions, add_watch_flags

DEMO_SECONDS = 20.0
_SOURCE_HELP = "a file, a folder, hf://owner/name, or an https URL with --sha256"
_MODEL_KEYS = "sha256 family devices backend options threshold only labels size max_results iou"
HARDWARE_TEST_FLAGS = {"models": "--model", "devices": "--device"} | {
    key: f"--{key}"
    for key in ("pictures", "seconds", "backend", "options", "size", "sha256", "family", "labels")
}


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(
        prog="falconet",
        description="Runs models on camera streams, and publishes the results over MQTT.",
    )
    root.add_argument("--version", action="version", version=f"falconet {version('falconet')}")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, log_level: str = "info") -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary)
        levels = ("debug", "info", "warning", "error")
        added.add_argument(
            "--log-level",
            choices=levels,
            type=str.lower,
            default=log_level,
            help=f"default: {log_level}",
        )
        return added

    demo = command("demo", "show tracks, counts and events from a sample clip", "warning")
    demo.add_argument(
        "--seconds",
        type=flags.positive,
        metavar="N",
        help="seconds to run after the first result; inf runs until Ctrl-C "
        f"(default: inf on a terminal, otherwise {DEMO_SECONDS:g})",
    )
    demo.add_argument("--camera", metavar="URL", help="your own stream, device, file or folder")
    demo.add_argument("--model", help=f"{_SOURCE_HELP} (default: FastestDet, downloaded once)")
    flags.add_config(demo, "drivers, servers, http and state_dir")
    _add_model_flags(demo)

    add_init_flags(command("init", "write a first config, from cameras found or named", "warning"))
    add_cameras_actions(command("cameras", "find ONVIF cameras, or measure a stream", "warning"))

    run = command("run", "run the service")
    flags.add_required_config(run)
    run.add_argument(
        "--once",
        action="store_true",
        help="process every frame of the files, deliver the results, and exit",
    )
    run.add_argument(
        "--jsonl",
        type=Path,
        metavar="PATH",
        help="also append each result to this file as a line of JSON; - is stdout",
    )

    flags.add_required_config(command("check", "validate a config file"))

    add_config_actions(command("config", "read or change a running agent's config", "warning"))
    add_fleet_actions(command("fleet", "list, change or examine the agents on a broker", "warning"))
    add_watch_flags(command("watch", "show an agent's results and events", "warning"))
    add_compare_flags(
        command("compare", "report how a shadow model agrees with its model", "error")
    )
    add_events_flags(command("events", "list the events in the history, newest first", "warning"))
    add_counts_flags(command("counts", "list crossings and visits by hour or day", "warning"))

    devices = command("devices", "list the devices, and the backends that can use each")
    devices.add_argument("--json", action="store_true", help="print JSON")
    flags.add_config(devices)

    infer = command("infer", "run one model on pictures or text, with no broker", "error")
    infer.add_argument("model", metavar="MODEL", help=_SOURCE_HELP)
    infer.add_argument(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="pictures, folders or videos; for a text model, texts, or - for lines from stdin",
    )
    infer.add_argument("--json", action="store_true", help="one line of JSON for each result")
    infer.add_argument(
        "--draw", type=Path, metavar="DIR", help="save annotated pictures in this folder"
    )
    infer.add_argument(
        "--tiles", metavar="CxR", help="also run the model on a grid of tiles, as columns x rows"
    )
    infer.add_argument(
        "--rotate", metavar="DEGREES", help="rotate the pictures clockwise: 90, 180, 270"
    )
    infer.add_argument("--aspect", metavar="W:H", help="the display aspect ratio, such as 16:9")
    flags.add_config(infer)
    _add_model_flags(infer)

    _add_bench_flags(
        command("bench", "measure a model's latency and throughput on each device", "warning")
    )
    _add_tune_flags(
        command("tune", "find and store the fastest settings for this machine", "error")
    )
    add_models_actions(command("models", "fetch models ahead of time, or prune them", "warning"))
    _add_driver_actions(command("drivers", "list and install SDK environments", "warning"))
    _add_service_actions(command("service", "install falconet as a systemd service", "warning"))

    doctor = command("doctor", "find problems in the setup, and show how to fix them", "error")
    doctor.add_argument("--json", action="store_true", help="print JSON")
    flags.add_config(doctor, "drivers, servers, models, broker and cameras")
    _add_hardware_test_flags(doctor)
    return root


def _add_hardware_test_flags(doctor: argparse.ArgumentParser) -> None:
    add = doctor.add_argument_group("hardware test").add_argument
    add(
        "--hardware-test",
        action="store_true",
        help="instead, test each accelerator: its answers against the CPU's, its speed, "
        "and its recovery from a killed worker",
    )
    add(
        "-m",
        "--model",
        dest="models",
        action="append",
        metavar="MODEL",
        help="a model's name in the config, or a file; repeat it to add the file for the CPU "
        "(default: a built-in model, else the config's first model that the device can run)",
    )
    add("--pictures", metavar="PATH", help="a folder or video to use instead of the cameras")
    add(
        "-t",
        "--seconds",
        type=flags.duration,
        metavar="N",
        help="seconds to measure the speed (default: 2)",
    )
    _add_load_flags(add, " (default: all)")
    add("--family", metavar="F", help="the model family; default: detected")
    add("--labels", metavar="FILE", help="the model's labels file")


def _add_bench_flags(bench: argparse.ArgumentParser) -> None:
    add = bench.add_argument
    add("model", nargs="+", metavar="MODEL", help=f"{_SOURCE_HELP}; several are compared")
    _add_load_flags(add, " (default: all)")
    length = bench.add_mutually_exclusive_group().add_argument
    length("-r", "--count", type=flags.up_to(10**7), metavar="N", help="time this many inferences")
    length(
        "-t",
        "--seconds",
        type=flags.duration,
        default=5.0,
        metavar="N",
        help="time it for this many seconds (default: 5)",
    )
    add(
        "--concurrency",
        type=flags.up_to(64),
        default=1,
        metavar="N",
        help="requests in flight (default: 1)",
    )
    add(
        "--shape",
        action="append",
        metavar="INPUT=AxBx…",
        help="the shape of an input; may be repeated",
    )
    add("--cold", action="store_true", help="compile the model again, without the cache")
    add("--json", action="store_true", help="print JSON")
    flags.add_config(bench)


def _add_tune_flags(tune: argparse.ArgumentParser) -> None:
    add = tune.add_argument
    flags.add_required_config(tune)
    add(
        "-m",
        "--model",
        dest="models",
        action="append",
        metavar="NAME",
        help="tune only this model; may be repeated",
    )
    add(
        "-t",
        "--seconds",
        type=flags.duration,
        default=2.0,
        metavar="N",
        help="seconds for each run (default: 2)",
    )
    add("--force", action="store_true", help="measure even while other programs use the CPU")
    add("--json", action="store_true", help="print JSON")
    instead = tune.add_mutually_exclusive_group().add_argument
    instead(
        "--show",
        action="store_true",
        help="only list the stored tunings, and whether they are still valid",
    )
    instead("--drop", action="store_true", help="only remove the stored tunings")
    add = tune.add_argument_group("lower precision").add_argument
    add(
        "--precision",
        action="append",
        type=str.lower,
        choices=("bfloat16", "float16", "int8"),
        help="also try this precision; may be repeated",
    )
    add(
        "--min-agreement",
        type=flags.share,
        default=0.9,
        metavar="SHARE",
        help="the share of results that must agree with float32 (default: 0.9)",
    )
    add(
        "--frames",
        type=flags.up_to(512, 16),
        default=64,
        metavar="N",
        help="sample frames to collect (default: 64)",
    )
    add(
        "--watch",
        type=flags.duration,
        default=60.0,
        metavar="N",
        help="seconds to collect them from the cameras (default: 60)",
    )
    add("--pictures", metavar="PATH", help="a folder or video to use instead of the cameras")


def _add_driver_actions(drivers: argparse.ArgumentParser) -> None:
    actions = drivers.add_subparsers(dest="action", required=True, metavar="ACTION")
    listing = actions.add_parser(
        "list", help="list the installed drivers, and those that can be installed"
    )
    listing.add_argument("--json", action="store_true", help="print JSON")
    flags.add_config(listing)
    install = actions.add_parser("install", help="create an environment for one SDK, with uv")
    install.add_argument("name", metavar="NAME", help="a name from `falconet drivers list`")
    install.add_argument(
        "--python", metavar="PATH", help="default: a suitable Python, which uv may download"
    )
    install.add_argument(
        "--from",
        dest="carried",
        type=flags.folder,
        metavar="DIR",
        help="a folder that `drivers fetch` has filled; nothing is downloaded",
    )
    flags.add_config(install, "state_dir")
    add_driver_fetch_flags(
        actions.add_parser("fetch", help="download one SDK, to carry it to an offline box")
    )


def _add_service_actions(service: argparse.ArgumentParser) -> None:
    actions = service.add_subparsers(dest="action", required=True, metavar="ACTION")
    install = actions.add_parser("install", help="install the unit, its user and the udev rules")
    install.add_argument(
        "--root", type=flags.folder, metavar="DIR", help="only write the files, under this folder"
    )
    inside = actions.add_parser(
        "exec", help="run a command with the service's user, config, state, secrets and sandbox"
    )
    names = ("check", "doctor", "devices", "drivers", "infer", "bench", "tune", "events", "counts")
    inside.add_argument("name", choices=(*names, "models"))
    inside.add_argument(
        "rest", nargs=argparse.REMAINDER, metavar="…", help="the command's arguments"
    )


def _add_model_flags(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("model settings, as in the config").add_argument
    add(
        "--family", metavar="F", help="the model family; default: detected from the model's outputs"
    )
    _add_load_flags(add)
    add("--threshold", metavar="SCORE", help="drop results with a lower score")
    add(
        "--iou",
        metavar="OVERLAP",
        help="NMS: of two boxes that overlap more than this, the weaker is dropped",
    )
    add("--only", action="append", metavar="LABEL", help="keep only this label; may be repeated")
    add("--labels", metavar="FILE", help="a labels file, or a URL that ends in #sha256=HASH")
    add("--max-results", metavar="N", help="the most results for one frame")


def _add_load_flags(add: Callable[..., object], default: str = "") -> None:
    """The flags that say where and how a model is loaded."""
    devices = f"from `falconet devices`; may be repeated{default}"
    add("-d", "--device", dest="devices", action="append", metavar="ID", help=devices)
    add("-b", "--backend", metavar="NAME", help=f"a backend or a driver{default}")
    add("-i", "--options", metavar='"KEY|VALUE …"', help="the backend's options")
    add("--size", metavar="WxH", help="the input size, if the model accepts any size")
    add("--sha256", metavar="HASH", help="the checksum that the model's file must have")


def model_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    return {"source": arguments.model} | {key: vars(arguments)[key] for key in _MODEL_KEYS.split()}
