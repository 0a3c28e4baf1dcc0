"""Clips: runs of frames that follow one another in time, from folders of images or from arrays."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from diffpc_compiler.data.conform import as_targets
from diffpc_compiler.data.images import is_image, read_image
from diffpc_compiler.data.labels import UNLABELLED, class_names, composed
from diffpc_compiler.data.matching import Knowing, classes_for, load_for
from diffpc_compiler.data.names import by_part, division_of, is_division, listing, other_words
from diffpc_compiler.data.npy import is_npy, is_npz
from diffpc_compiler.data.reading import reading
from diffpc_compiler.data.samples import Array, Part, Samples
from diffpc_compiler.data.sources import refuse_label
from diffpc_compiler.errors import DataError
from diffpc_compiler.network import Network

HELD_OUT = 9
"""Unless told otherwise, one frame in this many is held out: the last ones of each clip."""
SEQUENCE_WORDS = {"seq", "sequence", "sequences"}
_NUMBERED = re.compile(r"(.+)__\d+")


@dataclass(frozen=True, eq=False)
class Clip:
    """Some `rows` of a source of frames, which are read only when they are shown."""

    name: str
    source: Sequence[Path] | Array
    rows: Array
    y: Array
    """A class number, `UNLABELLED` or a target for each of `rows`."""

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: slice | Array) -> Clip:
        return replace(self, rows=self.rows[chosen], y=self.y[chosen])

    def place(self, index: int) -> str:
        row = self.rows[index]
        is_array = isinstance(self.source, np.ndarray)
        return f"{self.name}, row {row}" if is_array else str(self.source[row])

    def frame(self, index: int) -> Array:
        found = self.source[self.rows[index]]
        return read_image(found) if isinstance(found, Path) else np.asarray(found)

    def label(self, index: int) -> Array | None:
        return None if self.y.ndim == 1 and self.y[index] == UNLABELLED else self.y[index]


@dataclass(frozen=True)
class Clips:
    train: list[Clip]
    test: list[Clip]
    classes: tuple[str, ...] | None = None
    columns: tuple[str, ...] | None = None

    def holding_out(self, count: int | None) -> Clips:
        """With the last `count` frames of each clip as the test part, unless there is one."""
        if self.test:
            if count:
                raise DataError("the data has a test part of its own; leave out --hold-out")
            return self
        train, test = [], []
        for clip in self.train:
            kept = len(clip) - (len(clip) // HELD_OUT if count is None else count)
            if kept < 1:
                raise DataError(
                    f"holding out {count} frames leaves none of {clip.name}, which has "
                    f"{len(clip)}; hold out fewer"
                )
            train.append(clip[:kept])
            test.append(clip[kept:])
        return replace(self, train=train, test=list(filter(len, test)))


def read_clips(
    source: str | Path,
    network: Network,
    classes: tuple[str, ...] | None = None,
    columns: tuple[str, ...] | None = None,
    label: str | None = None,
) -> Clips:
    """The clips of a folder of images, or of any other data, matched to a model's own names."""
    model = SimpleNamespace(network=network, classes=classes, columns=columns)
    with reading(source):
        is_folder = bool(source) and Path(source).is_dir()
        path = _unwrapped(Path(source)) if is_folder else Path(source)
        files = listing(path)[0] if is_folder else [path]
        arrays = [file for file in files if is_npz(file) or is_npy(file)]
        clips = _image_clips(path, model) if is_folder and not arrays else None
        if clips:
            refuse_label(label)
        clips = clips or _array_clips(source, arrays, model, label)
        if not clips.train:
            raise DataError("there is only test data; add a training part")
    return clips


def _unwrapped(folder: Path) -> Path:
    """Past any lone subfolder that is no class, but only what unpacking an archive leaves."""
    files, subfolders = listing(folder)
    has_data = any(is_image(file) or is_npz(file) or is_npy(file) for file in files)
    if has_data or len(subfolders) != 1 or is_division(subfolders[0].name):
        return folder
    is_class = len({_prefix(file) for file in listing(subfolders[0])[0] if is_image(file)}) == 1
    return folder if is_class else _unwrapped(subfolders[0])


def _image_clips(folder: Path, model: Knowing) -> Clips | None:
    divisions = [sub for sub in listing(folder)[1] if is_division(sub.name)]
    roots = by_part(divisions, lambda sub: division_of(sub.name)) or {"train": [folder]}
    found = {part: list(_videos(root)) for part, (root, *_) in roots.items()}
    if not any(found.values()):
        return None
    names = classes_for(model, class_names(n for videos in found.values() for n, _ in videos if n))
    numbers = {composed(name): number for number, name in enumerate(names)}

    def clip(name: str | None, paths: list[Path]) -> Clip:
        if name and composed(name) not in numbers:
            raise DataError(f"'{name}' is not one of the model's classes: {', '.join(names)}")
        y = np.full(len(paths), numbers[composed(name)] if name else UNLABELLED)
        return Clip(name or str(folder), paths, np.arange(len(paths)), y)

    train, test = ([clip(*video) for video in found.get(part, ())] for part in ("train", "test"))
    return Clips(train, test, names or None)


def _videos(folder: Path) -> Iterator[tuple[str | None, list[Path]]]:
    """The class and images of each clip: a folder, or loose images named as in `obj1__0.png`."""
    files, subfolders = listing(folder)
    filed = [(sub.name, images) for sub in subfolders for images in _folders_of_images(sub)]
    loose: dict[str | None, list[Path]] = {}
    for image in filter(is_image, files):
        loose.setdefault(_prefix(image), []).append(image)
    yield from filed or loose.items()


def _prefix(image: Path) -> str | None:
    return match[1] if (match := _NUMBERED.fullmatch(image.stem)) else None


def _folders_of_images(folder: Path) -> Iterator[list[Path]]:
    files, subfolders = listing(folder)
    if images := list(filter(is_image, files)):
        yield images
    for sub in subfolders:
        yield from _folders_of_images(sub)


def _array_clips(
    source: str | Path, files: Sequence[Path], model: Knowing, label: str | None
) -> Clips:
    dataset = load_for(model, source, label=label)
    numbers = by_part(_sequence_numbers(files), lambda found: division_of(found[0]))
    parts: dict[Part, Samples | None] = {"train": dataset.train, "test": dataset.test}
    train, test = (
        _cut(part, samples, [array for _, array in numbers.get(part, ())], model.network)
        if samples
        else []
        for part, samples in parts.items()
    )
    return Clips(train, test, dataset.classes, dataset.columns)


def _sequence_numbers(files: Sequence[Path]) -> Iterator[tuple[str, Array]]:
    """Each array of sequence numbers, with a name that tells its part."""
    for file in files:
        with reading(file):
            if is_npz(file):
                with np.load(file, allow_pickle=False) as archive:
                    for name in filter(_is_sequence, archive.files):
                        yield name if division_of(name) else file.stem, archive[name]
            elif _is_sequence(file.stem):
                yield file.stem, np.load(file, mmap_mode="r", allow_pickle=False)


def _is_sequence(name: str) -> bool:
    return not SEQUENCE_WORDS.isdisjoint(other_words(name))


def _cut(part: Part, samples: Samples, shards: Sequence[Array], network: Network) -> list[Clip]:
    x, y, size = samples.x, samples.y, network.input.size
    if x.ndim > 2 and x[0].size != size and x[0, 0].size == size:  # [clips, time, …]
        count, length = x.shape[:2]
        x, shards = x.reshape(count * length, *x.shape[2:]), [np.arange(count).repeat(length)]
        if y is not None:
            is_by_frame = y.shape[1:2] == (length,) and y[0].size != network.output.size
            y = y.reshape(len(x), *y.shape[2:]) if is_by_frame else y.repeat(length, axis=0)
    y = _labels(y, len(x), network)
    if not shards:  # a clip then ends where the class changes
        cuts = np.flatnonzero(np.diff(y)) + 1 if y.ndim == 1 else np.zeros(0, int)
        groups = [np.arange(*ends) for ends in pairwise([0, *cuts, len(x)])]
    elif (found := sum(shard.size for shard in shards)) != len(x):
        raise DataError(
            f"the {part} part has {len(x)} frames but {found} sequence numbers; "
            "give one for each frame"
        )
    else:
        starts = np.cumsum([0, *(shard.size for shard in shards)])
        groups = [at + rows for at, s in zip(starts, shards, strict=False) for rows in _groups(s)]
    return [Clip(f"the {part} part", x, rows, y[rows]) for rows in groups]


def _groups(numbers: Array) -> list[Array]:
    """The rows of each distinct number, in order of first appearance."""
    _, group, sizes = np.unique(numbers.ravel(), return_inverse=True, return_counts=True)
    groups = np.split(np.argsort(group, kind="stable"), sizes.cumsum()[:-1])
    return sorted(groups, key=lambda rows: rows[0])


def _labels(y: Array | None, count: int, network: Network) -> Array:
    if y is None:
        return np.full(count, UNLABELLED)
    if y.size != count or network.output.size == 1:
        return as_targets(y, network, count)
    is_missing = y.ravel() == UNLABELLED
    known = as_targets(np.where(is_missing, 0, y.ravel()), network, count)
    return np.where(is_missing, UNLABELLED, known)
