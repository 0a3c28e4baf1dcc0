"""Sequences: which rows are frames of one recording, and in what order."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from diffpc_compiler.data.named import count_of
from diffpc_compiler.data.samples import Array
from diffpc_compiler.errors import DataError


@dataclass(frozen=True, eq=False)
class Sequences:
    """Ids that run from 0 with no gap number the sequences. Other ids go by first appearance."""

    numbers: Array
    """The sequence of each row."""

    @classmethod
    def of(cls, ids: Any, count: int) -> "Sequences":
        """Rows that share an id are frames, in order. They need not be neighbours."""
        ids = np.asarray(ids.detach().cpu() if hasattr(ids, "detach") else ids)
        if ids.size != count or ids.shape[:1] != (count,):
            raise DataError(
                f"there are {count} frames but the sequence ids have shape {list(ids.shape)}; "
                "give one for each frame"
            )
        if (is_missing := ids != ids).any():
            raise DataError(f"frame {is_missing.argmax()} has no sequence id; give it one")
        ids = ids.ravel().astype(str) if ids.dtype == object else ids.ravel()
        distinct, firsts, numbers = np.unique(ids, return_index=True, return_inverse=True)
        if ids.dtype.kind in "iuf" and (distinct == np.arange(len(distinct))).all():
            return cls(numbers)
        return cls(firsts.argsort().argsort()[numbers])

    @property
    def rows(self) -> Array:
        """Sequence after sequence."""
        return np.argsort(self.numbers, kind="stable")

    @property
    def lengths(self) -> Array:
        return np.bincount(self.numbers)

    def are_labelled_whole(self, y: Any) -> bool:
        """Whether there is a label for each sequence, and not one for each frame."""
        parts = y.values() if isinstance(y, Mapping) else [y]
        return all(count_of(part, "labels") != len(self.numbers) for part in parts)

    def by_frame(self, y: Any) -> Any:
        """The labels, with any that is a whole sequence's repeated for each of its frames."""
        if isinstance(y, Mapping):
            return {name: self.by_frame(own) for name, own in y.items()}
        if y is None or not self.are_labelled_whole(y):
            return y
        if len(y) != len(self.lengths):
            raise DataError(
                f"there are {len(self.numbers)} frames in {len(self.lengths)} sequences, but "
                f"{len(y)} labels; give one for each frame, or one for each sequence"
            )
        rows = y.iloc if hasattr(y, "iloc") else y if hasattr(y, "shape") else np.asarray(y)
        return rows[self.numbers]
