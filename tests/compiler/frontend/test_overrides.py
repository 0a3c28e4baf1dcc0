import pytest

from diffpc_compiler.frontend import parse_network
from diffpc_dsl import SourceError

LAYERS = "input image: 16\nlayer hidden = relu(dense(image, 8))\noutput label = dense(hidden, 2)\n"


@pytest.mark.parametrize(
    ("before", "overrides", "after"),
    [
        ("", ["schedule.n=7"], "schedule cyclic(n=7)"),
        ("schedule cyclic(0, 3, 9)", ["schedule.n=6", "schedule.n=7"], "schedule cyclic(0, 7, 9)"),
        ("schedule cyclic(n=3)", ["schedule.a=0.25"], "schedule cyclic_decay(n=3, a=0.25)"),
        ("schedule cyclic", ["schedule.a=1"], "schedule cyclic"),
        ("schedule cyclic(n=3)", ["schedule=cyclic_decay(a=0.3)"], "schedule cyclic_decay(a=0.3)"),
        ("schedule cyclic(n=3, a=1)", ["schedule.kind=cyclic_decay"], "schedule cyclic_decay(n=3)"),
        (
            "schedule cyclic(m=2, n=3)",
            ["schedule.c=0.5", "schedule.kind=constant_decay"],
            "schedule constant_decay(c=0.5, n=3)",
        ),
        ("", ["prime=ternary"], "prime ternary"),
        ("prime graded", ["prime.cycles=20"], "prime ternary(20)"),
        ("learn adamw(lr=1)", ["learn.epochs=3", "learn=sgd"], "learn sgd(epochs=3)"),
        ("learn sgd(clip=1)", {"learn.clip": None, "learn.lr": 3e-5}, "learn sgd(lr=3e-5)"),
        ("learn sgd(batch=8, epochs=3)", ["learn.kind=local"], "learn local(epochs=3)"),
        (
            "infer carry=states",
            ["infer.predictions=fixed"],
            "infer predictions=fixed, carry=states",
        ),
        ("quantize state=24", {"quantize.weights": "4"}, "quantize weights=4, state=24"),
        ("augment shift(1)", {"augment.flip": True}, "augment shift(1), flip"),
        ("augment flip", ["augment.flip=false", "augment.shift=2"], "augment shift(2)"),
        ("augment flip", ["augment=none"], "augment none"),
        ("", "prepare.standardize=true", "prepare standardize"),
    ],
)
def test_an_override_equals_an_edit_of_a_setting(before, overrides, after):
    assert parse_network(LAYERS + before, overrides=overrides) == parse_network(LAYERS + after)


@pytest.mark.parametrize(
    ("overrides", "old", "new"),
    [
        (["hidden.units=800"], "8", "800"),
        (["hidden.bias=false"], "8", "8, bias=false"),
        (["hidden.dropout=0.2"], "relu(dense(image, 8))", "dropout(relu(dense(image, 8)), 0.2)"),
        (["label.error_scale=0.5"], "2)", "2), error_scale=0.5"),
        ({"image.shape": (2, 3), "image.range": [-1, 1]}, "16", "[2, 3] in [-1, 1]"),
    ],
)
def test_an_override_equals_an_edit_of_a_layer(overrides, old, new):
    assert parse_network(LAYERS, overrides=overrides) == parse_network(LAYERS.replace(old, new))


BRANCHES = """input x: [1, 9, 9]
layer edges = relu(conv(x, 4, kernel=5))
output y = concat(dense(maxpool(edges, 2), 7), flatten(conv(edges, 3, kernel=1)), dense(x, 6))
"""


@pytest.mark.parametrize(
    ("override", "old", "new"),
    [
        ("edges.filters=16", "x, 4", "x, 16"),
        ("edges.kernel=[3, 1]", "kernel=5", "kernel=[3, 1]"),
        ("edges.padding=same", "kernel=5", "kernel=5, padding=same"),
        ("y.filters=2", "edges, 3", "edges, 2"),
        ("y.1.units=2", "7)", "2)"),
        ("y.2.kernel=2", "kernel=1", "kernel=2"),
        ("y.3.units=2", "x, 6", "x, 2"),
        ("y.pool1.kernel=3", "edges, 2", "edges, 3"),
    ],
)
def test_an_override_reaches_one_term(override, old, new):
    assert parse_network(BRANCHES, overrides=override) == parse_network(BRANCHES.replace(old, new))


@pytest.mark.parametrize(
    ("override", "ways"),
    [
        ("y.units=2", "y.1.units for dense or y.3.units for dense"),
        ("y.kernel=2", "y.pool1.kernel for maxpool or y.2.kernel for conv"),
    ],
)
def test_an_ambiguous_override_lists_the_ways_to_pick(override, ways):
    with pytest.raises(SourceError, match="2 terms of y have a setting") as caught:
        parse_network(BRANCHES, overrides=override)
    assert ways in str(caught.value)


def test_dropout_can_be_turned_off():
    text = LAYERS.replace("relu(dense(image, 8))", "dropout(relu(dense(image, 8)), 0.2)")
    assert parse_network(text, overrides=["hidden.dropout=0"]) == parse_network(LAYERS)


@pytest.mark.parametrize(
    ("marked", "message"),
    [
        ("»hiden.units=3", "did you mean 'hidden'?"),
        ("»shedule.n=3", "did you mean 'schedule'?"),
        ("hidden.»unit=3", "did you mean 'units'?"),
        ("hidden.»source=label", "hidden has no setting 'source'"),
        ("label.»dropout=0.1", "label has no setting 'dropout'"),
        ("schedule.»gama=1", "did you mean 'gamma'?"),
        ("hidden.units=»0", "units must be a whole number"),
        ("hidden.dropout=»1", "at most 0.9"),
        ("schedule.a=»2", "at most 1"),
        ("learn.kind=»sdg", "did you mean 'sgd'?"),
        ("»augment.shift=9", "out of view"),
        ("learn.»2.lr=1", "learn has no terms"),
        ("hidden.»2.units=3", "hidden.1.units for dense"),
        ("»hidden=3", "hidden.units"),
        ("»schedule.n=", "expected one value"),
        ("»learn.lr=0,1", "expected one value"),
        ("schedule.n»", "NAME.SETTING=VALUE"),
        ("»", "NAME.SETTING=VALUE"),
    ],
)
def test_an_error_points_at_the_override(marked, message):
    with pytest.raises(SourceError) as caught:
        parse_network(LAYERS, overrides=[marked.replace("»", "")])
    (diagnostic,) = caught.value.diagnostics
    assert str(diagnostic).startswith(f"--set:1:{marked.index('»') + 1}: error: ")
    assert message in str(diagnostic)


@pytest.mark.parametrize(
    ("override", "keys"),
    [("n=7", "'schedule.n'"), ("cycles=7", "'schedule.cycles' or 'prime.cycles'")],
)
def test_a_setting_with_no_statement_is_given_its_key(override, keys):
    with pytest.raises(SourceError, match=f"did you mean {keys}"):
        parse_network(LAYERS, overrides=[override])
