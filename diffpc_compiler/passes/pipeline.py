"""The default order of the passes, and the driver that runs them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from diffpc_compiler.errors import CompileError
from diffpc_compiler.formats import Formats
from diffpc_compiler.ir import Graph, InvalidGraph, Unit, verify
from diffpc_compiler.ir.verify import TooWide, is_lowered
from diffpc_compiler.network import Network
from diffpc_compiler.passes.base import Pass
from diffpc_compiler.support import plugins

GROUP = "diffpc.passes"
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


def end_of_lowering(names: Sequence[str]) -> int:
    """Where an added pass goes: just before the first optimising one."""
    return next((k for k, name in enumerate(names) if name in OPTIMISING), len(names))


def with_pass_after_lowering(passes: Sequence[Pass], *added: Pass) -> tuple[Pass, ...]:
    """The pipeline with more passes just before its first optimising one."""
    at = end_of_lowering([step.name for step in passes])
    return (*passes[:at], *added, *passes[at:])


def with_pass_among_lowering(passes: Sequence[Pass], added: Pass) -> tuple[Pass, ...]:
    """The pipeline with one more pass of the rule's own, whose result any added ones then see."""
    ends = (k for k, step in enumerate(passes, 1) if step.name in LOWERING)
    at = max(ends, default=end_of_lowering([step.name for step in passes]))
    return (*passes[:at], added, *passes[at:])


def with_installed(saved: Sequence[str]) -> tuple[str, ...]:
    """The default pipeline, with the installed passes that a saved one had added to it."""
    others = plugins.installed(GROUP).keys() - DEFAULT if saved else ()
    return (*LOWERING, *(each for each in saved if each.partition("(")[0] in others), *OPTIMISING)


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
    for step in _default() if passes is None else passes:
        if step.name in OPTIMISING and (missing := next(is_lowered(graph), None)):
            raise CompileError(f"{step.name} cannot run yet, as {missing}")
        graph = apply_verified(step, graph) if verify_each else step.apply(graph)
        graph = graph.map_units(partial(_widened, formats)) if formats.widened else graph
        _sign(graph, step)
        if after:
            after(step, graph)
    if not list(graph.units()):
        raise CompileError(
            "these passes build no units. Names with no sign are the whole pipeline: "
            "to add a pass to the default one, put + before it"
        )
    verify(graph, complete=True)
    return graph


def _sign(graph: Graph, step: Pass) -> None:
    """Name the pass in the own weights that it gave, without any function's address."""
    for synapse in list(graph.synapses()):
        if synapse.weight and not synapse.weight.maker:
            maker = re.sub(r" at 0x\w+", "", step.spelling)
            graph.put(replace(synapse, weight=replace(synapse.weight, maker=maker)))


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
        raise type(error)(f"the graph is invalid after {step.name}: {error}") from None
    return result


def _default() -> list[Pass]:
    return [plugins.installed(GROUP)[name].load()() for name in DEFAULT]
