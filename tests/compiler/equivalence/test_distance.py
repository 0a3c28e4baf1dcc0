"""The fixed-point rule against float PC."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from hypothesis import settings

from diffpc_compiler import testing
from diffpc_compiler.equivalence import compare_with_float, record
from diffpc_compiler.equivalence.distance import Comparison, oracle_of
from diffpc_compiler.inference import posed
from diffpc_compiler.ir import Const, Expr, Graph, Op, Ref
from diffpc_compiler.passes import Pass, Passes
from diffpc_compiler.testing import Case, Inputs, Weights

DENSE = """
input x: 6 in [-1, 1]
layer a = relu(dense(x, 7))
layer b = relu(dense(a, 5))
output y = dense(b, 3)
"""
BRANCHING = """
input x: [2, 6, 5] in [-1, 1]
layer a = relu(conv(x, 3, kernel=[3, 2], padding=1))
layer b = dropout(relu6(conv(a, 3, kernel=3, padding=1) + a), 0.1)
layer c = concat(maxpool(b, 2), avgpool(a, kernel=3, stride=2, padding=1))
output y = dense(c, 3)
"""
LINEAR = "input x: 3 \n layer a = dense(x, 4) \n layer b = dense(a, 2) \n output y = dense(b, 3) \n"


def case(layers: str, n: int, bits: int = 8, cycles: int = 6, more: str = "") -> Case:
    statements = (
        f"schedule cyclic(m=1, n={n}, cycles={cycles}, gamma=0.2)\nquantize weights={bits}\n"
    )
    return Case(layers + statements + more, Weights(3), Inputs(count=6))


def converging(layers: str) -> Case:
    """With small weights, errors fade even when they all add up, so the bound stays small."""
    return replace(case(layers, n=16, cycles=120), weights=Weights(3, scale=0.4))


def compared(chosen: Case, passes: Passes = None) -> Comparison:
    return compare_with_float(record(chosen.engine(passes=passes), chosen.batch, trace="cycles"))


@dataclass(frozen=True)
class Break(Pass):
    name = "break"
    how: str

    def apply(self, graph: Graph) -> Graph:
        return graph.rewrite(self.rule, ["relax"])

    def rule(self, expr: Expr) -> Expr:
        match self.how, expr:
            case "no relaxation", Ref("gamma"):
                return Const(0)
            case "flipped feedback", Ref("e_B"):
                return -expr
            case "no slope", Op("where", (_, feedback, _)):
                return feedback
        return expr


def test_random_graphs_keep_the_bound_and_the_invariants() -> None:
    testing.check_equivalence(examples=2 * settings().max_examples)


@pytest.mark.parametrize("layers", [DENSE, BRANCHING], ids=["dense", "branching"])
@pytest.mark.parametrize("how", ["no relaxation", "flipped feedback", "no slope"])
def test_the_bound_is_not_vacuous(layers: str, how: str) -> None:
    chosen = case(layers, n=18, bits=16)
    assert compared(chosen).excesses == []
    excesses = compared(chosen, [Break(how)]).excesses
    for quantity in (".x_T", ".e_T", "the update of"):
        assert any(quantity in text for text in excesses), quantity


@pytest.mark.parametrize("how", ["no relaxation", "flipped feedback", "no slope"])
def test_nor_is_it_at_the_default_schedule(how: str) -> None:
    chosen = Case(DENSE, Weights(3), Inputs(count=6))
    assert compared(chosen, [Break(how)]).excesses


@pytest.mark.parametrize("layers", [DENSE, BRANCHING], ids=["dense", "branching"])
@pytest.mark.parametrize("priming", ["prime graded", "prime ternary(cycles=8)"])
def test_bound_and_distance_shrink_with_n_and_word_length(layers: str, priming: str) -> None:
    runs = [
        compared(case(layers, n, bits, more=priming)) for n, bits in ((5, 6), (10, 11), (15, 16))
    ]
    assert [run.excesses for run in runs] == [[], [], []]
    for field, name in (("states", "a"), ("errors", "b"), ("updates", "a.weight")):
        for measure in ("bound", "distance"):
            coarse, fair, fine = (getattr(getattr(r, field)[name], measure).mean() for r in runs)
            assert coarse > fair > fine, (field, measure)
            assert coarse > 30 * fine, (field, measure)


def test_short_words_hold_the_updates_back_however_large_n_is() -> None:
    short, long = (compared(case(DENSE, 16, bits)).updates["y.weight"] for bits in (8, 16))
    assert short.bound.mean() > 4 * long.bound.mean()
    assert short.distance.mean() > 4 * long.distance.mean()


def test_a_linear_network_converges_to_the_closed_form() -> None:
    chosen = converging(LINEAR)
    run = record(chosen.engine(), chosen.batch, trace="cycles")
    w, x, y = oracle_of(run).weights, chosen.x, chosen.y
    # The energy is ½‖M·[a, b] − c‖², so its minimum solves a least-squares problem.
    matrix = np.block(
        [
            [np.eye(4), np.zeros((4, 2))],
            [-w["b.weight"], np.eye(2)],
            [np.zeros((3, 4)), w["y.weight"]],
        ]
    )
    constants = [x @ w["a.weight"].T + w["a.bias"], np.tile(w["b.bias"], (6, 1)), y - w["y.bias"]]
    exact = np.linalg.lstsq(matrix, np.hstack(constants).T, rcond=None)[0].T
    comparison = compare_with_float(run)
    for name, best in zip("ab", np.hsplit(exact, [4]), strict=True):
        gap = comparison.states[name]
        np.testing.assert_allclose(gap.oracle, best, atol=1e-7)
        assert (np.abs(gap.fixed - best) <= gap.bound + 1e-7).all()
        assert gap.bound.max() < 0.1 * np.abs(best - comparison.primed[name]).max()


def test_a_rectified_network_converges_to_eq7_s_fixed_point() -> None:
    """A sample with a neuron that is drawn onto a kink has no fixed point, and is left out."""
    chosen = converging(DENSE)
    run = record(chosen.engine(), chosen.batch, trace="cycles")
    oracle, comparison = oracle_of(run), compare_with_float(run)
    *_, last = oracle.cycles(oracle.forward(chosen.x.astype(float)), chosen.y, "eq7")
    is_settled = np.abs(np.hstack(list(last.steps.values()))).max(axis=1) < 1e-9
    assert is_settled.sum() >= 3
    for name in "ab":
        gap, fixed_point = comparison.states[name], last.states[name]
        assert (np.abs(gap.fixed - fixed_point) <= gap.bound + 1e-7)[is_settled].all()
        assert gap.bound.max() < 0.1 * np.abs(fixed_point - comparison.primed[name]).max()


MIXED = """
input x: 4 in [-1, 1]
input u: 2
latent z: 2
layer a = tanh(dense(x, 5) + dense(u, 5)), learn=false
layer b = tanh(dense(a, 4) + dense(z, 4) + dense(delay(b, 2), 4))
output v = softmax(dense(a, 3))
output y = dense(b, 3) + dense(delay(y, 1), 3)
"""


def test_the_bound_on_free_inference_is_not_vacuous() -> None:
    chosen = replace(case(MIXED, n=14, bits=16), inputs=Inputs(count=6, held=(0.5, 0.5, 0.5)))

    def inferred(*passes: Pass) -> Comparison:
        model = chosen.model(passes=passes)
        setup, batch = posed(model, *chosen.inputs.holding(chosen.network), cycles=6)
        return compare_with_float(record(model.target.engine(setup), batch, trace="cycles"))

    assert inferred().excesses == []
    excesses = inferred(Break("flipped feedback")).excesses
    assert all(any(f" {name}.x_T" in text for text in excesses) for name in "xuzaby")


@pytest.mark.parametrize("held", [(1, 0, 0), (0, 0, 1)], ids=["inputs", "outputs"])
def test_inference_from_one_end_keeps_the_bound(held: tuple[float, float, float]) -> None:
    chosen = replace(case(MIXED, n=8), inputs=Inputs(count=3, held=held))
    assert testing.check_equivalence(cases=chosen) == 1


def test_sequences_and_inference_end_near_the_float_target_s() -> None:
    chosen = replace(case(MIXED, n=12, bits=16), inputs=Inputs(count=8, held=(0.5, 0.5, 0.5)))
    values, known = chosen.inputs.holding(chosen.network)
    spikes, floats = chosen.model(), chosen.model("float")
    found, wanted = (m.predict(chosen.x, sequence=chosen.sequence)["y"] for m in (spikes, floats))
    alone = floats.predict(chosen.x, sequence=np.arange(8))["y"]
    assert abs(found - wanted).max() < 0.01 * abs(alone - wanted).max()

    near, exact = (m.infer(values, known=known, cycles=60) for m in (spikes, floats))
    start = floats.infer(values, known=known, cycles=1)
    for name in "xuzabvy":
        moved = abs(exact.states[name] - start.states[name]).max()
        assert abs(near.states[name] - exact.states[name]).max() < 0.03 * moved, name
    np.testing.assert_allclose(near.energy, exact.energy, rtol=0.01)
