"""Tables of plain data as aligned text."""

import textwrap

from diffpc_compiler.backend import Row, Tables

MOST_ROWS = 200


def format_tables(tables: Tables) -> str:
    return "\n\n".join(
        "\n".join([title.replace("_", " ").capitalize(), *(f"  {line}" for line in _lines(rows))])
        for title, rows in tables.items()
    )


def _lines(rows: list[Row] | str) -> list[str]:
    if isinstance(rows, str):
        return textwrap.wrap(rows, 96)
    if not rows:
        return ["none"]
    head = [key.replace("_", " ") for key in rows[0]]
    cells = [head, *([_cell(value) for value in row.values()] for row in rows[:MOST_ROWS])]
    sides = [">" if isinstance(value, int | float) else "<" for value in rows[0].values()]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    formats = [f"{side}{width}" for side, width in zip(sides, widths, strict=True)]
    lines = ["  ".join(map(format, line, formats)).rstrip() for line in cells]
    if len(rows) > MOST_ROWS:
        lines.append(f"and {len(rows) - MOST_ROWS:,} more, which --json lists")
    return lines


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"
    return f"{value:,}" if isinstance(value, int) else "-" if value is None else str(value)
