"""Choosing the reader for a path or a name."""

import difflib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

import numpy as np

from diffpc_compiler.data.arrays import Entry, assemble
from diffpc_compiler.data.cifar import (
    is_archive,
    is_batch,
    read_archive,
    read_batches,
    refuse_other_versions,
)
from diffpc_compiler.data.downloads import DOWNLOADS, fetch
from diffpc_compiler.data.idx import idx_entries, is_idx
from diffpc_compiler.data.image_shapes import Shape
from diffpc_compiler.data.images import (
    class_in_name,
    is_image,
    list_images,
    read_images,
    stack_images,
)
from diffpc_compiler.data.names import division_of, is_division, listing
from diffpc_compiler.data.npy import is_npy, is_npz, npy_entries, npz_entries, sequence_entries
from diffpc_compiler.data.reading import reading
from diffpc_compiler.data.samples import Dataset, Samples
from diffpc_compiler.data.splitting import draw_split, select
from diffpc_compiler.data.table import is_table, read_tables
from diffpc_compiler.data.table_layout import Expected
from diffpc_compiler.errors import DataError

_ARRAY_FORMATS: dict[Callable[[Path], bool], Callable[[Sequence[Path]], list[Entry]]] = {
    is_idx: idx_entries,
    is_npz: npz_entries,
    is_npy: npy_entries,
}
_FULL_INK = np.float32(16)
_READABLE = (
    "IDX, .npz, .npy, CSV, TSV, CIFAR's binary batches (not the pickled ones), "
    "or PNG and JPEG images in a folder for each class"
)


def load(
    source: str | Path,
    *,
    label: str | None = None,
    only_test: bool = False,
    for_stream: bool = False,
    shape: Sequence[int] | None = None,
    columns: Sequence[str] | None = None,
) -> Dataset:
    """Read a file, a folder or a named data set. A path that exists wins over a name.

    `label` picks the label column of a table, and is refused for other data. With `only_test`,
    the training part is not read if there is a test part. With `for_stream`, sequence numbers are
    read too, and a folder's images are left on disk. `shape` is that of a network's input, which
    image files are brought to. A table that holds just that many inputs, or just a model's
    `columns`, needs no label column.
    """
    expected = Expected(label, math.prod(shape) if shape else None, tuple(columns or ()))
    name = str(source)
    reader = _Reader(expected, only_test, for_stream, tuple(shape) if shape else None)
    if not name:
        raise DataError("the data's path is empty; give a file, a folder or a name like 'digits'")
    with reading(name):
        path = Path(source).expanduser() if name.startswith("~/") else Path(source)
        if not path.exists():
            if name != "digits" and name not in DOWNLOADS:
                raise DataError(_not_found(path))
            reader.refuse_label()
            if name == "digits":
                return _read_digits(only_test)
            path = fetch(name)
        return reader.folder(path) if path.is_dir() else reader.file(path)


@dataclass(frozen=True)
class _Reader:
    table: Expected
    only_test: bool
    for_stream: bool
    shape: Shape | None

    def refuse_label(self) -> None:
        if (label := self.table.label) is not None:
            raise DataError(
                f"--label {label} picks a column of a CSV or TSV table, and this is no table; "
                "leave it out. Labels come from the array called y or labels, or from each "
                "image's folder"
            )

    def file(self, path: Path) -> Dataset:
        if dataset := self._arrays([path]):
            return dataset
        if is_table(path):
            return read_tables([path], self.table, self.only_test)
        self.refuse_label()
        if is_archive(path):
            return read_archive(path, self.only_test)
        if is_image(path):
            return Dataset(Samples(stack_images([path], self.shape)), None)
        refuse_other_versions([path.name])
        raise DataError(f"this kind of file is not read; save the data as {_READABLE}")

    def folder(self, folder: Path) -> Dataset:
        files, subfolders = listing(folder)
        if dataset := self._arrays(files):
            return dataset
        if len(subfolders) == 1 and self._is_wrapper(subfolders[0], files):
            return self.folder(subfolders[0])
        if dataset := read_images(folder, self.only_test, self.for_stream, self.shape):
            self.refuse_label()
            return dataset
        tables = list(filter(is_table, files))
        # A .txt file whose name gives no part is more likely a README.
        tables = [path for path in tables if division_of(path.name)] or [
            path for path in tables if path.suffix.lower() != ".txt"
        ]
        if tables:
            return read_tables(tables, self.table, self.only_test)
        refuse_other_versions(path.name for path in [*files, *subfolders])
        raise DataError(f"the folder holds no data; it needs {_READABLE}")

    def _arrays(self, files: Sequence[Path]) -> Dataset | None:
        for is_format, entries in _ARRAY_FORMATS.items():
            if found := list(filter(is_format, files)):
                self.refuse_label()
                named = entries(found) + sequence_entries(files)
                return assemble(named, self.only_test, self.for_stream)
        if batches := list(filter(is_batch, files)):
            self.refuse_label()
            return read_batches(batches, self.only_test)
        return None

    def _is_wrapper(self, subfolder: Path, siblings: Sequence[Path]) -> bool:
        """Whether a lone subfolder holds the whole data set, as unpacking an archive leaves it."""
        if is_division(subfolder.name) or any(map(is_image, siblings)):
            return False
        images = list(filter(is_image, listing(subfolder)[0]))
        if self.for_stream and (images or list_images(subfolder)):
            return len(set(map(class_in_name, images))) != 1
        return not (images or any(path.suffix.lower() in (".csv", ".tsv") for path in siblings))


def _read_digits(only_test: bool) -> Dataset:
    """The built-in `digits`. See digits.NOTICE for their credit and licence."""
    source = resources.files("diffpc_compiler.data") / "digits.npz"
    with source.open("rb") as file, np.load(file) as arrays:
        samples = Samples(arrays["x"] / _FULL_INK, arrays["y"].astype(np.int64))
    train, test = (select(samples, rows) for rows in draw_split(samples, 0.2, np.random.PCG64(0)))
    return Dataset(None if only_test else train, test)


def _not_found(path: Path) -> str:
    names = ["digits", *DOWNLOADS]
    neighbours = [p.name for p in path.parent.iterdir()] if path.parent.is_dir() else []
    if close := difflib.get_close_matches(path.name.lower(), names + neighbours, n=1):
        guess = close[0] if close[0] in names else path.with_name(close[0])
        return f"no such file, folder or data set; did you mean '{guess}'?"
    return f"no such file, folder or data set; give a path or one of {', '.join(names)}"
