"""For a stream: keep x_A and x_F from frame to frame, so that priming sends only what changed.

x_F is never rebuilt from the bias. The host adds `x_F_change` to it instead: the bias on the
first frame, and after that Δb + ΔW·x_A, which keeps x_F = b + W·x_A true as the weights learn.
For that product it reads `x_sent`, which is x_A in the units that spikes are worth.
"""

from dataclasses import dataclass, replace

from diffpc_compiler.ir import (
    Assign,
    Block,
    Graph,
    Program,
    Ref,
    Register,
    Send,
    Statement,
    Unit,
    sends,
    substitute,
    transform,
)
from diffpc_compiler.passes.base import Pass
from diffpc_compiler.passes.rule import x_A, x_F

CHANGE = Ref("x_F_change")
BEFORE, SENT = Ref("x_A_before"), Ref("x_sent")


@dataclass(frozen=True)
class SendChanges(Pass):
    name = "send-changes"

    def apply(self, graph: Graph) -> Graph:
        graph = graph.map_units(lambda unit: _keep(unit) if unit.kind == "state" else unit)
        graph.streaming, network = True, graph.network
        senders = dict.fromkeys(
            c.source for c in network.connections if c in graph.bindings.updates
        )
        graph.put(*(_total(graph, layer) for layer in senders))
        graph.bind(
            corrections={layer.name: CHANGE.name for layer in network.predicted},
            sent=dict.fromkeys(senders, SENT.name),
        )
        return graph


def _total(graph: Graph, layer: str) -> Unit:
    formats = graph.formats.layers[layer]
    total = Assign(SENT.name, x_A >> Ref("x_sent_shift"))
    return Unit(
        layer,
        "total",
        {SENT.name: Register(formats.activity)},
        {"x_sent_shift": formats.state.fraction - formats.activity_grid},
        programs={"learn": Program((total,))},
    )


def _keep(unit: Unit) -> Unit:
    registers, state = dict(unit.registers), unit.registers["x_T"].format
    if "x_F" in registers:
        registers[CHANGE.name] = Register(state, "sample")
    unit = unit.map_blocks(lambda block: transform(block, _resume), ["reset"])
    if (prime := unit.programs.get("prime")) and sends(prime.on_cycle):
        # Ternary spikes tell of changes by nature. A graded one must subtract what is known.
        registers[BEFORE.name] = Register(state)
        prime = replace(prime, on_cycle=_send_difference(prime.on_cycle))
        unit = replace(unit, programs={**unit.programs, "prime": prime})
    return replace(unit, registers=registers)


def _resume(statement: Statement) -> Statement | None:
    match statement:
        case Assign("x_F"):
            return Assign("x_F", x_F + CHANGE)
        case Assign("x_A"):
            return None
    return statement


def _send_difference(block: Block) -> Block:
    def subtract(statement: Statement) -> Statement:
        if not isinstance(statement, Send):
            return statement
        known = substitute(statement.spike, {x_A.name: BEFORE})
        return replace(statement, spike=statement.spike - known)

    return (Assign(BEFORE.name, x_A), *transform(block, subtract))
