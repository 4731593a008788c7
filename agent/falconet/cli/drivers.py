"""`falconet drivers install`, `fetch` and `list`."""

import json
import sys
from argparse import Namespace
from pathlib import Path

from falconet.cli.signals import run_until_signalled
from falconet.cli.table import table
from falconet.config.load import load_drivers
from falconet.config.schema import Config
from falconet.environments.archive import own_architecture
from falconet.environments.environment import BackendEnvironment, manifests_of
from falconet.environments.fetch import fetch
from falconet.environments.install import install
from falconet.environments.interpreter import dotted
from falconet.environments.recipes import all_recipes, missing_package, recipe_for
from falconet.environments.records import drivers_dir, python_in, read_record
from falconet.errors import InferenceError, WorkerError
from falconet.workers.process import start_worker
from falconet_drivers.recipes import InstallRecipe

IMPORT_SECONDS = 120.0  # TensorFlow's first import compiles thousands of files


def main(arguments: Namespace) -> int:
    config = load_drivers(arguments.config)
    if arguments.action == "list":
        rows = _rows(config)
        text = table([[key.upper() for key in rows[0]], *([*row.values()] for row in rows)])
        print(json.dumps(rows, indent=2) if arguments.json else text)
        return 0
    backend, recipe = recipe_for(arguments.name, config.sdk_drivers())
    print(f"Setting up {recipe.name}: {' '.join(recipe.requirements)}", file=sys.stderr)
    if recipe.notice:
        print(recipe.notice, file=sys.stderr)
    if arguments.action == "fetch":
        job = _fetch(recipe, arguments)
    else:
        job = _install(backend, recipe, config.agent.state_dir, arguments)
    return run_until_signalled(job, stop_is_success=False)


async def _fetch(recipe: InstallRecipe, arguments: Namespace) -> int:
    architecture = arguments.arch or own_architecture()
    file, record = await fetch(recipe, arguments.to, architecture, arguments.python)
    python = f"{'with its own' if record.has_python else 'for a box with'} Python"
    print(f"{file} has {recipe.name} for {architecture}, {python} {dotted(record.python)}")
    print(f"On the box, run: falconet drivers install {recipe.name} --from DIR")
    return 0


async def _install(
    backend: str, recipe: InstallRecipe, state_dir: Path, arguments: Namespace
) -> int:
    made = await install(backend, recipe, state_dir, arguments.python, _version, arguments.carried)
    folder = drivers_dir(state_dir) / recipe.name
    sdk = f"{backend} {read_record(folder).version}"
    print(f"{recipe.name} ({sdk}) is {'now' if made else 'already'} installed in {folder}")
    return 0


async def _version(driver: BackendEnvironment) -> str:
    try:
        async with start_worker(driver) as worker:
            return str((await worker.request({"op": "probe"}, IMPORT_SECONDS))["version"])
    except (InferenceError, WorkerError) as error:
        package = missing_package(str(error))
        hint = f"; on Debian: apt install {package}" if package else ""
        raise WorkerError(
            f"{driver.name} does not work here, and is not kept: {error}{hint}"
        ) from None


def _rows(config: Config) -> list[dict[str, str | None]]:
    """The drivers in order of preference, then the recipes that are left. No SDK is imported."""
    drivers = config.sdk_drivers()
    recipes, errors = all_recipes(drivers)
    manifests, _ = manifests_of(drivers)
    for error in errors:
        print(f"falconet: {error}", file=sys.stderr)
    rows: dict[str, dict[str, str | None]] = {}
    for driver in drivers:
        if driver.is_optional and not (driver in manifests and manifests[driver].sdk_is_installed):
            continue
        installed = driver.python == python_in(drivers_dir(config.agent.state_dir) / driver.name)
        source = "installed" if installed else "agent"
        has_recipe = installed and driver.name in recipes
        rows[driver.name] = {
            "name": driver.name,
            "backend": driver.backend,
            "source": "config" if driver.name in config.drivers else source,
            "python": str(driver.python or sys.executable),
            "purpose": recipes[driver.name][1].purpose if has_recipe else None,
        }
    for name, (backend, recipe) in recipes.items():
        if recipe.requirements:
            row = {"name": name, "backend": backend, "source": "not installed", "python": None}
            rows.setdefault(name, row | {"purpose": recipe.purpose})
    return list(rows.values())
