"""Where the web page and the metrics listen. Without them, each costs one comparison."""

from collections.abc import Callable
from dataclasses import dataclass

from falconet.history.evidence import Evidence
from falconet.payloads import Payload
from falconet.pipeline.messages import EncodedResult, PreviewEncoded, ShadowResult


@dataclass
class Observers:
    on_result: Callable[[EncodedResult], None] | None = None
    on_shadow: Callable[[ShadowResult], None] | None = None
    on_event: Callable[[Payload], None] | None = None
    on_evidence: Callable[[Evidence], None] | None = None
    on_stats: Callable[[bytes], None] | None = None
    on_preview: Callable[[PreviewEncoded], None] | None = None
