"""A network's weights and biases, in one block of memory."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.data.conform import as_numbers
from diffpc_compiler.errors import DataError
from diffpc_compiler.native import aligned_zeros, padded
from diffpc_compiler.native.simd import LANES
from diffpc_compiler.support.plugins import unknown

LARGEST = 2.0**24


class Tensors(Mapping[str, NDArray[Any]]):
    """An array for each name, in PyTorch's shape.

    Memory has the reverse order of axes, so all that one input feeds is contiguous. Each array
    is padded with zeros to whole vectors, and `flat[name]` is that padded memory.
    """

    def __init__(self, shapes: Mapping[str, tuple[int, ...]], dtypes: Any = np.float32) -> None:
        self.flat: dict[str, NDArray[Any]] = {}
        self._arrays: dict[str, NDArray[Any]] = {}
        for name, shape in shapes.items():
            dtype = dtypes[name] if isinstance(dtypes, Mapping) else dtypes
            self.flat[name] = aligned_zeros(padded(math.prod(shape), LANES), dtype)
            self._arrays[name] = self.flat[name][: math.prod(shape)].reshape(shape, order="F")

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def assign(self, values: Mapping[str, object]) -> None:
        """Set some of the arrays, or none of them if any value is unfit."""
        checked = {name: self._checked(name, value) for name, value in values.items()}
        for name, array in checked.items():
            self[name][...] = array

    def _checked(self, name: str, value: object) -> NDArray[Any]:
        if name not in self:
            raise DataError(unknown("weight", name, self))
        array, shape = as_numbers(value, f"values of '{name}'"), self[name].shape
        if array.shape != shape:
            hint = "; transpose it, as outputs come first" if array.shape[::-1] == shape else ""
            raise DataError(
                f"'{name}' must have shape {list(shape)}, not {list(array.shape)}{hint}"
            )
        if not -LARGEST < float(array.min()) <= float(array.max()) < LARGEST:
            raise DataError(f"'{name}' holds NaN, or a value beyond ±{LARGEST:.0f}")
        return array
