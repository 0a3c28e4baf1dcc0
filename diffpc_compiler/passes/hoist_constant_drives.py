"""Take layers that cannot fire out of relaxation.

After graded priming the input has x_A = x_T, and nothing changes either. So its drive W·x,
usually the largest product in the network, is complete once priming ends.
"""

from dataclasses import dataclass

from diffpc_compiler.ir import (
    INFERENCE,
    Assign,
    Const,
    Expr,
    Graph,
    Op,
    Ref,
    Statement,
    When,
    bounds,
    intervals,
    operands,
    rewrite,
    substitute,
    writes,
)
from diffpc_compiler.passes.base import Pass


@dataclass(frozen=True)
class HoistConstantDrives(Pass):
    name = "hoist-constant-drives"

    def apply(self, graph: Graph) -> Graph:
        still = {layer.name for layer in graph.network.layers if _is_still(graph, layer.name)}
        return graph.map_units(
            lambda unit: unit.map_blocks(lambda _: (), ["relax"]) if unit.layer in still else unit
        )


def _is_still(graph: Graph, layer: str) -> bool:
    """Whether every statement of relaxation waits for a condition that can never hold."""
    core = graph.core(layer)
    if graph.accumulators(layer) or core.registers.keys() != core.formats.keys():
        return False
    copies, known = _copies_after_priming(graph, layer), intervals(core, "relax")

    def never(condition: Expr) -> bool:
        return bounds(rewrite(substitute(condition, copies), _cancel), known).high == 0

    def never_runs(statement: Statement) -> bool:
        return isinstance(statement, When) and any(map(never, operands(statement.condition, "and")))

    return all(map(never_runs, core.programs["relax"].statements))


def _copies_after_priming(graph: Graph, layer: str) -> dict[str, Expr]:
    """The registers that were last set to a value from the host, each with that value."""
    registers = graph.core(layer).registers
    fixed = {Ref(name) for name, register in registers.items() if register.source != "program"}
    copies: dict[str, Expr] = {}
    for phase in INFERENCE:
        for statement in graph.program(layer, phase).statements:
            for name in writes([statement]):
                copies.pop(name, None)
            if isinstance(statement, Assign) and statement.value in fixed:
                copies[statement.register] = statement.value
    return copies


def _cancel(expr: Expr) -> Expr:
    """a − a = 0"""
    match expr:
        case Op("sub", (a, b)) if a == b:
            return Const(0)
    return expr
