"""The host finds registers by their bindings alone, and layers by their roles."""

import subprocess
import sys
from dataclasses import dataclass, replace

import numpy as np
import pytest

import diffpc_compiler as dpc
from diffpc_compiler.backend import Setup
from diffpc_compiler.backend.targets import find_target
from diffpc_compiler.equivalence import compare_with_float, differences, record
from diffpc_compiler.frontend import parse_network
from diffpc_compiler.ir import Assign, Bindings, Clamp, Graph, Ref, Send, Update, transform
from diffpc_compiler.learning.batches import ShuffledBatches
from diffpc_compiler.learning.course import Course
from diffpc_compiler.learning.learner import Learner
from diffpc_compiler.learning.loop import train
from diffpc_compiler.learning.measuring import measured
from diffpc_compiler.network import Bias, Connection, Dense, Layer, ReLU
from diffpc_compiler.passes import Pass, resolve
from diffpc_compiler.runtime import Batch, sample_keys
from diffpc_compiler.runtime.preparation import Preparation
from diffpc_compiler.testing import Case, Inputs, Weights

TARGETS = ["reference", "numba", "loihi2"]
POOLED = """
input x: [1, 4, 4]
layer a = relu(conv(x, 2, kernel=2, padding=1))
layer b = dropout(relu(dense(maxpool(a, 2), 6)), 0.25)
output y = dense(b, 3)
schedule cyclic(n=5, cycles=4, gamma=0.25)
learn sgd(lr=0.05, batch=2)
"""
LOCAL = """
input x: 5
layer b = relu(dense(x, 6))
output y = dense(b, 3)
schedule cyclic(n=5, cycles=4, gamma=0.25)
learn local
"""


def needs(target):
    if target == "loihi2":
        pytest.importorskip("lava")


@dataclass(frozen=True)
class Rename(Pass):
    """Gives every register and port another name."""

    name = "rename"

    def apply(self, graph: Graph) -> Graph:
        old = {name for core in graph.cores().values() for name in core.registers}

        def new(name):
            return f"my_{name}"

        def statement(s):
            if isinstance(s, Send):
                return replace(s, port=new(s.port))
            return replace(s, register=new(s.register)) if isinstance(s, Assign) else s

        def unit(u):
            registers = {new(name): register for name, register in u.registers.items()}
            return replace(u.map_blocks(lambda b: transform(b, statement)), registers=registers)

        def bound(value):
            if isinstance(value, Update):
                return Update(*(name and (name[0], new(name[1])) for name in value))
            return Clamp(new(value[0]), value[1]) if isinstance(value, Clamp) else new(value)

        graph = graph.map_units(unit)
        graph = graph.rewrite(lambda e: Ref(new(e.name)) if e in map(Ref, old) else e)
        graph.put(
            *(replace(s, port=new(s.port), register=new(s.register)) for s in graph.synapses())
        )
        kinds = vars(graph.bindings).items()
        graph.bindings = Bindings(**{k: {at: bound(v) for at, v in m.items()} for k, m in kinds})
        graph.plasticity = {
            n: replace(p, update=bound(p.update)) for n, p in graph.plasticity.items()
        }
        return graph


@dataclass(frozen=True)
class HalvePre(Pass):
    """A valid pass, after which `pre` is no longer the activity that has been sent."""

    name = "halve-pre"

    def apply(self, graph: Graph) -> Graph:
        def halve(s):
            return (
                Assign("pre", s.value >> 1) if isinstance(s, Assign) and s.register == "pre" else s
            )

        return graph.map_units(lambda unit: unit.map_blocks(lambda block: transform(block, halve)))


@pytest.mark.parametrize("text", [POOLED, LOCAL], ids=["pooled", "local"])
@pytest.mark.parametrize("target", TARGETS)
def test_renaming_every_register_changes_nothing(target, text):
    needs(target)
    case = Case(text, inputs=Inputs(count=4))

    def results(model):
        with model:
            (epoch,) = model.fit(case.x, case.y, epochs=1)
            run = vars(model.relax(case.x, case.y))
            return vars(epoch.traffic), model.weights, model.predict(case.x), run

    renamed = case.model(target, [Rename()])
    assert renamed.graph.bindings.inputs == {"x": "my_x_T"}
    np.testing.assert_equal(results(renamed), results(case.model()))


@pytest.mark.parametrize("target", TARGETS[1:])
def test_emitted_code_follows_the_bindings(target, tmp_path):
    needs(target)
    case = Case(POOLED, inputs=Inputs(count=3))
    case.model(target, [Rename()]).emit(tmp_path / "out")
    np.save(tmp_path / "x.npy", case.x)
    subprocess.run([sys.executable, "out/run.py", "x.npy", "-o", "y.npy"], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), case.model().predict(case.x))


@pytest.mark.parametrize("target", TARGETS)
def test_a_stream_s_carried_predictions_do_not_rest_on_pre(target):
    needs(target)
    model = dpc.compile(POOLED, target, passes=[HalvePre()], set={"learn.lr": 0.02})
    frames, before = np.random.default_rng(0).random((20, 1, 4, 4), np.float32), model.weights
    with model.stream() as stream:
        for number, frame in enumerate(frames):
            stream.step(frame, number % 3)
        carried = stream.step(frames[0])
        stream.reset()
        np.testing.assert_array_equal(carried, stream.step(frames[0]))
    assert all((values != before[name]).any() for name, values in model.weights.items())


def two_of_each():
    """Two inputs and two outputs, none of which but one input is at an end of the list."""
    sizes = {"p": 5, "h": 7, "q": 3, "u": 2, "g": 4, "v": 3}
    roles = dict(
        zip(sizes, ["input", "hidden", "input", "output", "hidden", "output"], strict=True)
    )
    pairs = ["ph", "hu", "qu", "hg", "qg", "gv"]
    layers = [
        Layer(n, role, (sizes[n],), biases=(Bias(f"{n}.bias", sizes[n]),) * (role != "input"))
        for n, role in roles.items()
    ]
    return replace(
        parse_network(LOCAL, overrides={"learn": "adamw(lr=0.02, batch=4)"}),
        layers=tuple(replace(a, activation=ReLU()) if a.role == "hidden" else a for a in layers),
        connections=tuple(
            Connection(a, b, Dense(sizes[a], sizes[b]), f"{b}.{a}.weight") for a, b in pairs
        ),
    )


@pytest.mark.parametrize("target", TARGETS)
def test_the_engines_take_several_inputs_and_outputs(target):
    needs(target)
    network, rows = two_of_each(), np.arange(8)
    x = np.random.default_rng(0).random((8, 8), np.float32)
    y = x[:, [0, 5, 1, 6, 7]] - 0.5

    def learner(name):
        standard = replace(network, settings=parse_network(LOCAL + "prepare standardize").settings)
        preparation = measured(standard, Preparation.identity(network), Batch.of(x))
        setup = Setup(network, Weights().of(network), preparation, resolve())
        return Learner(setup, find_target(name), 0)

    expected, actual, data = learner("reference"), learner(target), Batch.of(x, y)
    batch = Batch(x, y, rows, sample_keys(0, 0, rows))
    run = record(expected.engine, batch, trace="cycles")
    assert compare_with_float(run).excesses == []
    assert list(differences.between_targets(run, record(actual.engine, batch))) == []
    first = expected.score(data).loss
    for each in (expected, actual):
        train(
            ShuffledBatches(each, data, None, Course(network.settings.learn, 8, 2)),
            lambda epoch: None,
        )
    np.testing.assert_equal(actual.weights, expected.weights)
    assert actual.score(data) == expected.score(data)
    assert actual.score(data).loss < first / 2
    actual.close()
