"""Tables of medians and ranges. Ratios are taken within a round, as the machine's speed drifts."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median

from .comparison import Figures
from .contenders import DEFAULT, PEERS, TUNED, Settings

Rounds = Sequence[dict[str, Figures]]
UNITS = {
    "fps": "frames a second",
    "camera_ms": "CPU ms a camera-second",
}
Ratios = dict[str, dict[str, list[float]]]
MEDIANS = {
    "cpu_ms": ("CPU ms a result", ".1f"),
    "pss_mb": ("PSS MB", ".0f"),
    "held_mb": ("held MB a camera", ".1f"),
    "main_decoded": ("main decoded", ".0%"),
    "cores_of_servers": ("servers' cores", ".2f"),
    "people": ("people", ".2f"),
    "gated": ("gated", ".0%"),
    "delay_ms": ("longest delay, ms", ".0f"),
    "snapshot_kb": ("snapshot kB", ".0f"),
}
TOTALS = ("false", "tracks", "confirmed", "crops", "snapshots")
"""Summed over the rounds."""


def compared(
    name: str, rounds: Rounds, measure: str, settings: dict[str, Settings], note: str = ""
) -> Figures:
    """Prints a section that has a row for each contender, and returns its record."""
    if not rounds:
        return {"settings": settings}
    print(table(name, rounds, measure, settings), flush=True)
    if note:
        print(f"\nEach camera sends {note}.")
    record = {"measure": measure, "settings": settings, "ratios": ratios(rounds, measure)}
    return record | {"rounds": rounds, "problems": problems(name, rounds)}


def listed(name: str, rounds: Rounds) -> Figures:
    """Prints a section that has a row for each figure, and returns its record."""
    if not rounds:
        return {}
    print(figures_table(name, rounds), flush=True)
    return {"rounds": rounds, "problems": problems(name, rounds)}


def ratios(rounds: Rounds, measure: str) -> Ratios:
    """falconet's figure divided by each other contender's, for each round."""
    return {
        ours: {
            name: [figures[ours][measure] / figures[name][measure] for figures in rounds]
            for name in rounds[0]
            if name != ours
        }
        for ours in (DEFAULT, TUNED)
        if ours in rounds[0]
    }


def table(name: str, rounds: Rounds, measure: str, settings: dict[str, Settings]) -> str:
    over = ratios(rounds, measure)
    heads = ["", UNITS[measure], *(f"{ours} / this" for ours in over)]
    rows = [[*heads, *(head for head, _ in MEDIANS.values()), "found", *TOTALS, "settings"]]
    for who in rounds[0]:
        own = [figures[who] for figures in rounds]
        row = [who, spread([each[measure] for each in own], ".1f")]
        row += [spread(over[ours].get(who, []), ".2f") for ours in over]
        for key, (_, form) in MEDIANS.items():
            values = [each[key] for each in own if each.get(key) is not None]
            row.append(format(median(values), form) if values else "")
        row.append(_found(own))
        row += [str(sum(each[key] for each in own)) if key in own[0] else "" for key in TOTALS]
        rows.append([*row, describe(settings.get(who, {}))])
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    rows = [list(row) for row in zip(*columns, strict=True)]
    title = f"\n{name}: median (least to most)"
    if peers := PEERS.keys() & rounds[0]:
        best = max if measure == "fps" else min
        peer = best(peers, key=lambda who: median(figures[who][measure] for figures in rounds))
        title += f"; the best peer is {peer}"
    return "\n".join([title, "", *grid(rows)])


def _found(rounds: Sequence[Figures]) -> str:
    """Of the true crossings, or of the reference's events, that fell within the trials."""
    found, true = (sum(each.get(key, 0) for each in rounds) for key in ("found", "true"))
    return f"{found} of {true} ({found / true:.0%})" if true else ""


def figures_table(name: str, rounds: Rounds) -> str:
    """A row for each figure, and a column for each contender and for falconet's ratio to it."""
    others = [who for who in rounds[0] if who != DEFAULT]
    rows = [[name, *rounds[0], *(f"{DEFAULT} / {who}" for who in others)]]
    for key in rounds[0][DEFAULT]:
        if key == "problems":
            continue
        values = {who: [r[who][key] for r in rounds if key in r[who]] for who in rounds[0]}
        row = [key, *(spread(each, _form(each)) for each in values.values())]
        for who in others:
            pairs = [(r[DEFAULT].get(key), r[who].get(key)) for r in rounds]
            row.append(spread([ours / theirs for ours, theirs in pairs if ours and theirs], ".2f"))
        rows.append(row)
    return "\n".join([f"\n{name}: median (least to most)", "", *grid(rows)])


def _form(values: Sequence[float]) -> str:
    return ".0f" if max(values, default=0) >= 100 else ".3g"


def problems(name: str, rounds: Rounds) -> list[str]:
    return [
        f"{name}, round {round_number}, {who}: {problem}"
        for round_number, everyone in enumerate(rounds, 1)
        for who, figures in everyone.items()
        for problem in figures.get("problems", ())
    ]


def conclude(
    sections: Mapping[str, Rounds], baseline: str | None, file: Path | None, note: str = ""
) -> int:
    """Saves the figures, prints the note and the problems, and returns the exit status."""
    if file:
        file.write_text(json.dumps({"baseline": baseline, **sections}, indent=1))
    found = [each for name, rounds in sections.items() for each in problems(name, rounds)]
    print(note, *found, sep="\n")
    return bool(found)


def spread(values: Sequence[float], form: str) -> str:
    if not values:
        return ""
    if len(values) == 1:
        return format(values[0], form)
    return f"{median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def describe(settings: Settings) -> str:
    return " ".join(f"{key}={value}" for key, value in settings.items())


def grid(rows: list[list[str]]) -> list[str]:
    """In Markdown, with the first row as the header."""
    rows = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows]
