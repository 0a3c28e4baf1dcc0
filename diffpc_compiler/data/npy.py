"""NumPy's `.npy` and `.npz`.

`np.load` would allocate whatever a header claims, and cannot map the members of an archive.
"""

import struct
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from tokenize import TokenError
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

import numpy as np
from numpy.lib import format as npy_format

from diffpc_compiler.data.arrays import Entry
from diffpc_compiler.data.binary import Header, Stream
from diffpc_compiler.data.names import Role, division_of, is_sequence, listing, other_words, role_of
from diffpc_compiler.data.reading import reading
from diffpc_compiler.data.samples import Array
from diffpc_compiler.errors import DataError

_LOCAL_HEADER = struct.Struct("<26xHH")
"""What precedes a member of a zip file. It ends with the lengths of two fields that follow it."""


def is_npy(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def is_npz(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


def npy_entries(files: Sequence[Path]) -> list[Entry]:
    """An entry for each file. One whose name gives no role is the inputs if no other is."""
    has_inputs = any(role_of(path.stem) == "x" for path in files)
    return [
        Entry.of_file(path, path.stem, role, read_npy)
        for path in files
        if (role := role_of(path.stem) or (None if has_inputs else "x"))
    ]


def sequence_entries(files: Sequence[Path]) -> list[Entry]:
    """The `.npy` files of sequence numbers, which may lie beside arrays of any format."""
    found = (path for path in files if is_npy(path) and is_sequence(path.stem))
    return [Entry.of_file(path, path.stem, "sequence", read_npy) for path in found]


def npz_entries(files: Sequence[Path]) -> list[Entry]:
    entries: list[Entry] = []
    for path in files:
        with reading(path):
            entries += _members(path)
    return entries


def arrays_in(path: Path) -> dict[str, Callable[[], Array]]:
    """The means to read each array of an `.npz`, or of a folder of `.npy` files, by its name."""
    if path.is_dir():
        return {file.stem: partial(read_npy, file) for file in listing(path)[0] if is_npy(file)}
    members = _directory(path) if is_npz(path) and path.exists() else {}
    return {name: partial(_read_member, path, info) for name, info in members.items()}


def _directory(path: Path) -> dict[str, ZipInfo]:
    try:
        with ZipFile(path) as archive:
            return {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
    except NotImplementedError as error:  # a zip version that does not exist
        raise ValueError(error) from error


def _members(path: Path) -> list[Entry]:
    members = _directory(path)
    roles = _roles(list(members), path)
    if not roles:
        raise DataError(
            f"no array has a known name (found: {', '.join(members) or 'none'}); "
            "save them as x and y, or as x_train, y_train, x_test and y_test"
        )
    # Once one of x and y names its part, the file's name no longer speaks for the others.
    divided = set(roles) if any(map(division_of, roles)) else set()
    roles |= dict.fromkeys(filter(is_sequence, members), "sequence")
    return [
        Entry(
            f"{path}[{name}]",
            role,
            division_of(name) or (None if name in divided else division_of(path.stem)),
            other_words(path.stem),
            partial(_read_member, path, members[name]),
        )
        for name, role in roles.items()
    ]


def _roles(names: list[str], path: Path) -> dict[str, Role]:
    if names == ["arr_0"]:  # np.savez(path, x)
        return {"arr_0": role_of(path.stem) or "x"}
    if names == ["arr_0", "arr_1"]:
        return {"arr_0": "x", "arr_1": "y"}
    return {name: role for name in names if (role := role_of(name)) and not other_words(name)}


def read_npy(path: Path) -> Array:
    with path.open("rb") as file:
        return _header(file).map(path, file.tell(), path.stat().st_size)


def _read_member(path: Path, member: ZipInfo) -> Array:
    if member.flag_bits & 0x61 or member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
        raise DataError("it is encrypted or oddly compressed; save it again with np.savez")
    if member.compress_type == ZIP_DEFLATED:
        with ZipFile(path) as archive, archive.open(member) as stream:
            return _header(stream).unpack(stream, min(member.compress_size, path.stat().st_size))
    with path.open("rb") as file:
        file.seek(member.header_offset)
        start = file.seek(sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))), 1)
        array = _header(file).map(path, file.tell(), start + member.file_size)
        if zlib.crc32(np.memmap(file, np.uint8, "r", start, member.file_size).data) != member.CRC:
            raise ValueError("wrong checksum")
        return array


def _header(stream: Stream) -> Header:
    is_first_version = npy_format.read_magic(stream) == (1, 0)
    read = (
        npy_format.read_array_header_1_0 if is_first_version else npy_format.read_array_header_2_0
    )
    try:
        shape, is_fortran, dtype = read(stream)
    except (TokenError, TypeError) as error:
        raise ValueError("unreadable header") from error
    if dtype.hasobject:
        raise DataError(
            "it holds pickled Python objects, which are never loaded because they can run code; "
            "save a rectangular array of numbers, or of `str` for names"
        )
    return Header(shape, dtype, "F" if is_fortran else "C")
