"""Give each layer a state unit, and each connection a forward synapse.

A state unit holds the prediction x_F, the target activity x_T, and the activity x_A that its
spikes have told later layers of. Once a cycle it moves the error e_T = π · (x_T − x_F) down the
energy's gradient, and x_T follows. The error has its own format, as it may be far below x_T's last
bit.
"""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from diffpc_compiler.ir import (
    Assign,
    Block,
    Clamp,
    Const,
    Expr,
    Graph,
    Phase,
    Program,
    Ref,
    Register,
    Require,
    Send,
    Synapse,
    Unit,
    maximum,
    minimum,
    reads,
    round_shift,
    scale,
    writes,
)
from diffpc_compiler.network import Layer, Network
from diffpc_compiler.passes.base import Pass
from diffpc_compiler.passes.clamps import clamp, y
from diffpc_compiler.passes.rule import (
    ACTIVITY_PORT,
    GAMMA_FRACTION,
    T_A,
    dropped,
    e_shift,
    e_T,
    feedback,
    gain,
    track,
    x_A,
    x_F,
    x_grid,
    x_phi,
    x_T,
)
from diffpc_compiler.passes.terms import Terms

x_P, y_P, e_reach = Ref("x_P"), Ref("y_P"), Ref("e_reach")
Bound: TypeAlias = Expr | Literal[0] | None
FROM_HOST = {"b": Register(source="bias")} | dict.fromkeys(("y", "gain"), Register(source="sample"))


@dataclass(frozen=True)
class InsertStateUnits(Pass):
    name = "insert-state-units"

    def apply(self, graph: Graph) -> Graph:
        graph, network = graph.copy(), graph.network
        graph.put(*(_StateRule(network, layer).unit() for layer in network.layers))
        for c in network.connections:
            graph.put(Synapse(f"{c.source}.state", ACTIVITY_PORT, f"{c.target}.state", "x_F", c))
        graph.bind(
            inputs={layer.name: x_T.name for layer in network.inputs},
            delays={layer.name: x_T.name for layer in network.delays},
            gains={layer.name: gain.name for layer in network.layers if layer.dropout},
            clamps={layer.name: Clamp(y.name, "relax") for layer in network.outputs},
            predictions={layer.name: y_P.name for layer in network.outputs},
            reconstructions={
                layer.name: x_F.name for layer in network.outputs if not network.inputs
            },
            shown=dict.fromkeys(network.longest_delays, x_P.name),
            states={layer.name: x_T.name for layer in network.layers},
            errors={layer.name: e_T.name for layer in network.predicted},
            activity_ports={layer.name: ACTIVITY_PORT for layer in network.layers},
        )
        return graph


@dataclass(frozen=True)
class _StateRule:
    network: Network
    layer: Layer

    @property
    def terms(self) -> Terms:
        return Terms(self.layer.activation)

    def unit(self) -> Unit:
        """The unit, with a register for each name that it sets and a constant for the rest."""
        programs = {phase: program for phase, program in self.programs().items() if program}
        statements = [s for program in programs.values() for s in program.statements]
        written, read = writes(statements), reads(statements)
        registers = {name: Register() for name in sorted(written)}
        registers |= {name: register for name, register in FROM_HOST.items() if name in read}
        if self.layer.is_fed:
            registers["x_T"] = Register(source="sample")
        lookups = {name: table for name, table in self.terms.lookups().items() if name in read}
        if self.layer.role == "output":
            _, terms = clamp(self.layer, self.network.nudge(self.layer))
            registers, lookups = registers | terms.registers, lookups | terms.tables
        constants = dict.fromkeys(sorted(read - {*registers, *lookups, T_A.name}))
        return Unit(
            self.layer.name, "state", registers, constants, programs=programs, lookups=lookups
        )

    def programs(self) -> dict[Phase, Program]:
        role = self.layer.role
        predict = () if self.layer.is_fed else (Assign("x_T", x_F), *self.activate())
        keep = (Assign("y_P", x_T),) if role == "output" else ()
        if self.network.settings.prime.kind == "graded":
            depth = self.network.depths[self.layer.name]
            prime, settle = Program((*predict, *keep, *self.send_graded()), cycle=depth), Program()
        else:
            prime, settle = Program(predict, self.fire()), Program((*predict, *keep, *self.check()))
        if self.layer.name in self.network.longest_delays:  # before any target can leak into it
            settle = Program((*settle.on_cycle, Assign(x_P.name, x_A)))
        learn = () if role == "output" else (Assign("pre", round_shift(x_A, Ref("pre_shift"))),)
        return {
            "reset": Program(self.reset()),
            "prime": prime,
            "settle": settle,
            "relax": Program() if role == "passive" else Program(self.infer(), self.fire()),
            "learn": Program(learn),
        }

    def reset(self) -> Block:
        zero = Const(0)
        if self.layer.is_fed:
            return (Assign("x_A", zero),)
        bias = Ref("b") << Ref("b_shift") if self.layer.biases else zero
        cleared = ("x_A", "e_B") if self.layer.role == "output" else ("x_A", "e_B", "e_T")
        return Assign("x_F", bias), *(Assign(name, zero) for name in cleared)

    def infer(self) -> Block:
        """e_T −= π · Δx_F, then e_T += γ · (φ′(x_T) · e_B − e_T), unless the layer is clamped."""
        if self.layer.is_fed:
            return ()
        if self.layer.role == "output":
            nudge = self.network.nudge(self.layer)
            return (*clamp(self.layer, nudge)[0], Assign("e_T", x_T - x_F))
        x_F_change = x_F - x_T + (e_T >> e_shift)
        step = scale(feedback(self.layer, x_T) - e_T, Ref("gamma"), GAMMA_FRACTION)
        return (
            Assign("e_T", e_T - (_clipped(x_F_change, -e_reach, e_reach) << e_shift)),
            Assign("e_T", e_T + step),
            Assign("x_T", x_F + (e_T >> e_shift)),
            *self.activate(),
        )

    def fire(self) -> Block:
        """Ternary spikes that bring x_A towards φ(x_T), and never out of φ's range."""
        (low, high), strict = self.bounds(), self.network.settings.schedule.strict

        def fits(room: Expr) -> list[Expr]:
            return [room > T_A if strict else room >= T_A]

        rise = [] if high is None else fits(high - x_A)
        fall = [] if low is None else fits(x_A if low == 0 else x_A - low)
        return track(self.shown(), x_A, T_A, ACTIVITY_PORT, x_grid, may_rise=rise, may_fall=fall)

    def send_graded(self) -> Block:
        """One spike that carries φ(x_T), rounded to the grid on which ternary spikes move it."""
        if self.layer.is_fed:  # it is on its grid already
            return Assign("x_A", x_T), Send(ACTIVITY_PORT, x_A)
        low, high = self.bounds()  # each is rounded inwards
        low = -(-low >> x_grid) if isinstance(low, Expr) else low
        high = high >> x_grid if isinstance(high, Expr) else high
        level = _clipped(round_shift(self.shown(), x_grid), low, high)
        return Assign("x_A", level << x_grid), Send(ACTIVITY_PORT, x_A >> x_grid)

    def check(self) -> Block:
        """A cycle moves x_A only so far. If priming ends first, the activity is capped."""
        if self.layer.role == "output":
            return ()
        wanted = _clipped(self.shown(), *self.bounds())
        message = (
            "ternary priming ended before its spikes had covered the activations. "
            "Raise prime.cycles or the thresholds (schedule.m or schedule.c), or use `prime graded`"
        )
        return (Require(abs(wanted - x_A) <= Ref("x_slack"), message),)

    def activate(self) -> Block:
        """x_phi = φ(x_T), so that ticks need not work it out. A φ that only clips needs none."""
        value = self.layer.activation.ir_value(x_T, self.terms)
        return () if value == x_T else (Assign(x_phi.name, value),)

    def shown(self) -> Expr:
        """What later layers should see, wherever that is within `bounds`."""
        return dropped(self.layer, x_phi if self.activate() else x_T)

    def bounds(self) -> list[Bound]:
        bounds = self.layer.activation.ir_bounds(self.terms)
        return [dropped(self.layer, each) if isinstance(each, Expr) else each for each in bounds]


def _clipped(value: Expr, low: Bound, high: Bound) -> Expr:
    value = value if low is None else maximum(value, low)
    return value if high is None else minimum(value, high)
