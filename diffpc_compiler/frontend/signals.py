"""The value of an expression, and the operations that need no window.

Every operation is linear, so it is pushed down to the layers at the leaves. That leaves a flat
list of connections, each of them a source, perhaps a pool, and one operator.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from diffpc_compiler.frontend.limits import LEAST_GAIN, MAX_QUOTATION, MOST_GAIN
from diffpc_compiler.network import (
    Activation,
    Bias,
    Connection,
    Delay,
    Dense,
    Identity,
    Layer,
    Loss,
)
from diffpc_dsl import SourceError, unparse
from diffpc_dsl.syntax import Expression, Name


@dataclass(frozen=True)
class Signal:
    """The sum of `connections` and `biases`. `node` is the expression that it is the value of."""

    node: Expression
    shape: tuple[int, ...]
    connections: tuple[Connection, ...]
    biases: tuple[Bias, ...] = ()
    activation: Activation = Layer.activation
    dropout: float = 0.0
    loss: Loss = Layer.loss

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def described(self) -> str:
        return f"{quote(self.node)} is {list(self.shape)}"


@dataclass(frozen=True)
class Site:
    """Where an operation is written. `stems` gives out the names of the layer's parameters."""

    node: Expression
    stems: Iterator[str]

    def error(self, message: str, hint: str = "") -> SourceError:
        return SourceError.at(self.node.span, message, hint)


def quote(node: Expression) -> str:
    text = unparse(node)
    return text if len(text) <= MAX_QUOTATION else f"{text[:MAX_QUOTATION]}…"


def needs_own_layer(inner: Expression, message: str) -> SourceError:
    hint = f"give it its own layer, `layer inner = {quote(inner)}`, and write `inner` here"
    return SourceError.at(inner.span, message, hint)


def check_unweighted(source: Signal, operation: str) -> None:
    if any(connection.weight for connection in source.connections):
        raise needs_own_layer(source.node, f"{operation} cannot take a term that has weights")


def weighted(
    site: Site, shape: tuple[int, ...], connections: Iterable[Connection], *, bias: bool
) -> Signal:
    """A term whose connections share one new weight, which takes the greatest of their gains."""
    stem, connections = next(site.stems), list(connections)
    most = max(c.gain for c in connections)
    return Signal(
        site.node,
        shape,
        tuple(
            replace(
                c, weight=f"{stem}.weight", offset=0, weight_gain=most, synapse_gain=c.gain / most
            )
            for c in connections
        ),
        (Bias(f"{stem}.bias", shape[0], math.prod(shape[1:])),) if bias else (),
    )


def dense(site: Site, source: Signal, *, units: int, bias: bool) -> Signal:
    """W·(a + b) = W·a + W·b, and W·[a; b] = W[:, :n]·a + W[:, n:]·b"""
    check_unweighted(source, "dense")
    connections = (
        replace(c, operator=Dense(c.operator.outputs, units), first_input=c.offset)
        for c in source.connections
    )
    return weighted(site, (units,), connections, bias=bias)


def amplify(site: Site, term: Signal, *, gain: float) -> Signal:
    """gain · term, its biases too. A weight takes the gain, as that widens no register."""
    connections = tuple(
        replace(c, weight_gain=gain * c.weight_gain)
        if c.weight
        else replace(c, synapse_gain=gain * c.synapse_gain)
        for c in term.connections
    )
    biases = tuple(replace(bias, gain=gain * bias.gain) for bias in term.biases)
    for total in (gain, *(c.gain for c in connections), *(bias.gain for bias in biases)):
        if not LEAST_GAIN <= total <= MOST_GAIN:
            subject = "a gain" if total == gain else "the product of a term's gains"
            message = f"{subject} must be from {LEAST_GAIN} to {MOST_GAIN:,}, not {total:g}"
            raise site.error(message, "a weight can learn a sign by itself" * (total < 0))
    return Signal(site.node, term.shape, connections, biases)


def flatten(site: Site, source: Signal) -> Signal:
    return replace(source, node=site.node, shape=(source.size,))


def delay(site: Site, source: Signal, *, frames: int) -> Signal:
    """A layer's activity as it was so many frames ago."""
    connections = (replace(c, source=Delay(c.source, frames).name) for c in source.connections)
    return replace(source, node=site.node, connections=tuple(connections))


def add(site: Site, first: Signal, *others: Signal) -> Signal:
    for term in others:
        if term.shape != first.shape:
            raise SourceError.at(
                term.node.span,
                f"the terms of a sum need one shape, but {first.described} and {term.described}",
                "flatten(…) makes a vector of either" if term.size == first.size else "",
            )
    return _gather(site, first.shape, [(0, term) for term in (first, *others)])


def concat(site: Site, *parts: Signal) -> Signal:
    """The parts joined along their channels. Those come first, so each part stays contiguous."""
    first, placed, offset = parts[0], [], 0
    for part in parts:
        if part.shape[1:] != first.shape[1:]:
            raise SourceError.at(
                part.node.span,
                f"concat joins along the first axis and the others must agree, "
                f"but {first.described} and {part.described}",
                "to join them as vectors, put each inside flatten(…)",
            )
        placed.append((offset, part))
        offset += part.size
    return _gather(site, (sum(part.shape[0] for part in parts), *first.shape[1:]), placed)


def _gather(site: Site, shape: tuple[int, ...], placed: list[tuple[int, Signal]]) -> Signal:
    return Signal(
        site.node,
        shape,
        tuple(replace(c, offset=at + c.offset) for at, part in placed for c in part.connections),
        tuple(replace(b, offset=at + b.offset) for at, part in placed for b in part.biases),
    )


def activity(name: Name, shape: tuple[int, ...], target: str) -> Signal:
    """What a layer's name stands for: φ of its state."""
    return Signal(name, shape, (Connection(name.text, target, Identity(math.prod(shape))),))
