"""The README's chart: one panel of bars for each kind of work."""

import math
from pathlib import Path
from statistics import median
from typing import Any

from .contenders import CONTENDERS, DEFAULT, NO_SUBSTREAM, TUNED
from .report import UNITS

PANELS = {
    "busy": "Busy cameras: less is better",
    "detail": "With crops and snapshots: less is better",
    "still": "Mostly still cameras: less is better",
    "file-fastestdet": "A file: more is better",
}
COLOURS = {DEFAULT: "#1f6fd0", TUNED: "#6aa6e8", NO_SUBSTREAM: "#6aa6e8"}
COLUMNS = 2
INK = "#7d8590"  # legible on white and on black


def draw(work: dict[str, Any], file: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    style = {"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9, "text.color": INK}
    with matplotlib.rc_context(style):
        names = [name for name in PANELS if name in work]
        rows = max(len(work[name]["rounds"][0].keys() & CONTENDERS) for name in names)
        lines = math.ceil(len(names) / COLUMNS)
        figure = Figure((10, 2.0 * lines), layout="constrained")
        for place, name in enumerate(names, 1):
            axes = figure.add_subplot(lines, min(COLUMNS, len(names)), place)
            _panel(axes, PANELS[name], work[name]["measure"], work[name]["rounds"], rows)
        figure.savefig(file, transparent=True, metadata={"Date": None})


def _panel(axes: Any, title: str, measure: str, rounds: list[dict[str, Any]], rows: int) -> None:
    names = [name for name in CONTENDERS if name in rounds[0]]
    values = [[figures[name][measure] for figures in rounds] for name in names]
    middles = [median(each) for each in values]
    ranges = [[abs(end(v) - median(v)) for v in values] for end in (min, max)]
    colours = [COLOURS.get(name, "#aab1ba") for name in names]
    bars = axes.barh(names, middles, xerr=ranges, color=colours, ecolor=INK)
    axes.bar_label(bars, [f"{middle:.0f}" for middle in middles], padding=3)
    axes.set_title(title, fontsize=9)
    axes.set_xlabel(UNITS[measure], color=INK)
    axes.set(xticks=[], xlim=(0, 1.15 * max(map(max, values))), ylim=(rows - 0.5, -0.5))
    axes.tick_params(length=0, labelcolor=INK)
    axes.spines[:].set_visible(False)
