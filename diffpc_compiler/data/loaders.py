"""Loaders: iterables of `(x, y)` batches, such as PyTorch's `DataLoader`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeGuard

import numpy as np

from diffpc_compiler.data.conform import check_finite, input_rows
from diffpc_compiler.data.named import bare
from diffpc_compiler.data.reading import reading
from diffpc_compiler.data.samples import Array
from diffpc_compiler.data.storage import LARGEST_IN_MEMORY
from diffpc_compiler.data.vocabulary import Vocabulary
from diffpc_compiler.errors import DataError
from diffpc_compiler.network import Architecture

MOST_SAMPLED = 1 << 27
"""The bytes of a loader's batches that stand for all of it."""


def is_loader(source: object) -> TypeGuard[Iterable[Any]]:
    """Whether this holds batches, rather than samples or one pair `(x, y)`."""
    if isinstance(source, Sequence):
        return bool(source) and _is_pair(source[0]) and _is_batch(source[0][0])
    return isinstance(source, Iterable) and not (
        hasattr(source, "shape") or hasattr(source, "__array__") or isinstance(source, Mapping)
    )


@dataclass(frozen=True, eq=False)
class Loader:
    """A source that can be gone through again, and what the first pass found in it."""

    source: Iterable[Any]
    batches: int
    samples: int
    vocabulary: Vocabulary
    """The one that it was read with, and the columns of any DataFrames."""
    x: Array
    y: Array
    """Evenly spaced batches, end to end."""
    labels: Array | None
    """Every distinct label, if there is one for each sample."""

    @classmethod
    def read(
        cls, source: Any, network: Architecture, vocabulary: Vocabulary, *, whole: bool = False
    ) -> "Loader":
        """`x` and `y` hold all the batches if asked, or if there can be no second pass."""
        is_once = isinstance(source, Iterator)
        kept, labels = list[tuple[Array, Array]](), None
        batches = samples = size = 0
        stride = 1
        for batches, pair in enumerate(pairs(source), 1):
            with reading(f"batch {batches}"):
                x, y = bare(*pair, network)
                vocabulary = vocabulary.with_columns_of(x, y)
                rows, values = input_rows(vocabulary.inputs(x), network), vocabulary.values(y)
                check_finite(rows)
                _check_alike(rows, values, kept)
            samples += len(rows)
            if values.size == len(rows) and network.output.classes > 1:
                labels = _distinct(labels, values, network.output.classes)
            if (batches - 1) % stride == 0:
                kept.append((rows.copy(), values.copy()))  # a loader may use its memory again
                size += rows.nbytes + values.nbytes
            if is_once and size > LARGEST_IN_MEMORY:
                raise DataError(
                    "the batches can be gone through only once, and are over 1 GiB; give an "
                    "iterable that starts again, such as a DataLoader, or call partial_fit on each"
                )
            if size > MOST_SAMPLED and not (is_once or whole) and len(kept) > 1:
                kept, stride = kept[::2], 2 * stride
                size = sum(each.nbytes for pair in kept for each in pair)
        x, y = (np.concatenate(parts) for parts in zip(*kept, strict=True))
        return cls(kept if is_once else source, batches, samples, vocabulary, x, y, labels)


def pairs(source: Iterable[Any]) -> Iterator[tuple[object, object]]:
    """One pass, which must not be empty."""
    number = 0
    for number, batch in enumerate(source, 1):
        if not _is_pair(batch):
            raise DataError(
                f"batch {number} is not a pair (x, y), but a {type(batch).__name__}"
                + (f" of {len(batch)}" if isinstance(batch, Sequence) else "")
                + "; give batches of inputs and their labels"
            )
        yield batch[0], batch[1]
    if not number:
        raise DataError("there are no batches; give an iterable that starts again on each pass")


def inputs_of(source: Iterable[Any]) -> Iterator[object]:
    """One pass over batches that may have no labels."""
    batches = (each if isinstance(each, tuple | list) else [each] for each in source)
    return (x for x, _ in pairs((batch[0], None) for batch in batches))


def _is_pair(batch: object) -> bool:
    return isinstance(batch, tuple | list) and len(batch) == 2


def _is_batch(x: Any) -> bool:
    if x is None or isinstance(x, Mapping):
        return True
    return len(getattr(x, "shape", ())) > 1 or (isinstance(x, list) and np.ndim(x[:1]) > 1)


def _distinct(known: Array | None, values: Array, most: int) -> Array:
    """It stops growing once there are too many to be classes."""
    if known is None:
        return np.unique(values)
    return known if len(known) > most else np.union1d(known, values)


def _check_alike(rows: Array, values: Array, kept: Sequence[tuple[Array, Array]]) -> None:
    if values.shape[:1] != rows.shape[:1]:
        raise DataError(
            f"there are {len(rows)} samples but the labels have shape {list(values.shape)}; "
            "give one label for each sample"
        )

    def kind(x: Array, y: Array) -> tuple[object, ...]:
        return x.dtype == np.uint8, y.dtype.kind == "U", y.shape[1:]

    if kept and kind(rows, values) != kind(*kept[0]):
        raise DataError("its types or shapes are not those of the first batch; make them alike")
