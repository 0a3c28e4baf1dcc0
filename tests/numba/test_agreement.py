"""The Numba target against the reference interpreter, bit for bit."""

import os
import subprocess
import sys
from dataclasses import dataclass, replace
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st

import diffpc_compiler as dpc
from diffpc_compiler import testing
from diffpc_compiler.ir import Assign, Const, Program, Ref, Register, Require, Send, When
from diffpc_compiler.passes import Pass
from diffpc_compiler.testing import (
    ALL_FEATURES,
    Case,
    Inputs,
    cases,
    check_target,
    networks,
    schedules,
    weights,
)

LONGER = max(1, settings().max_examples // 25)
"""Searches draw this many times their few examples under HYPOTHESIS_PROFILE=thorough."""
GRAPH = """
input  x: [3, 9, 8]
layer  a = relu(conv(x, 8, kernel=[3, 2], stride=2, padding=1))
layer  b = dropout(relu(conv(a, 8, kernel=3, padding=1) + a), 0.2)
layer  c = relu(concat(conv(maxpool(b, 2), 4, kernel=1, groups=2), avgpool(a, 2)))
layer  d = relu(concat(dense(c, 5), dense(a + b, 70)))
output y = dense(concat(d, flatten(maxpool(a, 3, stride=1, padding=1))), 3)
"""
CHAIN = """
input  x: 21
layer  a = relu(dense(x, 67))
layer  b = relu(dense(a, 9))
output y = dense(b, 3)
"""


def test_dense_networks():
    dense = networks(features=[], activations=["relu"], prime=st.just(""), infer=st.just(""))
    check_target("numba", cases(dense), constructs=(), infer=False, examples=8 * LONGER)


def test_any_graph():
    """Nearly each of its layers is of a new kind, which takes a second to compile."""
    check_target("numba", examples=5 * LONGER)


def test_every_probe_at_once():
    probes = (
        testing.RandomProbe(on_tick=True),
        testing.IndexProbe(),
        testing.MemoryProbe(bits=40, read_in="relax"),
        testing.WideningProbe(),
        testing.OwnWeightProbe(("learnt", "fixed")),
        testing.MaskProbe((0, 1, 0.5, -1, 2)),
    )
    text = GRAPH + "schedule cyclic(n=5, cycles=6)\nlearn sgd(lr=0.01, batch=3)"
    check_target("numba", Case(text, inputs=Inputs(count=5, part=2), passes=probes))


def test_any_wiring_of_a_few_kinds_of_layer():
    graphs = networks(
        features=set(ALL_FEATURES) - {"dropout"},
        activations=["relu"],
        losses=["squared error"],
        schedule=st.just("schedule cyclic(n=5, cycles=6)"),
        prime=st.just(""),
        infer=st.sampled_from(["", "infer carry=errors"]),
        quantize=st.just(""),
    )
    drawn = cases(graphs, weights(max_scale=2))
    check_target("numba", drawn, constructs=["masks"], stream=True, examples=10 * LONGER)


@pytest.mark.parametrize("first", ["input x: [2, 3, 3]", "latent x: [2, 3, 3]"])
def test_delays_latents_and_frozen_layers_run_train_stream_and_infer(first):
    text = f"""
    {first}
    layer  a = relu(conv(x, 3, kernel=2)), learn=false
    layer  b = relu(dense(a, 18) + dense(delay(b, 1), 18) + dense(maxpool(delay(a, 2), 2), 18))
    output v = dense(a, 2)
    output y = dense(b, 3) + dense(delay(y, 1), 3)
    schedule cyclic(n=5, cycles=6)
    learn sgd(lr=0.01, batch=3)
    """
    case = Case(text, inputs=Inputs(count=17, held=(0.5, 0.5, 0.5)))
    check_target("numba", case, stream=True)


def test_without_fusion():
    chains = networks(features=[], activations=["relu"], schedule=schedules(max_n=6))
    check_target("numba", cases(chains), passes="-fuse-cycles", examples=3 * LONGER)


def test_without_any_optimising_pass():
    case = Case(CHAIN + "schedule cyclic(n=5, cycles=6, strict=true)\nprime ternary")
    check_target("numba", case, passes="-fuse-cycles,-hoist-constant-drives,-remove-dead-units")


@pytest.mark.parametrize(
    "statements",
    [
        "schedule cyclic(n=5, cycles=6)",
        "schedule cyclic(n=16, cycles=6)",
        "schedule cyclic(n=18, cycles=6)\nquantize weights=16",
        "schedule cyclic(n=7, cycles=6)\nprime ternary",
        "schedule cyclic_decay(n=5, cycles=6, a=0.25)",
        "schedule constant_decay(n=5, cycles=6, c=0.1, a=0.5)",
    ],
)
def test_every_kind_of_connection_at_once(statements):
    check_target("numba", Case(GRAPH + statements))


def test_transposed_convolutions_run_train_and_stream():
    text = """
    input  x: [3, 4, 3]
    layer  a = relu(conv_transpose(x, 4, kernel=[3, 2], stride=2, padding=1, output_padding=[1, 0]))
    layer  b = relu(concat(conv(a, 3, kernel=1), conv_transpose(avgpool(a, 2), 18, 2, 2, groups=2)))
    output y = conv_transpose(concat(a, b), 2, kernel=[1, 3], stride=[2, 1], padding=[2, 0])
    schedule cyclic(n=5, cycles=6)
    """
    check_target("numba", Case(text, inputs=Inputs(count=3)), stream=True)


@dataclass(frozen=True)
class Meddle(Pass):
    """Uses what our own programs never do: the generator's names, nested guards, and a leak."""

    name = "meddle"
    leak: bool

    def apply(self, graph):
        graph = graph.copy()
        unit, *_ = graph.units("a")
        row, load, x_T, x_F, T_A = map(Ref, ("row", "load", "x_T", "x_F", "T_A"))
        relax = unit.programs["relax"]
        inner = When(
            row > 2, (Assign("load", load - 1), Send("s_A", Const(1), T_A >> Ref("x_grid")))
        )
        on_cycle = (
            Assign("row", row + 1),
            When(x_T > 0, (inner,)),
            Require(row < 99, 'it\'s "late"'),
        )
        on_tick = (Assign("x_F", x_F - (x_F >> 9)),) * self.leak
        programs = {
            "reset": Program(
                (
                    *unit.programs["reset"].on_cycle,
                    Assign("row", Const(0)),
                    Assign("load", Const(0)),
                )
            ),
            "relax": Program(relax.on_cycle + on_cycle, relax.on_tick + on_tick),
        }
        extra = dict.fromkeys(
            ("row", "load"), Register(unit.registers["x_T"].format, observed=True)
        )
        graph.put(
            replace(
                unit, registers={**unit.registers, **extra}, programs={**unit.programs, **programs}
            )
        )
        return graph


@pytest.mark.parametrize("leak", [False, True])
def test_programs_that_a_pass_has_changed(leak):
    model = dpc.compile(CHAIN, passes=[Meddle(leak)])
    assert model.graph.stages["relax"].fused != leak
    check_target("numba", Case(CHAIN), passes=[Meddle(leak)])


TRAIN = '''
import hashlib, sys
import numpy as np
import diffpc_compiler as dpc
if len(sys.argv) > 2:  # the multiply-add of CPUs other than x86
    import diffpc_numba.runtime.products as products
    products._multiply_add = lambda emitter, lanes: None
text = """
input  x: [2, 6, 5]
layer  a = relu(conv(x, 3, kernel=2))
layer  b = relu(dense(a, 75))
output y = dense(b, 3)
augment shift(1), flip
learn adamw(batch=70, clip=0.05)
"""
random = np.random.default_rng(0)
x, y = random.random((150, 2, 6, 5)), random.integers(3, size=150)
model = dpc.compile(text, sys.argv[1])
traffic = model.fit(x, y, epochs=2)[-1].traffic
run = model.relax(x, y)
arrays = [*model.weights.values(), *run.states.values(), *run.error_spikes.values()]
assert traffic.error_spikes.total() > 0
print(hashlib.sha256(b"".join(a.tobytes() for a in arrays)).hexdigest(), +traffic.error_spikes)
'''


def train_elsewhere(*arguments, **environment):
    command = [sys.executable, "-c", TRAIN, *arguments]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def expected():
    return train_elsewhere("reference")


@pytest.mark.parametrize("threads", "123")
def test_any_number_of_threads(expected, threads):
    assert train_elsewhere("numba", NUMBA_NUM_THREADS=threads) == expected


def test_a_cpu_with_no_special_instructions(expected):
    assert train_elsewhere("numba", NUMBA_CPU_NAME="generic") == expected


def test_the_products_of_other_architectures(expected, tmp_path):
    assert train_elsewhere("numba", "portable", DIFFPC_CACHE=str(tmp_path)) == expected


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_process_goes_on_without_the_worker_threads():
    model, x = dpc.compile(CHAIN), np.random.default_rng(0).random((100, 21))
    outputs = model.predict(x)
    if (child := os.fork()) == 0:
        os._exit(0 if np.array_equal(model.predict(x), outputs) else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_running_out_of_memory_while_a_batch_grows_does_no_harm(monkeypatch):
    model, x = dpc.compile(CHAIN), np.random.default_rng(0).random((100, 21))
    model.set_weights({"y.bias": [1, 2, 3]})
    model.predict(x[:1])
    with monkeypatch.context() as patch:
        patch.setattr(
            "diffpc_numba.runtime.schedule.layers.new_port", Mock(side_effect=MemoryError)
        )
        with pytest.raises(MemoryError):
            model.relax(x, np.zeros(len(x)))
    twin = dpc.compile(CHAIN, "reference")
    twin.set_weights(model.weights)
    np.testing.assert_array_equal(model.predict(x), twin.predict(x))
