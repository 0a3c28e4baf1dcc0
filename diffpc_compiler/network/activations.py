"""Activations. Each describes itself here, in floats and in the IR, and no target knows of any."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Builder(Protocol):
    """What an IR form is written with, beside Python's operators. The passes supply it."""

    def constant(self, name: str) -> Any:
        """One of `Activation.constants`, in the format of the layer's state."""

    def where(self, condition: Any, then: Any, otherwise: Any) -> Any: ...


class Activation(ABC):
    """φ. A subclass is a frozen dataclass, whose fields are its options in the language."""

    name: ClassVar[str]
    passed: ClassVar[float]
    """The share of a centred signal's variance that it lets through, in either direction."""

    @property
    def bounds(self) -> tuple[float, float]:
        """The least and the greatest φ(x). No spike takes a neuron's activity past them."""
        return -math.inf, math.inf

    @property
    def constants(self) -> dict[str, float]:
        """The real numbers that the IR form names."""
        return {}

    @abstractmethod
    def value(self, x: NDArray[Any]) -> NDArray[Any]:
        """φ(x), in floats."""

    def slope(self, x: NDArray[Any]) -> NDArray[Any]:
        """φ′(x), in floats. It is 0 at a kink."""
        return (x > self.bounds[0]) & (x < self.bounds[1])

    def rounded(self, step: float) -> Activation:
        """The function that the IR form computes, in a state whose last bit is `step`."""
        return self

    def ir_value(self, x: Any, ir: Builder) -> Any:
        """φ(x), wherever that lies within the bounds."""
        return x

    def ir_bounds(self, ir: Builder) -> tuple[Any, Any]:
        """`bounds`, each as 0, a constant, or None for an open side."""
        return None, None

    @abstractmethod
    def ir_backward(self, x: Any, error: Any, ir: Builder) -> Any:
        """φ′(x) · error"""


@dataclass(frozen=True)
class Linear(Activation):
    """φ(x) = x"""

    name, passed = "linear", 1.0

    def value(self, x: NDArray[Any]) -> NDArray[Any]:
        return x

    def ir_backward(self, x: Any, error: Any, ir: Builder) -> Any:
        return error


@dataclass(frozen=True)
class ReLU(Activation):
    """φ(x) = max(x, 0)"""

    name, passed, bounds = "relu", 0.5, (0.0, math.inf)

    def value(self, x: NDArray[Any]) -> NDArray[Any]:
        return x.clip(0.0, None)

    def ir_bounds(self, ir: Builder) -> tuple[Any, Any]:
        return 0, None

    def ir_backward(self, x: Any, error: Any, ir: Builder) -> Any:
        return ir.where(x > 0, error, 0)


@dataclass(frozen=True)
class Clip(Activation):
    """φ(x) = min(max(x, 0), `max`)"""

    max: float
    name, passed = "clip", 0.5

    @property
    def bounds(self) -> tuple[float, float]:
        return 0.0, self.max

    @property
    def constants(self) -> dict[str, float]:
        return {"x_max": self.max}

    def value(self, x: NDArray[Any]) -> NDArray[Any]:
        return x.clip(0.0, self.max)

    def rounded(self, step: float) -> Activation:
        return Clip(round(self.max / step) * step)

    def ir_bounds(self, ir: Builder) -> tuple[Any, Any]:
        return 0, ir.constant("x_max")

    def ir_backward(self, x: Any, error: Any, ir: Builder) -> Any:
        return ir.where((x > 0) & (x < ir.constant("x_max")), error, 0)
