"""Working out from the top of a table how it is laid out, and which column holds the labels."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from diffpc_compiler.data.table_cells import (
    COMMENT,
    SPACES,
    Row,
    cells,
    check_width,
    column_of,
    find_delimiter,
    is_boolean,
    is_number,
    is_value,
    is_word,
    split_rows,
)
from diffpc_compiler.data.table_header import find_header
from diffpc_compiler.errors import DataError

NO_LABEL = "none"

_LABEL_NAMES = {"category", "class", "label", "labels", "target", "y"}
_ROW_NAMES = {"", "id", "index", "unnamed: 0"}
_COULD_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True)
class Expected:
    """What is known of a table's columns before it is opened."""

    label: str | None = None
    size: int | None = None
    """The number of inputs."""
    inputs: tuple[str, ...] = ()
    """Their names, in lower case."""


@dataclass(frozen=True)
class Layout:
    delimiter: str
    decimal_comma: bool
    skip: int
    """The number of lines above the first sample."""
    width: int
    header: Row | None
    label: int | None
    inputs: list[int]
    booleans: list[int]
    """The inputs that are spelt `True` and `False`."""
    blank: list[int]
    """Columns with nothing in them, as a spreadsheet leaves at the sides."""

    def is_plain(self, cell: str) -> bool:
        """Whether the cell is a number with this table's decimal mark."""
        return is_number(cell) and ("." if self.decimal_comma else ",") not in cell

    def column(self, column: int) -> str:
        name = self.header[column] if self.header else ""
        return f"column {column + 1}" + (f" ({name})" if name else "")


def find_layout(head: Sequence[str], expected: Expected) -> Layout:
    """The layout of a table that starts with these lines."""
    lines = ["" if line.startswith(COMMENT) else line for line in head]
    delimiter = find_delimiter(lines)
    rows = split_rows(lines, delimiter)
    if not rows:
        raise DataError("the file is empty; it needs a row for each sample")
    starts, body = list(rows), list(rows.values())
    header, first = find_header(body, {*_LABEL_NAMES, (expected.label or "").casefold()})
    body = body[first:]
    if not any(is_value(cell) for row in body for cell in row):
        raise DataError("no row holds plain numbers; it needs a row of them for each sample")
    header = header or _header_in_comment(head[: starts[first]], delimiter, len(body[0]))

    width = len(header or body[0])
    check_width(body[0], width, starts[first] + 1)
    used = [column for column in range(width) if any(column_of([header or [], *body], column))]
    candidates = used[1:] if header and header[used[0]].casefold() in _ROW_NAMES else used
    label = _label_column(expected, header, body, used, candidates)
    inputs = [column for column in candidates if column != label]
    commas = (cell for row in body for cell in row if "," in cell and is_number(cell))
    return Layout(
        delimiter,
        decimal_comma=not all(map(_COULD_BE_THOUSANDS.fullmatch, commas)),
        skip=starts[first],
        width=width,
        header=header,
        label=label,
        inputs=inputs,
        booleans=[column for column in inputs if _is_mostly(is_boolean, body, column)],
        blank=sorted({*range(width)} - {*used}),
    )


def _header_in_comment(above: Sequence[str], delimiter: str, width: int) -> Row | None:
    """The last comment, if it has a name for each column, as `np.savetxt`'s `# a b` does."""
    comment = next((line for line in reversed(above) if line.startswith(COMMENT)), "")
    marks = "," + SPACES if delimiter == SPACES else delimiter
    rows = (cells(comment.removeprefix(COMMENT), mark) for mark in marks)
    return next((row for row in rows if len(row) == width), None)


def _label_column(
    expected: Expected,
    header: Row | None,
    body: Sequence[Row],
    used: Sequence[int],
    candidates: Sequence[int],
) -> int | None:
    """`candidates` are the `used` columns without the one that names the rows."""
    names = {column: header[column].casefold() for column in used} if header else {}
    unknown = [column for column in candidates if names.get(column) not in expected.inputs]
    if not unknown and len(candidates) == len(expected.inputs):
        return None
    if expected.label is None:
        found = _likely_labels(names, body, unknown, has_room=len(candidates) != expected.size)
        if not found and len(candidates) == expected.size:
            return None
        problem = "cannot tell which column holds the labels"
    else:
        wanted = expected.label.strip().casefold()
        found = [column for column, name in names.items() if name == wanted]
        if not found and wanted == NO_LABEL:
            return None
        positions = {str(c + 1): c for c in used} | {"first": used[0], "last": used[-1]}
        if not found and wanted in positions:
            return positions[wanted]
        problem = f"{len(found) or 'no'} columns are called '{expected.label}'"
    if len(found) == 1:
        return found[0]
    shown = [header[column] if header else str(column + 1) for column in used]
    if len(shown) > 12:
        shown[6:-3] = ["…"]
    raise DataError(
        f"{problem}; the columns are {', '.join(shown)}. Give --label a column's name, "
        f"its number from 1, 'first', 'last', or '{NO_LABEL}' if there are no labels"
    )


def _likely_labels(
    names: dict[int, str], body: Sequence[Row], columns: Sequence[int], has_room: bool
) -> list[int]:
    """The columns named like labels; else those of text; else a lone boolean one at an end.

    Booleans are inputs unless the table `has_room` for a label beside those that are expected.
    """
    named = [column for column in columns if names.get(column) in _LABEL_NAMES]
    text = [c for c in columns if names.get(c) not in _ROW_NAMES and _is_mostly(is_word, body, c)]
    # Beside a column of names, `y` is more likely a coordinate.
    if len(named) > 1 or (text and [names[column] for column in named] == ["y"]):
        named = [column for column in named if names[column] != "y"]
    booleans = [column for column in columns if has_room and _is_mostly(is_boolean, body, column)]
    is_at_an_end = booleans in (list(columns[:1]), list(columns[-1:]))
    return named or text or (booleans if is_at_an_end else [])


def _is_mostly(is_kind: Callable[[str], bool], rows: Sequence[Row], column: int) -> bool:
    values = list(filter(None, column_of(rows, column)))
    return 2 * sum(map(is_kind, values)) > len(values)
