"""Between the names of classes and their numbers."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from diffpc_compiler.data.names import natural_key
from diffpc_compiler.data.samples import Array, Dataset, Part, Samples
from diffpc_compiler.errors import DataError

UNLABELLED = -1
"""Only a stream accepts a sample with this label."""


def class_names(names: Iterable[str]) -> tuple[str, ...]:
    """The distinct names, in the order that numbers them."""
    return tuple(sorted({composed(name) for name in names}, key=natural_key))


def numbered(parts: Mapping[Part, Samples], classes: tuple[str, ...] | None = None) -> Dataset:
    """The parts as a data set, with any labels that are text turned into class numbers."""
    labels = {part: samples.y for part, samples in parts.items() if samples.y is not None}
    named = {part: y.astype(str) for part, y in labels.items() if y.dtype.kind in "SU"}
    if named and len(named) < len(labels):
        raise DataError("one part's labels are names and the other's are numbers; make them alike")
    found = {part: np.unique(y, return_inverse=True) for part, y in named.items()}
    if named and classes is None:
        classes = class_names(name for names, _ in found.values() for name in names.tolist())
    result = dict(parts)
    for part, (names, codes) in found.items():
        y = numbers_of(codes.reshape(named[part].shape), names.tolist(), classes or ())
        result[part] = Samples(parts[part].x, y)
    return Dataset(result.get("train"), result.get("test"), classes)


def with_classes(dataset: Dataset, classes: Sequence[str] | None) -> Dataset:
    """The data set, numbered as `classes` is: a model's, say, when the data lacks some of them."""
    old = dataset.classes
    if classes is None or old is None or old == tuple(classes):
        return dataset
    train, test = (
        part
        if part is None or part.y is None
        else replace(part, y=numbers_of(part.y, old, classes))
        for part in (dataset.train, dataset.test)
    )
    return replace(dataset, train=train, test=test, classes=tuple(classes))


def numbers_of(labels: Array, old: Sequence[str], new: Sequence[str]) -> Array:
    """For labels that are places in `old`, the places of the same names in `new`."""
    if labels.size != len(labels) or not np.isin(labels, [UNLABELLED, *range(len(old))]).all():
        raise DataError(f"the labels must be one class for each sample, of the {len(old)} named")
    numbers = {composed(name): number for number, name in enumerate(new)}
    table = np.array([numbers.get(composed(name), -1) for name in old], np.int64)
    labels = labels.astype(np.intp).ravel()
    result = np.where(labels == UNLABELLED, UNLABELLED, table[labels])
    if (unknown := (result < 0) & (labels != UNLABELLED)).any():
        row = int(unknown.argmax())
        raise DataError(
            f"sample {row} is of class '{old[labels[row]]}', which is not one of "
            f"{', '.join(new):.400}; rename it or leave it out"
        )
    return result


def composed(name: str) -> str:
    """The name in NFC, since macOS spells an accented letter as two characters."""
    return unicodedata.normalize("NFC", name)
