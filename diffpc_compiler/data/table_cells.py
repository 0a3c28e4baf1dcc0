"""The rows and cells of a table's text, and the kinds of value that a cell may spell."""

import csv
import re
from collections import Counter
from collections.abc import Sequence

from diffpc_compiler.errors import DataError

COMMENT = "# "
"""What starts the header and footer of `np.savetxt`."""
SPACES = " "
"""As a delimiter, any run of spaces."""

_MARKS = "\t;|,"  # the comma is last: it is the likeliest to be part of a value
_BOOLEANS = {"false": 0.0, "true": 1.0}
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)
_MISSING = re.compile(r"|-|\?|#?n/?a|nan|null|#.+[!?]", re.IGNORECASE)

Row = list[str]


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_boolean(cell: str) -> bool:
    return cell.casefold() in _BOOLEANS


def is_value(cell: str) -> bool:
    """Whether the cell could be an input."""
    return is_number(cell) or is_boolean(cell)


def is_missing(cell: str) -> bool:
    """Whether the cell is empty, a stand-in such as `NA`, or an error such as `#REF!`."""
    return _MISSING.fullmatch(cell) is not None


def is_word(cell: str) -> bool:
    return any(map(str.isalpha, cell)) and not (is_value(cell) or is_missing(cell))


def from_boolean(cell: str) -> float:
    return _BOOLEANS[cell.strip().casefold()]


def column_of(rows: Sequence[Row], column: int) -> list[str]:
    return [row[column] for row in rows if column < len(row)]


def cells(line: str, delimiter: str) -> Row:
    return next(iter(split_rows([line], delimiter).values()), [])


def check_width(row: Row, width: int, line: int) -> None:
    if len(row) != width:
        raise DataError(
            f"line {line} has {len(row)} columns where the table has {width} "
            f"(it starts {''.join(row[:1])[:40]!r}); mend the row or delete it"
        )


def split_rows(lines: Sequence[str], delimiter: str) -> dict[int, Row]:
    """The rows that hold something, by the number of lines above each."""
    if delimiter == SPACES:
        lines = [line.replace("\t", SPACES).strip() for line in lines]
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


def find_delimiter(lines: Sequence[str]) -> str:
    """The mark that divides these lines best. Spaces count only if no mark divides most lines."""
    scores = {mark: _regularity(split_rows(lines, mark)) for mark in _MARKS + SPACES}
    is_marked = any(2 * scores[mark][1] > sum(map(bool, map(str.strip, lines))) for mark in _MARKS)
    return max(_MARKS if is_marked else scores, key=scores.__getitem__)


def _regularity(rows: dict[int, Row]) -> tuple[bool, int]:
    """A delimiter's score: whether it finds values, and how many rows it gives one width."""
    split = [row for row in rows.values() if len(row) > 1]
    widths = Counter(map(len, split))
    return any(is_value(cell) for row in split for cell in row), max(widths.values(), default=0)
