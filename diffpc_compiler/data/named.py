"""Arrays that users name by their layers, as the one array of inputs and one of targets."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from diffpc_compiler.data.conform import (
    FAR_ABOVE_ONE,
    as_float,
    as_numbers,
    layer_rows,
    layer_targets,
    one_hot,
)
from diffpc_compiler.data.reading import reading
from diffpc_compiler.data.samples import Array
from diffpc_compiler.errors import DataError
from diffpc_compiler.network import Architecture, Layer
from diffpc_compiler.support.plugins import unknown


def bare(x: object, y: object, network: Architecture) -> tuple[Any, Any]:
    """Both with no names. The samples of a network with no input have no columns."""
    y = _bare_targets(y, network) if isinstance(y, Mapping) else y
    if not network.inputs and y is not None and (x is None or is_empty(x)):
        return np.empty((count_of(y, "targets"), 0), np.float32), y
    return bare_inputs(x, network), y


def bare_inputs(x: object, network: Architecture) -> Any:
    if not network.inputs and not (isinstance(x, np.ndarray) and x.shape[1:] == (0,)):
        raise DataError(
            "the network has no input. Give its samples as the targets, as in fit(None, x), "
            "and draw or complete them with infer"
        )
    if not isinstance(x, Mapping):
        return x
    values = in_order(x, [layer.name for layer in network.inputs], "input")
    if len(values) == 1 and not is_classes(values[0], network.input):
        return values[0]
    pairs = zip(values, network.inputs, strict=True)
    return _joined([real_inputs(own, layer, network) for own, layer in pairs], network.inputs)


def real_inputs(values: object, layer: Layer, network: Architecture) -> Array:
    """One input's rows in floats. Class numbers become one-hot."""
    if is_classes(values, layer):
        return one_hot(layer_targets(values, layer, count_of(values, "inputs")), layer.size)
    rows = layer_rows(values, layer, network)
    return rows.astype(np.float32) if _are_counts(rows, layer) else as_float(rows)


def real_targets(values: object, layer: Layer) -> Array:
    """One output's rows, likewise."""
    rows = layer_targets(values, layer, count_of(values, "targets"))
    return one_hot(rows, layer.size) if rows.ndim == 1 else rows


def by_name(rows: Array, network: Architecture) -> Any:
    """Rows of outputs in their layer's shape or, if there are several, each under its name."""
    if len(network.outputs) == 1:
        return rows.reshape(-1, *network.output.shape)
    return {o.name: rows[:, network.columns[o.name]].reshape(-1, *o.shape) for o in network.outputs}


def count_of(values: Any, what: str) -> int:
    """The number of samples."""
    try:
        return len(values)
    except TypeError:
        raise DataError(f"the {what} must be an array, not {values!r:.40}") from None


def _bare_targets(y: Mapping[Any, object], network: Architecture) -> object:
    values, parts = in_order(y, [layer.name for layer in network.outputs], "output"), []
    if len(values) == 1:
        return values[0]
    for own, layer in zip(values, network.outputs, strict=True):
        with reading(f"output '{layer.name}'"):
            parts.append(real_targets(own, layer))
    return _joined(parts, network.outputs)


def in_order(named: Mapping[Any, object], names: Sequence[str], role: str) -> list[object]:
    for name in (name for name in named if name not in names):
        raise DataError(unknown(role, str(name), names))
    for name in (name for name in names if name not in named):
        raise DataError(f"{role} '{name}' has no values; give an array under that name too")
    return [named[name] for name in names]


def _joined(parts: Sequence[Array], layers: Sequence[Layer]) -> Array:
    for part, layer in zip(parts, layers, strict=True):
        if len(part) != len(parts[0]):
            raise DataError(
                f"'{layers[0].name}' has {len(parts[0])} samples, but '{layer.name}' has "
                f"{len(part)}; give each a row for every sample"
            )
    return np.concatenate(parts, axis=1, dtype=np.result_type(np.float32, *parts))


def is_empty(x: object) -> bool:
    return isinstance(x, Mapping) and not x


def is_classes(values: object, layer: Layer) -> bool:
    array = as_numbers(values, f"values of '{layer.name}'")
    return array.ndim == 1 and array.dtype.kind in "iu" and layer.size > 1


def _are_counts(rows: Array, layer: Layer) -> bool:
    return rows.dtype == np.uint8 and layer.span[1] >= FAR_ABOVE_ONE
