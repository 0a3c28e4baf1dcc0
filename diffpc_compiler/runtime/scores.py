"""How well predictions match their labels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.network import Architecture


@dataclass(frozen=True)
class Score:
    """How well predictions match their labels or targets."""

    samples: int = 0
    squared_error: float = 0.0
    """Twice the samples' total loss. Model files hold it under this name."""
    correct: int | None = 0
    """None unless the labels are class numbers or one-hot."""

    @classmethod
    def of(cls, network: Architecture, outputs: NDArray[Any], y: NDArray[Any]) -> Score:
        """`y` is as `as_targets` gives it."""
        is_one_hot = y.ndim == 2 and y.shape[1] > 1 and ((y == 0) | (y == 1)).all()
        if is_one_hot and len(network.outputs) == 1 and (y.sum(axis=1) == 1).all():
            y = y.argmax(axis=1)
        losses = [(layer.loss, network.columns[layer.name]) for layer in network.outputs]
        total = sum(
            loss.total(outputs[:, at], y if y.ndim == 1 else y[:, at]) for loss, at in losses
        )
        correct = int((outputs.argmax(axis=1) == y).sum()) if y.ndim == 1 else None
        return cls(len(y), 2 * total, correct)

    def __add__(self, other: Score) -> Score:
        counts = [self.correct, other.correct]
        correct = None if None in counts else sum(filter(None, counts))
        return Score(
            self.samples + other.samples, self.squared_error + other.squared_error, correct
        )

    def __str__(self) -> str:
        accuracy = "" if self.accuracy is None else f"accuracy {self.accuracy:.2%}, "
        return f"{accuracy}loss {self.loss:.4g}"

    @property
    def loss(self) -> float:
        """A sample's loss, on average."""
        return self.squared_error / (2 * self.samples)

    @property
    def accuracy(self) -> float | None:
        return None if self.correct is None else self.correct / self.samples


def output_errors(
    network: Architecture, outputs: NDArray[Any], targets: NDArray[Any]
) -> NDArray[Any]:
    """The errors with which relaxation starts, which are the losses' downward slopes."""
    losses = [(layer.loss, network.columns[layer.name]) for layer in network.outputs]
    states = [loss.clamp(outputs[:, at], targets[:, at]) for loss, at in losses]
    return np.asarray(np.hstack(states) - outputs)
