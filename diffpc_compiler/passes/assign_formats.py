"""Give every register its format, every constant its value, and every synapse its alignment.

The formats themselves come from `formats.choose`, or from a saved model.
"""

import math
from dataclasses import dataclass, replace

from diffpc_compiler.errors import CompileError
from diffpc_compiler.formats import GAIN_FRACTION, Format, LayerFormats, dropout_gain
from diffpc_compiler.ir import Graph, Synapse, Table, Unit
from diffpc_compiler.network import Layer
from diffpc_compiler.passes.base import Pass
from diffpc_compiler.passes.clamps import clamp_constants
from diffpc_compiler.passes.rule import GAMMA_FRACTION
from diffpc_compiler.passes.terms import shifts


@dataclass(frozen=True)
class AssignFormats(Pass):
    name = "assign-formats"

    def apply(self, graph: Graph) -> Graph:
        result = graph.map_units(lambda unit: _assign(graph, unit))
        result.put(*(replace(s, factor=_alignment(graph, s)) for s in graph.synapses()))
        return result


def _assign(graph: Graph, unit: Unit) -> Unit:
    layer, formats = graph.network.layer(unit.layer), graph.formats.layers[unit.layer]
    special = {"e_B": formats.feedback, "pre": formats.pre, "post": formats.post}
    special |= dict.fromkeys(("e_T", "e_A"), formats.error)
    special["gain"] = Format(1 + dropout_gain(layer).bit_length(), GAIN_FRACTION)
    special["b"] = formats.bias
    known = _constants(graph, layer, formats)
    if unknown := [name for name, c in unit.constants.items() if c is None and name not in known]:
        raise CompileError(f"assign-formats has no value for the constant {unit.name}.{unknown[0]}")
    return replace(
        unit,
        registers={
            name: replace(r, format=r.format or special.get(name, formats.state))
            for name, r in unit.registers.items()
        },
        constants={name: known[name] if c is None else c for name, c in unit.constants.items()},
        tables={
            name: _rescale(t, (formats.error if name == "T_e" else formats.state).fraction)
            for name, t in unit.tables.items()
        },
    )


def _constants(graph: Graph, layer: Layer, formats: LayerFormats) -> dict[str, int]:
    network, fraction, error = graph.network, formats.state.fraction, formats.error
    last_cycle = network.thresholds(network.settings.prime.cycles)[-network.relaxation.n :]
    own = {name: round(math.ldexp(c, fraction)) for name, c in layer.activation.constants.items()}
    if layer.role == "hidden":
        own["gamma"] = max(1, round(math.ldexp(network.gamma(layer), GAMMA_FRACTION)))
        # A longer shift would give the same bits, and a gap that is clipped overflows e_T anyway.
        own["e_shift"] = shift = min(graph.formats.error_shift(layer.name), error.bits + 1)
        own["e_reach"] = (2 * error.limit >> shift) + 1
    return (
        own
        | shifts(fraction)
        | clamp_constants(layer, fraction)
        | {
            # The last spikes from below move x_F by a few of the finest thresholds, harmlessly.
            "x_slack": round(math.ldexp(max(4 * last_cycle[-1], last_cycle[0] / 4), fraction)),
            "x_grid": fraction - formats.activity_grid,
            "e_grid": error.fraction - graph.formats.error_grid(layer.name),
            "b_shift": fraction - formats.bias.fraction,
            "e_B_shift": formats.feedback.fraction - error.fraction,
            "pre_shift": fraction - formats.pre.fraction,
            "post_shift": error.fraction - formats.post.fraction,
        }
    )


def _rescale(table: Table, fraction: int) -> Table:
    shift = max(0, fraction - table.fraction)
    values = {phase: tuple(v << shift for v in values) for phase, values in table.values.items()}
    return Table(values, table.fraction + shift)


def _alignment(graph: Graph, synapse: Synapse) -> int:
    formats = graph.formats
    factor, fraction = formats.gain(synapse.connection)
    sender, receiver = formats.layers[synapse.source], formats.layers[synapse.target]
    if synapse.transposed:
        return factor << receiver.feedback.fraction - formats.error_grid(synapse.source) - fraction
    return factor << receiver.state.fraction - sender.activity_grid - fraction
