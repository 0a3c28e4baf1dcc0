"""The strategies reach what they claim to, keep to what they are narrowed to, and shrink."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pytest
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

from diffpc_compiler import testing
from diffpc_compiler.equivalence import record
from diffpc_compiler.equivalence.recording import Recording
from diffpc_compiler.network import Clip, Conv, Dense, Identity, Network
from diffpc_compiler.testing import Case
from diffpc_compiler.testing.search import discarding_refusals


def drawn(cases: st.SearchStrategy[Case], count: int) -> list[Case]:
    found: list[Case] = []
    testing.check(found.append, cases, examples=count)
    return found


@cache
def networks() -> list[Network]:
    """That each of them parses is a test too."""
    return [case.network for case in drawn(testing.cases(), 300)]


@cache
def runs() -> list[Recording]:
    found: list[Recording] = []

    def run(case: Case) -> None:
        with discarding_refusals():
            found.append(record(case.engine(), case.batch))

    testing.check(run, examples=100)
    return found


def convs(network: Network) -> list[Conv]:
    return [c.operator for c in network.connections if isinstance(c.operator, Conv)]


def pools(network: Network) -> set[str]:
    return {c.pool.kind for c in network.connections if c.pool}


def is_saturated(run: Recording) -> bool:
    capped = [layer for layer in run.graph.network.layers if isinstance(layer.activation, Clip)]
    return any((run.real((h.name, "x_T")) > h.activation.max).any() for h in capped)


def widest(run: Recording) -> int:
    return max(formats.state.bits for formats in run.graph.formats.layers.values())


SHAPES: dict[str, Callable[[Network], Any]] = {
    "depth": lambda n: n.depths["y"] >= 4,
    "an odd width": lambda n: any(h.size % 2 and h.size > 16 for h in n.layers[1:-1]),
    "a width past a panel": lambda n: any(h.size > 64 for h in n.layers[1:-1]),
    "a 1-D convolution": lambda n: any(len(c.window.kernel) == 1 for c in convs(n)),
    "a kernel that is not square": lambda n: any(len(set(c.window.kernel)) > 1 for c in convs(n)),
    "padding with stride": lambda n: any(
        max(c.window.stride) > 1 and any(c.window.padding) for c in convs(n)
    ),
    "groups": lambda n: any(c.groups > 1 for c in convs(n)),
    "a max-pool": lambda n: "max" in pools(n),
    "an average pool": lambda n: "avg" in pools(n),
    "a skip": lambda n: any(isinstance(c.operator, Identity) and not c.pool for c in n.connections),
    "concatenated inputs": lambda n: any(c.first_input for c in n.connections),
    "concatenated outputs": lambda n: any(c.offset for c in n.connections),
    "a branch": lambda n: any(len({c.target for c in n.out_of(h.name)}) > 1 for h in n.layers[1:]),
    "dropout": lambda n: any(h.dropout for h in n.layers),
    "a layer's own gamma": lambda n: any(n.gamma(h) != n.settings.schedule.gamma for h in n.hidden),
    "a layer's own bits": lambda n: len(set(n.weight_bits().values())) > 1,
    "a gain in a weight": lambda n: any(c.weight_gain != 1 for c in n.connections),
    "a gain in a synapse": lambda n: any(c.synapse_gain != 1 for c in n.connections),
    "a softmax": lambda n: n.output.loss.name == "softmax",
    "a sigmoid output": lambda n: n.output.loss.name == "sigmoid",
    "no bias": lambda n: any(not h.biases for h in n.layers[1:]),
}
BEHAVIOURS: dict[str, Callable[[Recording], Any]] = {
    "saturation": is_saturated,
    "silence": lambda run: not any(sent.any() for sent in run.spikes.values()),
    "hidden spikes": lambda run: np.any(run.spikes.get(("h1", "s_A"), 0)),
    "wide registers": lambda run: widest(run) > 32,
    "a dropped neuron": lambda run: any(
        name == "gain" and not gains.all() for (_, name), gains in run.registers.items()
    ),
}


@pytest.mark.parametrize("name", SHAPES)
def test_networks_reach(name: str) -> None:
    assert any(map(SHAPES[name], networks()))


@pytest.mark.parametrize("name", BEHAVIOURS)
def test_runs_reach(name: str) -> None:
    assert any(BEHAVIOURS[name](run) for run in runs() if not run.fault)


def test_some_runs_stop_with_a_fault() -> None:
    assert 0 < sum(bool(run.fault) for run in runs()) < len(runs()) / 2


def test_every_kind_of_setting_is_reached() -> None:
    settings = [network.settings for network in networks()]
    assert {s.schedule.kind for s in settings} == {"cyclic", "cyclic_decay", "constant_decay"}
    assert {s.schedule.strict for s in settings} == {False, True}
    assert {s.prime.kind for s in settings} == {"graded", "ternary"}
    assert {s.infer.predictions for s in settings} == {"live", "fixed"}
    assert {s.infer.nudge for s in settings} == {1, 0.3, -0.25, -1}
    assert {s.learn.kind for s in settings} == {"adamw", "sgd", "local"}
    assert {s.quantize.weights for s in settings} >= {2, 8, 16}
    assert len({layer.activation for network in networks() for layer in network.layers}) == 10


def test_narrowing() -> None:
    narrow = testing.networks(
        features=(),
        min_hidden=1,
        max_width=4,
        schedule=testing.schedules(max_n=4),
        quantize=testing.formats(max_weight_bits=6),
    )
    for network in (case.network for case in drawn(testing.cases(narrow), 50)):
        assert len(network.connections) == len(network.layers) - 1 >= 2
        assert all(isinstance(c.operator, Dense) for c in network.connections)
        assert max(layer.size for layer in network.layers) <= 4
        assert network.settings.schedule.n <= 4
        assert max(network.weight_bits().values()) <= network.settings.quantize.weights <= 6
    with pytest.raises(InvalidArgument, match="Did you mean 'maxpool'"):
        testing.networks(features=["max_pool"])


def test_a_case_shrinks_to_what_matters_and_prints_as_code() -> None:
    with pytest.raises(testing.Counterexample) as failure:
        testing.check(lambda case: "found" * ("relu(" in case.text), examples=100)
    case = failure.value.case
    assert [layer.size for layer in case.network.layers] == [1, 1, 1]
    assert eval(str(failure.value).partition("cases=")[2], vars(testing)) == case
