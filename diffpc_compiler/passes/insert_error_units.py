"""Give each layer that relaxes or is clamped an error unit, and connections transposed synapses.

An error unit tells the layers below of e_T in spikes, and e_A is what it has told them so far.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from diffpc_compiler.ir import (
    Assign,
    Const,
    Graph,
    Program,
    Ref,
    Register,
    Synapse,
    Unit,
    Update,
    round_shift,
)
from diffpc_compiler.network import Bias, Connection, Network
from diffpc_compiler.passes.base import Pass
from diffpc_compiler.passes.rule import ERROR_PORT, T_e, e_A, e_T, post, pre, track


@dataclass(frozen=True)
class InsertErrorUnits(Pass):
    name = "insert-error-units"

    def apply(self, graph: Graph) -> Graph:
        graph, network = graph.copy(), graph.network
        senders = [layer.name for layer in network.predicted if layer.role != "passive"]
        graph.put(*map(_error_unit, senders))
        for layer in network.hidden:  # no other takes feedback
            for c in network.above(layer.name):
                sender, receiver = f"{c.target}.error", f"{c.source}.state"
                graph.put(Synapse(sender, ERROR_PORT, receiver, "e_B", c, transposed=True))
        graph.bind(
            error_ports=dict.fromkeys(senders, ERROR_PORT),
            updates=dict(_updates(network)),
        )
        return graph


def _updates(network: Network) -> Iterator[tuple[Connection | Bias, Update]]:
    for c in network.connections:
        if c.weight and c.weight not in network.frozen:
            yield c, Update((c.source, pre.name), (c.target, post.name))
    for layer in (layer for layer in network.predicted if not layer.is_frozen):
        yield from ((bias, Update(None, (layer.name, post.name))) for bias in layer.biases)


def _error_unit(layer: str) -> Unit:
    return Unit(
        layer,
        "error",
        {"e_A": Register(), "post": Register()},
        {"e_grid": None, "post_shift": None},
        programs={
            "reset": Program((Assign("e_A", Const(0)),)),
            "relax": Program((), track(e_T, e_A, T_e, ERROR_PORT, Ref("e_grid"))),
            "learn": Program((Assign("post", round_shift(e_T, Ref("post_shift"))),)),
        },
    )
