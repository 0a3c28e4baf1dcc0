"""The strategies reach what they claim to, keep to what they are narrowed to, and shrink."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import pytest
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

from diffpc_compiler import ir, library, testing
from diffpc_compiler.equivalence import record
from diffpc_compiler.equivalence.recording import Recording
from diffpc_compiler.errors import DiffPCError
from diffpc_compiler.model import Model
from diffpc_compiler.network import Clip, Conv, ConvTranspose, Dense, Identity, Layer, Network
from diffpc_compiler.testing import Case
from diffpc_compiler.testing.search import discarding_refusals
from diffpc_compiler.testing.strategies import FEATURES


def drawn(cases: st.SearchStrategy[Case], count: int) -> list[Case]:
    found: list[Case] = []
    testing.check(found.append, cases, examples=count)
    return found


ANY = testing.cases(testing.networks(features=testing.ALL_FEATURES))


@cache
def any_cases() -> list[Case]:
    return drawn(ANY, 250)


@cache
def networks() -> list[Network]:
    """That each of them parses is a test too."""
    return [case.network for case in any_cases()]


@cache
def runs() -> list[Recording]:
    found: list[Recording] = []

    def run(case: Case) -> None:
        with discarding_refusals():
            found.append(record(case.engine(), case.batch))

    testing.check(run, ANY, examples=70, seed=1)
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
    "output padding": lambda n: any(
        isinstance(c.operator, ConvTranspose) and any(c.operator.window.remainder)
        for c in n.connections
    ),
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
    "no bias": lambda n: any(not h.biases for h in n.predicted if not h.is_latent),
    "inputs of unlike ranges": lambda n: len({x.span for x in n.inputs}) > 1,
    "outputs of unlike losses": lambda n: len({y.loss for y in n.outputs}) > 1,
    "a weighted loss": lambda n: len({y.loss_weight for y in n.outputs}) > 1,
    "no input": lambda n: not n.inputs,
    "a latent beside an input": lambda n: n.inputs and n.has_latents,
    "a loop": lambda n: any(
        c.target == n.origin(d.name).name for d in n.delays for c in n.out_of(d.name)
    ),
    "a delayed input": lambda n: any(n.origin(d.name).role == "input" for d in n.delays),
    "a delayed output": lambda n: any(n.origin(d.name).role == "output" for d in n.delays),
    "a delayed picture": lambda n: any(c.is_sliding for d in n.delays for c in n.out_of(d.name)),
    "a long delay": lambda n: 3 in n.longest_delays.values(),
    "a frozen layer that is passive": lambda n: any(
        h.role == "passive" and not h.learn for h in n.layers
    ),
    "a frozen layer that relaxes": lambda n: any(not h.learn for h in n.hidden),
    "a layer that only a delay reads": lambda n: any(
        h.role == "passive" and not n.out_of(h.name) for h in n.layers
    ),
}
BEHAVIOURS: dict[str, Callable[[Recording], Any]] = {
    "saturation": is_saturated,
    "silence": lambda run: not any(sent.any() for sent in run.spikes.values()),
    "hidden spikes": lambda run: np.any(run.spikes.get(("h1", "s_A"), 0)),
    "an input that fires in relaxation": lambda run: any(
        np.any(run.spikes.get((x.name, "s_A"), 0)) for x in run.graph.network.inputs
    ),
    "a past that is not 0": lambda run: any(
        run.registers[name].any() for name in run.graph.bindings.delays.items()
    ),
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


def test_inference_holds_part_of_each_kind_of_layer() -> None:
    partly: set[str] = set()
    for case in (case for case in any_cases() if case.inputs.held):
        _, known = case.inputs.holding(case.network)
        partly |= {case.network.layer(n).role for n, m in known.items() if 0 < m.mean() < 1}
    assert partly >= {"input", "hidden", "output"}


def test_sequences_are_of_unequal_length() -> None:
    case = next(c for c in any_cases() if c.network.delays and c.inputs.count >= 8)
    assert len(set(np.bincount(case.sequence))) == 3


def test_by_default_a_network_takes_bare_arrays() -> None:
    for network in (case.network for case in drawn(testing.cases(), 30)):
        assert len(network.inputs) == len(network.outputs) == 1
        assert not any([network.delays, network.has_latents, network.frozen])


@pytest.mark.parametrize("word", ["delay", "latent", "learn=false", "input s", "output y1"])
def test_each_construct_shrinks_to_a_tiny_network(word: str) -> None:
    features = set(testing.ALL_FEATURES) - set(FEATURES)
    cases = testing.cases(testing.networks(features=features, max_hidden=1))
    with pytest.raises(testing.Counterexample) as failure:
        testing.check(lambda case: "found" * (word in case.text), cases, examples=100)
    assert sum(layer.size for layer in failure.value.case.network.layers) <= 3


def test_some_runs_stop_with_a_fault() -> None:
    assert 0 < sum(bool(run.fault) for run in runs()) < len(runs()) / 2


def test_every_kind_of_setting_is_reached() -> None:
    settings = [network.settings for network in networks()]
    assert {s.schedule.kind for s in settings} == {"cyclic", "cyclic_decay", "constant_decay"}
    assert {s.schedule.strict for s in settings} == {False, True}
    assert {s.prime.kind for s in settings} == {"graded", "ternary"}
    assert {s.infer.predictions for s in settings} == {"live", "fixed"}
    assert {s.infer.nudge for s in settings} == {1, 0.3, -0.25, -1}
    assert any(s.has_precisions and s.schedule.gamma for s in settings)
    assert {s.learn.kind for s in settings} == {"adamw", "sgd", "local"}
    assert {s.quantize.weights for s in settings} >= {2, 8, 16}
    assert len({layer.activation for network in networks() for layer in network.layers}) == 10


@cache
def graphs() -> list[tuple[Case, ir.Graph]]:
    """Cases that carry passes, each with its graph."""
    found = []

    def lower(case: Case) -> None:
        with discarding_refusals():
            found.append((case, case.engine().graph))

    shallow, passes = testing.networks(max_hidden=2), testing.added_passes().filter(bool)
    testing.check(lower, testing.cases(shallow, passes=passes), examples=100)
    return found


def probed(graph: ir.Graph, kind: str) -> list[Layer]:
    return [graph.network.layer(unit.layer) for unit in graph.units() if unit.kind == kind]


def own(graph: ir.Graph) -> list[ir.Synapse]:
    return [synapse for synapse in graph.synapses() if synapse.weight]


def factors(graph: ir.Graph) -> set[float]:
    return {factor for each in graph.factors.values() for factor in np.unique(each)}


CONSTRUCTS: dict[str, Callable[[ir.Graph], Any]] = {
    "an index in a picture": lambda g: any(
        len(h.shape) > 1 and 1 < h.shape[0] < h.size for h in probed(g, "index_probe")
    ),
    "an index past a vector": lambda g: any(h.size > 16 for h in probed(g, "index_probe")),
    "a memory in the input": lambda g: g.network.input in probed(g, "memory_probe"),
    "a memory read in relaxation": lambda g: any(
        "memory_level" in ir.reads(g.program(h.name, "relax").statements) for h in g.network.hidden
    ),
    "a memory that starts unequal": lambda g: any(
        r.change and np.ptp(r.initial) for r in g.memories().values()
    ),
    "a memory of over 32 bits": lambda g: any(g.format(name).bits > 32 for name in g.memories()),
    "fixed and learnt weights together": lambda g: len({s.weight.learnt for s in own(g)}) == 2,
    "an own weight through a pool": lambda g: any(s.connection.pool for s in own(g)),
    "an own weight in a concat": lambda g: any(
        s.connection.first_input or s.connection.offset for s in own(g)
    ),
    "an own weight for a shared one": lambda g: any(
        g.network.is_shared(s.connection) for s in own(g)
    ),
    "an own kernel": lambda g: any(isinstance(s.connection.operator, Conv) for s in own(g)),
    "a mask of zeros and ones": lambda g: factors(g) == {0, 1},
    "a mask with other factors": lambda g: factors(g) >= {0, 0.5, -1, 2},
    "two masks": lambda g: len(g.masks) > 1,
    "a mask under local learning": lambda g: g.masks and g.plasticity,
}


@pytest.mark.parametrize("name", CONSTRUCTS)
def test_passes_reach(name: str) -> None:
    assert any(CONSTRUCTS[name](graph) for _, graph in graphs())


def test_every_pass_and_every_place_for_a_random_number_is_reached() -> None:
    drawn = [(step, graph) for case, graph in graphs() for step in case.passes]
    probes = {name for name in testing.__all__ if name.endswith("Probe")}
    assert {type(step).__name__ for step, _ in drawn} == {*library.__all__, *probes}
    random = [(step, graph) for step, graph in drawn if isinstance(step, testing.RandomProbe)]
    assert len({(step.per, step.on_tick) for step, _ in random}) == 6
    places = {(s.on_tick, g.stages[s.phase].fused) for s, g in random if g.stages[s.phase].n > 1}
    assert places >= {(False, True), (True, True), (True, False)}


def test_training_saturates_a_drawn_memory_and_widens_a_drawn_register() -> None:
    def models(kind: type) -> Iterator[Model]:
        for case, _ in graphs():
            if any(isinstance(step, kind) for step in case.passes):
                with suppress(DiffPCError), case.model() as model:
                    model.fit(case.x[:4], case.y[:4], epochs=2, check=False)
                    yield model

    assert any(model.formats.widened for model in models(testing.WideningProbe))
    assert any(
        (abs(values) == 7 / 8).all() and len(set(values)) == 2
        for model in models(testing.MemoryProbe)
        for name, values in model.setup.kept.items()
        if name.endswith("memory_level")
    )


def test_passes_keep_to_their_constructs() -> None:
    small = st.just("input x: 2\nlayer h = dense(x, 2)\noutput y = dense(h, 1)")
    passes = testing.added_passes(constructs=["memories"])
    used = set()
    for graph in (c.engine().graph for c in drawn(testing.cases(small, passes=passes), 15)):
        used |= {construct for _, construct in ir.constructs(graph)}
        assert not graph.masks
    assert used == {"memories"}
    with pytest.raises(InvalidArgument, match="Did you mean 'masks'"):
        testing.added_passes(constructs=["mask"])


def test_passes_shrink_to_the_one_that_matters_and_print_as_code() -> None:
    def has_none(case: Case) -> str:
        return "found" * any(isinstance(step, testing.MemoryProbe) for step in case.passes)

    with pytest.raises(testing.Counterexample) as failure:
        testing.check(has_none, testing.cases(passes=testing.added_passes()))
    assert failure.value.case.passes == (testing.MemoryProbe(),)
    assert [layer.size for layer in failure.value.case.network.layers] == [1, 1]
    assert all(eval(repr(case), vars(testing) | vars(library)) == case for case, _ in graphs())


def test_examples_are_not_spent_on_variants_of_one_case() -> None:
    assert len({(c.weights.seed, c.inputs.seed) for c in drawn(testing.cases(), 50)}) > 40
    one_seed = testing.cases(weight=st.just(testing.Weights()), samples=st.just(testing.Inputs()))
    assert len(drawn(one_seed, 20)) == 20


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
    cases = testing.cases(passes=st.just((testing.MemoryProbe(),)))
    with pytest.raises(testing.Counterexample) as failure:
        testing.check(lambda case: "found" * ("relu(" in case.text), cases, examples=100)
    case = failure.value.case
    assert case.passes == ()
    assert [layer.size for layer in case.network.layers] == [1, 1, 1]
    assert eval(str(failure.value).partition("cases=")[2], vars(testing)) == case
