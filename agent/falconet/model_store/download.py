"""Downloads from a web server or the Hugging Face Hub. Only the fetching child imports this."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import httpx2
import huggingface_hub
from huggingface_hub.errors import HfHubHTTPError, HFValidationError
from tqdm import tqdm

from falconet.errors import ModelError, UnusableModelError
from falconet.model_store.entry import SPARE_BYTES
from falconet.model_store.formats import belongs_to, describes, pick_file
from falconet.model_store.source import HubModel, url_suffix
from falconet.urls import Url

SILENCE_SECONDS = 30.0

ProgressCallback = Callable[[int, int | None], None]


def from_web(
    url: Url, folder: Path, limit: int, progress: ProgressCallback, name: str | None = None
) -> Path:
    """The `limit` is for the total size of the folder."""
    suffix = url_suffix(url)
    file = folder / (name or f"model{suffix if suffix in ('.tflite', '.pb') else '.onnx'}")
    file.parent.mkdir(exist_ok=True)
    used = sum(other.stat().st_size for other in folder.rglob("*") if other.is_file())
    # The errors' own texts hold the URL, which may hold a token.
    try:
        with (
            httpx2.stream(
                "GET",
                url.reveal(),
                follow_redirects=True,
                timeout=SILENCE_SECONDS,
                headers={"Accept-Encoding": "identity"},
            ) as response,
            file.open("wb") as output,
        ):
            if (status := response.status_code) != httpx2.codes.OK:
                phrase = httpx2.codes.get_reason_phrase(status)  # the server's may quote the URL
                raise ModelError(f"{url} answered {status} {phrase}".rstrip())
            total = int(response.headers.get("Content-Length", 0)) or None
            _check_size(used + (total or 0), limit, url)
            _check_room(total or 0, folder, url)
            for chunk in response.iter_bytes():
                output.write(chunk)
                _check_size(used + output.tell(), limit, url)
                _check_room(0, folder, url)
                progress(output.tell(), total)
    except httpx2.RequestError as error:
        raise ModelError(f"cannot download from {url}: {error or 'timed out'}") from None
    return file


def from_hub(model: HubModel, folder: Path, limit: int, progress: ProgressCallback) -> Path:
    sizes: list[int] = []

    class Bar(tqdm):  # type: ignore[type-arg]
        def __init__(self, *_: Any, total: int | None = None, initial: int = 0, **__: Any) -> None:
            super().__init__(total=total, initial=initial, disable=True)
            sizes.append(total or 0)
            _check_size(sum(sizes), limit, model)
            _check_room((total or 0) - initial, folder, model)

        def update(self, n: float | None = 1) -> None:
            self.n += n or 0
            _check_size(int(self.n), limit, model)
            progress(int(self.n), int(self.total or 0) or None)

    try:
        info = huggingface_hub.model_info(
            model.repo, revision=model.revision, timeout=SILENCE_SECONDS
        )
        names = [sibling.rfilename for sibling in info.siblings or ()]
        main = model.file or pick_file(names, model)
        if main not in names:
            raise ModelError(f"{model.repo} has no file {main}")
        for name in names:
            if name == main or belongs_to(main, name) or describes(main, name):
                huggingface_hub.hf_hub_download(
                    model.repo, name, revision=info.sha, local_dir=folder, tqdm_class=Bar
                )
    except HfHubHTTPError as error:
        status = error.response.status_code
        hint = "; check the name, and set HF_TOKEN if it is private" if status < 429 else ""
        raise ModelError(f"the Hub answered {status} for {model}{hint}") from None
    except (httpx2.RequestError, ConnectionError, HFValidationError) as error:
        raise ModelError(f"cannot download {model}: {error}") from None
    shutil.rmtree(folder / ".cache", ignore_errors=True)  # the Hub client's notes for resuming
    return folder / main


def _check_size(size: int, limit: int, source: object) -> None:
    if size > limit:
        most = f"{limit >> 30} GiB" if limit % (1 << 30) == 0 else f"{limit / (1 << 20):.4g} MiB"
        raise UnusableModelError(f"{source} is over the download limit of {most}")


def _check_room(needed: int, folder: Path, source: object) -> None:
    if shutil.disk_usage(folder).free < needed + SPARE_BYTES:
        raise UnusableModelError(f"the state folder's disk has no room for {source}")
