import re
from dataclasses import fields

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from diffpc_compiler.frontend import format_network, parse_network
from diffpc_compiler.frontend.statements import DEFAULTS
from diffpc_compiler.network.settings import Learn, Quantize, Schedule
from diffpc_dsl import SourceError

MINIMAL = "input x: [16]\noutput y = dense(x, 2)\n"
FULL = """\
input x: [1, 4, 4] in [-0.5, 255]
layer a = dropout(relu6(dense(x, 5)), 0.1), error_scale=0.0625
layer b = clip(dense(a, 4, bias=false), max=2.5)
layer c = relu(dense(b, 3))
layer d = dropout(dense(c, 3), 0.5)
output y = dense(d, 2)
schedule constant_decay(c=0.3, n=7, gamma=0.125, error_scale=1e-5, strict=true)
prime ternary(cycles=20)
infer predictions=live, carry=none
quantize weights=4, state=24
prepare standardize
augment shift(2), flip
learn sgd(lr=0.001, decay=linear, clip=1)
"""
GRAPH = """\
input x: [2, 6, 8]
layer a = relu(conv(x, 4, kernel=[3, 5], padding=same, groups=2))
layer b = relu(conv(a + a, 2, kernel=1, bias=false) + (x + x))
layer c = concat(avgpool(x, 2), maxpool(a, 3, stride=2, padding=1))
output y = dense(concat(flatten(b), flatten(c)), 2)

infer carry=states
learn local(bits=12)
"""


@pytest.mark.parametrize("defaults", [True, False])
@pytest.mark.parametrize("text", [MINIMAL, FULL, GRAPH], ids=["minimal", "full", "graph"])
def test_round_trip(text, defaults):
    network = parse_network(text)
    assert parse_network(format_network(network, defaults=defaults)) == network


@pytest.mark.parametrize("text", [MINIMAL, GRAPH], ids=["minimal", "graph"])
def test_the_short_form_leaves_out_defaults(text):
    assert format_network(parse_network(text), defaults=False) == text


def test_a_definition_is_canonical():
    network = parse_network("input x: [1, 5]\noutput y = Conv(kernel=3, filters=2, source=(x))")
    assert (
        network.output.definition
        == "conv(x, 2, kernel=3, stride=1, padding=0, groups=1, bias=true)"
    )


def test_the_long_form_names_every_field():
    text = format_network(parse_network(MINIMAL + "schedule cyclic"))
    names = {field.name for cls in (Schedule, Quantize, Learn) for field in fields(cls)}
    assert names - set(re.findall(r"(\w+)=", text)) == {"kind", "c", "bits"}


def test_the_long_form_outlives_a_change_of_defaults(monkeypatch):
    network = parse_network(MINIMAL + "schedule cyclic\nprime graded\naugment none\nprepare none")
    text = format_network(network)
    for keyword, changed in {
        "schedule": {"kind": "cyclic_decay", "n": 23, "error_scale": 0.5},
        "prime": {"kind": "ternary"},
        "quantize": {"weights": 3, "state": 9},
        "prepare": {"auto": False, "standardize": True},
        "augment": {"shift": 1, "flip": True},
        "learn": {"batch": 7, "clip": 3.0},
    }.items():
        monkeypatch.setitem(DEFAULTS, keyword, DEFAULTS[keyword] | changed)
    assert parse_network(MINIMAL).settings.schedule.n == 23
    assert parse_network(text) == network


TOKENS = re.findall(r"[\w.-]+|\s|\S", FULL)
replacements = st.one_of(
    st.sampled_from(["", "+", "none", "auto", "1e308", "-0.0", "[]", "#", *sorted(set(TOKENS))]),
    st.floats().map(repr),
    st.text(max_size=3),
)
edits = st.dictionaries(st.sampled_from(range(len(TOKENS))), replacements, max_size=3)
overrides = st.builds(
    "{}{}={}".format,
    st.sampled_from(["x", "a", "y", *DEFAULTS]),
    st.sampled_from(["", ".kind", ".a", ".units", ".shape", ".cycles", ".shift", ".term"]),
    replacements,
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(edits, st.lists(overrides, max_size=1))
def test_damaged_text_gives_a_network_or_diagnostics(edits, overrides):
    text = "".join(edits.get(index, token) for index, token in enumerate(TOKENS))
    try:
        network = parse_network(text, filename="net.dpc", overrides=overrides)
    except SourceError as error:
        message = str(error)
    else:
        assert parse_network(format_network(network)) == network
        return
    assert re.match(r"(net\.dpc|--set):\d+:\d+: error: ", message)
