"""Random numbers are uniform, independent and in range, and a neuron knows its index."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest

from diffpc_compiler import ir
from diffpc_compiler.equivalence import record
from diffpc_compiler.ir import Assign, Const, Format, Graph, Program, Ref, Register, Unit
from diffpc_compiler.ir.ranges import Interval
from diffpc_compiler.passes import Pass
from diffpc_compiler.passes.pipeline import LOWERING
from diffpc_compiler.testing import Case, Inputs

CASE = Case(
    "input x: 2\nlayer h = relu(dense(x, 64))\noutput y = dense(h, 64)\n"
    "schedule cyclic(n=4, cycles=8, gamma=0.1)",
    inputs=Inputs(count=32),
)
STREAMS = {"a": "tick", "other": "tick", "by_sample": "sample", "by_neuron": "neuron"}
BITS = 16
TICK, SAMPLE, NEURON = range(3)


@dataclass(frozen=True)
class Draws(Pass):
    """On each tick of relaxation, a register takes each stream's number."""

    name = "draws"

    def apply(self, graph: Graph) -> Graph:
        graph = graph.copy()
        for layer in "hy":
            block = tuple(
                Assign(name, ir.random(graph, layer, name, bits=BITS, per=per))
                for name, per in STREAMS.items()
            )
            registers = dict.fromkeys(STREAMS, Register(Format(24, 0), observed=True))
            graph.put(Unit(layer, "draws", registers, programs={"relax": Program(on_tick=block)}))
        return graph


@cache
def draws(*, fused: bool = True) -> dict[tuple[str, str], np.ndarray]:
    """Each stream's numbers, by tick, sample and neuron."""
    engine = CASE.engine(passes=[Draws()] + ["-fuse-cycles"] * (not fused))
    assert engine.graph.stages["relax"].fused == fused
    ticks = [s for s in record(engine, CASE.batch, trace="ticks").snapshots if s.phase == "relax"]
    names = [(layer, name) for layer in "hy" for name in STREAMS]
    return {name: np.array([tick.values[name] for tick in ticks]) for name in names}


def assert_even(cells: np.ndarray, count: int) -> None:
    """Pearson's χ² is within 4 deviations of its mean: neither too lumpy nor too regular."""
    seen = np.bincount(cells.ravel(), minlength=count)
    chi_squared = np.square(seen - seen.mean()).sum() / seen.mean()
    assert abs(chi_squared - (count - 1)) < 4 * np.sqrt(2 * (count - 1))


def assert_independent(a: np.ndarray, b: np.ndarray) -> None:
    """Pairs of their top four bits are even, and so are pairs of their lowest four."""
    assert_even((a >> BITS - 4) * 16 + (b >> BITS - 4), 256)
    assert_even(a % 16 * 16 + b % 16, 256)


@pytest.mark.parametrize("name", STREAMS)
def test_numbers_differ_along_the_axes_that_per_names(name: str) -> None:
    values = draws()["h", name]
    varies = [bool(np.ptp(values, axis=axis).any()) for axis in (TICK, SAMPLE, NEURON)]
    assert varies == [STREAMS[name] == "tick", STREAMS[name] != "neuron", True]


def test_numbers_are_uniform() -> None:
    values = draws()["h", "a"]
    assert 0 <= values.min() < 8 < 2**BITS - 8 < values.max() < 2**BITS
    assert_even(values >> 8, 256)
    assert_even(values % 256, 256)
    assert_even(draws()["h", "by_sample"][0] >> BITS - 6, 64)


@pytest.mark.parametrize("lag", [1, 2, 4, 16])
@pytest.mark.parametrize("axis", [TICK, SAMPLE, NEURON])
def test_ticks_samples_and_neurons_are_independent(axis: int, lag: int) -> None:
    pairs = np.moveaxis(draws()["h", "a"], axis, 0).reshape(-1, 2, lag, 32, 64 if axis < 2 else 32)
    assert_independent(pairs[:, 0], pairs[:, 1])


@pytest.mark.parametrize("other", [("h", "other"), ("y", "a"), ("h", "by_sample")])
def test_streams_and_layers_are_independent(other: tuple[str, str]) -> None:
    ticks = slice(1 if other[1] == "by_sample" else None)
    assert_independent(draws()["h", "a"][ticks], draws()[other][ticks])


def test_fusion_changes_no_number() -> None:
    np.testing.assert_equal(draws(fused=True), draws(fused=False))


def test_a_chance_holds_at_its_rate() -> None:
    def rate(probability: float) -> float:
        graph = CASE.engine(passes=LOWERING).graph.copy()
        holds = ir.chance(graph, "h", "c", probability, per="neuron")
        return np.mean(ir.evaluate(holds, {"neuron_index": np.arange(100_000)}))

    assert (rate(0), rate(1)) == (0, 1)
    assert rate(0.1) == pytest.approx(0.1, abs=0.004)


def test_range_analysis_bounds_a_number_whatever_its_key() -> None:
    known = {"key": Interval(-(2**40), 2**40), "counter": Interval(-5, 5)}
    number = ir.scramble(Ref("key"), Ref("counter"))
    assert ir.bounds(number, known) == (0, 2**31 - 1)
    assert ir.bounds(number >> 23, known) == (0, 255)
    keys = np.random.default_rng(0).integers(-(2**40), 2**40, 10_000)
    values = ir.evaluate(number >> 23, {"key": keys, "counter": keys % 11 - 5})
    assert (values.min(), values.max()) == (0, 255)


def test_scramble_gives_the_same_bits_in_any_width_of_integer() -> None:
    keys, counters = np.random.default_rng(0).integers(-(2**31), 2**31, (2, 200))
    exact = [
        ir.evaluate(ir.scramble(Const(int(k)), int(c)), {})
        for k, c in zip(keys, counters, strict=True)
    ]
    for kind in np.int32, np.int64:
        scope = {"key": keys.astype(kind), "counter": counters.astype(kind)}
        assert ir.evaluate(ir.scramble(Ref("key"), Ref("counter")), scope).tolist() == exact


@pytest.mark.parametrize("options", [{"bits": 0}, {"bits": 32}, {"per": "cycle"}])
def test_bad_options_are_refused(options: dict) -> None:
    with pytest.raises(ir.InvalidGraph, match="1 to 31 bits, and is per 'tick'"):
        ir.random(CASE.engine().graph.copy(), "h", "a", **options)


def test_a_number_for_each_tick_needs_stages() -> None:
    graph = CASE.engine().graph.copy()
    graph.stages.clear()
    with pytest.raises(ir.InvalidGraph, match="run insert-schedulers first"):
        ir.random(graph, "h", "a")
