"""Columns of text."""

from collections.abc import Sequence


def table(rows: Sequence[Sequence[str | None]]) -> str:
    cells = [[cell or "" for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
