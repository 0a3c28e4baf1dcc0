"""The types of the language's values. Each reads an expression, or says what it should be."""

import math
from dataclasses import dataclass
from typing import Any, Protocol

from diffpc_compiler.frontend.limits import MAX_DIMENSIONS, MAX_INPUT_MAGNITUDE, MAX_NEURONS
from diffpc_dsl import SourceError, either, suggest
from diffpc_dsl.syntax import Expression, List, Name, Number


class Type(Protocol):
    def read(self, node: Expression, name: str) -> Any:
        """The value of `node`, which was given for the parameter `name`."""


def _mismatch(node: Expression, name: str, wanted: str, hint: str = "") -> SourceError:
    found = f", not {node.span.text}" if isinstance(node, Name | Number) else ""
    return SourceError.at(node.span, f"{name} must be {wanted}{found}", hint)


@dataclass(frozen=True)
class Whole:
    low: int
    high: int

    def read(self, node: Expression, name: str) -> int:
        if isinstance(node, Number) and node.value % 1 == 0 and self.low <= node.value <= self.high:
            return int(node.value)
        raise _mismatch(node, name, f"a whole number from {self.low} to {self.high}")


@dataclass(frozen=True)
class Real:
    low: float
    high: float
    open_low: bool = False
    open_high: bool = False

    def read(self, node: Expression, name: str) -> float:
        if isinstance(node, Number):
            above = node.value > self.low if self.open_low else node.value >= self.low
            below = node.value < self.high if self.open_high else node.value <= self.high
            if above and below:
                return float(node.value)
        low = f"{'above' if self.open_low else 'at least'} {self.low}"
        high = f"{'below' if self.open_high else 'at most'} {self.high}"
        raise _mismatch(node, name, f"a number {low} and {high}")


@dataclass(frozen=True)
class Signed:
    """A number of either sign, whose magnitude is within these bounds."""

    low: float
    high: float

    def read(self, node: Expression, name: str) -> float:
        if isinstance(node, Number) and self.low <= abs(node.value) <= self.high:
            return float(node.value)
        ranges = f"from {self.low} to {self.high}, or from {-self.high} to {-self.low}"
        raise _mismatch(node, name, f"a number {ranges}")


@dataclass(frozen=True)
class Choice:
    words: tuple[str, ...]

    def read(self, node: Expression, name: str) -> str:
        word = node.word if isinstance(node, Name) else ""
        if word in self.words:
            return word
        hint = suggest(word, self.words)
        raise _mismatch(node, name, either(self.words), hint if hint.endswith("?") else "")


class Flag:
    def read(self, node: Expression, name: str) -> bool:
        return Choice(("true", "false")).read(node, name) == "true"


@dataclass(frozen=True)
class Maybe:
    """A value, or None, which is written `word`. With `or_none`, `none` is understood too."""

    type: Type
    word: str
    or_none: bool = True

    def read(self, node: Expression, name: str) -> Any:
        words = (self.word, "none") if self.or_none else (self.word,)
        return None if isinstance(node, Name) and node.word in words else self.type.read(node, name)


def automatic(type: Type) -> Type:
    """A value, or `auto`, which leaves it to the compiler."""
    return Maybe(type, "auto", or_none=False)


@dataclass(frozen=True)
class PerAxis:
    """One size for all of a window's axes, or a list with one for each."""

    size: Whole

    def read(self, node: Expression, name: str) -> int | tuple[int, ...]:
        if not isinstance(node, List):
            return self.size.read(node, name)
        if len(node.items) not in (1, 2):
            raise _mismatch(node, name, "a number, [length] or [height, width]")
        return tuple(self.size.read(item, name) for item in node.items)


class Shape:
    def read(self, node: Expression, name: str) -> tuple[int, ...]:
        sizes = node.items if isinstance(node, List) else (node,)
        if not 1 <= len(sizes) <= MAX_DIMENSIONS:
            raise _mismatch(node, name, f"a list of 1 to {MAX_DIMENSIONS} sizes")
        shape = tuple(Whole(1, MAX_NEURONS).read(size, "a size") for size in sizes)
        if math.prod(shape) > MAX_NEURONS:
            message = f"{math.prod(shape):,} neurons are more than a layer's {MAX_NEURONS:,}"
            raise SourceError.at(node.span, message)
        return shape


class Interval:
    def read(self, node: Expression, name: str) -> tuple[float, float]:
        if isinstance(node, List) and len(node.items) == 2:
            bound = Real(-MAX_INPUT_MAGNITUDE, MAX_INPUT_MAGNITUDE)
            low, high = (bound.read(item, "a bound") for item in node.items)
            if low < high:
                return low, high
        raise _mismatch(node, name, "[low, high] with low below high")


class Operand:
    """An expression over layers, which the caller resolves."""

    def read(self, node: Expression, name: str) -> Expression:
        return node


ERROR_SCALE = Maybe(Real(1e-9, 65_536), "auto")
FRACTION = Real(0, 1, open_low=True)
WEIGHT_BITS = Whole(2, 16)


def literal(value: object, type: Type | None = None) -> Expression:
    """The expression that `type` reads as `value`."""
    match value:
        case None if isinstance(type, Maybe):
            return Name(type.word)
        case bool() | str():
            return Name(str(value).lower())
        case int():
            return Number(value)
        case float():
            return Number(int(value) if value.is_integer() else float(value))
        case tuple():
            return List(tuple(map(literal, value)))
    raise TypeError(f"{value!r} cannot be written in a .dpc file")
