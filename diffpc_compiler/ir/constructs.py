"""The constructs that only some passes use, which a target must say that it runs."""

from collections.abc import Iterator
from typing import Literal, TypeAlias, get_args

from diffpc_compiler.errors import CompileError
from diffpc_compiler.ir.bindings import Name
from diffpc_compiler.ir.expr import Expr, Op, walk
from diffpc_compiler.ir.graph import Graph
from diffpc_compiler.ir.phases import INFERENCE
from diffpc_compiler.ir.program import Send, expressions, flatten, reads

Construct: TypeAlias = Literal["random numbers", "memories", "own weights"]
CONSTRUCTS: frozenset[Construct] = frozenset(get_args(Construct))


def constructs(graph: Graph) -> Iterator[tuple[str, Construct]]:
    """Each layer that uses one, with that one. Masks need nothing of a target."""
    for unit in graph.units():
        statements = (s for p in unit.programs.values() for s in flatten(p.statements))
        if any(_is_random(expr) for s in statements for expr in expressions(s)):
            yield unit.layer, "random numbers"
    yield from ((layer, "memories") for layer, _ in graph.memories())
    yield from ((synapse.target, "own weights") for synapse in graph.synapses() if synapse.weight)


def may_lose_spikes(graph: Graph) -> bool:
    """Whether chance decides what is sent, so that x_F may drift from what senders' x_A says."""
    programs = (program for unit in graph.units() for program in unit.programs.values())
    statements = (s for program in programs for s in flatten(program.statements))
    return any(isinstance(s, Send) and _is_random(s.spike) for s in statements)


def _is_random(expr: Expr) -> bool:
    return any(isinstance(part, Op) and part.name == "scramble" for part in walk(expr))


def prediction_extras(graph: Graph) -> Iterator[Name]:
    """The memories and random keys that a prediction reads, beside its weights."""
    for layer, register in (*graph.memories(), *graph.bindings.keys.items()):
        if any(register in reads(graph.program(layer, phase).statements) for phase in INFERENCE):
            yield layer, register


def check_constructs(graph: Graph, target: str, supported: frozenset[Construct]) -> None:
    for layer, construct in () if supported == CONSTRUCTS else constructs(graph):
        if construct not in supported:
            raise CompileError(
                f"{graph.network.at(layer)}a pass has given layer '{layer}' {construct}, which the "
                f"target '{target}' does not support"
            )
