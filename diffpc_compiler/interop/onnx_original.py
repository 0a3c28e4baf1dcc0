"""The file that a model was imported from, as the judge of that model."""

from dataclasses import dataclass

import numpy as np

from diffpc_compiler.data.samples import Array
from diffpc_compiler.errors import DataError
from diffpc_compiler.interop.onnx_evaluation import run_onnx
from diffpc_compiler.interop.onnx_file import OnnxFile
from diffpc_compiler.interop.onnx_reader import Reading
from diffpc_compiler.model import Model
from diffpc_compiler.runtime.scores import classes_of

TOLERANCE, HALF_TOLERANCE = 1e-3, 3e-2
"""The largest difference, over the largest output, for a file in float32 and for one in float16."""
NEGLIGIBLE = 1e-30


@dataclass(frozen=True)
class Original:
    file: OnnxFile
    reading: Reading
    unit: float
    """What the file is given for an input of 1."""

    def channels_first(self, x: Array) -> Array:
        """Samples that have the file's shape in the model's order, and any others as they are."""
        if x.shape[1:] != self.file.shape or not x.size:
            return x
        return x.reshape(len(x), -1) if self.reading.source.is_ordered else np.moveaxis(x, -1, 1)

    def agreement(self, model: Model, x: Array) -> float:
        """The share of flat samples that the model and the file put in the same class."""
        ours, theirs = self._answers(model, x)
        return float(np.mean(classes_of(ours) == classes_of(theirs)))

    def check(self, model: Model, x: Array, scale: float | None) -> None:
        """Refuse a float model that differs from the file, but for its centred logits' `scale`."""
        ours, theirs = self._answers(model, x)
        is_half = np.float16 in (self.file.dtype, *(c.dtype for c in self.file.constants.values()))
        peak = np.abs(theirs).max()
        differences = ours / scale - theirs if scale else ours - theirs
        worst = np.abs(
            differences - (differences.mean(axis=1, keepdims=True) if scale else 0)
        ).max()
        if not worst <= (HALF_TOLERANCE if is_half else TOLERANCE) * peak + NEGLIGIBLE:
            raise DataError(
                f"cannot import {self.file.path}: the network that was read from it computes "
                f"something else. On {len(x)} samples its outputs differ from those of ONNX's own "
                f"evaluator by up to {worst:.3g}, where those reach {peak:.3g}"
            )

    def _answers(self, model: Model, x: Array) -> tuple[Array, Array]:
        """The model's outputs and the file's, both `[N, size]` in the file's order."""
        given = x * self.unit
        if self.file.dtype.kind != "f":
            low, high = np.multiply(model.network.input_range, self.unit)
            given = np.rint(given).clip(np.ceil(low), np.floor(high))
            x = given / self.unit
        theirs = run_onnx(self.file, given[:, self.reading.source.index])
        theirs = np.exp(theirs) if self.reading.last == "LogSoftmax" else theirs
        ours = model.predict(x).reshape(len(x), -1)[:, self.reading.result.index.ravel()]
        if (ours.shape[1], theirs.shape[1]) == (1, 2):  # a single sigmoid is the second class's
            ours = np.hstack([1 - ours, ours])
        if ours.shape != theirs.shape:
            raise DataError(
                f"cannot import {self.file.path}: the network that was read from it has "
                f"{ours.shape[1]} outputs, and ONNX's own evaluator gives {theirs.shape[1]}"
            )
        return ours, theirs
