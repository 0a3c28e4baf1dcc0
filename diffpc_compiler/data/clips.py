"""Clips: runs of frames that follow one another in time, from folders of images or from arrays."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from diffpc_compiler.data.conform import target_rows
from diffpc_compiler.data.image_shapes import Shape
from diffpc_compiler.data.images import read_image, shape_for
from diffpc_compiler.data.labels import UNLABELLED
from diffpc_compiler.data.matching import ModelNames, load_inputs_for, matched
from diffpc_compiler.data.reading import reading
from diffpc_compiler.data.recordings import framed
from diffpc_compiler.data.samples import Array, Dataset, Part, Samples
from diffpc_compiler.data.sequences import Sequences
from diffpc_compiler.data.vocabulary import Vocabulary
from diffpc_compiler.errors import DataError
from diffpc_compiler.network import Network

HELD_OUT = 9
"""Unless told otherwise, one frame in this many is held out: the last ones of each clip."""


@dataclass(frozen=True, eq=False)
class Clip:
    """Some `rows` of a source of frames, which are read only when they are shown."""

    name: str
    source: Array
    """The frames, or the paths of their images."""
    rows: Array
    y: Array
    """A class number, `UNLABELLED` or a target for each of `rows`."""
    shape: Shape | None = None
    """What images are brought to."""

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: slice | Array) -> Clip:
        return replace(self, rows=self.rows[chosen], y=self.y[chosen])

    def place(self, index: int) -> str:
        row = self.rows[index]
        return str(self.source[row]) if self.source.dtype == object else f"{self.name}, row {row}"

    def frame(self, index: int) -> Array:
        found = self.source[self.rows[index]]
        return read_image(found, self.shape) if isinstance(found, Path) else np.asarray(found)

    def label(self, index: int) -> Array | None:
        return None if self.y.ndim == 1 and self.y[index] == UNLABELLED else self.y[index]


@dataclass(frozen=True)
class Clips:
    train: list[Clip]
    test: list[Clip]
    vocabulary: Vocabulary = field(default_factory=Vocabulary)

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


def read_clips(source: str | Path, model: ModelNames, label: str | None = None) -> Clips:
    """The clips of a folder of images, or of any other data, matched to a model's own names."""
    network, names = model.network, model.vocabulary
    with reading(source):
        dataset = load_inputs_for(model, source, label=label, for_stream=True)
        dataset = matched(dataset, model, source)
        if not dataset.train:
            raise DataError("there is only test data; add a training part")
        names = replace(names, columns=dataset.columns or names.columns)
        if dataset.classes:
            names = replace(names, classes=dataset.classes)
        elif (y := dataset.train.y) is not None and y.size == len(y):
            names = names.with_classes_of(y[y != UNLABELLED], network.output, is_new=True)
            train, test = (p and _numbered(p, names) for p in (dataset.train, dataset.test))
            dataset = replace(dataset, train=train, test=test, classes=names.classes)
        parts: dict[Part, Samples | None] = {"train": dataset.train, "test": dataset.test}
        clips = [_cut(dataset, part, p, network) if p else [] for part, p in parts.items()]
    return Clips(clips[0], clips[1], names)


def _numbered(samples: Samples, names: Vocabulary) -> Samples:
    """With the places of the classes that its labels name, if they do."""
    if samples.y is None or not names.classes:
        return samples
    y, is_labelled = samples.y.copy(), samples.y != UNLABELLED
    y[is_labelled] = names.targets(y[is_labelled])
    return Samples(samples.x, y)


def _cut(dataset: Dataset, part: Part, samples: Samples, network: Network) -> list[Clip]:
    samples = framed(part, samples, dataset.sequences.get(part, ()), network)
    x, y = samples.x, _labels(samples.y, len(samples), network)
    if samples.sequence is None:  # a clip then ends where the class changes
        cuts = np.flatnonzero(np.diff(y)) + 1 if y.ndim == 1 else np.zeros(0, int)
        groups = np.split(np.arange(len(x)), cuts)
    else:
        sequences = Sequences(samples.sequence)
        groups = sorted(np.split(sequences.rows, sequences.lengths.cumsum()[:-1]), key=np.min)
    if x.dtype != object:
        return [Clip(f"the {part} part", x, rows, y[rows]) for rows in groups]
    names = dict(enumerate(dataset.classes or ()))
    paths = [path for each in (dataset.files or {}).values() for path in each]
    shape = shape_for(paths, network.input.shape)  # one for both parts
    titles = [names.get(y[rows[0]], str(x[rows[0]].parent)) for rows in groups]
    return [
        Clip(title, x[rows], np.arange(len(rows)), y[rows], shape)
        for title, rows in zip(titles, groups, strict=True)
    ]


def _labels(y: Array | None, count: int, network: Network) -> Array:
    if y is None:
        return np.full(count, UNLABELLED)
    if y.size != count or network.output.size == 1:
        return target_rows(y, network, count)
    is_missing = y.ravel() == UNLABELLED
    known = target_rows(np.where(is_missing, 0, y.ravel()), network, count)
    return np.where(is_missing, UNLABELLED, known)
