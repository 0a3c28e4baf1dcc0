"""Matching a data set's class names and columns with those that a model knows."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import numpy as np

from diffpc_compiler.data.by_layer import main_layer, read_by_layer, with_ends_of
from diffpc_compiler.data.labels import with_classes
from diffpc_compiler.data.reading import reading
from diffpc_compiler.data.recordings import framed
from diffpc_compiler.data.samples import Dataset, Part, Samples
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
    names = np.array(dataset.classes)
    return dataset.map(lambda _, part: part if part.y is None else replace(part, y=names[part.y]))


def load_inputs_for(
    model: ModelNames,
    source: str | Path,
    *,
    label: str | None = None,
    only_test: bool = False,
    for_stream: bool = False,
) -> Dataset:
    """`load`, with images shaped, columns ordered and frames numbered as the model takes them."""
    network, columns = model.network, model.vocabulary.columns
    is_plain = len(network.inputs) == len(network.outputs) == 1 and not network.has_latents
    dataset = None if is_plain else read_by_layer(network, source, only_test)
    if dataset is None:
        dataset = load(
            source,
            label=label,
            only_test=only_test,
            for_stream=for_stream,
            shape=main_layer(network).shape,
            columns=columns,
        )
        with reading(source):
            dataset = with_ends_of(network, with_columns(dataset, columns))

    def in_sequence(part: Part, samples: Samples) -> Samples:
        shards = dataset.sequences.get(part, ())
        is_sound = not dataset.files and sum(shard.size for shard in shards) == len(samples)
        with reading(source):
            return framed(part, samples, shards if network.delays or is_sound else (), network)

    return dataset if for_stream else dataset.map(in_sequence)


def matched(dataset: Dataset, model: ModelNames, source: str | Path) -> Dataset:
    if not dataset.classes:
        return dataset
    with reading(source):
        classes = classes_for(model.vocabulary.classes, dataset.classes, model.network.output)
    return with_classes(dataset, classes)


def with_columns(dataset: Dataset, columns: Sequence[str] | None) -> Dataset:
    """The data set with its input columns in this order, if both have names for them."""
    old = dataset.columns
    if columns is None or old is None or old == tuple(columns):
        return dataset
    order = column_order(old, columns)
    ordered = dataset.map(lambda _, part: replace(part, x=part.x[:, order]))
    return replace(ordered, columns=tuple(columns))
