"""What a pass adds beside its programs: memories, an index, own weights, masks, wider registers."""

import os
import subprocess
import sys
from dataclasses import dataclass, replace

import numpy as np
import pytest

import diffpc_compiler as dpc
from diffpc_compiler import testing
from diffpc_compiler.equivalence import record
from diffpc_compiler.errors import Overflow
from diffpc_compiler.ir import (
    Assign,
    Format,
    Graph,
    Program,
    Ref,
    Register,
    Unit,
    format_graph,
    where,
)
from diffpc_compiler.model import Model
from diffpc_compiler.passes import Pass
from diffpc_compiler.testing import Case, Inputs, probes

TEXT = "input x: 3\nlayer h = relu(dense(x, 4))\noutput y = dense(h, 2)\n"
TEXT += "schedule cyclic(n=3, cycles=4, gamma=0.5)\n"
CASE = Case(TEXT + "learn sgd(lr=0.01, batch=5)\n", inputs=Inputs(count=5))
X, Y = CASE.x, CASE.y


@dataclass(frozen=True)
class Growth(Pass):
    """Each sample asks for one more than the memory that it reads, or one less if that is negative.

    So a sample that saw another's change would ask for something else.
    """

    name = "growth"

    def apply(self, graph: Graph) -> Graph:
        graph, total = graph.copy(), Ref("total")
        registers = {
            "total": Register(Format(10, 0), "memory", initial=(0, 1, -1, 2), change="gain"),
            "gain": Register(Format(12, 0)),
        }
        learn = Program((Assign("gain", total + where(total < 0, -1, 1)),))
        graph.put(Unit("h", "growth", registers, programs={"learn": learn}))
        return graph


def totals(model: Model) -> list[float]:
    return model.setup.kept["memory/h:total"].tolist()


@pytest.mark.parametrize(
    ("target", "part"), [("reference", 5), ("reference", 2), ("numba", 5), ("numba", 2)]
)
def test_a_batch_reads_one_value_and_its_sum_is_added_after_the_step(
    target: str, part: int
) -> None:
    with CASE.model(target, [Growth()]) as model:
        model.engine.part_size = part
        for expected in [5, 11, -11, 17], [35, 71, -71, 107], [215, 431, -431, 511]:
            model.partial_fit(X, Y)
            assert totals(model) == expected
        assert model.engine.part_size == part


def test_a_memory_saturates_either_way() -> None:
    model = CASE.model(passes=[Growth()])
    model.fit(X, Y, epochs=6)
    assert totals(model) == [511, 511, -511, 511]


def test_a_step_learns_with_the_memory_as_it_was_before() -> None:
    @dataclass(frozen=True)
    class Frozen(Pass):
        name = "frozen"

        def apply(self, graph: Graph) -> Graph:
            return graph.rewrite(lambda e: 0 * e if e == Ref("memory_step") else e)

    def weights(steps: int, *more: Pass) -> np.ndarray:
        model = CASE.model(passes=[testing.MemoryProbe(), *more])
        for _ in range(steps):
            model.partial_fit(X, Y)
        return model.setup.parameters["y.weight"]

    assert np.array_equal(weights(1), weights(1, Frozen()))
    assert not np.array_equal(weights(2), weights(2, Frozen()))


def test_only_learning_changes_a_memory() -> None:
    model = CASE.model(passes=[Growth()])
    model.predict(X), model.relax(X, Y), model.gradients(X, Y), model.record(X, Y)
    assert totals(model) == [0, 1, -1, 2]
    model.partial_fit(X, Y)  # nor does a change that they worked out wait for the next step
    assert totals(model) == [5, 11, -11, 17]


LEARN = f"""
import sys
from diffpc_compiler.testing import Case, Inputs, MemoryProbe
case = Case({TEXT + "learn sgd(lr=0.01, batch=70)"!r}, inputs=Inputs(count=150))
model = case.model(sys.argv[1], [MemoryProbe(bits=40, read_in="relax")])
model.fit(case.x, case.y, epochs=2, progress=False)
print([each.tolist() for each in (*model.setup.kept.values(), *model.weights.values())])
"""


def test_a_memory_has_the_same_bits_on_any_number_of_threads() -> None:
    def learnt(target: str, threads: str) -> str:
        command, environment = [sys.executable, "-c", LEARN, target], {"NUMBA_NUM_THREADS": threads}
        return subprocess.check_output(command, env=os.environ | environment, text=True)

    assert learnt("numba", "3") == learnt("numba", "1") == learnt("reference", "1") != ""


@pytest.mark.parametrize("target", ["reference", "numba"])
def test_an_index_counts_in_the_order_of_a_flattened_tensor(target: str) -> None:
    text = "input x: [2, 4, 4]\nlayer h = relu(conv(x, 5, 2))\noutput y = dense(h, 1)"
    case = Case(text, passes=(testing.IndexProbe(),))
    run = record(case.engine(target), case.batch)
    assert (run.real(("h", "index_probe_drive"))[0] * 256).tolist() == list(range(45))


def test_an_own_register_widens_and_stays_wide_in_a_saved_model(tmp_path) -> None:
    count, passes = ("h", "widening_count"), [testing.WideningProbe()]
    model = CASE.model(passes=passes)
    state = model.graph.format(("h", "x_T"))
    assert model.graph.format(count).bits == 3
    model.relax(X, Y)
    assert model.engine.machine.read(*count).max() == 10
    assert (model.graph.format(count).bits, model.graph.format(("h", "x_T"))) == (5, state)
    model.fit(X, Y, epochs=5)  # which reviews the formats
    model.save(file := tmp_path / "model.safetensors")
    assert dpc.load(file, "reference", passes=passes).graph.format(count).bits == 5


def test_a_fixed_width_keeps_an_own_register_from_widening() -> None:
    model = replace(CASE, text=CASE.text + "quantize state=24").model(
        passes=[testing.WideningProbe()]
    )
    with pytest.raises(Overflow, match="widening_count"):
        model.relax(X, Y)


def test_a_mask_that_enlarges_weights_leaves_a_fixed_own_weight_as_it_was_asked_for() -> None:
    engine = replace(CASE, passes=(probes.OwnWeightProbe(), probes.MaskProbe((4,)))).engine()
    step, asked = engine.formats.weights["y.weight"].step, np.roll(engine.parameters["y.weight"], 1)
    assert engine.own.integers["y:0"] * step == pytest.approx(-1.5 * asked, abs=step)


def test_the_text_shows_each_construct() -> None:
    passes = [
        Growth(),
        testing.RandomProbe(per="sample"),
        testing.OwnWeightProbe(("learnt",)),
        testing.MaskProbe(every=2),
    ]
    wide = replace(CASE, text=CASE.text.replace("h, 2", "h, 6"))
    lines = format_graph(wide.engine(passes=[*passes, testing.IndexProbe(1)]).graph).splitlines()
    for start in (
        "register total: i10/2^0, memory, at first [0, 1, -1, 2], gaining gain",
        "register neuron_index: i4/2^0, memory, at first list(range(0, 6))",
        "register sample_key: i24/2^0, from the sample",
        "neuron_seed = scramble(sample_key, neuron_index) >> 8",
        "bind keys: h.sample_key",
        "mask y.weight by MaskProbe._choose",
    ):
        assert start in map(str.strip, lines)
    assert any("· (learnt _unlike of y.weight)ᵀ · y.error.s_e" in line for line in lines)
