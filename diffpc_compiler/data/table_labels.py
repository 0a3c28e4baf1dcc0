"""The label column of a table. A slip in it must not pass for one more class."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np

from diffpc_compiler.data.labels import composed
from diffpc_compiler.data.samples import Array
from diffpc_compiler.data.table_cells import is_missing, is_number
from diffpc_compiler.data.table_layout import Layout
from diffpc_compiler.errors import DataError

_SUMMARIES = {"average", "grand total", "mean", "sum", "total", "totals"}


def parse_labels(cells: list[str], layout: Layout, line_of: Callable[[int], int]) -> Array:
    """int64 if all are whole numbers, float64 if all are numbers, and otherwise text."""
    if not layout.decimal_comma:
        with suppress(ValueError):  # the common case; anything odd is explained below
            if np.isfinite(values := np.array(cells, np.float64)).all():
                return _narrowed(values)

    tidy = {cell: _tidy(cell) for cell in dict.fromkeys(cells)}
    labels = list(map(tidy.__getitem__, cells))
    counts = Counter(labels)
    if fault := next(_faults(labels, counts, layout), None):
        label, problem = fault
        raise DataError(f"line {line_of(labels.index(label))}: the label {label!r} {problem}")
    if all(map(layout.is_plain, counts)):
        return _narrowed(np.array([label.replace(",", ".") for label in labels], np.float64))
    return np.array(labels)


def _faults(labels: list[str], counts: Counter[str], layout: Layout) -> Iterator[tuple[str, str]]:
    """Doubtful labels, each with what is wrong with it."""
    for label in filter(is_missing, counts):
        yield label, "is a missing value; fill it in, rename it or delete the row"
    if labels[-1].casefold() in _SUMMARIES and counts[labels[-1]] == 1:
        yield labels[-1], "marks a summary of the rows above; delete the row"

    names = [label for label in counts if not layout.is_plain(label)]
    for name in names:
        if is_number(name) or 2 * len(names) < len(counts):
            yield name, "is not a plain number as others are; rewrite it"
    if layout.header is None and [name for name in names if counts[name] == 1] == labels[:1]:
        yield labels[0], "occurs once, so may be a header; call the column 'label' in one"
    spellings: dict[str, str] = {}
    for name in names:
        if (other := spellings.setdefault(_gist(name), name)) != name:
            yield name, f"is nearly the same as {other!r}; spell them alike"


def _narrowed(values: Array) -> Array:
    is_whole = (values == np.rint(values)).all() and np.abs(values).max() < 2**53
    return values.astype(np.int64) if is_whole else values


def _tidy(cell: str) -> str:
    return " ".join(composed(cell).split()).strip('"')


def _gist(name: str) -> str:
    """A name without what people vary by accident. `a` and `A` may well be two classes."""
    bare = re.sub(r"[\s.,*_\u200b\ufeff]", "", unicodedata.normalize("NFKC", name))
    return bare.casefold() if len(bare) > 1 else name
