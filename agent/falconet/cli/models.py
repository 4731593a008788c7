"""`falconet models fetch` and `falconet models prune`."""

import asyncio
import os
from argparse import Namespace
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

import structlog

from falconet.cli.signals import run_until_signalled
from falconet.config.document import parse
from falconet.config.load import load, read_file, report
from falconet.config.model import ModelConfig
from falconet.config.schema import Config
from falconet.errors import ConfigError, FalconetError, ModelError, StorageError
from falconet.model_store import pruning
from falconet.model_store.carrying import copy_entry
from falconet.model_store.entry import STORE
from falconet.model_store.source import PinnedUrl
from falconet.model_store.store import obtain, obtain_labels
from falconet.serving.progress import ProgressView
from falconet.supervisor import caches
from falconet.supervisor.updates.documents import at
from falconet.tools.tune.preflight import check_state_dir


def main(arguments: Namespace) -> int:
    file = arguments.config
    if arguments.action == "fetch" and arguments.to:
        fetching = _fetch(_models_for_another_box(file), arguments.to.absolute(), None, True)
        return run_until_signalled(fetching, stop_is_success=False)
    config = load(file)
    check_state_dir(config.agent, file, "models", "models")
    if arguments.action == "prune":
        return _prune(config, file, arguments.dry_run)
    carried = arguments.carried
    if carried and not os.path.isdir(carried / STORE):  # noqa: PTH112 - pathlib's may raise
        raise ConfigError(f"--from: cannot read {carried / STORE}; `fetch --to` makes that folder")
    fetching = _fetch(config.models, config.agent.state_dir, carried, False)
    return run_until_signalled(fetching, stop_is_success=False)


def _models_for_another_box(file: Path) -> dict[str, ModelConfig]:
    """This machine need not have the box's drivers, devices and camera passwords."""
    document = parse(read_file(file), None)
    if document.problems:
        raise ConfigError(report(file, document.problems))
    written, models = at(document.data, "models"), {}
    if not (written and isinstance(written, dict)):
        raise ConfigError(f"{file} has no models")
    for name, model in written.items():
        try:
            models[name] = caches.files_of(model, file.absolute().parent)
        except ConfigError as error:
            raise ConfigError(f"{file}: models.{name}.{error}") from None
    return models


async def _fetch(
    models: Mapping[str, ModelConfig], state_dir: Path, carried: Path | None, is_for_export: bool
) -> int:
    """Every file of a list is fetched: which of them a box runs depends on its devices."""
    try:
        (state_dir / STORE).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StorageError(f"cannot create {state_dir / STORE}: {error.strerror}") from None
    failures = []
    for name, model in models.items():
        for index in range(len(model.sources)):
            label = ".".join([name, *model.source_key(index)])
            # The entry's own labels, and the model's.
            one = model.model_copy(update={"source": (model.sources[index],)})
            try:
                if carried:
                    await asyncio.to_thread(_copy, one, carried, state_dir)
                print(f"{label}: {await _fetch_one(label, one, state_dir, is_for_export)}")
            except FalconetError as error:
                failures.append(f"{label}: {error}")
    if failures:
        raise ModelError("\n".join(failures))
    return 0


def _copy(model: ModelConfig, carried: Path, state_dir: Path) -> None:
    needs = caches.needs_of([model])
    for key in needs.resolve(state_dir)[0]:
        # A local checkpoint can also be converted here.
        if not copy_entry(key, carried, state_dir) and key in needs.keys:
            raise ModelError(
                f"{carried} does not have this model or its labels; fill it with "
                "`falconet models fetch --to`, from the same config and release"
            )


async def _fetch_one(label: str, model: ModelConfig, state_dir: Path, is_for_export: bool) -> str:
    (entry,), notes = model.sources, []
    for labels in model.all_labels.values():
        if isinstance(labels, PinnedUrl):
            await obtain_labels(labels, state_dir)
        elif isinstance(labels, Path) and is_for_export:
            notes.append(f"; its labels are local: copy {labels} to the box yourself")
        elif isinstance(labels, Path) and not labels.exists():
            raise ModelError(f"{labels} does not exist")
    if is_for_export and isinstance(entry.source, Path):
        notes.insert(0, f"; copy {entry.source} to the box yourself")
        if not entry.source.exists():
            return "is local, and is not on this machine" + "".join(notes)
    with closing(ProgressView(label, structlog.get_logger().bind(model=label))) as view:
        file = await obtain(entry.source, entry.sha256, state_dir, view.show, files=entry.files)
    for key in caches.needs_of([model]).keys:
        try:
            pruning.reserve(state_dir / STORE / key)
        except OSError as error:
            raise StorageError(f"cannot write to {state_dir / STORE}: {error.strerror}") from None
    is_stored = file.path.is_relative_to(state_dir / STORE)
    return (f"is stored as {file.path}" if is_stored else "is local") + "".join(notes)


def _prune(config: Config, file: Path, dry_run: bool) -> int:
    agent, freed = config.agent, 0
    entries = pruning.list_entries(agent.state_dir)
    try:
        own = caches.needs_of(config.models.values())
        own |= caches.needs_of_revisions(agent.own_folder, file.absolute().parent)
        unneeded = caches.unneeded(agent, own, entries)
    except StorageError as error:
        raise StorageError(f"nothing is deleted: {error}") from None
    verb = "would delete" if dry_run else "deleted"
    for entry in unneeded:
        is_free = not pruning.is_in_use(entry.path) if dry_run else pruning.delete(entry.path)
        print(f"{verb if is_free else 'in use:'} {entry.path} ({_mib(entry.size)})")
        freed += entry.size if is_free else 0
    kept = sum(entry.size for entry in entries) - freed
    print(f"{verb} {_mib(freed)}; {_mib(kept)} are needed or in use")
    return 0


def _mib(size: int) -> str:
    return f"{size / (1 << 20):.1f} MiB"
