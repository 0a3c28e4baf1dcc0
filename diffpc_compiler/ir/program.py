"""Statements, and the programs that units run in each phase of an iteration."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from diffpc_compiler.ir.expr import Const, Expr, names, rewrite


@dataclass(frozen=True)
class Assign:
    register: str
    value: Expr


@dataclass(frozen=True)
class Reduce:
    """Give `register`, in every neuron, the sum or the maximum of `value` over the layer.

    It is the only statement through which a layer's neurons see each other.
    """

    register: str
    kind: Literal["sum", "max"]
    value: Expr


@dataclass(frozen=True)
class Send:
    """Put `spike` on a port. Its synapses add weight · spike · worth to their accumulators.

    `worth` reads no register, so a receiver knows it without being told.
    """

    port: str
    spike: Expr
    worth: Expr = Const(1)  # noqa: RUF009 (it is frozen)


@dataclass(frozen=True)
class Require:
    """Stop the run with `message` unless the condition holds."""

    condition: Expr
    message: str


@dataclass(frozen=True)
class When:
    """Run `body` in the neurons where the condition holds."""

    condition: Expr
    body: Block


Statement: TypeAlias = Assign | Reduce | Send | Require | When
Block: TypeAlias = tuple[Statement, ...]


@dataclass(frozen=True)
class Program:
    """`on_cycle` runs on a cycle's first tick, and then `on_tick` runs on every tick."""

    on_cycle: Block = ()
    on_tick: Block = ()
    cycle: int | None = None
    """The only cycle in which the program runs. None means all of them."""

    def __bool__(self) -> bool:
        return bool(self.on_cycle or self.on_tick)

    @property
    def statements(self) -> Block:
        return self.on_cycle + self.on_tick

    def runs_in(self, cycle: int) -> bool:
        return bool(self) and self.cycle in (None, cycle)

    def map(self, change: Callable[[Block], Block]) -> Program:
        return replace(self, on_cycle=change(self.on_cycle), on_tick=change(self.on_tick))


def flatten(block: Iterable[Statement]) -> Iterator[Statement]:
    """Every statement, those inside a `When` included."""
    for statement in block:
        yield statement
        if isinstance(statement, When):
            yield from flatten(statement.body)


def expressions(statement: Statement) -> tuple[Expr, ...]:
    """What the statement itself evaluates."""
    match statement:
        case Assign(value=value) | Reduce(value=value):
            return (value,)
        case Send(_, spike, worth):
            return (spike, worth)
    return (statement.condition,)


def reads(block: Iterable[Statement]) -> set[str]:
    return {name for s in flatten(block) for expr in expressions(s) for name in names(expr)}


def writes(block: Iterable[Statement]) -> set[str]:
    return {s.register for s in flatten(block) if isinstance(s, Assign | Reduce)}


def sends(block: Iterable[Statement]) -> dict[str, Expr]:
    """The ports that the block sends on, each with the worth of its spikes."""
    return {s.port: s.worth for s in flatten(block) if isinstance(s, Send)}


def transform(block: Block, change: Callable[[Statement], Statement | None]) -> Block:
    """Replace each statement, innermost first. None drops it, and an empty `When` goes too."""
    result = []
    for statement in block:
        if isinstance(statement, When):
            statement = replace(statement, body=transform(statement.body, change))
            if not statement.body:
                continue
        if (changed := change(statement)) is not None:
            result.append(changed)
    return tuple(result)


def rewrite_block(block: Block, rule: Callable[[Expr], Expr]) -> Block:
    """Apply `rule` to every part of every expression."""

    def change(statement: Statement) -> Statement:
        match statement:
            case Assign() | Reduce():
                return replace(statement, value=rewrite(statement.value, rule))
            case Send(port, spike, worth):
                return Send(port, rewrite(spike, rule), rewrite(worth, rule))
        return replace(statement, condition=rewrite(statement.condition, rule))

    return transform(block, change)
