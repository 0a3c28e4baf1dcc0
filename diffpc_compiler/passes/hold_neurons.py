"""For free inference: let the host hold any neuron at a value, and leave the rest free.

A held neuron's error is its distance from its prediction. A free output follows its prediction,
and so has none. An inferred input has no prediction to pull on it, and keeps to its range.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

from diffpc_compiler.ir import (
    INFERENCE,
    Assign,
    Block,
    Expr,
    Format,
    Graph,
    Ref,
    Register,
    Statement,
    Unit,
    maximum,
    minimum,
    rewrite,
    where,
)
from diffpc_compiler.network import Layer
from diffpc_compiler.passes.base import Pass
from diffpc_compiler.passes.clamps import y
from diffpc_compiler.passes.rule import e_T, feedback, x_F, x_T

known, x_low, x_high = Ref("known"), Ref("x_low"), Ref("x_high")


@dataclass(frozen=True)
class HoldNeurons(Pass):
    name = "hold-neurons"

    def apply(self, graph: Graph) -> Graph:
        names = [layer.name for layer in graph.network.predicted]
        result = graph.map_units(partial(_holding, graph))
        result.bind(held=dict.fromkeys(names, y.name), known=dict.fromkeys(names, known.name))
        return result


def _holding(graph: Graph, unit: Unit) -> Unit:
    layer, state = graph.network.layer(unit.layer), graph.formats.layers[unit.layer].state
    if unit.kind != "state" or layer.is_fed:
        return unit
    fed = {y.name: Register(state, "sample"), known.name: Register(Format(2, 0), "sample")}
    ends = zip((x_low, x_high), layer.range or (), strict=False)
    constants = {name.name: round(math.ldexp(end, state.fraction)) for name, end in ends}
    unit = replace(
        unit, registers={**unit.registers, **fed}, constants={**unit.constants, **constants}
    )
    if layer.role != "output":  # whose prediction priming must not replace
        unit = unit.map_blocks(lambda block: tuple(_hold(layer, s) for s in block), INFERENCE)
    return unit.map_blocks(partial(_relaxing, layer), ["relax"])


def _relaxing(layer: Layer, block: Block) -> Block:
    def without_prior(expr: Expr) -> Expr:
        return feedback(layer, x_T) if expr == feedback(layer, x_T) - e_T else expr

    result: list[Statement] = []
    for statement in block:
        if isinstance(statement, Assign) and not layer.has_prior:
            statement = replace(statement, value=rewrite(statement.value, without_prior))
        result.append(held := _hold(layer, statement))
        if held != statement and layer.role == "hidden":
            result.append(Assign(e_T.name, x_T - x_F))
    return tuple(result)


def _hold(layer: Layer, statement: Statement) -> Statement:
    if not (isinstance(statement, Assign) and statement.register == x_T.name):
        return statement
    if layer.role == "output":
        return replace(statement, value=where(known > 0, statement.value, x_F))
    free = statement.value if layer.has_prior else minimum(maximum(statement.value, x_low), x_high)
    return replace(statement, value=where(known > 0, y, free))
