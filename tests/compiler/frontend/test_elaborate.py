import subprocess
import sys
from dataclasses import replace

import pytest

from diffpc_compiler.errors import CompileError
from diffpc_compiler.frontend import format_network, parse_network, read_network
from diffpc_compiler.frontend.limits import MAX_LAYERS
from diffpc_compiler.network import Bias, Clip, Connection, Dense, Layer
from diffpc_compiler.network.settings import (
    Augment,
    Infer,
    Learn,
    Prepare,
    Priming,
    Quantize,
    Schedule,
    Settings,
)
from diffpc_dsl import SourceError

MINIMAL = "input x: 16\noutput y = dense(x, 2)\n"


def test_layers_come_out_in_order_with_their_connections():
    network = parse_network(
        """output y = dense(c, 2, bias=false), error_scale=2
        layer c = dense(b, 3)
        layer b = clip(dense(a, 4), max=2.5)
        layer a = dropout(relu6(dense(x, units=5)), 0.25)
        input x: [2, 3] in [-1, 4]
        prime graded""",
        filename="net.dpc",
    )
    assert network.layers == (
        Layer("x", "input", (2, 3), range=(-1, 4)),
        Layer("a", "hidden", (5,), Clip(6), (Bias("a.bias", 5),), dropout=0.25),
        Layer("b", "hidden", (4,), Clip(2.5), (Bias("b.bias", 4),)),
        Layer("c", "hidden", (3,), biases=(Bias("c.bias", 3),)),
        Layer("y", "output", (2,), error_scale=2),
    )
    assert network.connections[0] == Connection("x", "a", Dense(6, 5), "a.weight")
    assert network.input_range == (-1, 4)
    lines = {"y": 1, "c": 2, "b": 3, "a": 4, "x": 5, "prime": 6}
    assert network.places == {name: f"net.dpc:{line}" for name, line in lines.items()}


def test_settings_default_to_those_of_their_classes():
    assert parse_network(MINIMAL).settings == Settings()


@pytest.mark.parametrize(
    ("line", "field", "expected"),
    [
        (
            "schedule cyclic(-2, 7, 9, 0.5, strict=true)",
            "schedule",
            Schedule("cyclic", m=-2, n=7, cycles=9, gamma=0.5, a=1, strict=True),
        ),
        ("schedule cyclic_decay", "schedule", Schedule("cyclic_decay", a=0.5)),
        (
            "schedule constant_decay(0.25, error_scale=0.5)",
            "schedule",
            Schedule("constant_decay", c=0.25, a=0.5, error_scale=0.5),
        ),
        ("prime ternary(20)", "prime", Priming("ternary", 20)),
        ("quantize weights=4, state=24", "quantize", Quantize(4, 24)),
        ("prepare standardize", "prepare", Prepare(auto=False, standardize=True)),
        ("prepare none", "prepare", Prepare(auto=False)),
        ("augment flip, shift(3)", "augment", Augment(3, True)),
        ("augment none", "augment", Augment(0, False)),
        ("infer predictions=live, carry=errors", "infer", Infer("live", "errors")),
        (
            "learn local",
            "learn",
            Learn("local", lr=0.02, batch=1, momentum=0, weight_decay=0, warmup=0),
        ),
        (
            "learn local(0.5, 3, none, 8)",
            "learn",
            Learn("local", 0.5, 1, 3, "none", 0, 0, bits=8, warmup=0),
        ),
        ("learn sgd", "learn", Learn("sgd", lr=0.05, weight_decay=0, warmup=0)),
        (
            "learn adamw(3e-4, batch=1e3, decay=none, clip=1)",
            "learn",
            Learn("adamw", lr=3e-4, batch=1000, decay="none", clip=1),
        ),
    ],
)
def test_setting(line, field, expected):
    line += "\ninfer precision=auto" * (field != "infer")  # which the other statements may imply
    assert parse_network(MINIMAL + line).settings == replace(Settings(), **{field: expected})


def test_the_languages_words_ignore_case_and_layer_names_do_not():
    text = "input x: 4\nlayer X = relu(dense(x, 3, bias=false))\noutput y = dense(X, 2)\nlearn sgd"
    loud = "INPUT x: 4\nLayer X = ReLU(Dense(x, 3, Bias=False))\nOutput y = dense(X, 2)\nLearn SGD"
    assert parse_network(loud) == parse_network(text)


@pytest.mark.parametrize(
    "name", ["input", "output", "layer", "in", "conv", "class", "true", "relu"]
)
def test_a_layer_may_be_named_after_a_word_of_the_language(name):
    text = f"input x: 4\nlayer {name} = relu(dense(x, 3, bias=true))\noutput y = dense({name}, 2)"
    assert parse_network(text, overrides=[f"{name}.units=7"]).layer(name).size == 7


def test_depth_is_bounded_by_the_limit_and_not_by_the_stack():
    def chain(layers):
        hidden = (f"layer h{i} = dense(h{i - 1}, 1)" for i in range(layers - 2, 0, -1))
        return "\n".join([f"output y = dense(h{layers - 2}, 1)", *hidden, "input h0: 1"])

    assert len(parse_network(chain(MAX_LAYERS)).layers) == MAX_LAYERS
    with pytest.raises(SourceError, match=f":{MAX_LAYERS + 1}:7: error: a network has at most"):
        parse_network(chain(MAX_LAYERS + 1))


def test_reads_a_file(tmp_path):
    path = tmp_path / "net.dpc"
    path.write_text(MINIMAL)
    network = read_network(path, overrides={"y.units": 3})
    assert (network.output.size, network.places["y"]) == (3, f"{path}:2")


@pytest.mark.parametrize("name", ["missing.dpc", "."])
def test_a_file_that_cannot_be_read(name, tmp_path):
    with pytest.raises(CompileError, match="cannot read"):
        read_network(tmp_path / name)


def test_imports_nothing_slow():
    code = "import sys, diffpc_compiler.frontend; print({'numpy', 'networkx'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("settings", "precision"),
    [
        ("", None),
        ("\nschedule cyclic(n=5, cycles=9)", None),
        ("\nschedule cyclic(gamma=0.5)", 1),
        (", gamma=0.5", 1),
        ("\nschedule cyclic(gamma=0.5)\ninfer precision=auto", None),
        ("\nprime ternary", 1),
        ("\ninfer carry=states", 1),
    ],
)
def test_a_text_that_sets_a_rate_keeps_the_paper_s_energy(settings, precision):
    text = "input x: [2, 3]\noutput y = dense(h, 2)\nlayer h = conv(x, 2, kernel=1)"
    network = parse_network(text + settings)
    infer = network.settings.infer
    assert (infer.predictions, infer.precision) == ("live", precision)
    assert parse_network(format_network(network, defaults=False)) == network
