"""CSV, TSV and columns between spaces: a row for each sample, and a column of labels."""

import gzip
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count, groupby, islice
from operator import itemgetter, methodcaller
from pathlib import Path

import numpy as np

from diffpc_compiler.data.labels import numbered
from diffpc_compiler.data.names import by_part, division_of
from diffpc_compiler.data.reading import is_gzip, reading, wanted
from diffpc_compiler.data.samples import Array, Dataset, Part, Samples
from diffpc_compiler.data.table_cells import (
    COMMENT,
    SPACES,
    cells,
    check_width,
    from_boolean,
    is_boolean,
)
from diffpc_compiler.data.table_labels import parse_labels
from diffpc_compiler.data.table_layout import Expected, Layout, find_layout
from diffpc_compiler.errors import DataError

_ENDING = re.compile(r"\.(csv|tsv|tab|txt|dat|data)(\.gz)?$", re.IGNORECASE)
_HEAD_LINES = 40
_SWAP_MARKS = methodcaller("translate", str.maketrans(",.", ".,"))
_NOT_UTF_8 = "the file is not UTF-8 text; save it again as 'CSV UTF-8'"

_Field = tuple[str, str, tuple[int, ...]]


def is_table(path: Path) -> bool:
    return _ENDING.search(path.name) is not None


def read_tables(files: Sequence[Path], expected: Expected, only_test: bool) -> Dataset:
    """One table, or one for each part. A test part with only the inputs' columns has no labels."""
    parts: dict[Part, Samples] = {}
    columns: dict[Path, tuple[str, ...]] = {}
    found = by_part(files, lambda path: division_of(path.name))
    for part, (path, *rivals) in wanted(found, only_test).items():
        if rivals:
            raise DataError(f"both {path} and {rivals[0]} could be the {part} part; give one file")
        with reading(path):
            table = _Table(path, expected)
            parts[part] = table.read()
        if header := table.layout.header:
            columns[path] = tuple(header[column].casefold() for column in table.layout.inputs)
        expected = replace(expected, size=len(table.layout.inputs), inputs=columns.get(path, ()))
    if len(set(columns.values())) > 1:
        raise DataError(
            f"{' and '.join(map(str, columns))} have different columns; "
            "give them the same names in the same order"
        )
    return replace(numbered(parts), columns=next(iter(columns.values()), None))


class _Table:
    """A file that `np.loadtxt` parses. A line's number is looked up only to report a fault."""

    def __init__(self, path: Path, expected: Expected) -> None:
        self.path = path
        with self._open() as file:
            head = list(islice(file, _HEAD_LINES))
            if any("\0" in line for line in head):
                raise DataError(_NOT_UTF_8)
        self.layout = find_layout(head, expected)
        padding = re.escape(f' \t\n\x1a"{self.layout.delimiter}')
        self.is_sample = re.compile(f"(?!{COMMENT})[{padding}]*[^{padding}]").match

    def read(self) -> Samples:
        layout, inputs = self.layout, self.layout.inputs
        if not inputs:
            raise DataError("there is no column of inputs; separate columns by commas or spaces")
        fields = _fields(layout)
        table = self._load(fields)
        for column in layout.blank:
            if any(filled := list(map(str.strip, table[str(column)]))):
                raise DataError(self._diagnose(list(map(bool, filled)).index(True)))
        x = _joined([table[name] for name, kind, _ in fields if kind == "f8"])
        if not (finite := np.isfinite(x)).all():
            row, column = np.argwhere(~finite)[0].tolist()
            raise DataError(
                f"line {self._find(row)[0]}, {layout.column(inputs[column])}: "
                f"the value is {x[row, column]}; replace it or delete the row"
            )
        if layout.label is None:
            return Samples(x)
        labels = list(self._respelled(table[str(layout.label)].tolist()))
        return Samples(x, parse_labels(labels, layout, lambda row: self._find(row)[0]))

    @contextmanager
    def _open(self) -> Iterator[Iterable[str]]:
        opener = gzip.open if is_gzip(self.path) else open
        try:
            with opener(self.path, "rt", encoding="utf-8-sig") as file:
                yield file
        except UnicodeDecodeError as error:
            raise DataError(_NOT_UTF_8) from error

    def _load(self, fields: list[_Field]) -> Array:
        (delimiter,) = self._respelled([self.layout.delimiter])
        tally = count()  # NumPy takes a line at a time, so this says where it stopped
        with self._open() as file:
            lines = filter(self.is_sample, islice(file, self.layout.skip, None))
            try:
                table = np.loadtxt(
                    self._respelled(map(itemgetter(0), zip(lines, tally, strict=False))),
                    np.dtype(fields),
                    comments=None,
                    delimiter=None if delimiter == SPACES else delimiter,
                    converters=dict.fromkeys(self.layout.booleans, from_boolean),
                    ndmin=1,
                    encoding=None,
                    quotechar='"',
                )
            except UnicodeDecodeError:
                raise
            except ValueError as error:
                raise DataError(self._diagnose(next(tally) - 1)) from error
        if len(table) < (taken := next(tally)):  # an open quote has swallowed some lines
            raise DataError(self._diagnose(taken - 1))
        return table

    def _respelled(self, texts: Iterable[str]) -> Iterable[str]:
        """The texts with marks swapped for a decimal comma, so that a point is then an error."""
        return map(_SWAP_MARKS, texts) if self.layout.decimal_comma else texts

    def _find(self, row: int) -> tuple[int, str]:
        """The number and text of a sample's line."""
        with self._open() as file:
            lines = islice(enumerate(file, 1), self.layout.skip, None)
            for number, line in islice((n for n in lines if self.is_sample(n[1])), row + 1):
                if line.count('"') % 2:
                    raise DataError(
                        f"line {number} leaves a quote open; remove the quote, "
                        "or the line break inside the value"
                    )
        return number, line

    def _diagnose(self, row: int) -> str:
        layout, (number, line) = self.layout, self._find(row)
        values = cells(line, layout.delimiter)
        check_width(values, layout.width, number)
        for column in layout.blank:
            if values[column]:
                return (
                    f"line {number}: {layout.column(column)} is empty above but holds "
                    f"{values[column]!r}; clear the cell"
                )
        example = "1234,5" if layout.decimal_comma else "1234.5"
        for column in layout.inputs:
            place = f"line {number}, {layout.column(column)}"
            if not values[column]:
                return f"{place} is empty; fill it in or delete the row"
            if column in layout.booleans:
                if not is_boolean(values[column]):
                    return f"{place}: {values[column]!r} is not True or False; rewrite it"
            elif not layout.is_plain(values[column]):
                return (
                    f"{place}: {values[column]!r} is not a plain number such as {example}; "
                    "rewrite it, or delete the row or the column"
                )
        return f"line {number} cannot be read: {line.strip()[:60]!r}; remove spaces before quotes"


def _joined(runs: Sequence[Array]) -> Array:
    """Runs of columns side by side: in float32 if that holds every value, else in float64."""
    with np.errstate(over="ignore"):
        is_exact = all((run.astype(np.float32) == run).all() for run in runs)
    return np.concatenate(runs, axis=1, dtype=np.float32 if is_exact else np.float64)


def _fields(layout: Layout) -> list[_Field]:
    """A record of floats for each run of inputs and text for the rest, named by first column."""
    fields: list[_Field] = []
    for is_input, run in groupby(range(layout.width), set(layout.inputs).__contains__):
        names = list(map(str, run))
        fields += [(names[0], "f8", (len(names),))] if is_input else [(n, "O", ()) for n in names]
    return fields
