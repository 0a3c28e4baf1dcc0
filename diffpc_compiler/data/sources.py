"""Choosing the reader for a path or a name."""

import difflib
from collections.abc import Callable, Sequence
from pathlib import Path

from diffpc_compiler.data.arrays import Entry, assemble
from diffpc_compiler.data.cifar import is_archive, is_batch, read_archive, read_batches
from diffpc_compiler.data.digits import read_digits
from diffpc_compiler.data.downloads import DOWNLOADS, fetch
from diffpc_compiler.data.idx import idx_entries, is_idx
from diffpc_compiler.data.images import is_image, read_image, read_images
from diffpc_compiler.data.names import division_of, is_division, listing
from diffpc_compiler.data.npy import is_npy, is_npz, npy_entries, npz_entries
from diffpc_compiler.data.reading import reading
from diffpc_compiler.data.samples import Dataset, Samples
from diffpc_compiler.data.table import is_table, read_tables
from diffpc_compiler.errors import DataError

_ARRAY_FORMATS: dict[Callable[[Path], bool], Callable[[Sequence[Path]], list[Entry]]] = {
    is_idx: idx_entries,
    is_npz: npz_entries,
    is_npy: npy_entries,
}
_READABLE = (
    "IDX, .npz, .npy, CSV, TSV, CIFAR's binary batches (not the pickled ones), "
    "or PNG and JPEG images in a folder for each class"
)


def load(source: str | Path, *, label: str | None = None, only_test: bool = False) -> Dataset:
    """Read a file, a folder or a named data set. A path that exists wins over a name.

    `label` picks the label column of a table, and is refused for other data. With `only_test`,
    the training part is not read if there is a test part.
    """
    name = str(source)
    if not name:
        raise DataError("the data's path is empty; give a file, a folder or a name like 'digits'")
    with reading(name):
        path = Path(source).expanduser() if name.startswith("~/") else Path(source)
        if not path.exists():
            if name != "digits" and name not in DOWNLOADS:
                raise DataError(_not_found(path))
            refuse_label(label)
            if name == "digits":
                return read_digits(only_test)
            path = fetch(name)
        return (_read_folder if path.is_dir() else _read_file)(path, label, only_test)


def refuse_label(label: str | None) -> None:
    """For data that is no table."""
    if label is not None:
        raise DataError(
            f"--label {label} picks a column of a CSV or TSV table, and this is no table; leave it "
            "out. Labels come from the array called y or labels, or from each image's folder"
        )


def _read_file(path: Path, label: str | None, only_test: bool) -> Dataset:
    for is_format, entries in _ARRAY_FORMATS.items():
        if is_format(path):
            refuse_label(label)
            return assemble(entries([path]), only_test)
    if is_table(path):
        return read_tables([path], label, only_test)
    refuse_label(label)
    if is_batch(path):
        return read_batches([path], only_test)
    if is_archive(path):
        return read_archive(path, only_test)
    if is_image(path):
        return Dataset(Samples(read_image(path)[None]), None)
    raise DataError(f"this kind of file is not read; save the data as {_READABLE}")


def _read_folder(folder: Path, label: str | None, only_test: bool) -> Dataset:
    files, subfolders = listing(folder)
    for is_format, entries in _ARRAY_FORMATS.items():
        if found := list(filter(is_format, files)):
            refuse_label(label)
            return assemble(entries(found), only_test)
    if batches := list(filter(is_batch, files)):
        refuse_label(label)
        return read_batches(batches, only_test)
    if len(subfolders) == 1 and _is_wrapper(subfolders[0], files):
        return _read_folder(subfolders[0], label, only_test)
    if dataset := read_images(folder, only_test):
        refuse_label(label)
        return dataset
    tables = list(filter(is_table, files))
    # A .txt file whose name gives no part is more likely a README.
    tables = [path for path in tables if division_of(path.name)] or [
        path for path in tables if path.suffix.lower() != ".txt"
    ]
    if tables:
        return read_tables(tables, label, only_test)
    raise DataError(f"the folder holds no data; it needs {_READABLE}")


def _is_wrapper(subfolder: Path, siblings: Sequence[Path]) -> bool:
    """Whether a lone subfolder holds the whole data set, as unpacking an archive leaves it."""
    is_class = any(map(is_image, listing(subfolder)[0]))
    has_rival = any(is_image(p) or p.suffix.lower() in (".csv", ".tsv") for p in siblings)
    return not (is_class or has_rival or is_division(subfolder.name))


def _not_found(path: Path) -> str:
    names = ["digits", *DOWNLOADS]
    neighbours = [p.name for p in path.parent.iterdir()] if path.parent.is_dir() else []
    if close := difflib.get_close_matches(path.name.lower(), names + neighbours, n=1):
        guess = close[0] if close[0] in names else path.with_name(close[0])
        return f"no such file, folder or data set; did you mean '{guess}'?"
    return f"no such file, folder or data set; give a path or one of {', '.join(names)}"
