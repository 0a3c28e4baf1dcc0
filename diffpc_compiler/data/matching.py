"""Matching a data set's class names and columns with those that a model knows."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import numpy as np

from diffpc_compiler.data.labels import with_classes
from diffpc_compiler.data.reading import reading
from diffpc_compiler.data.samples import Dataset, Samples
from diffpc_compiler.data.sources import load
from diffpc_compiler.data.vocabulary import Vocabulary, classes_for, column_order
from diffpc_compiler.network import Network


class ModelNames(Protocol):
    """A network, and the names of its classes and input columns if it has met any."""

    vocabulary: Vocabulary

    @property
    def network(self) -> Network: ...


def load_for(
    model: ModelNames, source: str | Path, *, label: str | None = None, only_test: bool = False
) -> Dataset:
    """`load_inputs_for`, with classes numbered as the model has them.

    A model that takes numbers for names gets the names themselves.
    """
    dataset = load_inputs_for(model, source, label=label, only_test=only_test)
    dataset = matched(dataset, model, source)
    if not (dataset.classes and model.vocabulary.has_numerals):
        return dataset
    names, parts = np.array(dataset.classes), (dataset.train, dataset.test)
    train, test = (p if p is None or p.y is None else Samples(p.x, names[p.y]) for p in parts)
    return replace(dataset, train=train, test=test)


def load_inputs_for(
    model: ModelNames,
    source: str | Path,
    *,
    label: str | None = None,
    only_test: bool = False,
    for_stream: bool = False,
) -> Dataset:
    """`load`, with images shaped and columns ordered as the model takes them."""
    shape, columns = model.network.input.shape, model.vocabulary.columns
    dataset = load(
        source,
        label=label,
        only_test=only_test,
        for_stream=for_stream,
        shape=shape,
        columns=columns,
    )
    return with_columns(dataset, columns)


def matched(dataset: Dataset, model: ModelNames, source: str | Path) -> Dataset:
    if not dataset.classes:
        return dataset
    with reading(source):
        classes = model.vocabulary.classes or classes_for(
            None, dataset.classes, model.network.output
        )
    return with_classes(dataset, classes)


def with_columns(dataset: Dataset, columns: Sequence[str] | None) -> Dataset:
    """The data set with its input columns in this order, if both have names for them."""
    old = dataset.columns
    if columns is None or old is None or old == tuple(columns):
        return dataset
    order = column_order(old, columns)
    train, test = (p and Samples(p.x[:, order], p.y) for p in (dataset.train, dataset.test))
    return replace(dataset, train=train, test=test, columns=tuple(columns))
