"""Telling a table's header from the titles above it and the samples below it."""

import statistics
from collections.abc import Collection, Sequence
from itertools import pairwise

from diffpc_compiler.data.table_cells import (
    Row,
    column_of,
    is_boolean,
    is_number,
    is_value,
    is_word,
)
from diffpc_compiler.errors import DataError

_LONGEST_CHANCE_COUNT = 4
"""A sample may well be 0, 1, 2, 3, but hardly counts further."""


def find_header(rows: Sequence[Row], label_names: Collection[str]) -> tuple[Row | None, int]:
    """The names of the columns, if they have any, and the index of the first sample.

    Only titles are passed over. A faulty row must be reported, not skipped.
    """
    filled = [sum(map(bool, row)) for row in rows]
    usual = statistics.median_high(filled)
    for index, row in enumerate(rows):
        has_values, below = any(map(is_value, row)), rows[index + 1 :]
        if not has_values and filled[index] < max(usual - 1, min(usual, 2)):
            continue
        if not has_values or _names_label(row, below, label_names) or _numbers_columns(row, below):
            return row, index + 1
        return None, index
    return None, len(rows)


def _names_label(row: Row, below: Sequence[Row], label_names: Collection[str]) -> bool:
    """Whether a row with numbers in it is a header even so, as `400,410,label` is."""
    words = {cell.casefold() for cell in row if len(cell) > 1 and not is_value(cell)}
    words -= {cell.casefold() for other in below for cell in other}
    return not words.isdisjoint(label_names)


def _numbers_columns(row: Row, below: Sequence[Row]) -> bool:
    """Whether the row is the `0,1,2` that pandas writes over columns that have no names.

    A sample may count so too, but it is spelt like the rows below it.
    """
    numbers = list(filter(is_number, row))
    is_joined = len(numbers) > 2 and numbers[-1] == "0"  # `pd.concat` numbers the labels afresh
    counted = numbers[:-1] if is_joined else numbers
    if not (below and counted) or counted != list(map(str, range(len(counted)))):
        return False
    columns = [(cell, set(column_of(below, column)) - {""}) for column, cell in enumerate(row)]
    if any(not is_value(cell) and under and all(map(is_number, under)) for cell, under in columns):
        return True  # it has a name, or the index's blank, over a column of numbers
    if any(is_number(cell) and under and all(map(is_word, under)) for cell, under in columns):
        return True  # it has a number over the names of classes
    if any(is_boolean(cell) or (is_word(cell) and cell in under) for cell, under in columns):
        return False  # it has a class
    spellings = [set(map(_is_integer, under)) for cell, under in columns if is_number(cell)]
    if {False} in spellings and {False, True} not in spellings:
        return True  # whoever wrote the samples would have written 1.0
    if len(counted) > _LONGEST_CHANCE_COUNT and not _counts_up(below[0]):
        return True
    if is_joined or len(counted) == 1:
        return False
    raise DataError(
        f"the row that starts {', '.join(counted[:4])} could be a header or a sample; "
        "put a row of names in its place if it is a header, and above it if not"
    )


def _is_integer(cell: str) -> bool:
    return cell.removeprefix("-").isdecimal()


def _counts_up(row: Row) -> bool:
    return all(map(_is_integer, row)) and all(b - a == 1 for a, b in pairwise(map(int, row)))
