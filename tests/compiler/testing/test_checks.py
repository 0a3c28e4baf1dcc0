"""The checks catch what they should, and say where."""

import itertools
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import strategies as st

from diffpc_compiler import CompileError
from diffpc_compiler.backend.reference import Interpreter
from diffpc_compiler.ir import Assign, Const, Graph, Program, Ref, Register, Stage, Unit
from diffpc_compiler.testing import Case, Counterexample, Inputs, Weights, check_pass, check_target

SEEDED = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "miscompilations.py"))
BUGS, Faulty, FaultyTarget = SEEDED["BUGS"], SEEDED["Faulty"], SEEDED["FaultyTarget"]
TEXT = "input x: 3\nlayer h = relu(dense(x, 4))\noutput y = dense(h, 2)\n"
TEXT += "schedule cyclic(n=5, cycles=15, gamma=0.05)\n"
CASE = Case(TEXT + "learn sgd(batch=2)\n", inputs=Inputs(count=4))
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


@pytest.mark.parametrize("narrower", [0, 1])
def test_an_overflow_is_a_fault_only_if_no_widening_cures_it(narrower: int) -> None:
    def hoarding(graph: Graph) -> Graph:
        graph, state = graph.copy(), graph.formats.layers["h"].state
        register = Register(replace(state, bits=state.bits - narrower))
        fill = Program((Assign("hoard", Const(2**23)),))
        graph.put(Unit("h", "extra", registers={"hoard": register}, programs={"reset": fill}))
        return graph

    for tolerance in (None, 0.0):
        check_pass(Faulty(hoarding), CASE, tolerance=tolerance)
    if narrower:
        fixed = replace(CASE, text=TEXT + "quantize state=24\n")
        for tolerance in (None, 0.0):
            with pytest.raises(Counterexample, match="overflowed"):
                check_pass(Faulty(hoarding), fixed, tolerance=tolerance)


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
    BUGS["StaleWeights"](cases=CASE, train=False)


def test_a_check_that_discards_nearly_everything_fails() -> None:
    def refuse(graph: Graph) -> Interpreter:
        raise CompileError("it is too large")

    with pytest.raises(AssertionError, match=r"2 of 2 cases were discarded.*it is too large"):
        check_target(FaultyTarget(refuse), st.sampled_from([CASE, OVERFLOWING]))


def test_only_the_kit_needs_hypothesis() -> None:
    code = (
        "import sys; sys.modules['hypothesis'] = None\n"
        "import diffpc_compiler.equivalence.verification; print('fine')\n"
        "import diffpc_compiler.testing"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout == "fine\n"
    assert 'pip install ".[testing]"' in result.stderr
