"""The binary versions of CIFAR-10 and CIFAR-100, unpacked or as their archives."""

import re
import tarfile
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from diffpc_compiler.data.names import by_part, division_of, natural_key
from diffpc_compiler.data.reading import wanted
from diffpc_compiler.data.samples import Array, Dataset, Samples
from diffpc_compiler.data.storage import contiguous, join
from diffpc_compiler.errors import DataError

_CIFAR_10 = re.compile(r"(data_batch_\d+|test_batch)\.bin")
_CIFAR_100 = re.compile(r"(train|test)\.bin")
_CLASS_LISTS = ("batches.meta.txt", "fine_label_names.txt")
_OTHER_VERSIONS = {
    10: re.compile(
        r"cifar-10-(python|matlab|batches-(py|mat)).*|(data_batch_\d|test_batch)(\.mat)?"
    ),
    100: re.compile(r"cifar-100-(python|matlab).*"),
}
_CIFAR_100_PICKLES = {"meta", "test", "train"}
_PIXELS = 3 * 32 * 32


def is_batch(path: Path | PurePosixPath) -> bool:
    return bool(_CIFAR_10.fullmatch(path.name) or _CIFAR_100.fullmatch(path.name))


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith((".tar.gz", ".tgz", ".tar"))


def refuse_other_versions(names: Iterable[str]) -> None:
    """Say which file is wanted, if these are the names of CIFAR's Python or MATLAB version."""
    found = set(names)
    for classes, pattern in _OTHER_VERSIONS.items():
        if any(map(pattern.fullmatch, found)) or (classes == 100 and found >= _CIFAR_100_PICKLES):
            raise DataError(
                f"this is the Python or MATLAB version of CIFAR-{classes}, and only the binary one "
                f"is read, since loading a pickle can run code; get cifar-{classes}-binary.tar.gz "
                "from https://www.cs.toronto.edu/~kriz/cifar.html"
                + (", or give the name cifar-10 to download it" if classes == 10 else "")
            )


def read_batches(files: Sequence[Path], only_test: bool) -> Dataset:
    lists = [path for name in _CLASS_LISTS if (path := files[0].with_name(name)).is_file()]
    contents = {
        path.name: np.memmap(path, np.uint8, "r") if path.stat().st_size else np.empty(0, np.uint8)
        for path in [*files, *lists]
    }
    return _decode(contents, only_test)


def read_archive(path: Path, only_test: bool) -> Dataset:
    contents: dict[str, Array] = {}
    with tarfile.open(path) as archive:
        for member in archive:
            inner = PurePosixPath(member.name)
            refuse_other_versions(inner.parts)  # the first member tells
            is_needed = is_batch(inner) or inner.name in _CLASS_LISTS
            if is_needed and member.isfile() and (file := archive.extractfile(member)):
                contents[inner.name] = np.frombuffer(file.read(), np.uint8)
        while archive.fileobj and archive.fileobj.read(tarfile.RECORDSIZE):
            pass  # gzip verifies its checksum at the very end
    if contents.keys() <= set(_CLASS_LISTS):
        raise DataError(
            "the only archives that are read are CIFAR's binary versions; "
            "unpack this one and give the folder"
        )
    return _decode(contents, only_test)


def _decode(contents: dict[str, Array], only_test: bool) -> Dataset:
    listed = next((contents[name] for name in _CLASS_LISTS if name in contents), None)
    batches = sorted(contents.keys() - set(_CLASS_LISTS), key=natural_key)
    parts = {
        part: _samples([_records(name, contents[name]) for name in names])
        for part, names in wanted(by_part(batches, division_of), only_test).items()
    }
    classes = None if listed is None else tuple(listed.tobytes().decode("utf-8-sig").split())
    return Dataset(parts.get("train"), parts.get("test"), classes or None)


def _records(name: str, data: Array) -> Array:
    """Rows of a label and its pixels. CIFAR-100's coarse label, which comes first, is dropped."""
    width, classes = (_PIXELS + 1, 10) if _CIFAR_10.fullmatch(name) else (_PIXELS + 2, 100)
    if data.size == 0 or data.size % width:
        raise DataError(
            f"{name} has {data.size:,} bytes, but a CIFAR-{classes} batch is one or more records "
            f"of {width:,}; it is damaged or cut short, so download it again"
        )
    return data.reshape(-1, width)[:, -_PIXELS - 1 :]


def _samples(records: Sequence[Array]) -> Samples:
    pixels = contiguous(join([batch[:, 1:] for batch in records]), np.uint8)
    return Samples(pixels.reshape(-1, 3, 32, 32), np.concatenate([r[:, 0] for r in records]))
