"""Runs a config's video files through its models and shadows, as `falconet run --once` does.

The service may be running with the same file. So this agent has an ID and a broker of its own, and
no history, outputs or rules.
"""

import shutil
import uuid
from contextlib import suppress

from falconet.config.broker import MqttConfig
from falconet.config.camera import CameraConfig
from falconet.config.schema import Config
from falconet.errors import CameraError, ConfigError
from falconet.serving.status import ModelState
from falconet.serving.tunings import tunings_dir
from falconet.supervisor.agent import Agent
from falconet.supervisor.updates.desired import DesiredConfig
from falconet.tools.compare.comparison import Comparison


def config_for(config: Config, comparison: Comparison) -> Config:
    """With only what the comparison needs, and every frame for each shadow. Raises ConfigError."""
    reals = {name: model.shadow_of for name, model in config.models.items() if model.shadow_of}
    comparison.expect(reals, list(config.cameras))
    wanted = {reals[name] for name in comparison.tallies}
    cameras = {}
    for name, camera in config.cameras.items():
        models = tuple(model for model in config.models_of(name) if model in wanted)
        if not (camera.enabled and models and comparison.camera in (None, name)):
            continue
        if camera.address.is_live:
            comparison.notes.append(f"Camera {name} is left out, because it is live.")
        elif not camera.address.exists:
            raise ConfigError(f"camera {name}: {camera.address} does not exist")
        else:
            cameras[name] = _only_detecting(camera, models)
    if not cameras:
        raise ConfigError(
            "no camera with a video file or a folder has a model with a shadow; "
            "for live cameras, name the running agent with --agent ID"
        )
    used = {model for name in cameras for model in config.models_of(name)} & wanted
    kept = {name: config.models[name] for name in used} | {
        name: config.models[name].model_copy(update={"shadow_share": 1.0})
        for name in comparison.tallies
        if reals[name] in used
    }
    return Config.model_construct(
        agent=config.agent.model_copy(update={"id": f"compare-{uuid.uuid4().hex[:8]}"}),
        mqtt=MqttConfig.model_construct(embedded_port=0),
        drivers=config.drivers,
        servers=config.servers,
        models=kept,
        cameras=cameras,
    )


def _only_detecting(camera: CameraConfig, models: tuple[str, ...]) -> CameraConfig:
    """The tracks stay, because `regions` and `motion` depend on them."""
    nothing: dict[str, object] = {"zones": {}, "lines": {}, "rules": {}, "durable": False}
    nothing |= dict.fromkeys(["snapshots", "clips", "tamper"])
    changes = {"models": models, "publish": "never", "track": camera.tracking}
    return camera.model_copy(update=nothing | changes)


async def compare_files(config: Config, given: Config, comparison: Comparison) -> None:
    """`config` is what `config_for` has made of `given`. Raises FalconetError."""
    try:
        with suppress(OSError):  # most models are not tuned
            shutil.copytree(tunings_dir(given.agent), tunings_dir(config.agent))
        agent = Agent(DesiredConfig(config, {}, {}), once=True)
        runtime = agent.runtime
        runtime.pipelines.observers.on_shadow = lambda result: comparison.add(result.payload)

        def note_problems() -> None:
            comparison.problems |= runtime.wrong_shadows
            for name in comparison.tallies.keys() & runtime.models.keys():
                status = runtime.models[name].status
                if status.state in (ModelState.FAILED, ModelState.WAITING):
                    comparison.problems[name] = f"{name} has failed: {status.reason}"

        runtime.listeners.append(note_problems)
        try:
            await agent.run()
        except CameraError as error:  # the other files are complete
            comparison.notes += str(error).splitlines()
    finally:
        shutil.rmtree(config.agent.own_folder, ignore_errors=True)
