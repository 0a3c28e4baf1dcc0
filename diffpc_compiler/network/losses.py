"""Losses. A loss acts through the state at which it clamps an output.

That state is the prediction less the loss's slope, so the output's error is −∂loss/∂prediction.
Nudging multiplies that error by β.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from diffpc_compiler.network.activations import Builder

if TYPE_CHECKING:
    from numpy.typing import NDArray

RAREST = 1e-12
"""A probability is taken as at least this before its logarithm is."""
ROUNDING = 1e-6
"""The energy that float32's rounding may leave in a sample whose probabilities are all right."""


class ClampBuilder(Builder, Protocol):
    """What an output's clamp is written with. Probabilities have the format of its state."""

    def softmax(self, x: Any) -> Any: ...

    def sigmoid(self, x: Any) -> Any: ...


class Loss(ABC):
    """A subclass is a frozen dataclass. Arrays are `[N, size]`."""

    name: ClassVar[str]
    """The function around an output's term that chooses it, if any."""
    bounds: ClassVar[tuple[float, float]] = -math.inf, math.inf
    """The least and the greatest target."""
    is_relative: ClassVar[bool] = False
    """Whether adding one number to all of a sample's predictions leaves it unchanged."""

    @abstractmethod
    def answers(self, predictions: NDArray[Any]) -> NDArray[Any]:
        """What users get for these predictions, which compares with the targets."""

    @abstractmethod
    def predictions(self, answers: NDArray[Any]) -> NDArray[Any]:
        """The inverse of `answers`."""

    @abstractmethod
    def total(self, predictions: NDArray[Any], y: NDArray[Any]) -> float:
        """The loss, summed over the samples, against targets or against `[N]` class numbers."""

    @abstractmethod
    def terms(self, predictions: NDArray[Any], targets: NDArray[Any]) -> NDArray[Any]:
        """The loss, shared out among each sample's neurons."""

    def energy(self, predictions: NDArray[Any], targets: NDArray[Any]) -> float:
        """Twice the loss above its least. Relaxation descends Σ e_hidden² plus β times this."""
        return 2 * self.total(predictions, targets)

    @abstractmethod
    def clamp(self, predictions: NDArray[Any], targets: NDArray[Any]) -> NDArray[Any]:
        """The output's state, in floats."""

    @abstractmethod
    def ir_clamp(self, prediction: Any, target: Any, ir: ClampBuilder) -> Any:
        """The output's state, in the IR."""

    @abstractmethod
    def spreads(self, reach: NDArray[Any], step: float) -> tuple[Any, Any]:
        """How far the IR's state and error may be from `clamp`'s, if its prediction is in `reach`.

        `step` is the state's last bit, to which the target is rounded.
        """

    def extra_bits(self, size: int) -> int:
        """How many more fraction bits than usual an update needs of the output's errors."""
        return 0

    def nudged(self, predictions: NDArray[Any], targets: NDArray[Any], beta: float) -> NDArray[Any]:
        """prediction + β · (`clamp` − prediction)"""
        state = self.clamp(predictions, targets)
        return state if beta == 1 else predictions + beta * (state - predictions)

    def ir_nudged(self, prediction: Any, target: Any, beta: float, ir: ClampBuilder) -> Any:
        """`nudged`, in the IR."""
        state = self.ir_clamp(prediction, target, ir)
        if beta == 1:
            return state
        error = ir.times(state - prediction, abs(beta))
        return prediction + error if beta > 0 else prediction - error


@dataclass(frozen=True)
class SquaredError(Loss):
    """½ ‖target − prediction‖². The output is clamped to the target itself."""

    name = ""

    def answers(self, predictions: NDArray[Any]) -> NDArray[Any]:
        return predictions

    def predictions(self, answers: NDArray[Any]) -> NDArray[Any]:
        return answers

    def total(self, predictions: NDArray[Any], y: NDArray[Any]) -> float:
        if y.ndim == 2:
            return float(((predictions - y) ** 2).sum()) / 2
        return float((predictions**2).sum() + (1 - 2 * _picked(predictions, y)).sum()) / 2

    def terms(self, predictions: NDArray[Any], targets: NDArray[Any]) -> Any:
        return (predictions - targets) ** 2 / 2

    def clamp(self, predictions: NDArray[Any], targets: NDArray[Any]) -> NDArray[Any]:
        return targets

    def ir_clamp(self, prediction: Any, target: Any, ir: ClampBuilder) -> Any:
        return target

    def spreads(self, reach: NDArray[Any], step: float) -> tuple[Any, Any]:
        return step / 2, step / 2 + reach


class CrossEntropy(Loss):
    """A loss whose predictions x are logits, and whose answers are probabilities p(x).

    It is A(x) − target · x, where A′ = p. So the output's error is target − p.
    """

    bounds = 0.0, 1.0

    @abstractmethod
    def log_partition(self, predictions: NDArray[Any]) -> NDArray[Any]:
        """A, or the terms that add up to it."""

    @abstractmethod
    def spread(self, reach: NDArray[Any]) -> Any:
        """How far the IR's p may be from `answers`, beyond the state's last bit."""

    def total(self, predictions: NDArray[Any], y: NDArray[Any]) -> float:
        matched = predictions * y if y.ndim == 2 else _picked(predictions, y)
        return max(float(self.log_partition(predictions).sum() - matched.sum()), 0.0)

    def terms(self, predictions: NDArray[Any], targets: NDArray[Any]) -> Any:
        partition = self.log_partition(predictions)
        return partition * (targets if self.is_relative else 1) - predictions * targets

    def energy(self, predictions: NDArray[Any], targets: NDArray[Any]) -> float:
        entropy = self.total(self.predictions(targets), targets)
        return 2 * (self.total(predictions, targets) - entropy) + ROUNDING * len(targets)

    def clamp(self, predictions: NDArray[Any], targets: NDArray[Any]) -> Any:
        return predictions + (targets - self.answers(predictions))

    def spreads(self, reach: NDArray[Any], step: float) -> tuple[Any, Any]:
        error = self.spread(reach).clip(max=1) + step
        return reach + error, error


@dataclass(frozen=True)
class SoftmaxCrossEntropy(CrossEntropy):
    """−Σ target · log p, with p = softmax(x) over the whole output."""

    name, is_relative = "softmax", True

    def answers(self, predictions: NDArray[Any]) -> Any:
        import numpy as np

        return np.exp(predictions - self.log_partition(predictions))

    def predictions(self, answers: NDArray[Any]) -> Any:
        import numpy as np

        return np.log(answers.clip(RAREST))

    def log_partition(self, predictions: NDArray[Any]) -> Any:
        import numpy as np

        top = predictions.max(axis=1, keepdims=True)
        odds = np.exp(np.ascontiguousarray(predictions - top))  # a sum's order follows the layout
        return top + np.log(odds.sum(axis=1, keepdims=True))

    def ir_clamp(self, prediction: Any, target: Any, ir: ClampBuilder) -> Any:
        return prediction + (target - ir.softmax(prediction))

    def spread(self, reach: NDArray[Any]) -> Any:
        return reach.max(axis=1, keepdims=True) / 2 + 1.5e-4 + reach.shape[1] * 2.0**-22

    def extra_bits(self, size: int) -> int:
        """Each wrong class has about 1 / size of the error. Were those lost, logits would drift."""
        return max(0, size.bit_length() - 4)


@dataclass(frozen=True)
class BinaryCrossEntropy(CrossEntropy):
    """−target · log p − (1 − target) · log(1 − p) in each neuron, with p = sigmoid(x)."""

    name = "sigmoid"

    def answers(self, predictions: NDArray[Any]) -> Any:
        import numpy as np

        return np.exp(-self.log_partition(-predictions))

    def predictions(self, answers: NDArray[Any]) -> Any:
        import numpy as np

        return np.log(answers.clip(RAREST) / (1 - answers).clip(RAREST))

    def log_partition(self, predictions: NDArray[Any]) -> Any:
        import numpy as np

        return np.logaddexp(0, predictions)

    def ir_clamp(self, prediction: Any, target: Any, ir: ClampBuilder) -> Any:
        return prediction + (target - ir.sigmoid(prediction))

    def spread(self, reach: NDArray[Any]) -> Any:
        return reach / 4 + 4e-5


def _picked(predictions: NDArray[Any], classes: NDArray[Any]) -> Any:
    import numpy as np

    return predictions[np.arange(len(classes)), classes]
