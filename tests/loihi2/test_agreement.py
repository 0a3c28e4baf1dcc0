"""Lava against the reference interpreter, on every register and spike of every tick."""

from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st

import diffpc_compiler as dpc
from diffpc_compiler.data import load
from diffpc_compiler.equivalence.recording import record
from diffpc_compiler.errors import Overflow, RunError
from diffpc_compiler.formats import Format
from diffpc_compiler.ir import (
    INFERENCE,
    Assign,
    Const,
    Graph,
    Program,
    Ref,
    Register,
    Send,
    Table,
    Unit,
    When,
)
from diffpc_compiler.passes import Pass
from diffpc_compiler.testing import (
    ALL_FEATURES,
    Case,
    cases,
    check_target,
    formats,
    inputs,
    networks,
    schedules,
)
from diffpc_compiler.testing.case import Inputs, Weights
from diffpc_loihi2 import Loihi2Target

LONGER = max(1, settings().max_examples // 25)
"""Searches draw this many times their few examples under HYPOTHESIS_PROFILE=thorough."""
SHORT = "schedule cyclic(m=0, n=3, cycles=3, gamma=0.5)\n"
CHAIN = "input x: 5\nlayer h = relu(dense(x, 7))\nlayer g = dense(h, 4)\noutput y = dense(g, 3)\n"
PRIMINGS = ["prime graded", "prime ternary(cycles=10)"]
ACTIVE = Weights(scale=2), Inputs(count=2)


def random_cases(**choices):
    return cases(
        networks(quantize=formats(max_weight_bits=8), **choices), samples=inputs(max_count=2)
    )


def assert_same_ticks(case, passes=()):
    """Stricter than `check_target`: neither side may leave out a tick, a register or a port."""
    with closing(case.engine("loihi2", passes)) as engine:
        actual = record(engine, case.batch, trace="ticks")
    expected = record(
        case.engine("reference", [*passes, "-fuse-cycles"]), case.batch, trace="ticks"
    )
    assert (expected.fault, actual.fault) == (None, None)
    for wanted, got in zip(expected.snapshots, actual.snapshots, strict=True):
        assert wanted[:2] == got[:2]
        assert got.values.keys() <= wanted.values.keys()
        for name, values in wanted.values.items():
            np.testing.assert_array_equal(got.values.get(name, 0), values, f"{name} {got[:2]}")
    np.testing.assert_equal(dict(actual.updates), dict(expected.updates))
    return actual


@pytest.mark.parametrize(
    ("kind", "prime"), [("constant_decay", PRIMINGS[0]), ("cyclic_decay", PRIMINGS[1])]
)
def test_random_chains_under_thresholds_that_decay(kind, prime):
    schedule = schedules(kinds=[kind], max_n=4, max_cycles=3)
    chains = random_cases(
        features=["dropout"], min_hidden=1, max_hidden=2, schedule=schedule, prime=st.just(prime)
    )
    check_target("loihi2", chains, constructs=(), examples=2 * LONGER, train=False, infer=False)


def test_random_graphs_run_and_train():
    schedule = schedules(max_n=3, max_cycles=3)
    graphs = random_cases(features=ALL_FEATURES, max_hidden=2, schedule=schedule)
    check_target("loihi2", graphs, examples=3 * LONGER)


def test_delays_latents_and_frozen_layers_run_train_and_infer():
    text = """
    input  x: 3
    latent z: 2
    layer  a = dropout(relu(dense(x, 3)), 0.1), learn=false
    output v = dense(a, 2)
    output y = dense(z, 2) + dense(delay(a, 1), 2)
    learn sgd(lr=0.01, batch=2)
    """
    check_target("loihi2", Case(text + SHORT, inputs=Inputs(count=3, held=(0.5, 0.5, 0.5))))


GRAPHS = {
    "oblong kernels, padding and a remainder": """
        input x: [2, 6, 9]
        layer a = relu(conv(x, 4, kernel=[2, 3], padding=[1, 0]))
        layer b = conv(a, 6, kernel=[3, 2], stride=[2, 3], padding=[1, 1], groups=2, bias=false)
        output y = dense(b, 3)""",
    "a signal too long for Lava's 8-bit geometry": """
        input x: [1, 140]
        layer a = relu(conv(x, 2, kernel=3, padding=1))
        output y = conv(a, 1, kernel=5, stride=4)""",
    "transposed convolutions": """
        input x: [2, 2, 3]
        layer a = relu(conv_transpose(x, 4, kernel=[1, 2]))
        layer b = conv_transpose(a, 6, [3, 2], [2, 3], [1, 2], output_padding=[1, 0], groups=2)
        output y = conv_transpose(concat(b, b), 1, kernel=2)""",
    "overlapping pools, with ties": """
        input x: [2, 5, 6]
        layer a = clip(conv(x, 2, kernel=1), max=0.5)
        layer b = conv(maxpool(a, 3, stride=2, padding=1), 2, kernel=1)
        output y = dense(avgpool(b, 2, stride=1), 3)""",
    "sums, concatenation and branches": """
        input x: 4
        layer a = relu(dense(x, 3))
        layer b = dense(a, 3) + a
        layer c = concat(dense(b, 2), a)
        output y = dense(concat(c, b), 2) + dense(a + b, 2)""",
}


@pytest.mark.parametrize("prime", PRIMINGS)
@pytest.mark.parametrize("name", GRAPHS)
def test_each_kind_of_connection(name, prime):
    case = Case(f"{GRAPHS[name]}\n{SHORT}{prime}\n", Weights(), Inputs(count=2, target=4))
    run = assert_same_ticks(case)
    for synapse in run.graph.synapses():
        if synapse.transposed:  # or the transposes would go untested
            assert run.registers[synapse.target, "e_B"].any()


def test_only_ternary_spikes_cross_in_relaxation_through_stock_synapses():
    from diffpc_loihi2.runtime.process_graph import ProcessGraph

    case = Case(CHAIN + SHORT, *ACTIVE)
    run = assert_same_ticks(case)
    sent = [
        spikes.ravel()
        for snapshot in run.snapshots
        for (_, name), spikes in snapshot.values.items()
        if snapshot.phase == "relax" and name in ("s_A", "s_e")
    ]
    assert set(np.concatenate(sent)) == {-1, 0, 1}
    graph = ProcessGraph(run.engine.machine.compiled, run.engine.integers, {})
    kinds = {
        (type(s.process).__module__, s.process.pinned_model_.__module__) for s in graph.synapses
    }
    assert kinds == {("lava.proc.dense.process", "lava.proc.dense.models")}
    assert (len(graph.layers), len(graph.synapses)) == (4, 5)


def test_a_priming_only_synapse_is_graded_again_for_the_next_sample():
    wide = "input x: 200 in [-1, 1]\nlayer h = relu(dense(x, 200))\noutput y = dense(h, 3)\n"
    assert_same_ticks(Case(wide + SHORT, *ACTIVE))


@dataclass(frozen=True)
class AddReservedNames(Pass):
    """Adds a register, a constant, a table and a port, with names that Lava uses itself."""

    name = "add-reserved-names"

    def apply(self, graph: Graph) -> Graph:
        graph, phase, ticks = graph.copy(), Ref("phase"), graph.stages["relax"].ticks
        count = When(
            Ref("x_T") > 0, (When(Ref("self") > 0, (Assign("phase", phase + Ref("id")),)),)
        )
        echo = When(phase > 3, (Assign("phase", Const(0)), Send("stop", Const(-1), Ref("id"))))
        graph.put(
            Unit(
                "h",
                "extra",
                {"phase": Register(Format(8, 0), observed=True)},
                {"self": 1},
                {"id": Table({"relax": tuple(range(1, ticks + 1))}, 0)},
                {
                    "reset": Program((Assign("phase", Const(0)),)),
                    "relax": Program((), (count, echo)),
                },
            )
        )
        forward = next(s for s in graph.synapses() if s.source == "h" and not s.transposed)
        graph.put(replace(forward, sender="h.extra", port="stop"))
        return graph


def test_a_pass_reaches_lava_with_no_edit_to_the_target():
    run = assert_same_ticks(Case(CHAIN + SHORT, *ACTIVE), [AddReservedNames()])
    assert run.spikes["h", "stop"].any()


def test_no_name_of_lavas_can_be_shadowed_by_a_register():
    from diffpc_loihi2.runtime.lava_api import AbstractProcess
    from diffpc_loihi2.runtime.layer import LayerModel
    from diffpc_loihi2.runtime.specs import RESERVED

    with closing(Case(CHAIN).engine("loihi2")) as engine:
        network, wiring, _ = engine.machine.compiled
    model = LayerModel({"network": network, "wiring": wiring, "population": wiring.populations[0]})
    used = {*dir(AbstractProcess()), *dir(model)}
    assert {name for name in used if "_" not in (name[0], name[-1])} <= RESERVED


@pytest.mark.parametrize(
    "infer", ["predictions=live, carry=states", "predictions=fixed, carry=errors"]
)
def test_a_stream_keeps_registers_and_max_pools_until_it_is_reset(infer):
    text = "input x: [2, 7]\nlayer h = relu(conv(x, 2, kernel=2))\n"
    text += f"output y = dense(maxpool(h, 2), 2)\n{SHORT}infer {infer}\nlearn sgd(lr=0.05)\n"
    frames = np.random.default_rng(0).random((6, 2, 7))

    def streamed(target):
        model, outputs = Case(text, Weights(scale=2)).model(target), []
        with model.stream() as stream:
            for frame, label in zip(frames, [0, 1, None, 1, 0, 0], strict=True):
                outputs.append(stream.step(frame, label))
                if len(outputs) == 4:
                    stream.reset()
            return outputs, model.weights

    np.testing.assert_equal(streamed("loihi2"), streamed("reference"))


def test_a_failed_check_is_an_error_and_the_network_runs_on():
    text = "input x: 1 in [0, 64]\noutput y = dense(x, 1)\nprime ternary(cycles=2)\n" + SHORT
    with dpc.compile(text, "loihi2") as model:
        before = model.predict([[0.5]])
        session = model.engine.machine.session
        with pytest.raises(RunError, match="layer 'x': ternary priming ended before"):
            model.predict([[0.5], [60]])
        assert model.predict([[0.5]]) == before
        assert model.engine.machine.session is session


@pytest.mark.parametrize("term", ["dense(x, 1)", "conv(x, 1, kernel=512)"])
def test_an_overflow_is_never_hidden_by_a_synapse(term):
    text = f"input x: [1, 512]\noutput y = {term}\nquantize state=24\n{SHORT}"
    case = Case(text)
    for target in ("reference", "loihi2"):
        with closing(case.engine(target)) as engine:
            machine, weights = engine.machine, dict(engine.integers)
            machine.load(weights | {"y.weight": np.full_like(weights["y.weight"], 64)})
            machine.inputs(1)["x", "x_T"][...] = 512  # the sum is 2**24, which wraps to 0
            with pytest.raises(Overflow, match="x_F of layer 'y'"):
                machine.run(1, INFERENCE)


def test_a_sum_too_wide_for_the_accumulator_stops_the_run_though_its_register_fits():
    with closing(Case("input x: 256\noutput y = dense(x, 1)\n").engine("loihi2")) as engine:
        machine, shift = engine.machine, engine.graph.core("y").constants["b_shift"]
        assert engine.graph.synapses()[0].factor == 1
        machine.load({"y.weight": np.full((1, 256), 64), "y.bias": np.array([-(2**22) >> shift])})
        machine.inputs(1)["x", "x_T"][...] = 511
        machine.run(1, INFERENCE)
        machine.inputs(1)["x", "x_T"][...] = 512
        with pytest.raises(RunError, match="overflowed the accumulator"):
            machine.run(1, INFERENCE)


def test_spikes_that_could_wrap_lavas_sum_stop_the_run(tmp_path):
    (profile := tmp_path / "wide.json").write_text(
        '{"state_bits": 60, "accumulator_bits": 31, "payload_bits": 32}'
    )
    text = "input x: 300\noutput y = dense(x, 1)\n"
    text += "schedule cyclic(m=0, n=17, cycles=1)\nquantize state=31\n"
    with dpc.compile(text, Loihi2Target(profile)) as model:
        x = np.zeros((1, 300))
        x[0, :3] = 1
        assert model.predict(x) == dpc.compile(text, "reference").predict(x)
        with pytest.raises(RunError, match="too large for Lava's 32-bit sums"):
            model.predict(np.ones((1, 300)))


@pytest.mark.parametrize("learn", ["adamw(lr=0.01, batch=4)", "local(lr=0.02)"])
def test_training_on_digits_ends_with_the_same_weights_on_every_target(learn):
    text = "input x: [8, 8]\nlayer h = relu(dense(x, 24))\noutput y = dense(h, 10)\n"
    data, found = load("digits").train, {}
    for target in ("numba", "reference", "loihi2"):  # Lava forks after numba's threads have run
        with dpc.compile(f"{text}{SHORT}learn {learn}\n", target) as model:
            before = model.weights
            history = model.fit(data.x[:12], data.y[:12], epochs=2)
            found[target] = model.weights, history[-1].traffic, model.predict(data.x[:4])
    assert all((found["loihi2"][0][name] != before[name]).any() for name in before)
    np.testing.assert_equal(found["loihi2"], found["reference"])
    np.testing.assert_equal(found["loihi2"], found["numba"])
