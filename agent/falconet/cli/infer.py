"""`falconet infer`."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from functools import partial

from falconet.cameras.address import Address
from falconet.cameras.decoded import Damage, Picture
from falconet.cameras.reading import read
from falconet.cli.arguments import model_settings
from falconet.cli.signals import run_until_signalled
from falconet.config.load import from_flags, load_or_default
from falconet.config.schema import CameraConfig, Config, ModelConfig
from falconet.errors import CameraError, ConfigError
from falconet.inference.deployment import Deployment
from falconet.inference.loaded import Answer
from falconet.inference.runner import Runner, open_box
from falconet.inference.scheduler import Share
from falconet.service.messages import SCHEMA, encode, findings
from falconet.spelling import printable
from falconet.tasks import background, in_thread


def main(arguments: Namespace) -> int:
    config = load_or_default(arguments.config)
    model = from_flags(ModelConfig, model_settings(arguments), config)
    inputs = {text: from_flags(CameraConfig, {"url": text}).address for text in arguments.inputs}
    for text, address in inputs.items():
        if address.is_live:
            raise ConfigError(f"{address} is live; watch it with: falconet demo --camera")
        if not address.exists:
            raise ConfigError(f"{text} does not exist")
    return run_until_signalled(_infer(config, model, inputs, arguments.json), stop_is_success=False)


async def _infer(
    config: Config, model: ModelConfig, inputs: dict[str, Address], as_json: bool
) -> int:
    """An unreadable input is named and fails the command, but does not stop the others."""
    box, share = open_box(config), Share("inputs")
    runner = Runner(Deployment("model", model, config.agent.state_dir, box), box)
    faults = 0
    async with background(box.inventory.run(), runner.deployment.run(patient=False)):
        for text, address in inputs.items():
            items, number = read(address), 0
            while item := await in_thread("reader", partial(_next, items)):
                if isinstance(item, Damage):
                    print(f"falconet: {item.reason}", file=sys.stderr)
                    faults += 1
                    continue
                answer = await runner.insist(await runner.turn(share), item.frame, share)
                print((_as_json if as_json else _as_text)(text, number, item, answer), flush=True)
                number += 1
    return 2 if faults else 0


def _next(items: Iterator[Picture | Damage]) -> Picture | Damage | None:
    try:
        return next(items, None)
    except CameraError as error:
        return Damage(str(error))


def _as_json(given: str, number: int, picture: Picture, answer: Answer) -> str:
    result = {
        "schema": SCHEMA,
        "input": printable(given),
        **({"file": picture.file} if picture.file else {"pts": picture.pts}),
        "frame": number,
        "device": answer.identity.device,
        "backend": answer.identity.backend,
        "width": picture.frame.width,
        "height": picture.frame.height,
    }
    return encode(result | answer.fields).decode()


def _as_text(given: str, number: int, picture: Picture, answer: Answer) -> str:
    name = picture.file or f"{printable(given)}, frame {number}"
    size, where = f"{picture.frame.width}x{picture.frame.height}", answer.identity
    lines = [
        f"  {found['score']:.3f}  {found['label']}  {found.get('box', '')}".rstrip()
        for found in findings(answer.fields)
    ]
    heading = f"{name} ({size}) on {where.device} by {where.backend}"
    return "\n".join([heading, *(lines or ["  nothing over the threshold"])])
