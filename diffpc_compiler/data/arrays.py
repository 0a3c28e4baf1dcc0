"""Assembling a data set from named arrays, whichever files they are in."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from diffpc_compiler.data.labels import numbered
from diffpc_compiler.data.names import Division, Role, by_part, division_of, other_words
from diffpc_compiler.data.reading import reading, wanted
from diffpc_compiler.data.samples import Array, Dataset, Part, Samples
from diffpc_compiler.data.sequences import Sequences
from diffpc_compiler.data.storage import join
from diffpc_compiler.errors import DataError


@dataclass(frozen=True)
class Entry:
    """An array that has been found and not yet read."""

    place: str
    role: Role
    division: Division | None
    shard: tuple[str, ...]
    """Pairs inputs with their labels. Shards of a part differ only in the numbers here."""
    read: Callable[[], Array]

    @classmethod
    def of_file(cls, path: Path, stem: str, role: Role, read: Callable[[Path], Array]) -> "Entry":
        return cls(str(path), role, division_of(stem), other_words(stem), lambda: read(path))

    def array(self) -> Array:
        with reading(self.place):
            return self.read()


def assemble(entries: Sequence[Entry], only_test: bool, for_stream: bool) -> Dataset:
    """Pair inputs with labels, and join the shards of each part in the order given."""
    names = next((entry.array() for entry in entries if entry.role == "classes"), None)
    parts = by_part((e for e in entries if e.role in ("x", "y")), lambda entry: entry.division)
    if not parts:
        raise DataError("there are class names but no samples; add arrays called x and y")
    sequences: dict[Part, list[Array]] = {}
    with suppress(*() if for_stream else (DataError,)):  # most networks can do without them
        found = by_part((e for e in entries if e.role == "sequence"), lambda entry: entry.division)
        sequences = {part: [entry.array() for entry in group] for part, group in found.items()}
    chosen = wanted(parts, only_test).items()
    samples = {part: _read_part(group, sequences.get(part, ())) for part, group in chosen}
    classes = None if names is None else tuple(names.ravel().astype(str).tolist())
    return replace(numbered(samples, classes), sequences=sequences)


def _read_part(entries: Sequence[Entry], sequences: Sequence[Array]) -> Samples:
    inputs, labels = _by_shard(entries, "x"), _by_shard(entries, "y")
    for entry in entries:
        if labels and not (entry.shard in inputs and entry.shard in labels):
            missing = "labels" if entry.role == "x" else "inputs"
            raise DataError(f"{entry.place} has no {missing} to go with it; add or rename them")

    shards: list[Samples] = []
    for number, (shard, entry) in enumerate(inputs.items()):
        with reading(entry.place):
            x, y = entry.array(), labels[shard].array() if labels else None
            if len(sequences) == len(inputs) and x.ndim and sequences[number].size == len(x):
                y = Sequences.of(sequences[number], len(x)).by_frame(y)
            shards.append(Samples(x, y))
            if _kind(shards[-1]) != _kind(shards[0]):
                raise DataError(
                    f"this shard holds {_kind(shards[-1])}, but the first holds "
                    f"{_kind(shards[0])}; save them all alike"
                )
    ys = [samples.y for samples in shards if samples.y is not None]
    return Samples(join([samples.x for samples in shards]), join(ys) if ys else None)


def _by_shard(entries: Sequence[Entry], role: Role) -> dict[tuple[str, ...], Entry]:
    found: dict[tuple[str, ...], Entry] = {}
    for entry in (entry for entry in entries if entry.role == role):
        rival = found.get(entry.shard) or next(iter(found.values()), entry)
        if entry.shard in found or _series(entry) != _series(rival):
            raise DataError(
                f"both {rival.place} and {entry.place} could be the "
                f"{'inputs' if role == 'x' else 'labels'}; keep one, or move the other away"
            )
        found[entry.shard] = entry
    return found


def _series(entry: Entry) -> list[str]:
    return [word for word in entry.shard if not word.isdigit()]


def _kind(samples: Samples) -> str:
    return " and ".join(
        f"{'text' if array.dtype.kind in 'SU' else array.dtype.name} {list(array.shape[1:])}"
        for array in (samples.x, samples.y)
        if array is not None
    )
