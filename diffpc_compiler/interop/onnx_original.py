"""The file that a model was imported from, as the judge of that model."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from diffpc_compiler.data.samples import Array
from diffpc_compiler.errors import DataError
from diffpc_compiler.interop.onnx_evaluation import run_onnx
from diffpc_compiler.interop.onnx_file import OnnxFile
from diffpc_compiler.interop.onnx_reader import Reading
from diffpc_compiler.model import Model
from diffpc_compiler.network import Layer
from diffpc_compiler.runtime.scores import classes_of

TOLERANCE, HALF_TOLERANCE = 1e-3, 3e-2
"""The largest difference, over the largest output, for a file in float32 and for one in float16."""
NEGLIGIBLE = 1e-30


@dataclass(frozen=True)
class Original:
    file: OnnxFile
    reading: Reading
    units: tuple[float, ...]
    """What the file is given for a value of 1, in each input."""

    def channels_first(self, x: Array, number: int = 0) -> Array:
        """An input's samples in the model's order, if they have the file's shape."""
        if x.shape[1:] != self.file.inputs[number].shape or not x.size:
            return x
        is_ordered = self.reading.sources[number].view.is_ordered
        return x.reshape(len(x), -1) if is_ordered else np.moveaxis(x, -1, 1)

    def agreement(self, model: Model, x: Array) -> float:
        """The share of flat samples that the model and the file put in the same classes."""
        answers = self._answers(model, x)
        same = [
            classes_of(ours) == classes_of(theirs) for y, ours, theirs in answers if y.classes > 1
        ]
        return float(np.all(same, axis=0).mean())

    def check(self, model: Model, x: Array, scale: float | None) -> None:
        """Refuse a float model that differs from the file, but for its centred logits' `scale`."""
        types = [end.dtype for end in self.file.inputs]
        is_half = np.float16 in (*types, *(c.dtype for c in self.file.constants.values()))
        for layer, ours, theirs in self._answers(model, x):
            peak = np.abs(theirs).max()
            differences = ours / scale - theirs if scale else ours - theirs
            differences -= differences.mean(axis=1, keepdims=True) if scale else 0
            worst = np.abs(differences).max()
            if not worst <= (HALF_TOLERANCE if is_half else TOLERANCE) * peak + NEGLIGIBLE:
                raise DataError(
                    f"cannot import {self.file.path}: the network that was read from it computes "
                    f"something else. On {len(x)} samples the values of output '{layer.name}' "
                    f"differ from those of ONNX's own evaluator by up to {worst:.3g}, where those "
                    f"reach {peak:.3g}"
                )

    def _answers(self, model: Model, x: Array) -> Iterator[tuple[Layer, Array, Array]]:
        """Each output, with the model's values and the file's, `[N, size]` in the file's order."""
        network, named, given = model.network, {}, []
        ends = zip(network.inputs, self.file.inputs, self.reading.sources, self.units, strict=True)
        for layer, end, source, unit in ends:
            named[layer.name] = x[:, network.columns[layer.name]]
            values = named[layer.name] * unit
            if end.dtype.kind != "f":
                low, high = np.multiply(layer.span, unit)
                values = np.rint(values).clip(np.ceil(low), np.floor(high))
                named[layer.name] = values / unit
            given.append(values[:, source.view.index])
        found, expected = model.predict(named), run_onnx(self.file, given)
        for layer, result, theirs in zip(
            network.outputs, self.reading.results, expected, strict=True
        ):
            ours = found[layer.name] if len(expected) > 1 else found
            ours = ours.reshape(len(x), -1)[:, result.view.index.ravel()]
            if (ours.shape[1], theirs.shape[1]) == (1, 2):  # a single sigmoid is the second class's
                ours = np.hstack([1 - ours, ours])
            if ours.shape != theirs.shape:
                raise DataError(
                    f"cannot import {self.file.path}: the network that was read from it has "
                    f"{ours.shape[1]} outputs, and ONNX's own evaluator gives {theirs.shape[1]}"
                )
            yield layer, ours, np.exp(theirs) if result.last == "LogSoftmax" else theirs
