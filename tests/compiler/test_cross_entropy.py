"""`softmax(…)` and `sigmoid(…)` outputs, and the reductions that a softmax needs."""

import json
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest

import diffpc_compiler as dpc
from diffpc_compiler import cli, testing
from diffpc_compiler.data import load
from diffpc_compiler.equivalence.float_target import FloatTarget
from diffpc_compiler.frontend import format_network, parse_network
from diffpc_compiler.ir import Assign, Format, Program, Reduce, Ref, Register, Unit, working_bits
from diffpc_compiler.learning.baseline import constant_score
from diffpc_compiler.passes import Pass
from diffpc_compiler.runtime import Batch
from diffpc_compiler.runtime.preparation import Preparation
from diffpc_compiler.testing import Case, Inputs, Weights

LOSSES = ["softmax", "sigmoid"]
SHORT = "schedule cyclic(n=7, cycles=6, gamma=0.25)\n"


def text(loss, size=5, more=""):
    return f"input x: 6\nlayer h = relu(dense(x, 19))\noutput y = {loss}(dense(h, {size}))\n{more}"


def case_of(loss, size=5, more="", count=3):
    return Case(text(loss, size, more), Weights(scale=3), Inputs(count=count, target=4))


def probabilities(loss, logits):
    odds = np.exp(logits)
    return odds / (odds.sum(axis=1, keepdims=True) if loss == "softmax" else 1 + odds)


def cross_entropy(loss, p, y):
    terms = y * np.log(p) + (0 if loss == "softmax" else (1 - y) * np.log1p(-p))
    return -terms.sum(axis=1).mean()


def with_logits(loss, logits, target="reference"):
    """A model whose logits are these, whatever its input."""
    model = dpc.compile(f"input x: 1\noutput y = {loss}(dense(x, {len(logits)}))", target)
    model.set_weights({"y.weight": np.ones((len(logits), 1)), "y.bias": logits})
    return model


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("target", ["reference", "numba", "float"])
def test_it_predicts_probabilities_and_scores_the_cross_entropy(loss, target):
    case = case_of(loss, more="learn sgd", count=9)
    model, logits = case.model(target), case_of("", count=9).model(target).predict(case.x)
    p = probabilities(loss, logits)
    np.testing.assert_allclose(model.predict(case.x), p, rtol=1e-12)
    assert model.evaluate(case.x, case.y).loss == pytest.approx(cross_entropy(loss, p, case.y))
    score = model.evaluate(case.x, labels := np.arange(9) % 5)
    assert score.loss == pytest.approx(cross_entropy(loss, p, np.eye(5)[labels]))
    assert score.accuracy == np.mean(p.argmax(axis=1) == labels)
    with model.stream() as stream:
        np.testing.assert_allclose(stream.step(case.x[0], case.y[0]), p[0], rtol=1e-5)


@pytest.mark.parametrize("loss", LOSSES)
def test_backprop_s_update_is_the_slope_of_the_loss(loss):
    case = case_of(loss)
    model = case.model(FloatTarget("backprop"))
    gradient, weight = model.gradients(case.x, case.y)["h.weight"], model.weights["h.weight"]
    losses, step = [], 1e-3 * np.random.default_rng(0).normal(size=weight.shape)
    for sign in (1, -1):
        model.set_weights({"h.weight": weight + sign * step})
        losses.append(model.evaluate(case.x, case.y).loss)
    assert (losses[0] - losses[1]) / 2 == pytest.approx((gradient * step).sum(), rel=1e-2)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    ("size", "more"),
    [
        (2, SHORT),
        (70, SHORT),  # several vectors, with spare lanes, and wide enough for an active set
        (17, f"{SHORT}infer nudge=-0.25"),
        (17, f"{SHORT}infer predictions=fixed, nudge=0.3\nprime ternary\nlearn local"),
        (17, "schedule cyclic(n=16, cycles=3)\nquantize weights=16"),
    ],
)
def test_it_is_predictive_coding_on_every_target(loss, size, more):
    case = case_of(loss, size, more)
    assert testing.check_equivalence([], case) == testing.check_target("numba", case) == 1
    if size == 70:
        pytest.importorskip("lava")
        assert testing.check_target("loihi2", case, train=False) == 1


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("size", [2, 10, 1000])
def test_the_clamp_s_probabilities_are_close_and_unbiased(loss, size):
    random, errors = np.random.default_rng(size), []
    crowd = np.where(np.arange(size), -10.0, 0)  # each is tiny, and together they count
    for logits in [crowd, *(random.normal(0, s, size) for s in (0.01, 0.3, 1, 3, 9) * 4)]:
        model = with_logits(loss, logits)
        run = model.relax([[0]], [0])
        errors.append(np.eye(size)[0] - run.errors["y"][0] - model.predict([[0]])[0])
    assert np.abs(errors).max() < 2e-4
    assert abs(np.mean(errors)) < 5e-6


@pytest.mark.parametrize("loss", LOSSES)
def test_a_fitted_sample_leaves_no_error(loss):
    assert not with_logits(loss, [-14.0, 14, -40]).relax([[0]], [1]).errors["y"].any()


def test_the_update_keeps_the_small_errors_of_many_classes():
    model = with_logits("softmax", np.where(np.arange(1000), 0, 8.5))
    assert abs(model.gradients([[0]], [0])["y.bias"].sum()) < 0.01 < 1 - model.predict([[0]])[0, 0]


@pytest.mark.parametrize("loss", LOSSES)
def test_four_thousand_classes_fit_32_bit_lanes_and_the_chip(loss):
    graph = dpc.compile(text(loss, 4000), "loihi2").graph
    assert working_bits(graph.core("y"), "relax") <= 32


@dataclass(frozen=True)
class Totals(Pass):
    """Reductions that feed each other and the state, in a layer that has spare lanes."""

    bits: int = 24
    name = "totals"

    def apply(self, graph):
        graph, x_T = graph.copy(), Ref("x_T")
        block = (
            Reduce("top", "max", -abs(x_T) - 1),
            Reduce("whole", "sum", (x_T - Ref("top") >> 3) + 1),
            Assign("x_T", x_T - (Ref("whole") >> 7)),
        )
        registers = {"top": Register(Format(24, 0)), "whole": Register(Format(self.bits, 0))}
        graph.put(Unit("h", "totals", registers, programs={"relax": Program(block)}))
        return graph


@pytest.mark.parametrize("target", ["numba", "loihi2"])
def test_a_pass_s_own_reductions_run_alike_and_are_checked(target):
    if target == "loihi2":
        pytest.importorskip("lava")
    case = Case(
        text("", more=f"{SHORT}quantize state=22").replace("19", "53"), inputs=Inputs(count=2)
    )
    assert testing.check_target(target, case, passes=[Totals()], train=False) == 1
    with case.model(target, [Totals(bits=8)]) as model, pytest.raises(dpc.RunError, match="whole"):
        model.relax(case.x, case.y)


@pytest.mark.parametrize("loss", LOSSES)
def test_it_learns_digits(loss):
    data = load("digits")
    model = dpc.compile(
        text(loss, 10, "learn adamw(lr=0.01)").replace("6", "64").replace("19", "64")
    )
    model.fit(data.train.x, data.train.y, epochs=15)
    score = model.evaluate(data.test.x, data.test.y)
    assert score.accuracy > 0.94
    assert score.loss < 0.4


def test_several_labels_are_learnt_at_once():
    x = np.random.default_rng(0).random((400, 6), np.float32)
    model = dpc.compile(text("sigmoid", 3, "learn adamw(lr=0.03, epochs=30)"))
    assert model.fit(x, y := x[:, :3] > 0.5)[-1].train.accuracy is None
    assert np.mean((model.predict(x) > 0.5) == y) > 0.95


def test_one_sigmoid_tells_two_named_classes_apart(tmp_path, monkeypatch, capsys):
    def diffpc(line):
        monkeypatch.setattr(sys, "argv", ["diffpc", *line.split()])
        with pytest.raises(SystemExit) as stop:
            cli.diffpc()
        assert not stop.value.code
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    x = np.random.default_rng(0).random((400, 6))
    rows = [",".join([*map(str, row), "yes" if row[0] > 0.5 else "no"]) for row in x]
    (tmp_path / "d.csv").write_text("\n".join(["a,b,c,d,e,f,label", *rows]))
    (tmp_path / "n.dpc").write_text(text("sigmoid", 1, "learn adamw(lr=0.03, epochs=30)"))
    trained = json.loads(diffpc("train n.dpc --data d.csv -o m.safetensors --json"))
    assert trained["test_accuracy"] > 0.9
    found = json.loads(diffpc("predict m.safetensors --data d.csv --json"))
    assert found["classes"] == ["yes" if p > 0.5 else "no" for (p,) in found["outputs"]]
    assert set(found["classes"]) == {"yes", "no"}
    diffpc("report m.safetensors --data d.csv -o r.html")
    assert "Confusion matrix" in (tmp_path / "r.html").read_text()
    diffpc("verify m.safetensors --target reference")


@pytest.mark.parametrize("loss", LOSSES)
def test_the_constant_answers_with_each_class_s_share(loss):
    y = np.array([0, 0, 0, 1])
    score = constant_score(
        Preparation.identity(parse_network(text(loss, 2))), Batch.of(np.zeros((4, 6)), y)
    )
    assert score.loss == pytest.approx(cross_entropy(loss, np.array([0.75, 0.25]), np.eye(2)[y]))


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("target", ["reference", "float"])
def test_only_a_real_divergence_is_reported(loss, target):
    def relax(gamma, bias):
        lines = f"input x: 1\nlayer h = dense(x, 1)\noutput y = {loss}(dense(h, 2))\n"
        model = dpc.compile(f"{lines}schedule cyclic(n=9, cycles=41, gamma={gamma})", target)
        weights = {"h.weight": [[1]], "y.weight": [[6], [-6]], "y.bias": [-bias, bias]}
        model.set_weights(weights)
        return model.relax([[0]], [[0.6, 0.4]])

    assert relax(0.01, 30).errors["h"] ** 2 > 3  # far more than the output's error, at most 2
    with pytest.raises(dpc.RunError, match="relaxation diverged"):
        relax(0.2, 0.5)


@pytest.mark.parametrize(
    ("loss", "y", "message"),
    [
        ("sigmoid", [1, -1], "sample 0 holds -1, but output 'y' has sigmoid"),
        ("softmax", [2, -1], "sample 0 holds 2, but output 'y' has softmax"),
        ("softmax", [1, 1], r"add up to 2.*use sigmoid"),
    ],
)
def test_targets_must_be_probabilities(loss, y, message):
    with pytest.raises(dpc.DataError, match=message):
        with_logits(loss, [0.0, 0]).fit([[0]], [y])


def test_rounded_probabilities_are_made_to_add_up():
    gradient = with_logits("softmax", [0.0] * 3, "float").gradients([[0]], [[0.33] * 3])
    assert np.abs(gradient["y.bias"]).max() < 1e-6


@pytest.mark.parametrize("loss", LOSSES)
def test_it_survives_printing_saving_and_emitting(loss, tmp_path):
    case = case_of(loss)
    for defaults in (True, False):
        assert parse_network(format_network(case.network, defaults=defaults)) == case.network
    (model := case.model("numba")).save(tmp_path / "m.safetensors")
    dpc.load(tmp_path / "m.safetensors").emit(tmp_path / "out")
    np.save(tmp_path / "x.npy", case.x)
    np.save(tmp_path / "y.npy", case.y)
    command = [sys.executable, "out/run.py", "x.npy", "--labels", "y.npy", "-o", "p.npy"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.strip() == str(model.evaluate(case.x, case.y)), done.stderr
    np.testing.assert_array_equal(np.load(tmp_path / "p.npy"), model.predict(case.x))
