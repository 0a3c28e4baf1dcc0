"""Networks with several inputs and outputs."""

import json

import numpy as np
import pytest

import diffpc_compiler as dpc
from diffpc_compiler.frontend import parse_network
from diffpc_dsl import SourceError

NETWORK = """
input  image: [4, 4]
input  pose:  [2]
layer  h = relu(dense(image, 32) + dense(pose, 32))
output side  = softmax(dense(h, 2))
output price = dense(h, 1)
learn adamw(lr=0.01, epochs=40)
"""
RANDOM = np.random.default_rng(0)
X = {
    "image": RANDOM.integers(0, 256, (400, 4, 4), np.uint8),
    "pose": RANDOM.normal(900, 50, (400, 2)),
}
MIXED = X["image"][:, 0, 0] / 74 + (X["pose"][:, 0] - 900) / 50
Y = {"side": (MIXED > 1.7).astype(int), "price": 1e5 + 2e4 * MIXED}


@pytest.fixture(scope="module")
def trained():
    model = dpc.compile(NETWORK)
    model.fit(X, Y)
    return model


def test_each_output_learns_from_both_inputs_in_its_own_units(trained):
    found = trained.predict(dict(reversed(X.items())))
    assert (
        (found["side"].argmax(axis=1) == Y["side"]).mean() == trained.evaluate(X, Y).accuracy > 0.95
    )
    assert np.square(found["price"][:, 0] - Y["price"]).mean() < 0.02 * Y["price"].var()


def test_it_survives_a_save_and_runs_alike_everywhere(trained, tmp_path):
    trained.save(tmp_path / "m.safetensors")
    other, wanted = dpc.load(tmp_path / "m.safetensors", "reference"), trained.predict(X)
    np.testing.assert_equal(other.predict(X), wanted)
    np.testing.assert_equal(other.gradients(X, Y), trained.gradients(X, Y))
    with other.stream() as stream:
        first = ({name: rows[0] for name, rows in each.items()} for each in (X, Y, wanted))
        np.testing.assert_equal(stream.step(next(first), next(first)), next(first))


def test_a_loader_gives_dicts_too():
    def part(named, k):
        return {name: rows[k::8] for name, rows in named.items()}

    model, loader = dpc.compile(NETWORK, "float"), [(part(X, k), part(Y, k)) for k in range(8)]
    model.fit(loader)
    assert model.evaluate(loader).accuracy > 0.9
    assert model.predict(iter(loader))["price"].shape == (400, 1)


def test_a_name_may_be_given_where_there_is_only_one():
    text, models = "input pose: 2\noutput side = dense(pose, 2)", []
    labels = np.array(["left", "right"])[Y["side"]]
    for x, y in ((X["pose"], labels), ({"pose": X["pose"]}, {"side": labels})):
        models.append(model := dpc.compile(text, "float"))
        model.fit(x, y, epochs=1)
    assert model.classes == ("left", "right")
    assert np.array_equal(model.predict(x), models[0].predict(X["pose"]))


def test_each_input_keeps_its_own_range_and_resolution():
    text = "input a: 1 in [0, 1000]\ninput b: 1\noutput y = dense(a, 1) + dense(b, 1)\nprepare none"
    model = dpc.compile(text, "reference")
    model.set_weights({"y.weight": [[0]], "y.2.weight": [[1]]})
    assert model.predict({"a": [[1000]], "b": [[0.3]]}) == pytest.approx(0.3, abs=0.004)
    with pytest.raises(dpc.DataError, match=r"\[0, 1\] of input 'b'"):
        model.predict({"a": [[2]], "b": [[2]]})


@pytest.mark.parametrize("rule", ["backprop", "spikes"])
def test_a_loss_weight_multiplies_that_output_s_gradient(trained, rule):
    def gradients(weight):
        target = {"target": "reference"} if rule == "spikes" else {"target": "float", "rule": rule}
        model = dpc.compile(NETWORK, set={"price.loss_weight": weight}, **target)
        model.prepare(X, Y)
        return model.gradients(X, Y)

    whole, light = gradients(1), gradients(0.25)
    for name, share in (("price.weight", 0.25), ("side.weight", 1)):
        assert np.linalg.norm(light[name] - share * whole[name]) < 0.1 * np.linalg.norm(light[name])


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ({"image": X["image"]}, Y, "input 'pose' has no values"),
        (X | {"poze": 0}, Y, "Did you mean 'pose'"),
        (X | {"pose": X["pose"][:9]}, Y, "'pose' has 9"),
        (X | {"pose": X["image"]}, Y, "input 'pose' takes"),
        (X["image"], Y, '"image": …, "pose": …'),
        (X, Y["side"], '"side": …, "price": …'),
        (X, Y | {"side": Y["side"] + 1}, "output 'side'"),
    ],
)
def test_mistakes_are_named(x, y, message):
    with pytest.raises(dpc.DataError, match=message):
        dpc.compile(NETWORK, "float").fit(x, y)


def test_an_output_feeds_no_layer_of_the_same_frame():
    with pytest.raises(SourceError, match="only a delay can read it"):
        parse_network("input x: 2\noutput a = dense(x, 2)\noutput b = dense(a, 2)")


def test_the_commands_read_arrays_that_are_named_after_the_layers(run, tmp_path):
    (tmp_path / "net.dpc").write_text(NETWORK)
    parts = (("train", slice(300)), ("test", slice(300, 400)))
    np.savez(
        "d.npz", **{f"{n}_{part}": a[rows] for n, a in (X | Y).items() for part, rows in parts}
    )
    given = "--data", "d.npz", "--target", "float"
    found = json.loads(run("train", "net.dpc", *given, "-o", "m.safetensors", "--json")[1])
    assert found["test_samples"] == 100
    assert found["test_accuracy"] > 0.85
    assert run("predict", "m.safetensors", *given)[1].startswith("side_0,side_1,price_0\n")
    assert run("report", "m.safetensors", *given)[0] == 0
    assert "cannot be shown" not in (tmp_path / "report.html").read_text()
    np.savez("less.npz", image=X["image"], **Y)
    assert "no array called pose" in run("train", "net.dpc", "--data", "less.npz")[2]
