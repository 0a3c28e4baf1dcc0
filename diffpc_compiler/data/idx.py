"""IDX, the format of MNIST and its relatives, plain or gzipped."""

import gzip
import re
import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from diffpc_compiler.data.arrays import Entry
from diffpc_compiler.data.binary import Header, Stream
from diffpc_compiler.data.names import role_of
from diffpc_compiler.data.reading import is_gzip
from diffpc_compiler.data.samples import Array
from diffpc_compiler.errors import DataError

_ENDING = re.compile(r"[-_.](idx\d?([-_.][a-z]+)??|ubyte)(\.gz)?$", re.IGNORECASE)
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def is_idx(path: Path) -> bool:
    return _ENDING.search(path.name) is not None


def idx_entries(files: Sequence[Path]) -> list[Entry]:
    # A file often lies beside its own archive, and is the quicker of the two to read.
    stems: dict[str, Path] = {}
    for path in sorted(files, key=lambda path: path.suffix.lower() == ".gz"):
        stems.setdefault(_ENDING.sub("", path.name), path)
    return [Entry.of_file(path, stem, role_of(stem) or "x", _read) for stem, path in stems.items()]


def _read(path: Path) -> Array:
    size = path.stat().st_size
    if is_gzip(path):
        with gzip.open(path) as stream:
            return _header(stream).unpack(stream, size)
    with path.open("rb") as file:
        return _header(file).map(path, file.tell(), size)


def _header(stream: Stream) -> Header:
    magic = stream.read(4)
    if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _TYPES:
        found = f"starts with {magic!r}" if magic else "is empty"
        raise DataError(f"this is not an IDX file: it {found}; download or copy it again")
    axes = magic[3]
    return Header(struct.unpack(f">{axes}I", stream.read(4 * axes)), np.dtype(_TYPES[magic[2]]))
