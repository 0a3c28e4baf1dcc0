"""`Vocabulary`: the names by which a model knows its classes and the columns of tables."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from diffpc_compiler.data.conform import as_numbers
from diffpc_compiler.data.labels import class_names, composed, numbers_of
from diffpc_compiler.data.samples import Array
from diffpc_compiler.errors import DataError
from diffpc_compiler.network import Layer


@dataclass(frozen=True)
class Vocabulary:
    classes: tuple[str, ...] | None = None
    """The name of each output's class."""
    has_numerals: bool = False
    """Whether those came as numbers, such as 1 to 10. A number is then a name, and not a place."""
    columns: tuple[str, ...] | None = None
    target_columns: tuple[str, ...] | None = None
    """The names of a table's inputs and of its targets, in lower case."""

    @property
    def _are_numbered(self) -> bool:
        """Whether each class is named for its place, as will be any that its output gains."""
        return self.classes == _places(len(self.classes or ())) and not self.has_numerals

    def inputs(self, x: object) -> object:
        """`x`, with a DataFrame's columns in the model's order."""
        return _in_order(x, self.columns)

    def targets(self, y: object) -> object:
        """`y`, with class numbers for names, and a DataFrame's columns in the model's order."""
        if (labels := _as_text(y)) is not None:
            if not self.classes:
                raise DataError(
                    "the labels are text, but the model knows its classes only by number; "
                    "give numbers, or set model.classes"
                )
        elif self.has_numerals or (
            self.classes and not (self._are_numbered or _are_places(y, len(self.classes)))
        ):
            labels = _as_numerals(y)
        if labels is None:
            return _in_order(y, self.target_columns)
        names, codes = np.unique(labels, return_inverse=True)
        return numbers_of(codes, list(map(str, names.tolist())), self.classes or ())

    def values(self, y: object) -> Array:
        """`y` as an array of text or of numbers, before any is taken as a name."""
        labels = _as_text(y)
        return as_numbers(_in_order(y, self.target_columns), "labels") if labels is None else labels

    def with_columns_of(self, x: object, y: object) -> Vocabulary:
        """With the column names of any DataFrames, unless it has its own."""
        targets = self.target_columns or _columns(y)
        several = targets if targets and len(targets) > 1 else None
        return replace(self, columns=self.columns or _columns(x), target_columns=several)

    def with_classes_of(self, y: object, output: Layer, *, is_new: bool) -> Vocabulary:
        """With the names in these labels, after any that it has.

        Only a model that `is_new` gets its first names. Numbers are names too, unless they all
        number its outputs, or are too many.
        """
        labels, has_numerals = _as_text(y), self.has_numerals
        may_name = is_new and not self.classes and output.classes > 1
        if labels is None and (has_numerals or (may_name and not _are_places(y, output.classes))):
            labels, has_numerals = _as_numerals(y), True
        elif labels is None and self._are_numbered and _are_places(y, output.classes):
            labels = _as_numerals(y)
        if labels is None or not (is_new or self.classes):
            return self
        distinct = np.unique(labels).tolist()
        if has_numerals and len(distinct) > output.classes:
            return self
        names = sorted(distinct, key=int) if labels.dtype.kind == "i" else class_names(distinct)
        classes = classes_for(self.classes, list(map(str, names)), output)
        return replace(self, classes=classes, has_numerals=has_numerals)


def classes_for(
    known: tuple[str, ...] | None, names: Sequence[str], output: Layer
) -> tuple[str, ...]:
    """The class of each output, once it has met these too. One called "3" is output 3."""
    places = _places(output.classes) if output.classes > 1 else ()
    met = set(map(composed, known or ()))
    if known and met.issuperset(map(composed, names)):
        return known
    if (known or ()) == places[: len(known or ())] and set(names) <= set(places):
        return places
    classes = (*(known or ()), *(name for name in names if composed(name) not in met))
    if len(classes) <= len(places):
        return classes
    if known:
        return known  # numbering the labels will name the sample that does not fit
    raise DataError(
        f"there are {len(names)} named classes, but output '{output.name}' has size "
        f"{output.size}; give it one neuron for each class"
    )


def _places(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def column_order(found: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """The place in `found` of each wanted column."""
    if sorted(found) != sorted(wanted) or len(set(found)) < len(found):
        odd = sorted(set(found) ^ set(wanted)) or ["repeated names"]
        raise DataError(
            f"the table's columns are not those that the model was trained on: {odd[0]!r} "
            "differs. Rename or remove it, or check which column is the label"
        )
    places = {name: place for place, name in enumerate(found)}
    return [places[name] for name in wanted]


def column_names(names: Iterable[object] | None) -> tuple[str, ...] | None:
    return None if names is None else tuple(str(name).strip().casefold() for name in names)


def _columns(table: object) -> tuple[str, ...] | None:
    return column_names(getattr(table, "columns", None))


def _in_order(table: Any, wanted: tuple[str, ...] | None) -> object:
    """Columns that are only numbered from 0, in order, meet named ones by position."""
    if not wanted or (found := _columns(table)) is None or found == wanted:
        return table
    if tuple(map(str, range(len(found)))) in (found, wanted) and set(found) != set(wanted):
        return table
    labels = list(table.columns)
    return table[[labels[place] for place in column_order(found, wanted)]]


def _as_text(y: object) -> Array | None:
    """The labels, if they are one string for each sample."""
    if hasattr(y, "detach") or (isinstance(y, np.ndarray) and y.dtype.kind in "biuf"):
        return None
    with suppress(ValueError, TypeError, RuntimeError):  # `as_numbers` explains these
        y = np.asarray(y)
    if not (isinstance(y, np.ndarray) and y.ndim and y.size == len(y) and y.dtype.kind in "SUTO"):
        return None
    labels = y.ravel().tolist()
    is_text = [isinstance(label, str | bytes) for label in labels]
    if not any(is_text):
        return None
    if not all(is_text):
        row = is_text.index(False)
        raise DataError(f"sample {row} has {labels[row]!r:.40} among labels that are text")
    return np.array(
        [each.decode(errors="replace") if type(each) is bytes else each for each in labels]
    )


def _as_numerals(y: object) -> Array | None:
    """The labels, if they are one whole number for each sample."""
    labels = None if y is None else as_numbers(y, "labels")
    if labels is None or not labels.ndim or labels.size != len(labels):
        return None
    is_whole = (
        labels.dtype.kind != "f" or ((np.abs(labels) < 2**53) & (labels == np.rint(labels))).all()
    )
    return labels.astype(np.int64).ravel() if is_whole else None


def _are_places(y: object, count: int) -> bool:
    """Whether no label is a whole number that does not number one of `count` outputs."""
    labels = _as_numerals(y)
    return labels is None or not len(labels) or bool(labels.min() >= 0 and labels.max() < count)
