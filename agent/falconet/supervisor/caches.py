"""Prunes the caches of models, and never of what a config or a kept revision needs.

Several agents may share a state folder, so each one writes down what it needs. If any of this
cannot be read, nothing is deleted: an offline box cannot download a model again.
"""

import asyncio
import gc
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import orjson
import structlog
from pydantic import ValidationError

from falconet.config.agent import AgentConfig
from falconet.config.document import expand, variables_in
from falconet.config.model import ModelConfig
from falconet.config.values import ValidationContext
from falconet.errors import ConfigError, FalconetError, StorageError
from falconet.model_store import pruning
from falconet.model_store.entry import STORE, digest_of
from falconet.model_store.needs import FILE_NAME, Needs, read_needs, write_needs
from falconet.model_store.pruning import CacheEntry
from falconet.model_store.source import PinnedUrl
from falconet.model_store.store import download_key, labels_key
from falconet.serving.tunings import entries_in, read_tuning
from falconet.supervisor.updates import storage
from falconet.supervisor.updates.documents import Json, as_text, at, map_leaves
from falconet.supervisor.updates.plans import UpdatePlan
from falconet.systemd.credentials import variables
from falconet.tasks import in_thread
from falconet.validation import explain
from falconet_drivers.cache_use import InUse

CHECK_SECONDS = 2.0
PRUNE_SECONDS = 600.0
NEW_SECONDS = 24 * 3600.0  # a rejected change may be sent again, and `infer` names no config
MIN_FREE_BYTES = 512 << 20

_FILE_KEYS = ("source", "sha256", "files", "labels")


def files_of(model: Json, base: Path, unset: str | None = None) -> ModelConfig:
    """A model with only the keys that name its files. Raises ConfigError.

    The other keys may need a driver or a plugin that this machine does not have now. `unset`
    stands for each variable that is not set.
    """

    def only_files(entry: Json) -> Json:
        if isinstance(entry, list):
            return [only_files(inner) for inner in entry]
        if not isinstance(entry, dict):
            return entry
        kept = {key: at(entry, key) for key in _FILE_KEYS if at(entry, key) is not None}
        return kept | {"source": only_files(kept.get("source"))}

    def expanded(key: tuple[str, ...], value: Json) -> Json:
        text, problems = expand(value, environment) if isinstance(value, str) else (value, [])
        if problems and unset and not text.lower().startswith("hf:"):
            text, problems = expand(
                value, {**dict.fromkeys(variables_in(value), unset), **environment}
            )
        if problems:
            raise ConfigError(f"{'.'.join(key)}: {problems[0]}")
        return text

    environment = variables()
    try:
        data = map_leaves(as_text(only_files(model)), expanded)
        return ModelConfig.model_validate(data, context=ValidationContext(base))
    except ValidationError as error:
        detail = error.errors()[0]
        raise ConfigError(f"{'.'.join(map(str, detail['loc']))}: {explain(detail)}") from None


def needs_of(models: Iterable[ModelConfig]) -> Needs:
    needs = Needs()
    for model in models:
        for file in model.sources:
            if isinstance(file.source, Path):
                needs.paths.add(file.source)
            else:
                needs.keys.add(download_key(file.source, file.sha256, file.files))
        for labels in model.all_labels.values():
            if isinstance(labels, PinnedUrl):
                needs.keys.add(labels_key(labels))
            elif isinstance(labels, Path):
                needs.paths.add(labels)
    return needs


def needs_of_revisions(folder: Path, base: Path) -> Needs:
    """`folder` is an agent's, and `base` is that of its config file. Raises StorageError."""
    file = folder / storage.FILE_NAME
    try:
        stored = [model for config in _stored_configs(file) for model in _models_in(config)]
        distinct = {orjson.dumps(model): model for model in stored}.values()
        return needs_of(each for model in distinct for each in _readings(model, base))
    except OSError as error:
        raise StorageError(f"cannot read {file}: {error.strerror}") from None
    except ConfigError as error:
        raise StorageError(f"cannot tell what a revision in {file} needs: {error}") from None
    except (ValueError, TypeError, KeyError, AttributeError):
        raise StorageError(f"{file} is damaged") from None


def _readings(model: Json, base: Path) -> Iterator[ModelConfig]:
    """A variable may be gone since the revision ran. It was a token, a host, a folder or the start
    of a URL. That need not be known, because a download by URL is stored under its hash."""
    errors = []
    for unset in ("unset", "http://unset"):
        try:
            yield files_of(model, base, unset)
        except ConfigError as error:
            errors.append(error)
    if len(errors) == 2:
        raise errors[0]


def _models_in(config: Json) -> Iterable[Json]:
    return list((at(config, "models") or {}).values())


def _stored_configs(file: Path) -> list[Json]:
    """Not with `HistoryFile`, which sets a damaged file aside and then gives no revisions."""
    for path in (file, file.with_suffix(".previous"), file):  # a write renames both
        with suppress(FileNotFoundError, NotADirectoryError):
            data = orjson.loads(path.read_bytes())
            if data["format"] != storage.FORMAT:
                raise StorageError(f"{path} was written by another release of falconet")
            revisions = [*data["revisions"].values(), data.get("before_file")]
            return [data.get("file"), *(revision["config"] for revision in revisions if revision)]
    return []


def unneeded(agent: AgentConfig, own: Needs, entries: list[CacheEntry]) -> list[CacheEntry]:
    """Raises StorageError."""
    needs, folders = own, entries_in(agent.own_folder.parent)
    for folder in folders:
        # While this agent runs, it may have an older config than its file.
        if folder != agent.own_folder or pruning.is_in_use(folder / FILE_NAME):
            needs |= read_needs(folder)
        if not (folder / FILE_NAME).exists():  # only an earlier release has run that agent
            needs |= needs_of_revisions(folder, folder)
    keys, fingerprints = needs.resolve(agent.state_dir)
    return pruning.unneeded(entries, keys, fingerprints | set(_tuned(folders, fingerprints)))


def _tuned(folders: list[Path], fingerprints: set[str]) -> Iterator[str]:
    """The fingerprints of the INT8 models that were made from these models."""
    for entry in (entry for folder in folders for entry in folder.glob("tuned/*/*")):
        with suppress(StorageError):
            tuning = read_tuning(entry)
            if tuning.choice.file and tuning.basis.model_file in fingerprints:
                yield digest_of(tuning.basis.model_file, tuning.choice.file)


def prune_to_limit(agent: AgentConfig, own: Needs, now: float) -> None:
    """Raises StorageError."""
    entries = pruning.list_entries(agent.state_dir)
    old = {
        e for e in entries if abs(now - e.used) > NEW_SECONDS and not pruning.is_reserved(e.path)
    }
    if not old:
        return
    excess = max(
        sum(entry.size for entry in entries) - (agent.cache_mb << 20),
        MIN_FREE_BYTES - shutil.disk_usage(agent.state_dir).free,
    )
    if excess <= 0:
        return
    gc.collect()  # a retired model is marked as in use until its objects are freed
    failure: StorageError | None = None
    for entry in unneeded(agent, own, entries):
        try:
            if excess > 0 and entry in old and pruning.delete(entry.path):
                excess -= entry.size
                log = structlog.get_logger().bind(path=str(entry.path), bytes=entry.size)
                log.info("an unused model is deleted from the cache")
        except StorageError as error:  # such as an entry that root has made
            failure = failure or error
    if failure:
        raise failure


def maintain(plan: UpdatePlan, now: float) -> None:
    """Raises StorageError."""
    agent, configs = plan.desired.config.agent, (plan.desired.config, plan.local.config)
    own = needs_of(model for config in configs for model in config.models.values())
    own |= needs_of_revisions(agent.own_folder, plan.local.path.absolute().parent)
    for key in own.keys:  # from now on, the config and its revisions keep them
        pruning.end_reservation(agent.state_dir / STORE / key)
    with suppress(StorageError):  # the disk may be full, which is a reason to go on
        write_needs(agent.own_folder, own)
    prune_to_limit(agent, own, now)


def _mark_as_running(folder: Path) -> InUse:
    with suppress(OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
    return InUse(folder / FILE_NAME)


async def keep_pruned(current: Callable[[], UpdatePlan]) -> None:
    """Runs until cancelled: at the start, after each change of the config, and now and then."""
    folder = current().desired.config.agent.own_folder
    running = await in_thread("caches", partial(_mark_as_running, folder))
    done, due, problem = None, 0.0, None
    with closing(running):
        while True:
            plan = current()
            if plan.desired is not done or time.monotonic() > due:
                done, due = plan.desired, time.monotonic() + PRUNE_SECONDS
                try:
                    await in_thread("caches", partial(maintain, plan, time.time()))
                    problem = None
                except (FalconetError, OSError) as error:
                    if problem != (problem := str(error)):
                        structlog.get_logger().warning(
                            "the caches cannot be pruned", reason=problem
                        )
            await asyncio.sleep(CHECK_SECONDS)
