"""The report of `falconet compare`, as text."""

from collections import Counter
from collections.abc import Iterator

from falconet.cli.formatting import terminal_safe
from falconet.cli.table import table
from falconet.tools.compare.tally import Report

MAX_LABELS = 20
MAX_CHARACTERS = 60
SPEED_NOTE = "On a busy CPU these times include waiting. `falconet bench` times one model alone."


def format_report(report: Report, is_live: bool) -> str:
    blocks = [block for shadow in report["shadows"] for block in _blocks(shadow, is_live)]
    return "\n\n".join([*blocks, _lines(report["notes"])])


def _blocks(report: Report, is_live: bool) -> Iterator[str]:
    real, shadow, cameras = report["real"], report["shadow"], ", ".join(report["cameras"])
    title = f"{shadow}, the shadow of {real}: {report['frames']} frames"
    title += f" of {cameras}" if cameras else ""
    title += f", and {report['skipped']} that it skipped" if report["skipped"] else ""
    summary = []
    if report["agreement"] is not None:
        summary = [
            f"Agreement: {report['agreement']:.1%}. "
            f"In {report['same_frames']} frames they found the same, or both nothing."
        ]
    yield _lines([title, *summary, *report["warnings"]])
    if labels := list(report["labels"].items()):
        rows = [["label", "agreement", "both", f"only {real}", f"only {shadow}", ""]]
        for label, cases in labels[:MAX_LABELS]:
            counts = [str(cases[key]) for key in ("both", "only_real", "only_shadow")]
            remark = "" if cases["enough_evidence"] else "too little evidence"
            rows.append([label[:MAX_CHARACTERS], f"{cases['agreement']:.1%}", *counts, remark])
        more = len(labels) - MAX_LABELS
        yield _table(rows) + (f"\nand {more} more labels; --json has all" if more > 0 else "")
    if report["frames"]:
        rows = [["model", "device", "median ms", "p90 ms"]]
        for side, speed in report["speed"].items():
            times = [f"{speed[key]:.1f}" for key in ("p50_ms", "p90_ms")]
            rows.append([report[side], ", ".join(speed["devices"]), *times])
        yield f"{_table(rows)}\n{SPEED_NOTE}"
    if frames := report["most_different"]:
        rows = [["camera", "frame", "time" if is_live else "at", "differences", real, shadow, ""]]
        rows += [_frame_row(frame, is_live) for frame in frames]
        yield f"The frames that differ most:\n{_table(rows)}"


def _frame_row(frame: Report, is_live: bool) -> list[str]:
    place = frame["file"] or ("" if frame["pts"] is None else f"{frame['pts']:.2f} s")
    where = [frame["camera"], str(frame["frame"]), frame["time"] if is_live else place]
    seen = [_seen(frame[side]) for side in ("real", "shadow")]
    return [*where, str(frame["differences"]), *seen, frame.get("picture", "")]


def _seen(findings: Report) -> str:
    counts = Counter(detection["label"] for detection in findings.get("detections", ()))
    parts = [f"{count} {label}" for label, count in counts.most_common()]
    parts += [best["label"] for best in findings.get("classes", ())[:1]]
    parts += [str(findings[key]) for key in ("text", "angle") if key in findings]
    text = ", ".join(parts) or "nothing"
    return text if len(text) <= MAX_CHARACTERS else f"{text[: MAX_CHARACTERS - 1]}…"


def _table(rows: list[list[str]]) -> str:
    return table([[terminal_safe(cell) for cell in row] for row in rows])


def _lines(lines: list[str]) -> str:
    return "\n".join(map(terminal_safe, lines))
