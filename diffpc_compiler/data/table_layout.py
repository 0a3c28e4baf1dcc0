"""Working out from the top of a CSV or TSV file how it is laid out."""

import csv
import re
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from diffpc_compiler.errors import DataError

NO_LABEL = "none"

_DELIMITERS = "\t;|,"  # the comma is last: it is the likeliest to be part of a value
_LABEL_NAMES = {"category", "class", "label", "labels", "target", "y"}
_ROW_NAMES = {"", "id", "index", "unnamed: 0"}
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)
_COULD_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_MISSING = re.compile(r"|-|\?|#?n/?a|nan|null|#.+[!?]", re.IGNORECASE)

Row = list[str]


@dataclass(frozen=True)
class Layout:
    delimiter: str
    decimal_comma: bool
    skip: int
    """The number of lines above the first sample."""
    width: int
    header: Row | None
    label: int | None
    row_names: int | None
    blank: tuple[int, ...]
    """Columns with nothing in them, as a spreadsheet leaves at the sides."""

    @property
    def inputs(self) -> list[int]:
        others = {self.label, self.row_names, *self.blank}
        return [column for column in range(self.width) if column not in others]

    def is_plain(self, cell: str) -> bool:
        """Whether the cell is a number with this table's decimal mark."""
        return is_number(cell) and ("." if self.decimal_comma else ",") not in cell

    def column(self, column: int) -> str:
        name = self.header[column] if self.header else ""
        return f"column {column + 1}" + (f" ({name})" if name else "")


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_missing(cell: str) -> bool:
    """Whether the cell is empty, a stand-in such as `NA`, or an error such as `#REF!`."""
    return _MISSING.fullmatch(cell) is not None


def cells(line: str, delimiter: str) -> Row:
    return next(iter(_rows([line], delimiter).values()), [])


def check_width(row: Row, width: int, line: int) -> None:
    if len(row) != width:
        raise DataError(
            f"line {line} has {len(row)} columns where the table has {width} "
            f"(it starts {''.join(row[:1])[:40]!r}); mend the row or delete it"
        )


def find_layout(head: Sequence[str], label: str | None) -> Layout:
    """The layout of a table that starts with these lines."""
    delimiter = max(_DELIMITERS, key=lambda mark: _regularity(_rows(head, mark)))
    rows = _rows(head, delimiter)
    if not rows:
        raise DataError("the file is empty; it needs a row for each sample")
    starts, body = list(rows), list(rows.values())
    header, first = _find_header(body, label)
    body = body[first:]
    if not any(is_number(cell) for row in body for cell in row):
        raise DataError("no row holds plain numbers; it needs a row of them for each sample")

    width = len(header or body[0])
    check_width(body[0], width, starts[first] + 1)
    blank = tuple(
        column
        for column in range(width)
        if not any(row[column] for row in [header or [], *body] if column < len(row))
    )
    used = [column for column in range(width) if column not in blank]
    chosen = _label_column(label, header, body, used)
    has_row_names = header and header[used[0]].casefold() in _ROW_NAMES and used[0] != chosen
    commas = (cell for row in body for cell in row if "," in cell and is_number(cell))
    return Layout(
        delimiter,
        decimal_comma=not all(map(_COULD_BE_THOUSANDS.fullmatch, commas)),
        skip=starts[first],
        width=width,
        header=header,
        label=chosen,
        row_names=used[0] if has_row_names else None,
        blank=blank,
    )


def _rows(lines: Sequence[str], delimiter: str) -> dict[int, Row]:
    """The rows that hold something, by the number of lines above each."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows, start = {}, 0
    try:
        for row in reader:
            if any(stripped := [cell.strip() for cell in row]):
                rows[start] = stripped
            start = reader.line_num
    except csv.Error:  # an endless field: this is the wrong delimiter, or a quote is left open
        pass
    return rows


def _regularity(rows: dict[int, Row]) -> tuple[bool, int]:
    """A delimiter's score: whether it finds numbers, and how many rows it gives one width."""
    split = [row for row in rows.values() if len(row) > 1]
    widths = Counter(map(len, split))
    return any(is_number(cell) for row in split for cell in row), max(widths.values(), default=0)


def _find_header(rows: Sequence[Row], label: str | None) -> tuple[Row | None, int]:
    """The names of the columns, if they have any, and the index of the first sample.

    Only titles and comments are passed over. A faulty row must be reported, not skipped.
    """
    filled = [sum(map(bool, row)) for row in rows]
    usual = statistics.median_high(filled)
    for index, row in enumerate(rows):
        numbers = [cell for cell in row if is_number(cell)]
        is_comment = row[0].startswith("# ")
        if (is_comment or not numbers) and filled[index] < max(usual - 1, min(usual, 2)):
            continue
        if is_comment or not numbers or _names_label(row, rows[index + 1 :], label):
            return [row[0].removeprefix("# "), *row[1:]], index + 1  # np.savetxt writes `# a,b`
        if len(numbers) > 3 and numbers == [str(column) for column in range(len(numbers))]:
            raise DataError(
                "the row that starts 0, 1, 2, 3 could be a header or a sample; "
                "put a header that calls the label column 'label' above it or in its place"
            )
        return None, index
    return None, len(rows)


def _names_label(row: Row, below: Sequence[Row], label: str | None) -> bool:
    """Whether a row with numbers in it is a header even so, as `0,1,2,label` is."""
    words = {cell.casefold() for cell in row if len(cell) > 1 and not is_number(cell)}
    words -= {cell.casefold() for other in below for cell in other}
    return not words.isdisjoint({*_LABEL_NAMES, (label or "").casefold()})


def _label_column(
    label: str | None, header: Row | None, body: Sequence[Row], used: Sequence[int]
) -> int | None:
    names = {column: header[column].casefold() for column in used} if header else {}
    if label is None:
        found = [column for column, name in names.items() if name in _LABEL_NAMES]
        text = [
            column
            for column in used
            if names.get(column, "?") not in _ROW_NAMES and _is_text(body, column)
        ]
        # Beside a column of names, `y` is more likely a coordinate.
        if len(found) > 1 or (text and [names[column] for column in found] == ["y"]):
            found = [column for column in found if names[column] != "y"]
        found = found or text
        problem = "cannot tell which column holds the labels"
    else:
        wanted = label.strip().casefold()
        found = [column for column, name in names.items() if name == wanted]
        if not found and wanted == NO_LABEL:
            return None
        positions = {str(c + 1): c for c in used} | {"first": used[0], "last": used[-1]}
        if not found and wanted in positions:
            return positions[wanted]
        problem = f"{len(found) or 'no'} columns are called '{label}'"
    if len(found) == 1:
        return found[0]
    shown = [header[column] if header else str(column + 1) for column in used]
    if len(shown) > 12:
        shown[6:-3] = ["…"]
    raise DataError(
        f"{problem}; the columns are {', '.join(shown)}. Give --label a column's name, "
        f"its number from 1, 'first', 'last', or '{NO_LABEL}' if there are no labels"
    )


def _is_text(rows: Sequence[Row], column: int) -> bool:
    values = [row[column] for row in rows if column < len(row)]
    words = [v for v in values if any(map(str.isalpha, v)) and not (is_number(v) or is_missing(v))]
    return 2 * len(words) > len(values)
