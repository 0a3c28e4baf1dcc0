"""For `infer predictions=fixed`: x_F, φ′ and the presynaptic factor keep their primed values.

No activity spike is sent during relaxation, so x_A and x_F stay as priming left them, and φ′ is
read at x_F. The errors then approach those of backprop.
"""

from dataclasses import dataclass

from diffpc_compiler.errors import CompileError
from diffpc_compiler.ir import (
    Assign,
    Block,
    Graph,
    Statement,
    Unit,
    When,
    expressions,
    flatten,
    sends,
    transform,
    walk,
)
from diffpc_compiler.ir.program import rewrite_block
from diffpc_compiler.passes.base import Pass
from diffpc_compiler.passes.rule import ACTIVITY_PORT, feedback, x_F, x_phi, x_T


@dataclass(frozen=True)
class FixPredictions(Pass):
    name = "fix-predictions"

    def apply(self, graph: Graph) -> Graph:
        if graph.network.settings.infer.predictions != "fixed":
            return graph.copy()
        for layer in graph.network.hidden:
            statements = flatten(graph.program(layer.name, "relax").statements)
            parts = (part for s in statements for expr in expressions(s) for part in walk(expr))
            if feedback(layer, x_T) not in parts:
                raise CompileError(
                    f"{self.name} cannot find φ′(x_T) · e_B in layer '{layer.name}'. "
                    "Run it after insert-state-units, and before any pass that changes that term"
                )
        return graph.map_units(lambda unit: _fix(graph, unit))


def _fix(graph: Graph, unit: Unit) -> Unit:
    live, fixed = (feedback(graph.network.layer(unit.layer), at) for at in (x_T, x_F))

    def change(block: Block) -> Block:
        return rewrite_block(transform(block, _silence), lambda e: fixed if e == live else e)

    return unit.map_blocks(change, ["relax"])


def _silence(statement: Statement) -> Statement | None:
    fires = isinstance(statement, When) and ACTIVITY_PORT in sends([statement])
    activates = isinstance(statement, Assign) and statement.register == x_phi.name
    return None if fires or activates else statement
