"""A result's fields as lines for a person."""

from typing import Any

SHOWN_VALUES = 6
SHOWN_CHARACTERS = 100

_FINDINGS = ("detections", "classes", "entities", "segments")
_UNSAID = ("tokens", "truncated", "truncated_at")


def lines_of(fields: dict[str, Any]) -> list[str]:
    lines: list[str] = []
    for key, value in fields.items():
        if key in _FINDINGS:
            lines += map(_finding, value) if value else ["nothing over the threshold"]
        elif key == "outputs":
            lines += [
                f"{name} {out['dtype']} {out['shape']}: {_some(out['values'])}"
                for name, out in value.items()
            ]
        elif key == "embedding":
            lines.append(f"{len(value)} dimensions: {_some(value)}")
        elif key not in _UNSAID:
            text = repr(value)
            long = len(text) > SHOWN_CHARACTERS and not isinstance(value, str)
            lines.append(f"{key}: {text[:SHOWN_CHARACTERS] + '… (see --json)' if long else text}")
    if fields.get("truncated"):
        lines.append(f"only the first {fields['truncated_at']} characters were read")
    return lines


def _finding(found: dict[str, Any]) -> str:
    words = [f"{found['score']:.3f}"] if "score" in found else []
    words.append(found["label"])
    if "box" in found:
        words.append(str(found["box"]))
    if "start" in found:
        words.append(f"{found['text']!r} at {found['start']} to {found['end']}")
    if "area" in found:
        words.append(f"{found['area']:.1%} of the picture")
    return "  ".join(words)


def _some(values: list[Any]) -> str:
    shown = [f"{v:.4g}" if isinstance(v, float) else str(v) for v in values[:SHOWN_VALUES]]
    return " ".join(shown) + " …" * (len(values) > SHOWN_VALUES)
