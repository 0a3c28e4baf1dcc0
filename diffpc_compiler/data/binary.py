"""The elements that follow a header in a binary file: mapped if they can be, else unpacked."""

import math
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np

from diffpc_compiler.data.samples import Array
from diffpc_compiler.data.storage import CHUNK, allocate
from diffpc_compiler.errors import DataError

Stream = IO[bytes] | BufferedIOBase

_BEST_DEFLATE_RATIO = 1032


@dataclass(frozen=True)
class Header:
    """What a file claims to hold. Nothing is allocated until the file's size bears it out."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    order: Literal["C", "F"] = "C"

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def map(self, path: Path, start: int, end: int) -> Array:
        """The array that lies between two offsets of a file."""
        if self.size != end - start:
            raise self._mismatch(f"holds {end - start:,}")
        if self.size == 0:
            return np.empty(self.shape, self.dtype)
        return np.memmap(path, self.dtype, "r", start, self.shape, self.order)

    def unpack(self, stream: Stream, packed_size: int) -> Array:
        """The array that fills the rest of a deflated stream."""
        if self.size > packed_size * _BEST_DEFLATE_RATIO:
            raise self._mismatch(f"holds {packed_size:,} when compressed")
        data = allocate((self.size,), np.uint8)
        view, filled = data.data, 0
        # Reading on to the end is what makes the stream verify its checksum.
        while chunk := stream.read(CHUNK):
            if filled + len(chunk) > self.size:
                raise self._mismatch("holds more")
            view[filled : filled + len(chunk)] = chunk
            filled += len(chunk)
        if filled < self.size:
            raise self._mismatch(f"holds {filled:,}")
        return data.view(self.dtype).reshape(self.shape, order=self.order)

    def _mismatch(self, found: str) -> DataError:
        return DataError(
            f"the header promises {self.dtype.name} {list(self.shape)}, which is {self.size:,} "
            f"bytes, but the file {found}; it is damaged or cut short, so save or copy it again"
        )
