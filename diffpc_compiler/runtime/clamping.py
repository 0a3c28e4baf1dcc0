"""The values at which free inference holds neurons: from users' arrays and masks, and back."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.data.conform import as_float, as_numbers, check_finite, layer_rows
from diffpc_compiler.data.named import is_classes, is_empty, real_inputs, real_targets
from diffpc_compiler.data.reading import reading
from diffpc_compiler.errors import DataError
from diffpc_compiler.network import Architecture, Layer
from diffpc_compiler.runtime.batches import Batch
from diffpc_compiler.runtime.intake import Intake
from diffpc_compiler.runtime.preparation import Preparation
from diffpc_compiler.runtime.scores import class_labels
from diffpc_compiler.support.plugins import unknown

Arrays: TypeAlias = dict[str, NDArray[Any]]


def held_values(intake: Intake, values: object, known: object) -> Arrays:
    """`[N, size]` in the network's units, for each layer that is given. NaN marks a free neuron."""
    network = intake.preparation.network
    names = [layer.name for layer in network.layers if not layer.delay]
    given = _named(values, (network.inputs or network.outputs), names)
    masks = (
        {}
        if known is None or is_empty(known)
        else _named(known, [network.layer(n) for n in given], names)
    )
    for name in masks.keys() - given.keys():
        raise DataError(f"'{name}' has a mask but no values; give both, or leave it out to free it")
    held = {}
    for name, own in given.items():
        with reading(f"layer '{name}'"):
            held[name] = _held(intake, network.layer(name), own, masks.get(name, True))
    if len(set(map(len, held.values()))) > 1:
        listed = ", ".join(f"'{name}' has {len(rows)}" for name, rows in held.items())
        raise DataError(f"each layer needs a row for every sample, but {listed}")
    return held


def by_layer(preparation: Preparation, data: Batch) -> Arrays:
    """What the samples give each input and output, in users' units, with classes one-hot."""
    network, found = preparation.network, Arrays()
    x = as_float(data.x[data.rows]) + preparation.input.origin
    y = None if data.y is None else preparation.output.unscaled(data.targets(network.output_size))
    for layers, rows in ((network.inputs, x), (network.outputs, y)):
        if rows is not None:
            found |= {
                e.name: rows[:, network.columns[e.name]].reshape(-1, *e.shape) for e in layers
            }
    return found


def classes_in(network: Architecture, given: Arrays) -> Arrays:
    """The class numbers of each layer whose values are one-hot."""
    found = (
        (n, class_labels(network.layer(n), rows.reshape(len(rows), -1)))
        for n, rows in given.items()
    )
    return {name: labels for name, labels in found if labels is not None}


def in_users_units(preparation: Preparation, rows: Arrays, held: Arrays) -> Arrays:
    """Each layer's rows in its shape. An output that is `held` shows its target, not its logits."""
    network, result = preparation.network, {}
    for layer in (layer for layer in network.layers if layer.name in rows):
        own = np.asarray(rows[layer.name], np.float64)
        if layer.role == "output":
            wanted = held.get(layer.name, np.nan)
            own = np.where(np.isnan(wanted), layer.loss.answers(own), wanted)
        if layer.name in network.columns:
            scaling = preparation.input if layer.role == "input" else preparation.output
            own = scaling.part(network.columns[layer.name]).unscaled(own)
        result[layer.name] = own.reshape(-1, *layer.shape)
    return result


def _named(values: Any, layers: Sequence[Layer], names: list[str]) -> Mapping[str, Any]:
    """A bare array serves where there is only one of these layers."""
    if not isinstance(values, Mapping) and len(layers) == 1 and values is not None:
        return {layers[0].name: values}
    if not (isinstance(values, Mapping) and values):
        raise DataError(f'name what is clamped, as in {{"{names[-1]}": values}}')
    for name in (name for name in values if name not in names):
        raise DataError(unknown("layer", str(name), names))
    return values


def _held(intake: Intake, layer: Layer, values: object, mask: object) -> NDArray[Any]:
    (vocabulary, preparation), network = intake, intake.preparation.network
    if layer is network.output:
        values = vocabulary.targets(values)
    elif layer is network.input:
        values = vocabulary.inputs(values)
    if is_classes(values, layer):
        values = real_targets(values, layer)
    rows = layer_rows(values, layer, network)
    is_known = mask_rows(mask, layer, network, len(rows))
    check_finite(rows := np.where(is_known, rows, rows.dtype.type(0)))
    if layer.role == "input":
        scaling = preparation.input.part(network.columns[layer.name])
        real = (
            as_float(scaling.real(rows))
            if layer is network.input
            else real_inputs(rows, layer, network)
        )
        centred = scaling.centred(np.where(is_known, real, scaling.low))
        scaling.check_near(centred)
        rows = scaling.apply(centred)
    elif layer.role == "output":
        if layer.loss.is_relative:
            if (is_known != is_known[:, :1]).any():
                raise DataError("a softmax is clamped whole or not at all, in each sample")
            rows = np.where(is_known, rows, 1 / layer.size)
        scaling = preparation.output.part(network.columns[layer.name])
        rows = scaling.scaled(real_targets(rows, layer))
    return np.where(is_known, rows, np.nan)


def mask_rows(mask: object, layer: Layer, network: Architecture, count: int) -> NDArray[np.bool_]:
    """`[count, size]`, from a mask for each sample or from one for all."""
    array = as_numbers(mask, "values of the mask")
    if not np.isin(array, (0, 1)).all():
        raise DataError(
            "a mask holds only true where a neuron is known, and false where it is free"
        )
    if array.size == count * layer.size and array.shape[:1] == (count,):
        return layer_rows(array != 0, layer, network)
    if array.size == layer.size:
        return np.repeat(layer_rows(array[None] != 0, layer, network), count, axis=0)
    try:
        return np.broadcast_to(array != 0, (count, *layer.shape)).reshape(count, -1)
    except ValueError:
        raise DataError(
            f"the mask has shape {list(array.shape)}; give {list(layer.shape)} for all samples, "
            f"or {[count, *layer.shape]}"
        ) from None
