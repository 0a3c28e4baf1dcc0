"""Activations. Each describes itself here, in floats and in the IR, and no target knows of any."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import reduce
from operator import and_
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

if TYPE_CHECKING:
    from numpy.typing import NDArray

TABLE_REACH, TABLE_STEP = 8, 1 / 32
"""A table covers ±`TABLE_REACH`, with an entry every `TABLE_STEP`."""


class Builder(Protocol):
    """What an IR form is written with, beside Python's operators. The passes supply it."""

    def constant(self, name: str) -> Any:
        """One of `Activation.constants`, in the format of the layer's state."""

    def where(self, condition: Any, then: Any, otherwise: Any) -> Any: ...

    def times(self, value: Any, factor: float) -> Any:
        """The value times a factor from 0 to 1, which is rounded to 15 bits."""

    def interpolate(self, x: Any) -> Any:
        """The line between the two nearest entries of the activation's `table`."""

    def times_slope(self, x: Any, value: Any) -> Any:
        """The value times the slope of that line."""


class Activation(ABC):
    """φ. A subclass is a frozen dataclass."""

    name: ClassVar[str]
    passed: ClassVar[float]
    """The share of a centred signal's variance that it lets through, in either direction."""
    slope_tolerance: ClassVar[float] = 0.0
    """How far the IR form's φ′ may be from `slope`."""
    steepest: ClassVar[float] = 1.0
    """About its greatest slope."""
    is_odd: ClassVar[bool] = False
    """Whether it treats the two signs alike."""

    @property
    def bounds(self) -> tuple[float, float]:
        """The least and the greatest φ(x), with 0 between. No spike takes an activity past them."""
        return -math.inf, math.inf

    @property
    def constants(self) -> dict[str, float]:
        """The real numbers that the IR form names."""
        named = zip(("x_min", "x_max"), self.bounds, strict=True)
        return {name: bound for name, bound in named if 0 < abs(bound) < math.inf}

    @property
    def options(self) -> dict[str, float]:
        """Its arguments in the language."""
        return dict(vars(self))

    def table(self) -> NDArray[Any] | None:
        """The entries that `Builder.interpolate` reads, if the IR form uses any."""
        return None

    @abstractmethod
    def value(self, x: NDArray[Any]) -> NDArray[Any]:
        """φ(x), in floats."""

    @abstractmethod
    def slope(self, x: NDArray[Any]) -> NDArray[Any]:
        """φ′(x), in floats."""

    def spread(self, x: NDArray[Any], reach: NDArray[Any]) -> Any:
        """The most that φ changes within `reach` of x. This default needs φ to be monotonic."""
        centre = self.value(x)
        return (self.value(x + reach) - centre).clip(centre - self.value(x - reach))

    def tolerance(self, size: NDArray[Any]) -> Any:
        """How far the IR form may be from `value` for |x| ≤ size, beyond the state's last bit."""
        return 0.0

    def rounded(self, step: float) -> Activation:
        """The same, with its kinks where a state whose last bit is `step` has them."""
        return self

    @abstractmethod
    def ir_value(self, x: Any, ir: Builder) -> Any:
        """φ(x), wherever that lies within the bounds."""

    @abstractmethod
    def ir_backward(self, x: Any, error: Any, ir: Builder) -> Any:
        """φ′(x) · error"""

    def ir_bounds(self, ir: Builder) -> list[Any]:
        """`bounds`, each as 0, a constant, or None for an open side."""
        named = zip(("x_min", "x_max"), self.bounds, strict=True)
        return [None if math.isinf(at) else ir.constant(name) if at else 0 for name, at in named]


class Clipping(Activation):
    """φ(x) = x within the bounds. φ′ is 0 outside them and on them."""

    def value(self, x: NDArray[Any]) -> NDArray[Any]:
        return x.clip(*self.bounds)

    def slope(self, x: NDArray[Any]) -> NDArray[Any]:
        return (x > self.bounds[0]) & (x < self.bounds[1])

    def rounded(self, step: float) -> Activation:
        return HardTanh(*(at if math.isinf(at) else round(at / step) * step for at in self.bounds))

    def ir_value(self, x: Any, ir: Builder) -> Any:
        return x

    def ir_backward(self, x: Any, error: Any, ir: Builder) -> Any:
        low, high = self.ir_bounds(ir)
        tests = ([] if low is None else [x > low]) + ([] if high is None else [x < high])
        return ir.where(reduce(and_, tests), error, 0) if tests else error


@dataclass(frozen=True)
class Linear(Clipping):
    """φ(x) = x"""

    name, passed, is_odd = "linear", 1.0, True

    def value(self, x: NDArray[Any]) -> NDArray[Any]:
        return x


@dataclass(frozen=True)
class ReLU(Clipping):
    """φ(x) = max(x, 0)"""

    name, passed, bounds = "relu", 0.5, (0.0, math.inf)


@dataclass(frozen=True)
class Clip(Clipping):
    """φ(x) = min(max(x, 0), `max`)"""

    max: float
    name, passed = "clip", 0.5

    @property
    def bounds(self) -> tuple[float, float]:
        return 0.0, self.max


@dataclass(frozen=True)
class HardTanh(Clipping):
    """φ(x) = min(max(x, `min`), `max`)"""

    min: float
    max: float
    name, passed, is_odd = "hardtanh", 0.75, True

    @property
    def bounds(self) -> tuple[float, float]:
        return self.min, self.max


@dataclass(frozen=True)
class LeakyReLU(Activation):
    """φ(x) = x if x > 0, and otherwise `leak` · x"""

    leak: float
    name, passed, slope_tolerance = "leaky_relu", 0.5, 2.0**-16

    @property
    def options(self) -> dict[str, float]:
        return {"slope": self.leak}

    def value(self, x: NDArray[Any]) -> NDArray[Any]:
        return x.clip(self.leak * x)

    def slope(self, x: NDArray[Any]) -> NDArray[Any]:
        return (x > 0).astype(x.dtype).clip(self.leak)

    def tolerance(self, size: NDArray[Any]) -> Any:
        return size * self.slope_tolerance

    def ir_value(self, x: Any, ir: Builder) -> Any:
        return self.ir_backward(x, x, ir)

    def ir_backward(self, x: Any, error: Any, ir: Builder) -> Any:
        return ir.where(x > 0, error, ir.times(error, self.leak))


class Tabulated(Activation):
    """A smooth φ, which the IR interpolates in a table. Past its ends, φ is flat."""

    slope_tolerance = 0.014

    @property
    def constants(self) -> dict[str, float]:
        return super().constants | {"x_reach": TABLE_REACH}

    def table(self) -> NDArray[Any]:
        """It has one entry past the end, which gives the last slope."""
        import numpy as np

        return self.value(np.arange(-TABLE_REACH, TABLE_REACH + 2 * TABLE_STEP, TABLE_STEP))

    def tolerance(self, size: NDArray[Any]) -> Any:
        return 4e-4

    def ir_value(self, x: Any, ir: Builder) -> Any:
        return ir.interpolate(x)

    def ir_backward(self, x: Any, error: Any, ir: Builder) -> Any:
        return ir.times_slope(x, error)


@dataclass(frozen=True)
class Tanh(Tabulated):
    """φ(x) = tanh(x)"""

    name, passed, bounds, is_odd = "tanh", 0.75, (-1.0, 1.0), True

    def value(self, x: NDArray[Any]) -> Any:
        import numpy as np

        return np.tanh(x)

    def slope(self, x: NDArray[Any]) -> Any:
        return 1 - self.value(x) ** 2


@dataclass(frozen=True)
class Sigmoid(Tabulated):
    """φ(x) = 1 / (1 + e^−x)"""

    name, passed, bounds, steepest = "sigmoid", 1 / 24, (0.0, 1.0), 0.25

    def value(self, x: NDArray[Any]) -> Any:
        return (1 + Tanh().value(x / 2)) / 2

    def slope(self, x: NDArray[Any]) -> Any:
        return Tanh().slope(x / 2) / 4


@dataclass(frozen=True)
class GELU(Tabulated):
    """φ(x) = x · Φ(x), with Φ the normal distribution. Past the table's upper end it is x."""

    name, passed, bounds = "gelu", 0.5, (-0.171875, math.inf)

    def value(self, x: NDArray[Any]) -> Any:
        return x * _normal(x)[0]

    def slope(self, x: NDArray[Any]) -> Any:
        share, density = _normal(x)
        return share + x * density

    def spread(self, x: NDArray[Any], reach: NDArray[Any]) -> Any:
        """It is not monotonic, so this takes its steepest slope."""
        return 1.13 * reach

    def ir_value(self, x: Any, ir: Builder) -> Any:
        return ir.where(x > ir.constant("x_reach"), x, ir.interpolate(x))


def _normal(x: NDArray[Any]) -> tuple[Any, Any]:
    """The normal distribution and its density, to 1e-7 (Abramowitz and Stegun, 26.2.17).

    NumPy has no error function.
    """
    import numpy as np

    density, t = np.exp(-x * x / 2) / math.sqrt(2 * math.pi), 1 / (1 + 0.2316419 * abs(x))
    terms = (1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.319381530)
    tail = density * reduce(lambda total, term: (total + term) * t, terms, 0 * t)
    return np.where(x > 0, 1 - tail, tail), density
