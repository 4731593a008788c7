"""Where a model comes from."""

import re
from dataclasses import dataclass
from pathlib import Path

from falconet.spelling import choose
from falconet.urls import Url, parse_path, parse_url, scheme_of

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
