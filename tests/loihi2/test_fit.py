"""The profile, the named checks and the mapper. None of them starts Lava."""

import copy
import json
from collections import Counter
from dataclasses import dataclass, replace

import pytest

import diffpc_compiler as dpc
from diffpc_compiler.errors import CompileError
from diffpc_compiler.network import Dense, Pool
from diffpc_loihi2 import Loihi2Target
from diffpc_loihi2.profile import VARIABLE, read_profile

NET = "input x: 784\nlayer h = relu(dense(x, 400))\noutput y = dense(h, 10)\n"


@pytest.fixture
def build(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def build(text, **limits):
        (tmp_path / "net.dpc").write_text(text)
        (tmp_path / "chip.json").write_text(json.dumps(limits))
        return dpc.compile("net.dpc", "loihi2", profile="chip.json")

    return build


def cores(model, layer=None):
    return [c for c in model.target.core_map(model.graph) if layer in (None, c["layer"])]


@pytest.mark.parametrize(
    ("extra", "limits", "line", "remedy", "check"),
    [
        ("quantize weights=9", {}, 4, "quantize.weights", "weight_bits"),
        ("learn local(bits=16)", {"plastic_bits": 12}, 4, "learn.bits", "plastic_bits"),
        ("schedule cyclic(n=16)", {}, 2, "schedule.n", "state_bits"),
        ("quantize state=32", {}, 4, "quantize.state to 24", "state_bits"),
        ("", {"payload_bits": 8}, 1, "prime ternary", "spike_payload"),
        ("", {"accumulator_bits": 16}, 2, "prime ternary", "accumulator_range"),
        ("prime ternary", {"accumulator_bits": 16}, 2, "quantize.weights", "accumulator_range"),
        ("", {"chips": 1, "cores_per_chip": 2}, 2, "quantize.weights", "memory_per_core"),
        ("", {"chips": 1, "neurons_per_core": 4}, 1, "chips", "neurons_per_core"),
        ("", {"bytes_per_core": 30}, 2, "schedule.cycles", "memory_per_core"),
    ],
)
def test_a_network_over_a_limit_is_refused_with_its_line_and_remedy(
    build, extra, limits, line, remedy, check
):
    with pytest.raises(CompileError, match=rf"^net.dpc:{line}: .*{remedy}.* \[{check}\]$"):
        build(f"{NET}{extra}\n", **limits)


@pytest.mark.parametrize(
    ("bits", "extra", "limits", "remedy", "check"),
    [
        (9, "quantize weights=4", {}, "Lower h.bits", "weight_bits"),
        (8, "prime ternary", {"accumulator_bits": 16}, "Lower h.bits", "accumulator_range"),
        (8, "schedule cyclic(n=16)", {}, "or h.bits or quantize.weights,", "state_bits"),
        (8, "", {"chips": 1, "cores_per_chip": 2}, "sizes or h.bits", "memory_per_core"),
    ],
)
def test_a_refusal_names_a_layer_s_own_bits(build, bits, extra, limits, remedy, check):
    text = NET.replace("400))", f"400)), bits={bits}")
    with pytest.raises(CompileError, match=rf"^net.dpc:2: .*{remedy}.* \[{check}\]$"):
        build(f"{text}{extra}\n", **limits)


def test_a_refusal_does_not_blame_another_layer_s_bits(build):
    text = NET.replace("400))", "400)), bits=4") + "quantize weights=9\n"
    with pytest.raises(CompileError, match=r"^net.dpc:4: 'y.weight' .* Lower quantize.weights \["):
        build(text)


@dataclass(frozen=True)
class Butterfly(Dense):
    """An operator that no target knows."""


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        ({"operator": Butterfly(400, 10)}, "operator 'butterfly'"),
        ({"pool": Pool("median", None)}, "pool 'median'"),
    ],
)
def test_an_unknown_operator_or_pool_is_refused(build, change, kind):
    model = build(NET)
    graph, (first, second) = copy.copy(model.graph), model.network.connections
    graph.network = replace(graph.network, connections=(first, replace(second, **change)))
    with pytest.raises(CompileError, match=f"^net.dpc:3: layer 'y' .* {kind}, .* target 'loihi2'"):
        model.target.check(graph)


def test_the_remedies_work(build):
    build(NET + "prime ternary\nquantize weights=6\n", accumulator_bits=16, payload_bits=2)


@pytest.mark.parametrize("widths", [(400,), (1024, 512)])
@pytest.mark.parametrize("extra", ["", "learn local", "prime ternary"])
def test_the_defaults_fit_one_chip(build, widths, extra):
    hidden = "".join(f"layer h{n + 1} = relu(dense(h{n}, {w}))\n" for n, w in enumerate(widths))
    model = build(f"input h0: 784\n{hidden}output y = dense(h{len(widths)}, 10)\n{extra}\n")
    assert {core["chip"] for core in cores(model)} == {0}


def test_every_neuron_and_weight_is_placed_once_within_the_limits(build):
    limits = {"bytes_per_core": 20_000, "neurons_per_core": 300, "cores_per_chip": 8}
    model = build(NET, neurons_per_chip=700, **limits)
    placed = cores(model)
    for layer in model.network.layers:
        runs = [
            range(c["first_neuron"], c["first_neuron"] + c["neurons"])
            for c in cores(model, layer.name)
        ]
        assert [neuron for run in runs for neuron in run] == list(range(layer.size))
    assert sum(core["synapses"] for core in placed) == 784 * 400 + 2 * 400 * 10
    assert all(c["synapses"] < c["bytes"] <= 20_000 and c["neurons"] <= 300 for c in placed)
    assert len({(c["chip"], c["core"]) for c in placed}) == len(placed)
    assert max(core["core"] for core in placed) == 7
    on_chip = sum((Counter({c["chip"]: c["neurons"]}) for c in placed), Counter())
    assert max(on_chip.values()) <= 700


def test_a_neuron_with_too_many_inputs_is_split(build):
    placed = cores(build("input x: 2500\noutput y = dense(x, 2)\n", bytes_per_core=1000), "y")
    assert [core["kind"] for core in placed] == ["units", "partial sums", "partial sums"] * 2
    assert all(2500 / 3 <= core["synapses"] < core["bytes"] <= 1000 for core in placed)


def test_a_core_holds_only_the_kernels_of_its_channels(build):
    model = build(
        "input x: [3, 8, 8]\nlayer a = conv(x, 4, kernel=3, padding=1)\n"
        "output y = conv(maxpool(a, 2), 5, kernel=2)\n",
        neurons_per_core=128,
    )
    forward, feedback = 3 * 9, 5 * 4
    assert [core["synapses"] for core in cores(model, "a")] == [2 * (forward + feedback)] * 2
    assert [(c["kind"], c["neurons"]) for c in cores(model, "y")] == [
        ("max-pool", 64),
        ("units", 45),
    ]


def test_a_transposed_convolution_shares_its_kernels_by_channel_too(build):
    model = build(
        "input x: [3, 4, 4]\nlayer a = conv_transpose(x, 4, kernel=2, stride=2)\n"
        "output y = conv_transpose(a, 6, kernel=3, groups=2)\n",
        neurons_per_core=128,
    )
    forward, feedback = 3 * 4, 3 * 9
    assert [core["synapses"] for core in cores(model, "a")] == [2 * (forward + feedback)] * 2


def test_a_profile_overrides_some_limits_and_each_has_a_source(tmp_path, monkeypatch):
    (path := tmp_path / "chip.json").write_text('{"chips": {"value": 8, "source": "our board"}}')
    default = read_profile()
    assert default.sources.keys() == vars(default).keys() - {"sources"}
    assert all(len(source) > 20 for source in default.sources.values())
    monkeypatch.setenv(VARIABLE, str(path))
    profile = Loihi2Target().profile
    assert (profile.chips, profile.sources["chips"], profile.state_bits) == (8, "our board", 24)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "cannot read"),
        ("state_bits = 16", "is not JSON"),
        ("[16]", "is an object"),
        ('{"state_bit": 16}', "Did you mean 'state_bits'"),
        ('{"chips": 0}', "whole number"),
        ('{"chips": true}', "whole number"),
        ('{"idle_update_pj": NaN}', "must be a number"),
        ('{"weight_bits": 16}', "Lava cannot simulate"),
    ],
)
def test_a_bad_profile_is_explained(tmp_path, text, message):
    if text:
        (tmp_path / "chip.json").write_text(text)
    with pytest.raises(CompileError, match=message):
        read_profile(tmp_path / "chip.json")
