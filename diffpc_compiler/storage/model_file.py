"""A model or a checkpoint on disk: one safetensors file, as docs/model-files.md describes it."""

import json
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from diffpc_compiler.errors import DataError
from diffpc_compiler.formats import Formats, Sizes
from diffpc_compiler.learning.history import Epoch
from diffpc_compiler.network import Relaxation
from diffpc_compiler.support.files import write_atomically
from diffpc_compiler.support.memory import shortage
from diffpc_compiler.support.schema import decode

VERSION = 2
"""It goes up only when an older reader would misread a file. A new field does not raise it."""
KEY = "diffpc"
OURS = "diffpc/"
"""What the name of a tensor starts with if it is not a weight or a bias."""


@dataclass(frozen=True)
class Progress:
    """Where an unfinished run stands. Its arrays are among the tensors."""

    batches: int
    """The number learnt since the run began."""
    steps: int
    """The number that the optimiser has taken, earlier runs included."""
    epoch: Epoch
    """The tallies of the epoch under way."""
    seconds: list[float]
    """The time of each epoch of the history, and then of that one."""
    headroom: dict[str, dict[str, int]]
    """By layer, the integer bits that its state, error or feedback has turned out to need."""
    relaxation: Relaxation | None = None
    """The choices in force, which the float target has no formats to hold."""


@dataclass(frozen=True)
class Header:
    network: str
    formats: Formats | None
    """None for a model of the float target."""
    passes: list[str]
    seed: int
    classes: list[str] | None
    history: list[Epoch]
    recipe: dict[str, str] | None = None
    """What the run that wrote the file was given, so that only the same run resumes it."""
    progress: Progress | None = None
    """Only a checkpoint has it."""
    columns: list[str] | None = None
    sizes: dict[str, Sizes] = field(default_factory=dict)
    """What the float target last measured. Other targets keep that in their formats."""
    has_numerals: bool = False
    target_columns: list[str] | None = None
    """With `classes` and `columns`, these make up its `Vocabulary`."""
    scaling: dict[str, float] = field(default_factory=dict)
    """Those of `Preparation.arrays` that are single numbers."""


@dataclass(frozen=True)
class Saved:
    """Everything that a model file holds."""

    header: Header
    tensors: Mapping[str, NDArray[Any]]


def write(path: str | Path, saved: Saved) -> None:
    check_replaceable(path)
    write_atomically(path, encode(saved))


def encode(saved: Saved) -> bytes:
    """The same model always gives the same bytes."""
    header, progress = saved.header, saved.header.progress
    fields = {"format_version": VERSION, **vars(header)} | {
        "history": [epoch.to_json() for epoch in header.history],
        "progress": progress and vars(progress) | {"epoch": progress.epoch.to_json()},
    }
    tensors = {name: np.ascontiguousarray(t) for name, t in saved.tensors.items()}
    fields["checksum"] = _checksum(fields, tensors)
    # One entry, because safetensors writes several in a random order.
    return bytes(save(tensors, {KEY: _canonical(fields)}))


def check_replaceable(path: str | Path) -> None:
    """Refuse a path that holds anything but an earlier model."""
    try:
        if Path(path).exists() and not Path(path).is_file():
            raise DataError(f"{path} is a folder or a device; name a file, as model.safetensors")
        if Path(path).exists() and Path(path).stat().st_size and not is_model(path):
            raise DataError(f"{path} exists and is not a model; remove it, or choose another name")
    except OSError as error:
        raise DataError(f"cannot write {path}: {error.strerror}") from None


def is_model(path: str | Path) -> bool:
    try:
        return KEY in _open(path, tensors=False)[0]
    except DataError:
        return False


def read(path: str | Path) -> Saved:
    if Path(path).suffix == ".dpc":
        raise DataError(f"{path} is a network, not a model. Make one with `diffpc train … -o FILE`")
    metadata, tensors = _open(path)
    if KEY not in metadata:
        raise DataError(
            f"{path} holds tensors but no network; give it as the weights of a .dpc file"
        )
    try:
        fields = json.loads(metadata[KEY])
        version = fields.get("format_version") if isinstance(fields, dict) else None
        if type(version) is not int or version < 1:
            raise ValueError("it has no format version")
        if version <= VERSION:
            return _decode(fields, tensors)
    except (ValueError, OverflowError, RecursionError) as error:
        raise damaged(path, error) from None
    raise DataError(f"{path} has format version {version}; upgrade diffpc-compiler to open it")


def damaged(path: str | Path, cause: object) -> DataError:
    return DataError(f"{path} is damaged: {cause}. Use another copy, or train the model again")


def crc(arrays: Iterable[NDArray[Any]], value: int = 0) -> int:
    """The CRC-32 of the arrays' bytes, in C order."""
    for array in arrays:
        value = zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data, value)
    return value


def _decode(fields: dict[str, Any], tensors: Mapping[str, NDArray[Any]]) -> Saved:
    if fields.pop("checksum", None) not in (None, _checksum(fields, tensors)):
        raise ValueError("its contents do not match their checksum")
    header = decode(Header, _from_version_1(fields) if fields["format_version"] == 1 else fields)
    if header.seed < 0:
        raise ValueError("its seed is negative")
    for number, epoch in enumerate(header.history, 1):
        if epoch.number != number or not epoch.is_possible:
            raise ValueError(f"the counts of epoch {number} are impossible")
    return Saved(header, tensors)


def _from_version_1(fields: dict[str, Any]) -> dict[str, Any]:
    """Its errors have their states' formats, and its layers share the activity's thresholds."""
    with suppress(KeyError, TypeError, AttributeError):  # decoding names whatever is amiss
        for layer in fields["formats"]["layers"].values():
            layer |= {"error": layer["state"], "activity_scale": 0}
    return fields


def _canonical(fields: Mapping[str, Any]) -> str:
    return json.dumps(fields, sort_keys=True, separators=(",", ":"), default=vars)


def _checksum(fields: Mapping[str, Any], tensors: Mapping[str, NDArray[Any]]) -> int:
    return crc((tensors[name] for name in sorted(tensors)), zlib.crc32(_canonical(fields).encode()))


def _open(path: str | Path, *, tensors: bool = True) -> tuple[dict[str, str], dict[str, Any]]:
    try:
        if not Path(path).is_file():
            raise DataError(f"{path}: no such file")
        Path(path).open("rb").close()  # safetensors calls every failure to open a missing file
        if tensors and (short := shortage(Path(path).stat().st_size, "be read")):
            raise DataError(f"{path} {short}")
        with safe_open(path, "np") as file:
            names = file.keys() if tensors else []
            return file.metadata() or {}, {name: file.get_tensor(name) for name in names}
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror or error}") from None
    except (SafetensorError, TypeError, AttributeError) as error:
        raise DataError(
            f"{path} is cut short, damaged, or not a safetensors file: {error}"
        ) from None
