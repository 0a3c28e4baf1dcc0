"""How well predictions match their labels."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.network import Architecture, Layer, Loss


@dataclass(frozen=True)
class Score:
    """How well predictions match their labels or targets."""

    samples: int = 0
    squared_error: float = 0.0
    """Twice the samples' total loss. Model files hold it under this name."""
    correct: int | None = 0
    """None unless the labels are class numbers, one-hot, or 0 and 1 for a single sigmoid.

    Of several outputs, all that have such labels must be right.
    """

    @classmethod
    def of(cls, network: Architecture, outputs: NDArray[Any], y: NDArray[Any]) -> Score:
        """`outputs` are an engine's predictions, and `y` is as `as_targets` gives it."""
        total, right = 0.0, list[NDArray[np.bool_]]()
        for layer in network.outputs:
            at = network.columns[layer.name]
            own, wanted = outputs[:, at], y if y.ndim == 1 else y[:, at]
            if (labels := class_labels(layer, wanted)) is not None:
                right.append(
                    classes_of(own if layer.size > 1 else layer.loss.answers(own)) == labels
                )
                wanted = labels if layer.size > 1 else wanted
            total += layer.loss.total(own, wanted)
        is_fair = right and network.inputs  # or the labels were clamped to make these outputs
        return cls(len(y), 2 * total, int(np.all(right, axis=0).sum()) if is_fair else None)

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


def by_output(
    network: Architecture, rows: NDArray[Any], change: Callable[[Loss, NDArray[Any]], NDArray[Any]]
) -> NDArray[Any]:
    """Rows of all outputs end to end, with each output's columns changed by its own loss."""
    parts = [change(each.loss, rows[:, network.columns[each.name]]) for each in network.outputs]
    return np.hstack(parts) if len(parts) > 1 else parts[0]


def answers(network: Architecture, outputs: NDArray[Any]) -> NDArray[np.float64]:
    """What users get for an engine's predictions: probabilities, where those are logits."""
    return by_output(network, outputs, lambda loss, part: loss.answers(part))


def class_labels(output: Layer, y: NDArray[Any]) -> NDArray[Any] | None:
    """The classes that these targets stand for, if they do."""
    if y.ndim == 1:
        return y
    is_binary = output.classes > 1 and ((y == 0) | (y == 1)).all()
    return classes_of(y) if is_binary and (output.size == 1 or (y.sum(axis=1) == 1).all()) else None


def classes_of(answers: NDArray[Any]) -> NDArray[np.int64]:
    """The class of each row of answers or targets. One column is the probability of class 1."""
    classes = answers.argmax(axis=1) if answers.shape[1] > 1 else answers[:, 0] > 0.5
    return np.asarray(classes, np.int64)


def output_energy(network: Architecture, outputs: NDArray[Any], targets: NDArray[Any]) -> float:
    """The weighted sum of each output's `Loss.energy`."""
    parts = ((layer, network.columns[layer.name]) for layer in network.outputs)
    return sum(o.loss_weight * o.loss.energy(outputs[:, at], targets[:, at]) for o, at in parts)


def by_sequence(outputs: NDArray[Any], firsts: NDArray[Any], *, are_classes: bool) -> NDArray[Any]:
    """One prediction for each sequence, from its frames', of which the first are at `firsts`.

    Every frame is evidence of a class, so those are averaged. A real value is the last frame's.
    """
    lengths = np.diff(firsts, append=len(outputs))
    if are_classes:
        return np.asarray(np.add.reduceat(outputs, firsts) / lengths[:, None])
    return np.asarray(outputs[firsts + lengths - 1])
