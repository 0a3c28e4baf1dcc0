"""Each invariant can fail, and two properties of the rule that need their own set-up."""

from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import strategies as st

from diffpc_compiler import testing
from diffpc_compiler.equivalence import record
from diffpc_compiler.equivalence.invariants import INVARIANTS, broken_invariants
from diffpc_compiler.equivalence.recording import Recording
from diffpc_compiler.equivalence.thresholds import remaining
from diffpc_compiler.passes.pipeline import LOWERING
from diffpc_compiler.testing import Case, Inputs, Weights
from diffpc_compiler.testing.search import discarding_refusals

POOLED = """
input x: [1, 4]
layer h = relu(conv(x, 2, kernel=1))
output y = flatten(maxpool(h, 2)) + dense(delay(h, 1), 4)
infer predictions=live
"""
SPOILT = {
    "predictions_are_exact": ("drain", "h", "x_A", 1 << 16),
    "feedback_is_exact": ("drain", "h", "e_B", 1),
    "activity_stays_in_range": ("relax", "h", "x_A", -(1 << 20)),
    "spikes_close_the_gap": ("relax", "y", "e_A", 1 << 14),
    "outputs_follow_their_loss": ("relax", "y", "x_T", 1 << 14),
    "delays_see_only_priming": ("settle", "h", "x_A", 1),
    "winners_are_the_greatest": ("settle", "h", "x_A", np.arange(8) << 20),
}


@cache
def sound() -> Recording:
    case = Case(POOLED, inputs=Inputs(count=3))
    return record(case.engine(), case.batch, trace="ticks")


@pytest.mark.parametrize("name", [check.__name__ for check in INVARIANTS])
def test_each_invariant_notices_a_spoilt_register(name: str) -> None:
    phase, layer, register, change = SPOILT[name]
    snapshots = [
        now._replace(values={**now.values, (layer, register): now.values[layer, register] + change})
        if now.phase == phase
        else now
        for now in sound().snapshots
    ]
    assert not list(broken_invariants(sound()))
    assert any(name in text for text in broken_invariants(replace(sound(), snapshots=snapshots)))


@pytest.mark.parametrize(("m", "n"), [(0, 1), (1, 5), (-2, 8)])
def test_theorem_4_1(m: int, n: int) -> None:
    """A gap below 2^(m+1) is at most 2^(m+1−n) after a cycle."""
    assert remaining(np.array(2.0 ** (m + 1)), 2.0 ** (m - np.arange(n))) == 2.0 ** (m + 1 - n)
    text = "input x: 5 \n layer h = relu(dense(x, 40)) \n output y = dense(h, 4)\n"
    case = Case(text + f"schedule cyclic(m={m}, n={n}, gamma=0.3)", Weights(1, 3), Inputs(count=8))
    run, left = record(case.engine(), case.batch, trace="cycles"), []
    for then, now in pairwise(run.cycle_ends("relax")):
        x_T = run.real(("h", "x_T"), now)
        before, after = (np.abs(x_T - run.real(("h", "x_A"), at)) for at in (then, now))
        left += after[(before < 2.0 ** (m + 1)) & (x_T > 0)].tolist()
    assert 2.0 ** (m - n) < max(left) <= 2.0 ** (m + 1 - n)


def test_a_settled_network_is_silent() -> None:
    """Its target is what it predicts, so there is no error and nothing to say."""

    def is_silent(case: Case) -> str | None:
        with discarding_refusals():
            engine = case.engine(passes=LOWERING)
        if (run := record(engine, case.batch)).fault:
            raise testing.Discard
        settled = record(engine, replace(case.batch, y=run.real(("y", "y_P"))))
        loud.append(any(sent.any() for sent in run.spikes.values()))
        return next((f"{port} fired" for port, sent in settled.spikes.items() if sent.any()), None)

    loud: list[bool] = []
    networks = testing.networks(losses=["squared error"], prime=st.just("prime graded"))
    testing.check(is_silent, testing.cases(networks))
    assert any(loud)
