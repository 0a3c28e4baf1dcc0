"""Each remedy that a refused or stopped run suggests, followed by itself."""

import re

import pytest

import diffpc_compiler as dpc
from diffpc_compiler.data import load

NET = """
input x: 64
layer a = relu(dense(x, 48))
layer b = relu(dense(a, 32))
output y = dense(b, 10)
"""
DIGITS = load("digits").train
CASES = {
    "schedule.cycles=2": {"Raise schedule.cycles to 6": "schedule.cycles=6"},
    "schedule=cyclic(m=4, n=5)": {
        "Lower schedule.m": "schedule.m=0",
        "raise schedule.n": "schedule.n=9",
    },
    "schedule.m=-12": {"Raise schedule.m": "schedule.m=0"},
    "schedule=cyclic(m=-7, n=3)": {"or schedule.cycles": "schedule.cycles=60"},
    "prime=ternary(cycles=2)": {
        "Raise prime.cycles": "prime.cycles=12",
        "use `prime graded`": "prime=graded",
    },
    "prime=ternary; infer.nudge=0.5": {
        "Use `prime graded`": "prime=graded",
        "`predictions=fixed`": "infer.predictions=fixed",
        "`nudge=1`": "infer.nudge=1",
    },
    "prime=ternary; infer.precision=auto": {"`precision=1`": "infer.precision=1"},
    "schedule.n=16; quantize.state=24": {
        "quantize.state is 24. Raise it": "quantize.state=32",
        "lower schedule.n": "schedule.n=8",
    },
    "schedule=cyclic(m=-12, n=24)": {
        "Lower schedule.n": "schedule=cyclic(m=-1, n=8)",
        "raise schedule.m": "schedule.m=4",
    },
    "learn=sgd(lr=5)": {"learn.lr": "learn.lr=0.05"},
    "learn.lr=10": {"learn.lr": "learn.lr=0.005"},
    "schedule=cyclic(n=8, cycles=40, gamma=1); learn.lr=0.02": {
        "set schedule.gamma=auto": "schedule.gamma=auto",
        "lower learn.lr": "learn.lr=0.001",
    },
}


def fit(*changes):
    return dpc.compile(NET, set=changes).fit(DIGITS.x, DIGITS.y, epochs=10)[-1]


@pytest.mark.parametrize(
    ("fault", "said", "cure"),
    [(fault, *hint) for fault, hints in CASES.items() for hint in hints.items()],
)
def test_following_it_gives_a_model_that_learns(fault, said, cure):
    with pytest.raises(dpc.DiffPCError, match=re.escape(said)):
        fit(*fault.split("; "))
    last = fit(*fault.split("; "), cure)
    assert (last.problems, last.train.accuracy > 0.8) == ((), True)
