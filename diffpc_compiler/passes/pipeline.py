"""Which passes run, and the driver that runs them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from diffpc_compiler.errors import CompileError
from diffpc_compiler.formats import Formats
from diffpc_compiler.ir import Graph, InvalidGraph, Unit, verify
from diffpc_compiler.ir.verify import TooWide, is_lowered
from diffpc_compiler.network import Network
from diffpc_compiler.passes.base import Pass
from diffpc_compiler.support import plugins

LOWERING = (
    "insert-state-units",
    "insert-error-units",
    "fix-predictions",
    "insert-schedulers",
    "assign-formats",
    "insert-plasticity",
)
OPTIMISING = ("remove-dead-units", "hoist-constant-drives", "fuse-cycles")
DEFAULT = LOWERING + OPTIMISING

Passes: TypeAlias = str | Pass | Sequence[str | Pass] | None
"""Passes separated by commas, or a list of them. See `resolve`."""


def resolve(passes: Passes = None) -> tuple[Pass, ...]:
    """The pipeline that `passes` asks for.

    `-name` drops a pass from the default pipeline. `+name`, `+file.py:Class` or a `Pass` object
    joins it after lowering, so that the optimising passes see what it did. Names with no sign
    spell out a whole pipeline instead.
    """
    items = [passes] if isinstance(passes, str | Pass) else passes or ()
    split = (map(str.strip, i.split(",")) if isinstance(i, str) else [i] for i in items)
    given: list[str | Pass] = [item for parts in split for item in parts if item]
    if odd := [item for item in given if not isinstance(item, str | Pass)]:
        raise CompileError(f"{odd[0]!r} is not a pass. Give its name, or an instance of its class")
    signed = [item[:1] in "+-" for item in given if isinstance(item, str)]
    if signed and not any(signed):
        return tuple(map(_load, given))
    if not all(signed):
        raise CompileError("either give every pass a + or a -, or list the whole pipeline unsigned")
    dropped = [item for item in given if isinstance(item, str) and item.startswith("-")]
    for item in dropped:
        if item[1:] not in DEFAULT:
            raise CompileError(plugins.unknown("default pass", item[1:], DEFAULT))
    added = [item for item in given if item not in dropped]
    chosen = [*LOWERING, *added, *OPTIMISING]
    return tuple(_load(item) for item in chosen if f"-{item}" not in dropped)


def with_pass_after_lowering(passes: Sequence[Pass], *added: Pass) -> tuple[Pass, ...]:
    """The pipeline with more passes just before its first optimising one."""
    at = next((k for k, step in enumerate(passes) if step.name in OPTIMISING), len(passes))
    return (*passes[:at], *added, *passes[at:])


def lower(
    network: Network,
    formats: Formats,
    passes: Sequence[Pass] | None = None,
    after: Callable[[Pass, Graph], None] | None = None,
    *,
    verify_each: bool = True,
) -> Graph:
    """Run the passes, verifying the graph after each and then showing it to `after`."""
    graph = Graph(network, formats)
    for step in resolve() if passes is None else passes:
        if step.name in OPTIMISING and (missing := next(is_lowered(graph), None)):
            raise CompileError(f"{step.name} cannot run yet, as {missing}")
        graph = apply_verified(step, graph) if verify_each else step.apply(graph)
        graph = graph.map_units(partial(_widened, formats)) if formats.widened else graph
        if after:
            after(step, graph)
    if not list(graph.units()):
        raise CompileError(
            "these passes build no units. Names with no sign are the whole pipeline: "
            "to add a pass to the default one, put + before it"
        )
    verify(graph, complete=True)
    return graph


def _widened(formats: Formats, unit: Unit) -> Unit:
    """The unit, with room in each register that has overflowed the format from its pass."""
    registers = dict(unit.registers)
    for name, register in unit.registers.items():
        if (old := register.format) and (room := formats.widened.get(f"{unit.layer}.{name}")):
            bits = max(old.bits, old.fraction + 1 + room)
            registers[name] = replace(register, format=replace(old, bits=bits))
    return replace(unit, registers=registers)


def apply_verified(step: Pass, graph: Graph) -> Graph:
    result = step.apply(graph)
    if not isinstance(result, Graph):
        raise InvalidGraph(f"{step.name} returned {type(result).__name__}, not a graph")
    try:
        verify(result)
    except InvalidGraph as error:
        if isinstance(error, TooWide) and step.name in LOWERING:
            raise CompileError(
                f"{graph.network.at('schedule')}these settings need wider integers than there are "
                f"({error}). Lower schedule.n, quantize.weights or a layer's bits, or "
                "bring schedule.m, "
                "error_scale and learn.lr nearer to their defaults"
            ) from None
        raise InvalidGraph(f"the graph is invalid after {step.name}: {error}") from None
    return result


def _load(item: str | Pass) -> Pass:
    if isinstance(item, str):
        item = plugins.load("pass", "diffpc.passes", item.removeprefix("+"), Pass)  # type: ignore[type-abstract]
    if not isinstance(getattr(item, "name", None), str):
        raise CompileError(f'{type(item).__name__} has no name. Add name = "my-pass" to its class')
    return item
