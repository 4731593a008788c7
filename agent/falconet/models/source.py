"""Where a model comes from."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from falconet.errors import ModelError
from falconet.spelling import choose
from falconet.urls import Url, parse_path, parse_url, scheme_of

CHECKPOINT = "model.safetensors"
CARDS = ("config.json", "preprocessor_config.json", "labels.txt")

_HUB = re.compile(
    r"(?P<repo>[\w.-]+/[\w.-]+)(?:@(?P<revision>[\w.-]+))?(?:/(?P<file>[\w./ -]+))?", re.ASCII
)


@dataclass(frozen=True)
class HubModel:
    repo: str
    revision: str | None = None
    file: str | None = None

    def __str__(self) -> str:
        revision = f"@{self.revision}" if self.revision else ""
        return f"hf://{self.repo}{revision}{f'/{self.file}' if self.file else ''}"


Source = Path | Url | HubModel


def parse_source(text: str, base: Path) -> Source:
    """A model's `source`. Raises ValueError, whose text holds no password."""
    scheme = scheme_of(text)
    if scheme is None:
        return parse_path(text, base)
    if choose(scheme, ("hf", "https", "http"), "scheme") != "hf":
        return parse_url(text)
    match = _HUB.fullmatch(text[len("hf://") :].rstrip("/"))
    if not match or ".." in match[0]:
        raise ValueError("must be hf://owner/name, with @revision and /file.onnx if needed")
    return HubModel(match["repo"], match["revision"], match["file"])


def pick_file(names: Iterable[str], where: object) -> str:
    """The model among the files of a folder or repository: ONNX if any, else the checkpoint."""
    names = sorted(name for name in names if not Path(name).name.startswith("."))
    graphs = [name for name in names if name.lower().endswith(".onnx")]
    for usual in ("model.onnx", "onnx/model.onnx"):
        if usual in graphs:
            return usual
    if len(graphs) == 1:
        return graphs[0]
    if graphs:
        raise ModelError(f"{where} holds several models; name one: {', '.join(graphs[:20])}")
    if CHECKPOINT in names:
        return CHECKPOINT
    raise ModelError(f"{where} holds neither an .onnx file nor {CHECKPOINT}")


def is_checkpoint(file: Path) -> bool:
    return file.suffix.lower() == ".safetensors"
