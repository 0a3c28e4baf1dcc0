"""Run these with `pytest` in this folder."""

import numpy as np
import pytest
from hypothesis import strategies as st
from two_thirds import TwoThirds

from diffpc_compiler import testing
from diffpc_compiler.equivalence import compare_with_float, record


def test_it_is_not_bit_exact() -> None:
    with pytest.raises(testing.Counterexample, match=r"3 \* \(e_T - e_A\) > 2 \* T_e"):
        testing.check_pass(TwoThirds())


def two_thresholds(case: testing.Case) -> float:
    """Two of the finest threshold, through all the weights that lead back to a hidden neuron."""
    weights = case.engine().weights()["y.weight"]
    return 2 / 16 * float(abs(weights).sum(axis=0).max())


def test_an_error_arrives_within_two_thresholds() -> None:
    networks = testing.networks(
        features=(),
        min_hidden=1,
        max_hidden=1,
        schedule=st.just("schedule cyclic(n=5, cycles=8, gamma=0.25)"),
        prime=st.just("prime graded"),
        infer=st.just("infer predictions=fixed, precision=1"),
    )
    testing.check_pass(TwoThirds(), testing.cases(networks), tolerance=two_thresholds)


def test_it_is_still_predictive_coding() -> None:
    testing.check_equivalence([TwoThirds()])


def test_it_lands_nearer_to_float_pc() -> None:
    case = testing.Case(
        "input x: 32 \n layer hidden = relu(dense(x, 50)) \n output y = dense(hidden, 10) \n"
        "schedule cyclic(n=5, cycles=15, gamma=0.05)",
        inputs=testing.Inputs(count=32),
    )

    def distance(*passes: TwoThirds) -> np.floating:
        run = record(case.engine(passes=passes), case.batch, trace="cycles")
        return compare_with_float(run).states["hidden"].distance.mean()

    assert distance(TwoThirds()) < 0.8 * distance()
