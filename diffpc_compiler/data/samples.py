"""What every reader returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from numpy.typing import NDArray

from diffpc_compiler.errors import DataError

Array = NDArray[Any]
Part = Literal["train", "test"]


@dataclass(frozen=True, eq=False)
class Samples:
    """Inputs `x` and, if there are any, their labels or targets `y`. Axis 0 counts samples."""

    x: Array
    y: Array | None = None
    sequence: Array | None = None
    """Rows that share an id here are frames, in order."""

    def __post_init__(self) -> None:
        if self.x.ndim == 0 or len(self.x) == 0:
            raise DataError(f"there are no samples: x has shape {list(self.x.shape)}")
        if self.y is not None and self.y.shape[:1] != self.x.shape[:1]:
            raise DataError(
                f"there are {len(self.x)} samples but the labels have shape "
                f"{list(self.y.shape)}; give one label for each sample"
            )

    def __len__(self) -> int:
        return len(self.x)


@dataclass(frozen=True, eq=False)
class Dataset:
    """A source that is not divided has only `train`. `classes[k]` is the name of label k."""

    train: Samples | None
    test: Samples | None
    classes: tuple[str, ...] | None = None
    columns: tuple[str, ...] | None = None
    """The names of a table's input columns, in lower case, if it has a header."""
    files: Mapping[Part, Sequence[Path]] | None = None
    """The file of each sample, if they are images."""
    sequences: Mapping[Part, Sequence[Array]] = field(default_factory=dict)
    """Each sample's sequence number, in an array for each shard. `load_for` applies them."""

    def map(self, change: Callable[[Part, Samples], Samples]) -> "Dataset":
        """With each of its parts changed."""
        train, test = self.train, self.test
        return replace(
            self, train=train and change("train", train), test=test and change("test", test)
        )
