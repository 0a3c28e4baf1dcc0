"""What the readers share: naming the file in an error, and choosing which parts to read."""

import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from diffpc_compiler.data.samples import Part
from diffpc_compiler.errors import DataError

T = TypeVar("T")

_FAILURES = (
    EOFError,
    OSError,
    SyntaxError,  # Pillow's word for a broken PNG
    ValueError,
    struct.error,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
)


class _PlacedError(DataError):
    """An error that already names its file."""


@contextmanager
def reading(place: Path | str) -> Iterator[None]:
    """Report whatever goes wrong with a file as a `DataError` that starts with its name."""
    try:
        yield
    except _PlacedError:
        raise
    except DataError as error:
        raise _PlacedError(f"{place}: {error}") from error
    except _FAILURES as error:
        if isinstance(error, OSError) and error.strerror:
            raise _PlacedError(f"{place}: {error.strerror}") from error
        raise _PlacedError(
            f"{place}: the file is damaged or cut short ({error}); save or copy it again"
        ) from error


def wanted(parts: Mapping[Part, T], only_test: bool) -> Mapping[Part, T]:
    """The parts that need reading."""
    return {"test": parts["test"]} if only_test and "test" in parts else parts


def is_gzip(path: Path) -> bool:
    """Whether the bytes are gzip's. Browsers unpack downloads and keep the `.gz`."""
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"
