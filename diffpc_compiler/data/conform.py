"""Turning what a user passes into the arrays that a network runs on."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from diffpc_compiler.data.samples import Array
from diffpc_compiler.data.storage import contiguous
from diffpc_compiler.errors import DataError
from diffpc_compiler.network import Architecture, Layer, SoftmaxCrossEntropy

FAR_ABOVE_ONE = 8
ROUNDED_SUM = 0.02
"""How far from 1 the sum of probabilities may be that were written with few digits."""
WHITE = 255
"""The byte that stands for 1."""
FEWEST_PIXELS = 16
"""Fewer values than this are no picture."""


def unit_of(x: Array) -> np.float32:
    """What one step of the array's type is worth as an input."""
    return np.float32(1 / WHITE if x.dtype == np.uint8 else 1)


def as_float(x: Array) -> Array:
    """The real values of inputs as `as_inputs` gives them."""
    return x * unit_of(x) if x.dtype == np.uint8 else x


def as_inputs(x: object, network: Architecture) -> Array:
    """`x` as a C-contiguous `[N, size]` array, channels first: float32, or uint8 for x / 255.

    The result may share memory with `x`, and may be read-only.
    """
    array = _channels_first(as_numbers(x, "inputs"), network.input, network)
    if not network.inputs:
        return array
    if array.dtype == np.uint8:
        inputs = contiguous(array, np.uint8).reshape(len(array), -1)
        low, high = network.input_range
        if high >= FAR_ABOVE_ONE:
            raise DataError(
                f"uint8 is read as x / 255, but input '{network.input.name}' is declared to reach "
                f"{high:g}; remove its range, or pass the values as floats"
            )
        if low <= 0 and high >= 1 and len(network.inputs) == 1:
            return inputs
    else:
        inputs = as_float32(array).reshape(len(array), -1)
    check_range(inputs, network, network.inputs)
    return inputs


def input_rows(x: object, network: Architecture) -> Array:
    """`x` as `[N, size]`, channels first, in its own type. Its values are not checked."""
    return layer_rows(x, network.input, network)


def layer_rows(x: object, layer: Layer, network: Architecture) -> Array:
    """The same for one layer's values."""
    array = _channels_first(as_numbers(x, "inputs"), layer, network)
    return contiguous(array, array.dtype).reshape(len(array), layer.size)


def as_targets(y: object, network: Architecture, count: int) -> Array:
    """`y` as int64 `[count]` class numbers or as float32 `[count, outputs]` targets."""
    rows = target_rows(y, network, count)
    return rows if rows.ndim == 1 else as_float32(rows)


def target_rows(y: object, network: Architecture, count: int) -> Array:
    """`as_targets`, but real values keep all their digits."""
    if y is None:
        raise DataError("the samples have no labels; give a class number or target for each")
    if len(network.outputs) == 1:
        return layer_targets(y, network.output, count)
    if (rows := as_numbers(y, "labels")).shape != (count, network.output_size):
        raise DataError(
            f"the labels have shape {list(rows.shape)}, but the network has several outputs; "
            f"give {_by_names(network.outputs)}, with {count} samples in each"
        )
    parts = [layer_targets(rows[:, network.columns[o.name]], o, count) for o in network.outputs]
    return np.concatenate(parts, axis=1)


def one_hot(classes: Array, size: int) -> Array:
    return np.asarray(classes[:, None] == np.arange(size), np.float32)


def _by_names(layers: Sequence[Layer]) -> str:
    return "{" + ", ".join(f'"{layer.name}": …' for layer in layers) + "}"


def layer_targets(y: object, output: Layer, count: int) -> Array:
    """The same for one output."""
    array = as_numbers(y, "labels")
    if array.shape[:1] != (count,):
        raise DataError(
            f"there are {count} samples but the labels have shape {list(array.shape)}; "
            "give one label for each sample"
        )
    if array.size == count and output.size > 1:
        return _class_numbers(array.reshape(count), output)
    if len(output.shape) == 3 and array.shape[1:] != output.shape == _last_first(array.shape[1:]):
        array = array.transpose(0, 3, 1, 2)
    elif not _is_flattened(array.shape[1:], output):
        raise DataError(
            f"the labels have shape {list(array.shape)}, but output '{output.name}' has "
            f"{output.size} neurons; give class numbers [{count}] or targets "
            f"[{count}, {output.size}]"
        )
    targets = as_float32(array).reshape(count, output.size)
    if array.dtype == np.uint8 and output.size >= FEWEST_PIXELS and array.max() > 1:
        targets *= unit_of(array)
    if not (finite := np.isfinite(targets)).all():
        row = int(finite.all(axis=1).argmin())
        raise DataError(
            f"the target of sample {row} holds {targets[row][~finite[row]][0]}; "
            "replace the value or drop the sample"
        )
    if output.loss.name or np.can_cast(array.dtype, np.float32):
        return _suited(targets, output)
    return contiguous(array, np.float64).reshape(targets.shape)


def _suited(targets: Array, output: Layer) -> Array:
    """Targets that the output's loss can take. Those of a softmax are made to add up to 1."""
    (low, high), loss = output.loss.bounds, output.loss.name
    if loss and (outside := (targets < low) | (targets > high)).any():
        row = int(outside.any(axis=1).argmax())
        raise DataError(
            f"the target of sample {row} holds {targets[row][outside[row]][0]:g}, but output "
            f"'{output.name}' has {loss}, which takes probabilities from {low:g} to {high:g}; "
            f"change the targets, or remove {loss}(…) to fit other values"
        )
    if not isinstance(output.loss, SoftmaxCrossEntropy):
        return targets
    sums = targets.sum(axis=1, dtype=np.float64)
    if (wrong := np.abs(sums - 1) > ROUNDED_SUM).any():
        row = int(wrong.argmax())
        raise DataError(
            f"the targets of sample {row} add up to {sums[row]:g}, but output '{output.name}' has "
            "softmax, whose probabilities add up to 1; use sigmoid(…) if a sample can have "
            "several labels, or none"
        )
    return targets if (sums == 1).all() else as_float32(targets / sums[:, None])


def as_numbers(values: Any, what: str) -> Array:
    """Anything array-like as a real array. `what` names it in messages."""
    if type(values) is np.ndarray and values.dtype.kind in "biuf":
        return values
    if hasattr(values, "detach"):  # a torch tensor, which may track gradients or be on a GPU
        values = values.detach().cpu()
        if values.is_floating_point() and values.element_size() < 4:
            values = values.float()  # NumPy has no bfloat16
    if isinstance(values, np.ma.MaskedArray) and values.mask.any():
        raise DataError(f"the {what} have masked values; fill them or drop those samples")
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise DataError(f"the {what} do not form one array of numbers: {error}") from error
    if array.dtype == object:  # as a table with columns of several types is
        return _unboxed(array, what, getattr(values, "columns", None))
    if array.dtype.kind not in "biuf":
        raise DataError(f"the {what} must be real numbers, not {array.dtype}; convert them first")
    return array


def _unboxed(array: Array, what: str, columns: Any) -> Array:
    numbers = {kind for kind in set(map(type, array.flat)) if issubclass(kind, Real | np.bool_)}
    for index, value in enumerate(array.flat):
        if type(value) not in numbers:
            row, column = divmod(index, array.size // len(array)) if array.ndim else (0, 0)
            place = f"sample {row}" + ("" if columns is None else f", column {columns[column]!r},")
            raise DataError(
                f"the {what} must be real numbers, but {place} holds {value!r:.40}; "
                "convert it to a number, or drop it"
            )
    return array.astype(np.float64)


def as_float32(array: Array) -> Array:
    if array.dtype.itemsize <= 4:
        return contiguous(array, np.float32)
    with np.errstate(over="ignore"):  # too large a value becomes inf, which callers refuse
        return contiguous(array, np.float32)


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(length for length in shape if length != 1)


def _last_first(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape[-1:] + shape[:-1]


def _is_flattened(sample: tuple[int, ...], layer: Layer) -> bool:
    """Whether a sample of this shape has the layer's values, in its order, once it is flat."""
    declared = _squeezed(layer.shape)
    return math.prod(sample) == layer.size and (
        len(declared) <= 1 or _squeezed(sample) in (declared, (layer.size,))
    )


def _channels_first(array: Array, layer: Layer, network: Architecture) -> Array:
    """A view of `array` whose samples, flattened, are in the input's order."""
    if array.size == 0 and (layer.size or not len(array)):
        raise DataError(f"there are no samples: the inputs have shape {list(array.shape)}")
    sample = array.shape[1:]
    if sample == layer.shape:
        return array
    if array.ndim > 0 and _is_flattened(sample, layer):
        return array
    if layer is network.input and len(network.inputs) > 1:
        raise DataError(
            f"the inputs have shape {list(array.shape)}, but the network has several; "
            f"give {_by_names(network.inputs)}"
        )
    is_series = any(c.is_sliding for c in network.readers(layer.name))
    if (len(layer.shape) == 3 or is_series) and _last_first(sample) == layer.shape:
        return np.moveaxis(array, -1, 1)
    expected = ", ".join(map(str, layer.shape))
    if array.size == layer.size and array.shape[:1] != (1,):
        remedy = "this is one sample without its batch axis: pass x[None]"
    else:
        remedy = "reshape the data or change the input's shape"
    raise DataError(
        f"the inputs have shape {list(array.shape)}, but {layer.role} '{layer.name}' takes "
        f"[N, {expected}]; {remedy}"
    )


def check_finite(inputs: Array) -> None:
    if not (finite := np.isfinite(inputs)).all():
        row, column = divmod(int(finite.argmin()), inputs.shape[1])
        raise DataError(
            f"sample {row} holds {inputs[row, column]!s} at position {column}; "
            "replace the value or drop the sample"
        )


def check_range(inputs: Array, network: Architecture, layers: Sequence[Layer]) -> None:
    """Refuse float32 or uint8 rows in which one of these inputs leaves its span."""
    for layer in layers:
        _check_span(inputs[:, network.columns[layer.name]], layer)


def _check_span(inputs: Array, layer: Layer) -> None:
    low, high = layer.span
    values = inputs.ravel()
    least, most = values[values.argmin()], values[values.argmax()]  # far quicker on one sample
    if inputs.dtype != np.uint8 and low <= float(least) and float(most) <= high:
        return
    scale = np.float32(WHITE if inputs.dtype == np.uint8 else 1)
    # Compared as float32, so that a value on a bound stays on it. NaN fails both tests.
    floor, ceiling, least, most = np.float32(low), np.float32(high), least / scale, most / scale
    if floor <= least and most <= ceiling:
        return

    check_finite(inputs)
    inside = (inputs.min(axis=1) / scale >= floor) & (inputs.max(axis=1) / scale <= ceiling)
    row = int(inside.argmin())
    values = inputs[row] / scale
    column = int(((values >= floor) & (values <= ceiling)).argmin())
    found = f"sample {row} holds {values[column]!s} at position {column}"
    if inputs.dtype == np.uint8:
        remedy = "uint8 is read as x / 255, so pass floats or declare"
    elif least >= 0 and 1 < most <= WHITE:
        remedy = "divide by 255 if these are pixels, or declare"
    else:
        remedy = "rescale the data or declare"
    span = f"[{np.floor(least):g}, {np.ceil(most):g}]"
    raise DataError(
        f"{found}, outside the range [{low:g}, {high:g}] of input '{layer.name}'; "
        f"{remedy} the input `in {span}`"
    )


def _class_numbers(labels: Array, output: Layer) -> Array:
    if (
        labels.dtype.kind == "i"
        and 0 <= labels[labels.argmin()] <= labels[labels.argmax()] < output.size
    ):
        return contiguous(labels, np.int64)  # far quicker on one sample
    valid = (labels >= 0) & (labels < output.size)
    if labels.dtype.kind == "f":
        valid &= labels == np.rint(labels)
    if not valid.all():
        row = int(valid.argmin())
        raise DataError(
            f"sample {row} has label {labels[row]}, but output '{output.name}' takes class "
            f"numbers 0 to {output.size - 1}; renumber the classes or change the output's size"
        )
    return contiguous(labels, np.int64)
