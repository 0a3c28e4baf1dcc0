"""Giving a saved model's output more classes: each of its dense terms gains rows."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.backend.pass_tensors import MASK
from diffpc_compiler.errors import DataError
from diffpc_compiler.network import Bias, Dense, Layer, Network
from diffpc_compiler.runtime.preparation import OUTPUT
from diffpc_compiler.storage.model_file import OURS, Saved


def grown_outputs(old: Network, new: Network) -> list[str]:
    """The outputs that are larger in `new`. Any whose size changes otherwise is refused."""
    before = {layer.name: layer for layer in old.outputs}
    resized = [e for e in new.outputs if e.name in before and e.size != before[e.name].size]
    for layer in resized:
        if problem := _obstacle(old, before[layer.name], new, layer):
            raise DataError(
                f"its output '{layer.name}' has size {before[layer.name].size}, not "
                f"{layer.size}, and {problem}"
            )
    return [layer.name for layer in resized]


def with_new_rows(saved: Saved, old: Network, new: Network, grown: list[str]) -> Saved:
    """A new row is the mean of the old ones, so its class starts as neither likely nor unlikely.

    Its output is then never the greatest. One of zeros would be, wherever the rest are negative.
    """
    if grown and any(name.startswith(OUTPUT) for name in saved.tensors):
        raise DataError(
            f"its output '{grown[0]}' cannot grow, as it learnt scaled values and not only classes"
        )
    tensors, before = dict(saved.tensors), old.parameter_shapes()
    for name, shape in new.parameter_shapes().items():
        if name.partition(".")[0] not in grown or before.get(name, ())[1:] != shape[1:]:
            continue
        for key, values in saved.tensors.items():
            is_copy = key.startswith(OURS) and key.endswith(f"/{name}")  # rounded, or its mask
            if (key == name or is_copy) and values.shape == before.get(name):
                row = 1 if key.endswith(MASK + name) else values.mean(axis=0, dtype=np.float64)
                tensors[key] = _extended(values, shape, row)
    return replace(saved, tensors=tensors)


def before_growing(new: Network, old: Network, grown: list[str]) -> Network:
    """`new` with its grown outputs at their old sizes, which is `old` if nothing else changed."""
    layers = (
        replace(e, shape=old.layer(e.name).shape, biases=_resized_biases(e, old.layer(e.name).size))
        if e.name in grown
        else e
        for e in new.layers
    )
    connections = (
        replace(c, operator=Dense(c.operator.inputs, old.layer(c.target).size))
        if c.target in grown
        else c
        for c in new.connections
    )
    return replace(new, layers=tuple(layers), connections=tuple(connections))


def _resized_biases(layer: Layer, size: int) -> tuple[Bias, ...]:
    return tuple(replace(bias, channels=size) for bias in layer.biases)


def _obstacle(old: Network, before: Layer, new: Network, after: Layer) -> str | None:
    if after.size < before.size:
        return "an output can gain classes but not lose any"
    if not (_is_dense(old, before) and _is_dense(new, after)):
        return "only an output whose terms are all dense can gain classes"
    if before.classes > before.size:
        return "one sigmoid neuron stands for two classes, so it cannot gain any"
    return None


def _is_dense(network: Network, layer: Layer) -> bool:
    operators = (c.operator for c in network.into(layer.name))
    return all(isinstance(each, Dense) and each.outputs == layer.size for each in operators)


def _extended(values: NDArray[Any], shape: tuple[int, ...], row: Any) -> NDArray[Any]:
    extended = np.full(shape, row, values.dtype)
    extended[: len(values)] = values
    return extended
