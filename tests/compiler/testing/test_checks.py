"""The checks catch what they should, and say where."""

import itertools
import runpy
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pytest
from hypothesis import strategies as st

from diffpc_compiler import CompileError, RunError
from diffpc_compiler.backend.reference import Interpreter
from diffpc_compiler.ir import Assign, Const, Graph, Mask, Program, Ref, Register, Stage, Unit
from diffpc_compiler.library import HardwareFaults
from diffpc_compiler.testing import (
    Case,
    Counterexample,
    IndexProbe,
    Inputs,
    MaskProbe,
    MemoryProbe,
    OwnWeightProbe,
    RandomProbe,
    Weights,
    WideningProbe,
    cases,
    check_equivalence,
    check_pass,
    check_target,
    networks,
)

SEEDED = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "miscompilations.py"))
BUGS, Faulty, FaultyTarget = SEEDED["BUGS"], SEEDED["Faulty"], SEEDED["FaultyTarget"]
TEXT = "input x: 3\nlayer h = relu(dense(x, 4))\noutput y = dense(h, 2)\n"
TEXT += "schedule cyclic(n=5, cycles=15, gamma=0.05)\n"
CASE = Case(TEXT + "learn sgd(batch=2)\n", inputs=Inputs(count=4))
SMALL = cases(networks(features=(), min_hidden=1, max_hidden=1, max_width=3))
OVERFLOWING = Case(TEXT + "quantize state=18\n", Weights(bias=4), Inputs(count=8, target=15))


@pytest.mark.parametrize("name", ["threshold_a_tick_late", "lost_bias"])
def test_a_seeded_bug_is_found_and_shrunk(name: str) -> None:
    """benchmarks/miscompilations.py does this for all of them."""
    with pytest.raises(Counterexample, match="The first difference") as failure:
        BUGS[name](examples=100)
    assert SEEDED["is_small"](failure.value)


def test_a_failure_shows_the_text_the_ir_and_the_first_difference() -> None:
    with pytest.raises(Counterexample) as failure:
        BUGS["flipped_feedback"](cases=CASE)
    message = str(failure.value)
    assert TEXT in message
    assert "on tick 5 of relax (cycle 1), register e_T (i24/2^16) of unit h.state is" in message
    assert any(line[0] == "+" and "-e_B" in line for line in message.splitlines() if line)


def test_a_pass_must_be_pure_deterministic_and_valid() -> None:
    numbers = itertools.count()

    def numbered(graph: Graph) -> Graph:
        graph = graph.copy()
        graph.put(Unit("h", "extra", constants={"k": next(numbers)}))
        return graph

    def stageless(graph: Graph) -> Graph:
        graph = graph.copy()
        graph.stages["prime"] = Stage(1)
        return graph

    check_pass(Faulty(Graph.copy), CASE)
    with pytest.raises(Counterexample, match="changed the graph that it was given"):
        BUGS["changes_its_input"](cases=CASE)
    for change, message in (
        (numbered, "two results for one graph"),
        (stageless, "invalid after faulty: programs_fit_their_stages"),
        (lambda graph: None, "returned NoneType"),
        (lambda graph: graph.no_such_thing, "AttributeError"),
    ):
        with pytest.raises(Counterexample, match=message):
            check_pass(Faulty(change), CASE)


def test_a_tolerance_is_kept_to() -> None:
    check_rounding = BUGS["truncates_gamma_step"]
    check_rounding(
        cases=CASE, tolerance=lambda case: case.network.settings.schedule.cycles * 2**-15
    )
    for tolerance, message in ((None, "at the end"), (2**-17, "moves by")):
        with pytest.raises(Counterexample, match=message):
            check_rounding(cases=CASE, tolerance=tolerance)


def test_an_overflow_is_a_fault_only_if_no_widening_cures_it() -> None:
    def hoarding(narrower: int, graph: Graph) -> Graph:
        graph, state = graph.copy(), graph.formats.layers["h"].state
        register = Register(replace(state, bits=state.bits - narrower))
        fill = Program((Assign("hoard", Const(2**23)),))
        graph.put(Unit("h", "extra", registers={"hoard": register}, programs={"reset": fill}))
        return graph

    fixed = replace(CASE, text=TEXT + "quantize state=24\n")
    for tolerance in (None, 0.0):
        for narrower in (0, 1):
            check_pass(Faulty(partial(hoarding, narrower)), CASE, tolerance=tolerance)
        with pytest.raises(Counterexample, match="overflowed"):
            check_pass(Faulty(partial(hoarding, 1)), fixed, tolerance=tolerance)


def test_a_value_that_passes_a_fixed_width_is_held_to_the_tolerance() -> None:
    def pushed(graph: Graph) -> Graph:
        far = 2 * graph.formats.layers["y"].state.limit
        graph = graph.copy()
        push = Program((Assign("x_T", Const(far)),))
        graph.put(Unit("y", "extra", programs={"learn": push}))
        return graph

    case = replace(CASE, text=TEXT + "quantize state=24\n")
    check_pass(Faulty(pushed), case, tolerance=1e6)
    for tolerance, message in ((1.0, "moves by"), (None, "overflowed")):
        with pytest.raises(Counterexample, match=message):
            check_pass(Faulty(pushed), case, tolerance=tolerance)


def test_a_pass_among_the_lowering_is_held_to_the_rule() -> None:
    check_pass(Faulty(Graph.copy), CASE, after="insert-error-units")
    with pytest.raises(Counterexample, match="departs from the rule"):
        BUGS["lost_bias"](cases=CASE, after="insert-error-units")
    with pytest.raises(CompileError, match="Did you mean 'fuse-cycles'"):
        check_pass(Faulty(Graph.copy), after="fuse-cycle")


def test_a_pass_must_keep_what_local_learning_learns() -> None:
    def frozen(graph: Graph) -> Graph:
        graph = graph.copy()
        rule = graph.plasticity["y.weight"]
        graph.plasticity["y.weight"] = replace(rule, constants={**rule.constants, "alpha": 0})
        return graph

    with pytest.raises(Counterexample, match=r"after training, y\.weight is|after training, h\."):
        check_pass(Faulty(frozen), replace(CASE, text=TEXT + "learn local(lr=0.1)\n"))


def test_a_target_s_first_wrong_tick_is_named() -> None:
    def biasless(graph: Graph) -> Interpreter:
        return Interpreter(graph.rewrite(lambda e: Const(0) if e == Ref("b") else e))

    assert check_target(FaultyTarget(Interpreter), CASE) == 1
    with pytest.raises(Counterexample, match=r"tick 0 of reset .* x_F .* of unit h\.state"):
        check_target(FaultyTarget(biasless), CASE)
    with pytest.raises(Counterexample, match="at the end, register"):
        check_target(FaultyTarget(biasless), CASE, trace=False)


def test_a_target_must_fault_and_train_as_the_reference_does() -> None:
    with pytest.raises(Counterexample, match=r"should stop with: .* overflowed"):
        BUGS["UncheckedOverflow"](cases=OVERFLOWING)
    with pytest.raises(Counterexample, match="after training"):
        BUGS["StaleWeights"](cases=CASE)
    BUGS["StaleWeights"](cases=CASE, train=False, stream=False)


def carrying(*passes: Any) -> Case:
    return replace(CASE, passes=passes)


def test_a_pass_must_keep_masks_own_weights_and_memories() -> None:
    def unmasked(graph: Graph) -> Graph:
        graph = graph.copy()
        graph.masks = [Mask(m.weights, lambda w, _: {n: w[n] ** 0 for n in w}) for m in graph.masks]
        return graph

    def unlearnt(graph: Graph) -> Graph:
        graph = graph.copy()
        for synapse in (each for each in graph.synapses() if each.weight):
            graph.put(replace(synapse, weight=replace(synapse.weight, learnt=False)))
        return graph

    def forgetful(graph: Graph) -> Graph:
        def fixed(unit: Unit) -> Unit:
            registers = {name: replace(r, change=None) for name, r in unit.registers.items()}
            return replace(unit, registers=registers)

        return graph.map_units(fixed)

    for change, probe, message in (
        (unmasked, MaskProbe(), "at the end"),
        (unlearnt, OwnWeightProbe(("learnt",)), "at the end|after training"),
        (forgetful, MemoryProbe(read_in=None), "after training, memory/h:memory_level is gone"),
    ):
        check_pass(Faulty(change), CASE)
        check_pass(Faulty(Graph.copy), carrying(probe))
        with pytest.raises(Counterexample, match=message):
            check_pass(Faulty(change), carrying(probe))
    with pytest.raises(Counterexample) as failure:
        check_pass(Faulty(unmasked), SMALL, constructs=["masks"])
    assert len(failure.value.case.passes) == 1


def test_a_check_against_the_rule_leaves_out_the_passes_of_a_case() -> None:
    def refusing(graph: Graph) -> Graph:
        assert not graph.memories()
        return graph.copy()

    case = carrying(HardwareFaults(lost_spikes=0.5))
    assert check_equivalence(cases=case) == check_pass(Faulty(refusing), case, tolerance=0) == 1
    assert check_pass(Faulty(refusing), case, after="insert-error-units") == 1
    with pytest.raises(Counterexample, match="AssertionError"):
        check_pass(Faulty(refusing), case)


def test_a_case_too_wide_for_the_default_passes_is_no_fault_of_the_pass() -> None:
    wide = Case(TEXT.replace("cycles=15, gamma=0.05", "cycles=1") + "learn local(lr=100)")
    with pytest.raises(AssertionError, match=r"1 of 1 cases were discarded.*bits"):
        check_pass(Faulty(Graph.copy), wide)


def test_a_target_is_given_only_the_constructs_that_it_lists() -> None:
    graphs: list[Graph] = []

    class Plain(FaultyTarget):
        constructs = frozenset()

    target = Plain(lambda graph: graphs.append(graph) or Interpreter(graph))
    assert check_target(target, SMALL, examples=20, train=False, infer=False) == 20
    assert any(graph.masks for graph in graphs)
    for probe, construct in (
        (RandomProbe(), "random numbers"),
        (MemoryProbe(), "memories"),
        (OwnWeightProbe(), "own weights"),
    ):
        with pytest.raises(AssertionError, match=f"'h' {construct}, which the target 'faulty'"):
            check_target(target, carrying(probe))


def test_a_target_is_checked_after_a_register_has_widened() -> None:
    graphs: list[Graph] = []
    target = FaultyTarget(lambda graph: graphs.append(graph) or Interpreter(graph))
    assert check_target(target, carrying(WideningProbe()), train=False) == 1
    assert [graph.format(("h", "widening_count")).bits for graph in graphs] == [3, 5]


def test_a_target_learns_in_parts_and_in_streams(monkeypatch: pytest.MonkeyPatch) -> None:
    """Each function is broken for the target alone, and only one kind of case calls it."""

    def broken(original: Any, *arguments: Any) -> None:
        raise RunError("it is broken")

    monkeypatch.setitem(BUGS, "broken", None)
    SEEDED["in_engine"]("diffpc_compiler.backend.FixedPointEngine.sum_parts")(broken)
    BUGS["broken"](cases=CASE)
    with pytest.raises(Counterexample, match=r"training should end normally.*it is broken"):
        BUGS["broken"](cases=replace(CASE, inputs=Inputs(count=4, part=1)))
    SEEDED["in_engine"]("diffpc_compiler.learning.stream_engines.SpikingStreamEngine.feed")(broken)
    BUGS["broken"](cases=CASE, stream=False)
    with pytest.raises(Counterexample, match=r"a stream should end normally.*it is broken"):
        BUGS["broken"](cases=CASE)


RECURRENT = replace(CASE, text=CASE.text.replace("(x, 4)", "(x, 4) + dense(delay(h, 2), 4)"))
HELD = replace(CASE, inputs=Inputs(count=4, held=(0.5, 0.5, 0.5)))


def test_delays_are_checked_in_runs_in_training_and_in_streams() -> None:
    with pytest.raises(Counterexample, match="register x_P"):
        BUGS["delay_sees_the_target"](cases=RECURRENT)
    with pytest.raises(Counterexample, match="delays_see_only_priming"):
        BUGS["delay_sees_the_target"](cases=RECURRENT, after="insert-error-units")
    with pytest.raises(Counterexample, match=r"of unit h@2\.state"):
        BUGS["EmptyDelays"](cases=RECURRENT)
    with pytest.raises(Counterexample, match="after training"):
        BUGS["forgets_the_past"](cases=RECURRENT)
    with pytest.raises(Counterexample, match="after a stream"):
        BUGS["forgets_the_past"](cases=RECURRENT, train=False)


def test_free_inference_is_checked_where_a_case_holds_neurons() -> None:
    for bug in BUGS["holds_every_neuron"], BUGS["LateCycles"]:
        bug(cases=CASE)
        with pytest.raises(Counterexample, match="after free inference"):
            bug(cases=HELD)
    BUGS["LateCycles"](cases=HELD, infer=False)
    with pytest.raises(Counterexample, match="In free inference: The run departs"):
        check_equivalence(BUGS["holds_every_neuron"].args, HELD)


def test_a_target_that_shows_no_cycle_is_refused_inference_and_passes() -> None:
    class Untraced(Interpreter):
        def cycles(self, count: int, n: int) -> Any:
            return iter(())

    with pytest.raises(CompileError, match=r"'faulty' .* does not support free inference"):
        HELD.model(FaultyTarget(Untraced)).infer(HELD.x)
    assert check_target(FaultyTarget(Untraced), HELD) == 1


def test_probes_fit_a_delay() -> None:
    probes = IndexProbe(), MemoryProbe(read_in="relax"), RandomProbe(listens=True)
    assert RECURRENT.network.layers[1].delay
    assert check_pass(Faulty(Graph.copy), replace(RECURRENT, passes=probes)) == 1


def test_a_check_that_discards_nearly_everything_fails() -> None:
    def refuse(graph: Graph) -> Interpreter:
        raise CompileError("it is too large")

    with pytest.raises(AssertionError, match=r"2 of 2 cases were discarded.*it is too large"):
        check_target(FaultyTarget(refuse), st.sampled_from([CASE, OVERFLOWING]), constructs=())


def test_only_the_kit_needs_hypothesis() -> None:
    code = (
        "import sys; sys.modules['hypothesis'] = None\n"
        "import diffpc_compiler.equivalence.verification; print('fine')\n"
        "import diffpc_compiler.testing"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout == "fine\n"
    assert 'pip install ".[testing]"' in result.stderr
