"""Losses. A loss acts through the state at which it clamps an output.

That state is the prediction less the loss's slope, so the output's error is −∂loss/∂prediction.
Nudging multiplies that error by β.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from diffpc_compiler.network.activations import Builder

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Loss(ABC):
    """A subclass is a frozen dataclass. Arrays are `[N, size]`."""

    sensitivity: ClassVar[float]
    """A bound on how far the clamped state moves, as a multiple of a change in its prediction."""

    @abstractmethod
    def total(self, predictions: NDArray[Any], y: NDArray[Any]) -> float:
        """The loss, summed over the samples, against targets or against `[N]` class numbers."""

    @abstractmethod
    def clamp(self, predictions: NDArray[Any], targets: NDArray[Any]) -> NDArray[Any]:
        """The output's state, in floats."""

    @abstractmethod
    def ir_clamp(self, prediction: Any, target: Any, ir: Builder) -> Any:
        """The output's state, in the IR."""

    def nudged(self, predictions: NDArray[Any], targets: NDArray[Any], beta: float) -> NDArray[Any]:
        """prediction + β · (`clamp` − prediction)"""
        state = self.clamp(predictions, targets)
        return state if beta == 1 else predictions + beta * (state - predictions)

    def ir_nudged(self, prediction: Any, target: Any, beta: float, ir: Builder) -> Any:
        """`nudged`, in the IR."""
        state = self.ir_clamp(prediction, target, ir)
        if beta == 1:
            return state
        error = ir.times(state - prediction, abs(beta))
        return prediction + error if beta > 0 else prediction - error


@dataclass(frozen=True)
class SquaredError(Loss):
    """½ ‖target − prediction‖². The output is clamped to the target itself."""

    sensitivity = 0.0

    def total(self, predictions: NDArray[Any], y: NDArray[Any]) -> float:
        if y.ndim == 2:
            return float(((predictions - y) ** 2).sum()) / 2
        import numpy as np

        picked = predictions[np.arange(len(y)), y]
        return float((predictions**2).sum() + (1 - 2 * picked).sum()) / 2

    def clamp(self, predictions: NDArray[Any], targets: NDArray[Any]) -> NDArray[Any]:
        return targets

    def ir_clamp(self, prediction: Any, target: Any, ir: Builder) -> Any:
        return target
