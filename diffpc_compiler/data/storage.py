"""Room for copies of data, which may be larger than memory."""

import math
import shutil
import tempfile
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from diffpc_compiler.data.samples import Array
from diffpc_compiler.errors import DataError

LARGEST_IN_MEMORY = 1 << 30
CHUNK = 1 << 18
"""Bytes to copy at a time: few enough to stay in the cache."""


def allocate(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """An empty array. A large one maps a nameless temporary file, so it can be paged out."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size <= LARGEST_IN_MEMORY:
        return np.empty(shape, dtype)
    folder = tempfile.gettempdir()
    # Writing to a mapping on a full disk kills the process, so ask first.
    if size > shutil.disk_usage(folder).free:
        raise DataError(
            f"an array of shape {list(shape)} needs {size / 1e9:,.1f} GB, more than is free in "
            f"{folder}; if that size is right, set TMPDIR to a folder with room"
        )
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, dtype, "w+", shape=shape)


def contiguous(array: Array, dtype: DTypeLike) -> Array:
    """`array` in C order with this type, copied only if it is not so already."""
    if array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned:
        return array
    copy = allocate(array.shape, dtype)
    copy[...] = array
    return copy


def gather(array: Array, rows: Array) -> Array:
    """`array[rows]`, without holding all of it in memory."""
    out = allocate((len(rows), *array.shape[1:]), array.dtype)
    step = max(1, CHUNK // max(1, array[:1].nbytes))
    for start in range(0, len(rows), step):
        out[start : start + step] = array[rows[start : start + step]]
    return out


def join(arrays: Sequence[Array]) -> Array:
    """Arrays of one type and sample shape, end to end. A lone array is not copied."""
    if len(arrays) == 1:
        return arrays[0]
    shape = (sum(map(len, arrays)), *arrays[0].shape[1:])
    widest = max((array.dtype for array in arrays), key=lambda dtype: dtype.itemsize)  # for text
    return np.concatenate(arrays, out=allocate(shape, widest))
