"""Homeostatic thresholds: a neuron moves its own while it is active too often, or too seldom.

It has two memories: the share of recent samples on which it was active, and a threshold θ that
comes off its prediction. So no neuron stays silent, and none is always on. One exact share for all
would fight the task, and costs many points of accuracy, so θ rests anywhere within a band.
"""

from dataclasses import dataclass
from functools import partial

from diffpc_compiler import ir
from diffpc_compiler.ir import Assign, Format, Graph, Program, Ref, Register, Unit, where
from diffpc_compiler.passes import Pass, check_range

WORD = Format(24, 18)
ONE = 1 << WORD.fraction
RECENT = 4
"""The share is an average over about 2**RECENT steps of learning."""
x_F, x_T, theta, shown, share = map(Ref, ("x_F", "x_T", "theta", "theta_shown", "share"))
step, least, most, up, down = (Ref(f"theta_{n}") for n in ("step", "least", "most", "up", "down"))


@dataclass(frozen=True)
class HomeostaticThresholds(Pass):
    name = "homeostatic-thresholds"
    rate: float = 0.005
    """How far a step of learning moves θ, while the share is outside its band, if it may learn."""
    least: float = 0.05
    most: float = 0.8

    def __post_init__(self) -> None:
        check_range(self, rate=(0, 1), least=(0, 1), most=(self.least, 1))

    def apply(self, graph: Graph) -> Graph:
        graph = graph.copy()
        shifted = partial(ir.rewrite_block, rule=lambda expr: x_F - shown if expr == x_F else expr)
        for layer in (each for each in graph.network.predicted if each.role != "output"):
            graph.put(
                *(unit.map_blocks(shifted, ir.PHASES[1:]) for unit in graph.units(layer.name))
            )
            graph.put(self._unit(graph, layer.name))
        return graph

    def _unit(self, graph: Graph, layer: str) -> Unit:
        state = graph.format((layer, x_F.name))
        middle = round((self.least + self.most) / 2 * ONE)
        registers = {
            theta.name: Register(WORD, "memory", change="theta_change", averaged=True),
            share.name: Register(
                WORD, "memory", initial=middle, change="share_change", averaged=True
            ),
            shown.name: Register(state),
        } | dict.fromkeys(("theta_change", "share_change"), Register(WORD))
        constants = {
            step.name: round(self.rate * ONE) if graph.network.layer(layer).learn else 0,
            least.name: round(self.least * ONE),
            most.name: round(self.most * ONE),
            up.name: max(0, state.fraction - WORD.fraction),
            down.name: max(0, WORD.fraction - state.fraction),
        }
        gap = where(x_T > 0, ONE, 0) - share
        reset = (Assign(shown.name, ir.round_shift(theta << up, down)),)
        learn = (
            Assign("share_change", ir.round_shift(gap, RECENT)),
            Assign("theta_change", where(share > most, step, where(share < least, -step, 0))),
        )
        programs: dict[ir.Phase, Program] = {"reset": Program(reset), "learn": Program(learn)}
        return Unit(layer, "homeostasis", registers, constants, programs=programs)
