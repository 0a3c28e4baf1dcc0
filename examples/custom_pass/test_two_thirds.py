"""Run these with `python -m pytest` in this folder."""

import numpy as np
import pytest
from hypothesis import strategies as st
from two_thirds import TwoThirds

from diffpc_compiler import testing
from diffpc_compiler.equivalence import compare_with_float, record


def test_it_is_not_bit_exact() -> None:
    with pytest.raises(testing.Counterexample, match=r"3 \* \(e_T - e_A\) > 2 \* T_e"):
        testing.check_pass(TwoThirds())


def test_it_moves_no_value_by_more_than_two_thresholds() -> None:
    schedule = st.just("schedule cyclic(n=5, gamma=0.05)")
    networks = testing.networks(schedule=schedule, prime=st.just(""))
    cases = testing.cases(networks, testing.weights(max_scale=1))
    testing.check_pass(TwoThirds(), cases, tolerance=2 / 16)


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
