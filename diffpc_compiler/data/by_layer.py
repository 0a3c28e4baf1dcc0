"""Data for a network whose ends are not simply inputs and labels.

Arrays may be named after its layers. Otherwise, of a data set's samples and their labels, each goes
to the layer that it fits: a generative network has pictures for its output.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from diffpc_compiler.data.labels import numbered
from diffpc_compiler.data.named import bare
from diffpc_compiler.data.names import Division, by_part, division_of, is_division, is_sequence
from diffpc_compiler.data.npy import arrays_in
from diffpc_compiler.data.reading import reading, wanted
from diffpc_compiler.data.samples import Array, Dataset, Part, Samples
from diffpc_compiler.data.sequences import Sequences
from diffpc_compiler.errors import DataError
from diffpc_compiler.network import Architecture, Layer

IDS = "@sequence"
"""What the sequence ids are kept under, beside layers' names."""


def main_layer(network: Architecture) -> Layer:
    """The layer that a data set's samples are for, as far as the network alone can tell."""
    ends = (*network.inputs, *network.outputs)
    if network.inputs and not (network.has_latents and len(ends) == 2):
        return network.input
    return max(ends, key=lambda layer: layer.size)


def read_by_layer(network: Architecture, source: str | Path, only_test: bool) -> Dataset | None:
    """The arrays that are named after the layers, if each input, or else each output, has one."""
    names = [layer.name for layer in (*network.inputs, *network.outputs)]
    with reading(source):
        arrays = arrays_in(Path(source).expanduser())
        found = [(*place, read) for name, read in arrays.items() if (place := _place(name, names))]
        needed = {layer.name for layer in network.inputs or network.outputs}
        if missing := needed - {name for name, _, _ in found}:
            if len(network.inputs) > 1 and missing != needed:
                raise DataError(f"there is no array called {min(missing)}; each input needs one")
            return None
        parts = wanted(by_part(found, lambda each: each[1]), only_test)
        read = {p: _samples(network, {n: r for n, _, r in own}) for p, own in parts.items()}
    ids = {part: [each.sequence] for part, each in read.items() if each.sequence is not None}
    return replace(numbered(read), sequences=ids)


def with_ends_of(network: Architecture, dataset: Dataset) -> Dataset:
    """The data set, with its samples in each layer that they fit, and its labels in one other."""
    ends, first = (*network.inputs, *network.outputs), dataset.train or dataset.test
    assert first
    fits = {layer.name for layer in ends if layer.size == np.size(first.x[0])}
    others = [layer for layer in ends if layer.name not in fits]
    is_plain = len(network.outputs) == 1 and network.input.name in fits
    if is_plain or not fits or len(others) > 1 or (first.y is None and network.inputs):
        return dataset

    def moved(part: Part, samples: Samples) -> Samples:
        if others and samples.y is None:
            raise DataError(f"the {part} part has no labels for '{others[0].name}'; add some")
        x, y = (
            {layer.name: samples.x if layer.name in fits else samples.y for layer in own}
            for own in (network.inputs, network.outputs)
        )
        return Samples(*bare(x, y, network))

    is_joined = first.y is not None and first.y[0].size == network.output_size > 1
    if is_joined and network.input.name in fits:  # a table of all the outputs' targets
        return dataset
    return replace(dataset.map(moved), classes=None, columns=None)


def _place(array: str, names: list[str]) -> tuple[str, Division | None] | None:
    """The layer and the part that an array is named after, as in `pose` or `pose_train`."""
    for name in sorted(names, key=lambda name: (name != array, -len(name))):
        own, whole = name.casefold(), array.casefold()
        for rest in (whole.removeprefix(own), whole.removesuffix(own)):
            if rest != whole and (not rest or is_division(rest.strip("_- "))):
                return name, division_of(rest)
    return (IDS, division_of(array)) if is_sequence(array) else None


def _samples(network: Architecture, readers: Mapping[str, Callable[[], Array]]) -> Samples:
    arrays = {name: read() for name, read in readers.items()}
    x, y = (
        {layer.name: arrays[layer.name] for layer in own if layer.name in arrays}
        for own in (network.inputs, network.outputs)
    )
    if (ids := arrays.get(IDS)) is not None:
        y = Sequences.of(ids, ids.size).by_frame(y)
    return Samples(*bare(x, y or None, network), ids)
