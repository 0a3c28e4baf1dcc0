"""Matching a data set's class names and columns with those that a model knows."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from diffpc_compiler.data.labels import with_classes
from diffpc_compiler.data.reading import reading
from diffpc_compiler.data.samples import Dataset, Samples
from diffpc_compiler.data.sources import load
from diffpc_compiler.errors import DataError
from diffpc_compiler.network import Network


class ModelNames(Protocol):
    """A network, and the names of its classes and input columns if it has met any."""

    classes: tuple[str, ...] | None
    columns: tuple[str, ...] | None

    @property
    def network(self) -> Network: ...


def load_for(
    model: ModelNames, source: str | Path, *, label: str | None = None, only_test: bool = False
) -> Dataset:
    """`load_inputs_for`, with classes numbered as the model has them."""
    return matched(load_inputs_for(model, source, label=label, only_test=only_test), model, source)


def load_inputs_for(
    model: ModelNames,
    source: str | Path,
    *,
    label: str | None = None,
    only_test: bool = False,
    for_stream: bool = False,
) -> Dataset:
    """`load`, with images shaped and columns ordered as the model takes them."""
    shape, columns = model.network.input.shape, model.columns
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
    with reading(source):
        classes = _classes_for(model, dataset.classes or ())
    return with_classes(dataset, classes or None)


def _classes_for(model: ModelNames, names: Sequence[str]) -> tuple[str, ...]:
    """The class of each output, for data with these classes. One called "3" is output 3."""
    if model.classes:
        return model.classes
    output = model.network.output
    numbers = tuple(map(str, range(output.classes))) if names and output.classes > 1 else ()
    if len(names) > len(numbers):
        raise DataError(
            f"there are {len(names)} named classes, but output '{output.name}' has size "
            f"{output.size}; give it one neuron for each class"
        )
    return numbers if set(names) <= set(numbers) else tuple(names)


def with_columns(dataset: Dataset, columns: Sequence[str] | None) -> Dataset:
    """The data set with its input columns in this order, if both have names for them."""
    old = dataset.columns
    if columns is None or old is None or old == tuple(columns):
        return dataset
    if sorted(old) != sorted(columns) or len(set(old)) < len(old):
        odd = sorted(set(old) ^ set(columns)) or ["repeated names"]
        raise DataError(
            f"the table's columns are not those that the model was trained on: {odd[0]!r} "
            "differs. Rename or remove it, or check --label"
        )
    place = {name: index for index, name in enumerate(old)}
    order = [place[name] for name in columns]
    train, test = (p and Samples(p.x[:, order], p.y) for p in (dataset.train, dataset.test))
    return replace(dataset, train=train, test=test, columns=tuple(columns))
