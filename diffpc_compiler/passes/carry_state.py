"""For a stream with `infer carry=…`: start relaxation from where the last frame's ended.

`states` starts from the last x_T. `errors` starts from the new prediction plus the last error,
so that the change in the picture is not mistaken for error. A frame that does not relax, having
no label, leaves nothing to carry.
"""

from dataclasses import dataclass

from diffpc_compiler.formats import Format
from diffpc_compiler.ir import Assign, Const, Graph, Program, Ref, Register, Unit, where
from diffpc_compiler.passes.base import Pass
from diffpc_compiler.passes.rule import e_shift, e_T, x_T

carried, is_carried = Ref("carried"), Ref("is_carried")


@dataclass(frozen=True)
class CarryState(Pass):
    name = "carry-state"

    def apply(self, graph: Graph) -> Graph:
        graph, carry = graph.copy(), graph.network.settings.infer.carry
        if graph.streaming and carry != "none":
            for layer in graph.network.hidden:
                own = graph.formats.layers[layer.name]
                graph.put(
                    _states(layer.name, own.state)
                    if carry == "states"
                    else _errors(layer.name, own.error)
                )
        return graph


def _errors(layer: str, error: Format) -> Unit:
    settle = (
        Assign("e_T", carried),
        Assign("x_T", x_T + (e_T >> e_shift)),
        Assign("carried", Const(0)),
    )
    learn, registers = (Assign("carried", e_T),), {"carried": Register(error)}
    return Unit(
        layer, "carry", registers, programs={"settle": Program(settle), "learn": Program(learn)}
    )


def _states(layer: str, state: Format) -> Unit:
    settle = Assign("x_T", where(is_carried > 0, carried, x_T)), Assign("is_carried", Const(0))
    learn = Assign("carried", x_T), Assign("is_carried", Const(1))
    registers = {"carried": Register(state), "is_carried": Register(Format(2, 0))}
    return Unit(
        layer, "carry", registers, programs={"settle": Program(settle), "learn": Program(learn)}
    )
