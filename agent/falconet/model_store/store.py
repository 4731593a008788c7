"""From a model's source to a file that a backend can load."""

import asyncio
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from falconet import convert
from falconet.children import child_process
from falconet.errors import ModelError, UnusableDownloadError, UnusableModelError
from falconet.model_store.contents import check_model_file, check_not_a_failed_download
from falconet.model_store.entry import (
    STORE,
    ModelFile,
    cached_sha256,
    digest_of,
    open_entry,
    sha256_of,
)
from falconet.model_store.external_files import check_download, check_local
from falconet.model_store.formats import (
    CARD_FILES,
    CHECKPOINT,
    VOCABULARIES,
    belongs_to,
    has_model_suffix,
    is_checkpoint,
    pick_file,
)
from falconet.model_store.labels import LABEL_SUFFIXES
from falconet.model_store.sidecars import MAX_FILE_BYTES
from falconet.model_store.source import HubModel, PinnedUrl, Source, url_suffix
from falconet.path_allowlist import PathAllowlist
from falconet.urls import Url
from falconet_drivers.backends import BUILT_IN, backend_names
from falconet_drivers.cache_use import InUse

MAX_DOWNLOAD_BYTES = 8 << 30
REREAD_SECONDS = 10.0


@dataclass(frozen=True)
class Progress:
    step: str
    done: int = 0
    total: int | None = None


async def obtain(
    source: Source,
    sha256: str | None,
    state_dir: Path,
    report: Callable[[Progress], object],
    allowlist: PathAllowlist | None = None,
    files: Mapping[str, PinnedUrl] | None = None,
) -> ModelFile:
    """What has been fetched once needs no network again. `files` go with a URL."""
    if isinstance(source, Path):
        local = await asyncio.to_thread(read_local, source, allowlist)
        check_sha256(local.sha256, sha256, source)
        if not is_checkpoint(local.path):
            return local
        entry = state_dir / STORE / await asyncio.to_thread(conversion_key, local)
        converted = await _cached(local.path, sha256, entry, report)
        return replace(converted, sha256=local.sha256, folder=local.folder)
    entry = state_dir / STORE / download_key(source, sha256, files or {})
    limit = allowlist.download_bytes if allowlist else MAX_DOWNLOAD_BYTES
    model = await _cached(source, sha256, entry, report, limit, files)
    if allowlist:
        await asyncio.to_thread(check_download, model.path, model.folder)
    # A file from a URL is stored as model.onnx, whatever it was called.
    elif _must_be_known(
        Path(f"model{url_suffix(source)}") if isinstance(source, Url) else model.path
    ):
        await asyncio.to_thread(check_model_file, model.path, f"the download from {source}")
    return model


async def obtain_labels(
    labels: PinnedUrl, state_dir: Path, allowlist: PathAllowlist | None = None
) -> Path:
    entry, name = state_dir / STORE / labels_key(labels), _labels_name(labels)
    limit = min(MAX_FILE_BYTES, allowlist.download_bytes if allowlist else MAX_FILE_BYTES)
    try:
        file = await _cached(labels.url, labels.sha256, entry, lambda _: None, limit, name=name)
    except ModelError as error:
        raise type(error)(f"labels: {error}") from None
    return file.path


def download_key(source: Url | HubModel, sha256: str | None, files: Mapping[str, PinnedUrl]) -> str:
    # A web download is known by its content alone, so a new mirror or token downloads nothing.
    identity: list[object]
    identity = [sha256] if isinstance(source, Url) else [source, sha256, convert.VERSION]
    identity += sorted(f"{name}={file.sha256}" for name, file in files.items())
    identity += [convert.VERSION] if "config.json" in files else []
    return digest_of(*identity)


def conversion_key(checkpoint: ModelFile) -> str:
    cards = [sha256_of(path) for name in CARD_FILES if (path := checkpoint.folder / name).is_file()]
    return digest_of(checkpoint.sha256, cards, convert.VERSION)


def labels_key(labels: PinnedUrl) -> str:
    return digest_of(labels.sha256, _labels_name(labels))


def _labels_name(labels: PinnedUrl) -> str:
    suffix = url_suffix(labels.url)
    return f"labels{suffix if suffix in LABEL_SUFFIXES else '.txt'}"


def check_sha256(found: str, expected: str | None, source: Source) -> None:
    if expected not in (None, found):
        raise UnusableModelError(f"{source} has the sha256 {found}, not the expected {expected}")


def _must_be_known(file: Path) -> bool:
    """A backend of the user's own may read a format that falconet does not know."""
    return has_model_suffix(file) or backend_names() == list(BUILT_IN)


def _sidecar_folder(file: Path) -> Path:
    """The folder that describes a model. A text model's export is often in `onnx/` below it."""
    folder = file.parent
    below = folder.name == "onnx" and not is_checkpoint(file) and not _has_vocabulary(folder)
    return folder.parent if below and _has_vocabulary(folder.parent) else folder


def _has_vocabulary(folder: Path) -> bool:
    return any((folder / name).is_file() for name in VOCABULARIES)


def read_local(path: Path, allowlist: PathAllowlist | None) -> ModelFile:
    if allowlist and (violation := allowlist.violation(path)):
        raise UnusableModelError(violation)
    try:
        folder = path if path.is_dir() else _sidecar_folder(path)
        if path.is_dir():
            inside = [*path.iterdir(), *path.glob("onnx/*")]
            path /= pick_file((str(file.relative_to(path)) for file in inside), path)
        if path.exists() and not path.is_file():
            raise ModelError(f"{path} is not a regular file")
        if is_checkpoint(path) and path.name != CHECKPOINT:
            raise ModelError(f"{path} must be named {CHECKPOINT}, with its config.json beside it")
        if allowlist:
            check_local(path, folder, allowlist)
        elif _must_be_known(path):
            check_model_file(path, path)
        sha256 = cached_sha256(path)
        beside = sorted([*path.parent.iterdir(), *path.parent.glob("variables/*")])
        parts = [
            file
            for file in beside
            if belongs_to(path.name, str(file.relative_to(path.parent))) and file.is_file()
        ]
        for part in parts:
            check_not_a_failed_download(part, part)
        return ModelFile(path, sha256, folder, digest_of(sha256, [*map(cached_sha256, parts)]))
    except UnusableModelError as error:
        error.retry_after = REREAD_SECONDS  # it may be a copy that is not finished yet
        raise
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from None


async def _cached(
    source: Source,
    sha256: str | None,
    entry: Path,
    report: Callable[[Progress], object],
    limit: int = MAX_DOWNLOAD_BYTES,
    files: Mapping[str, PinnedUrl] | None = None,
    name: str | None = None,
) -> ModelFile:
    in_use = await asyncio.to_thread(InUse, entry)
    if model := await asyncio.to_thread(open_entry, entry):
        return replace(model, in_use=in_use)
    text = source.reveal() if isinstance(source, Url) else str(source)
    job = {
        "source": text,
        "sha256": sha256,
        "entry": str(entry),
        "limit": limit,
        "files": {key: file.reveal() for key, file in (files or {}).items()},
        "name": name,
    }
    async with child_process("falconet.model_store.fetcher", piped=True) as child:
        assert child.process.stdin
        assert child.process.stdout
        child.process.stdin.write(json.dumps(job).encode() + b"\n")
        async for line in child.process.stdout:
            message = json.loads(line)
            if "error" in message:
                unusable = UnusableModelError if isinstance(source, Path) else UnusableDownloadError
                raise (unusable if message["unusable"] else ModelError)(message["error"])
            report(Progress(**message))
        await child.wait()
    if model := await asyncio.to_thread(open_entry, entry):
        return replace(model, in_use=in_use)
    raise ModelError(f"the process that fetches {source} {child.exit_description}")
