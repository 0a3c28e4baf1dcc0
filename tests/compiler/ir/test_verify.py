"""Each of the verifier's checks, with a graph that breaks it."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import pytest

from diffpc_compiler.formats import Format
from diffpc_compiler.ir import (
    Assign,
    Const,
    Graph,
    InvalidGraph,
    Mask,
    OwnWeight,
    Phase,
    Program,
    Reduce,
    Ref,
    Register,
    Require,
    Send,
    Stage,
    Statement,
    Unit,
    Update,
    When,
    format_graph,
    lookup,
    scale,
    verify,
)
from diffpc_compiler.ir.verify import RUNNABLE, STRUCTURE
from diffpc_compiler.passes.pipeline import LOWERING
from diffpc_compiler.testing import Case

NETWORK = "input x: 2 \n layer h = relu(dense(x, 3)) \n output y = dense(h, 1) \n learn local"
Change = Callable[[Graph], object]
x_T, x_A, WORD = Ref("x_T"), Ref("x_A"), Format(24, 0)


@cache
def valid() -> Graph:
    return Case(NETWORK).engine(passes=LOWERING).graph


def unit(layer: str = "h", **fields: Any) -> Change:
    return lambda graph: graph.put(Unit(layer, "extra", **fields))


def running(*statements: Statement, phase: Phase = "relax", **fields: Any) -> Change:
    return unit(programs={phase: Program(statements)}, **fields)


def synapse(**fields: Any) -> Change:
    return lambda graph: graph.put(replace(graph.synapses()[0], **fields))


def backward(**fields: Any) -> Change:
    return lambda graph: graph.put(replace(graph.synapses()[-1], **fields))


def memory(format: Format = WORD, *, by: Register | None = None, **fields: Any) -> Change:
    registers = {"m": Register(format, "memory", **fields), **({"d": by} if by else {})}
    return unit(registers=registers)


def stage(phase: Phase, value: Stage) -> Change:
    return lambda graph: graph.stages.update({phase: value})


def plasticity(**fields: Any) -> Change:
    changed = {"y.weight": replace(valid().plasticity["y.weight"], **fields)}
    return lambda graph: graph.plasticity.update(changed)


def unbound(**kinds: Any) -> Change:
    return lambda graph: setattr(graph, "bindings", replace(graph.bindings, **kinds))


def update(pre: tuple[str, str]) -> Change:
    return lambda graph: graph.bind(
        updates={graph.network.into("y")[0]: Update(pre, ("y", "post"))}
    )


def wide_update(graph: Graph) -> None:
    unit(registers={"r": Register(Format(40, 0))})(graph)
    update(("h", "r"))(graph)


def narrow_key(graph: Graph) -> None:
    unit(registers={"key": Register(Format(23, 0), "sample")})(graph)
    graph.bind(keys={"h": "key"})


def without_errors(graph: Graph) -> None:
    graph.remove(next(each for each in graph.units("y") if each.kind == "error"))


def invalid_graphs() -> dict[str, list[tuple[Change, str]]]:
    zero, own = Assign("r", Const(0)), OwnWeight(abs)
    renamed = valid().synapses()[-1].connection.with_weight("h.weight")
    return {
        "units_belong_to_layers": [
            (unit("nowhere"), "belongs to no layer"),
            (synapse(sender="x.ghost"), "is not a unit"),
        ],
        "expressions_are_well_typed": [
            (running(Assign("x_T", x_T > 0)), "is not an integer"),
            (running(Require(x_T, "")), "is not a condition"),
            (running(Assign("x_T", Const(0.5))), "is not an integer"),
        ],
        "reductions_open_a_cycle": [
            (running(When(x_T > 0, (Reduce("x_T", "sum", x_A),))), "in a `when`"),
            (unit(programs={"relax": Program(on_tick=(Reduce("x_T", "sum", x_A),))}), "on a tick"),
            (running(Send("s", x_A), Reduce("x_T", "max", x_A)), "after a send"),
            (running(Reduce("x_T", "mean", x_A)), "reduces by 'mean'"),
        ],
        "names_are_distinct_identifiers": [
            (unit(constants={"x_T": 1}), "declares x_T twice"),
            *((unit(constants={name: 1}), "cannot use") for name in ("if", "a b", "k_", "scale")),
        ],
        "programs_write_their_own_registers": [
            (running(Assign("b", x_T)), "writes b"),
            (running(Assign("m", x_T), registers={"m": Register(WORD, "memory")}), "writes m"),
            (synapse(register="gamma"), "writes gamma"),
        ],
        "layers_keep_one_clock": [(running(Assign("x_T", x_T), phase="prime"), "different cycles")],
        "spikes_have_one_shared_worth": [
            (running(Send("s_X", Const(1), x_T)), "reads a register"),
            (running(Send("s_X", Const(1)), Send("s_X", Const(1), Const(2))), "two worths"),
            (running(Send("s_X", Const(1)), phase="learn"), "does not wait"),
        ],
        "synapses_follow_connections": [
            (synapse(transposed=True), "from x to h follows a connection that runs from h to x"),
            (backward(connection=renamed), r"not one of the network's.*weight=OwnWeight"),
            (synapse(weight=own), "does not transpose a weight"),
            (backward(weight=own, receiver="h.error"), "must be the only one back"),
        ],
        "masks_name_weights": [
            (lambda graph: graph.masks.append(Mask(("h.bias",), dict)), "'h.bias', which is not"),
        ],
        "memories_can_be_kept": [
            (unit(registers={"r": Register(WORD, initial=1)}), "is not a memory"),
            (unit(registers={"r": Register(WORD, change="x_T")}), "is not a memory"),
            (memory(initial=(1, 2)), "one for each neuron"),
            (memory(initial=(0.5, 1, 2)), "as one integer"),
            (memory(initial=(0, -(2**23), 0)), "starts outside its format"),
            (memory(Format(54, 0)), "may have 53 bits"),
            (memory(change="d"), "d is not one"),
            (memory(change="d", by=Register(WORD, "memory")), "d is not one"),
            (memory(change="d", by=Register(Format(24, 1))), "d is not one"),
            (memory(change="d", by=Register(Format(33, 0))), "d is not one"),
        ],
        "is_lowered": [
            (lambda graph: graph.stages.pop("drain"), "insert-schedulers"),
            (unit(constants={"k": None}), "assign-formats"),
            (synapse(factor=None), "not aligned"),
        ],
        "the_host_is_bound": [(unbound(clamps={}), "y is bound among the clamps")],
        "bindings_name_registers": [
            (without_errors, "has no register post"),
            (lambda graph: graph.bind(inputs={"x": "x_A"}), "only if, a binding feeds it"),
            (narrow_key, "takes a sample's key, so it needs 24 bits"),
        ],
        "updates_are_local": [
            (unbound(updates={}), "has no update"),
            (update(("y", "x_T")), "does not join"),
            (wide_update, "may have 32 bits"),
        ],
        "names_are_set_before_use": [
            (running(Assign("x_T", Ref("typo"))), "reads typo"),
            (running(Assign("x_T", Ref("T_A")), phase="learn"), "reads T_A in learn"),
            (unit(registers={"r": Register(WORD)}), "never sets r"),
        ],
        "programs_fit_their_stages": [
            (stage("prime", Stage(1)), "has no cycle"),
            (stage("relax", Stage(3, 5)), "an entry for each tick"),
        ],
        "shifts_and_factors_are_in_range": [
            (running(Assign("x_T", x_T >> x_A)), "the shift"),
            (running(Assign("x_T", scale(x_T, x_A, 4))), "may be negative"),
            (synapse(factor=0), "factor out of range"),
        ],
        "lookups_stay_in_their_tables": [
            (
                running(Assign("x_T", lookup(Ref("t"), x_T)), lookups={"t": (1, 2)}),
                "out of its range",
            ),
            (running(Assign("x_T", Ref("t")), lookups={"t": (1, 2)}), "as a number"),
            (running(Assign("x_T", lookup(x_A, Const(0)))), "not a lookup table"),
        ],
        "arithmetic_fits_64_bits": [
            (running(Assign("x_T", x_T * x_T * x_T)), "-bit arithmetic"),
            (running(zero, registers={"r": Register(Format(61, 0))}), "has 61 bits"),
        ],
        "spikes_fit_a_message": [(running(Send("s_X", x_T * x_T)), "more than 32 bits")],
        "plasticity_is_local_and_in_range": [
            (plasticity(rule=Ref("w") + x_T), "cannot see x_T"),
            (plasticity(rule=Ref("noise") * Ref("noise")), "more than 64 bits"),
            (plasticity(rule=Ref("w") + Ref("post")), "may leave its format"),
            (plasticity(used=Ref("w")), "weights that spikes see"),
        ],
    }


@pytest.mark.parametrize("check", [check.__name__ for check in STRUCTURE + RUNNABLE])
def test_each_check_refuses_its_invalid_graphs(check: str) -> None:
    for change, message in invalid_graphs()[check]:
        graph = valid().copy()
        change(graph)
        with pytest.raises(InvalidGraph, match=f"^{check}: .*{message}"):
            verify(graph, complete=True)
        if check != "units_belong_to_layers":  # such a unit has no shape to print
            assert format_graph(graph) != format_graph(valid()), "the text hides a change"


def test_a_valid_graph_and_an_unfinished_one_pass() -> None:
    verify(valid(), complete=True)
    unfinished = valid().copy()
    unfinished.stages.clear()
    verify(unfinished)
