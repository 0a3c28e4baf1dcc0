"""Bad runs say so, good runs do not, and each hint helps when it is followed."""

import json
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import diffpc_compiler as dpc
from diffpc_compiler import cli
from diffpc_compiler.backend.results import Traffic
from diffpc_compiler.data import load
from diffpc_compiler.frontend import read_network
from diffpc_compiler.learning import baseline
from diffpc_compiler.learning.problems import Ending
from diffpc_compiler.runtime import Batch
from diffpc_compiler.tuning.runner import TrialRunner
from diffpc_compiler.tuning.trials import NetworkTemplate, Trial

pytestmark = pytest.mark.filterwarnings("error::diffpc_compiler.TrainingWarning")

SMALL = "input x: 64\nlayer h = relu(dense(x, 64))\noutput y = dense(h, 10)"
LINE = "input x: 3\nlayer h = relu(dense(x, 64))\noutput y = dense(h, 1)"
BOTTLENECK = """
input  x: 64
layer  h1 = relu(dense(x, 256))
layer  h2 = relu(dense(h1, 8))
layer  h3 = relu(dense(h2, 256))
output y  = dense(h3, 10)
schedule cyclic(n=5, cycles=15, gamma=0.05)
learn adamw(lr=0.003, batch=32, epochs=20, warmup=0)
"""
DIGITS = load("digits").train
X = np.random.default_rng(0).random((1000, 3))
SLOPE = X @ [[1.0], [-1.0], [0.5]]


@pytest.fixture
def train(monkeypatch, capsys, tmp_path):
    """`diffpc train --json`, tested on its training data. The exit status must fit the verdict."""
    monkeypatch.chdir(tmp_path)

    def command(network, x, y, *options):
        Path("n.dpc").write_text(network)
        np.savez("d.npz", x_train=x, y_train=y, x_test=x, y_test=y)
        words = ["diffpc", "train", "n.dpc", "--data", "d.npz", "--json", *options]
        monkeypatch.setattr(sys, "argv", words)
        with pytest.raises(SystemExit) as stop:
            cli.diffpc()
        out, err = capsys.readouterr()
        result = json.loads(out)
        assert stop.value.code == (1 if result["problems"] else 0)
        for problem in result["problems"]:
            assert err.count(f"error: {problem['message']}") == 1
            assert (problem["hint"] or "") in err
        return result

    return command


def only(result, kind):
    assert [problem["kind"] for problem in result["problems"]] == [kind]
    return result["problems"][0]


def options_in(problem):
    return problem["hint"].split(": ")[1].split()


def test_a_collapse_is_saved_and_reported_again_on_resuming_and_its_hint_helps(train):
    job = BOTTLENECK, DIGITS.x, DIGITS.y
    problem, cause = (bad := train(*job, "-o", "m.safetensors"))["problems"]
    assert (problem["kind"], cause["kind"]) == ("collapsed", "misled")
    assert dpc.load("m.safetensors").evaluate(DIGITS.x, DIGITS.y).loss == bad["test_loss"]
    assert train(*job, "-o", "m.safetensors", "--resume")["problems"] == [problem, cause]
    good = train(*job, *options_in(problem))
    assert not good["problems"]
    assert bad["test_accuracy"] < 0.5 < 0.9 < good["test_accuracy"]


def test_a_spot_check_of_every_few_samples_keeps_their_labels():
    model = dpc.compile(SMALL, "reference")
    model.fit(DIGITS.x, DIGITS.y, epochs=1, check=False)
    spot = model.intake.batch(DIGITS.x, DIGITS.y)[::6]
    assert model.score(spot) == model.evaluate(DIGITS.x[::6], DIGITS.y[::6])


@pytest.mark.parametrize("owner", ["schedule", "y"])
def test_a_layer_under_coarse_thresholds_is_named_and_its_hint_helps(train, owner):
    job = SMALL, DIGITS.x, DIGITS.y, "--set", f"{owner}.error_scale=64", "--epochs", "10"
    problem = only(bad := train(*job), "no_error")
    assert (problem["layer"], "layer 'h'" in problem["message"]) == ("h", True)
    good = train(*job, *options_in(problem))
    assert not good["problems"]
    assert good["test_accuracy"] > bad["test_accuracy"] + 0.05


def test_errors_too_small_to_spike_are_reported_and_the_hint_helps(train):
    job = LINE, X, 0.05 * SLOPE, "--set", "schedule=cyclic(n=5,cycles=15,gamma=0.05)"
    job += "--set", "prepare=none", "--epochs", "10"
    problem = only(bad := train(*job), "no_error")
    good = train(*job, *options_in(problem))
    assert not good["problems"]
    assert good["test_loss"] < bad["test_loss"] / 2


def test_a_rate_that_misleads_is_reported_and_the_hint_helps(train):
    noise = np.random.default_rng(0).normal(0, 0.9, (12, *DIGITS.x.shape))
    x, y = (DIGITS.x + noise).clip(0, 1).reshape(-1, 64), np.tile(DIGITS.y, 12)
    layers = BOTTLENECK.split("schedule")[0].replace("256", "128").replace(", 8", ", 16")
    job = layers + "prepare standardize\nschedule cyclic(n=8, gamma=0.1)", x, y, "--epochs", "3"
    problem = only(bad := train(*job), "misled")
    good = train(*job, *options_in(problem))
    assert not good["problems"]
    assert good["test_accuracy"] > bad["test_accuracy"] + 0.03


@pytest.mark.parametrize("y", [1e5 * SLOPE, 1e3 + SLOPE], ids=["wide", "far"])
def test_large_targets_are_reported_and_the_hint_helps(train, y):
    job = LINE, X, y, "--set", "prepare=none", "--epochs", "10"
    good = train(*job, *options_in(only(train(*job), "no_better_than_constant")))
    assert not good["problems"]
    assert good["test_loss"] < 0.05 * y.var()


def test_a_run_too_short_to_learn_is_reported_and_the_hint_helps(train):
    job = SMALL, DIGITS.x[:20], DIGITS.y[:20], "--epochs", "1"
    good = train(*job, *options_in(only(train(*job), "no_better_than_constant")))
    assert (good["problems"], good["test_accuracy"]) == ([], 1)


def test_a_high_accuracy_on_imbalanced_classes_must_beat_the_commonest(train):
    network = LINE.replace("h, 1", "h, 2")
    bad = train(network, X, (np.arange(len(X)) % 20 == 0).astype(int))
    assert bad["test_accuracy"] == 0.95
    assert "commonest class" in only(bad, "no_better_than_constant")["message"]
    assert not train(network, X, (X[:, 0] > 0.95).astype(int), "--epochs", "60")["problems"]


@pytest.mark.parametrize(
    "job",
    [
        pytest.param((SMALL, DIGITS.x, DIGITS.y, "--epochs", "1"), id="one epoch"),
        pytest.param((SMALL, DIGITS.x, DIGITS.y, "--target", "float"), id="no spikes to count"),
        pytest.param((SMALL, DIGITS.x, np.eye(10)[DIGITS.y]), id="one-hot"),
        pytest.param((SMALL, DIGITS.x[:9], np.zeros(9, int), "--epochs", "1"), id="one class"),
        pytest.param((LINE, X, SLOPE, "--validation", "0.2"), id="regression"),
    ],
)
def test_a_sound_run_raises_no_alarm(train, job):
    assert not train(*job)["problems"]


def test_a_network_that_fits_its_data_may_fall_silent(train):
    result = train(SMALL, DIGITS.x[:4], DIGITS.y[:4], "--epochs", "300")
    assert (result["error_spikes_per_neuron"], result["problems"]) == (0, [])


def test_the_weights_are_judged_and_not_the_tally_that_lags_them():
    """One batch is tallied before its only step, which here is ruinous or a cure."""
    network = "input x: 1\noutput y = dense(x, 1)\nlearn sgd(lr={}, momentum=0, epochs=1)"
    x = np.array([[0.0], [1.0]])
    cured, ruined = (dpc.compile(network.format(lr), "float") for lr in (2, 100))
    cured.set_weights({"y.weight": [[0.0]], "y.bias": [0.5]})
    ruined.set_weights({"y.weight": [[0.9]], "y.bias": [0.0]})
    assert not cured.fit(x, x)[-1].problems
    with pytest.warns(dpc.TrainingWarning):
        assert ruined.fit(x, x)[-1].problems[0].kind == "collapsed"


def test_fit_warns_and_returns_and_its_verdict_changes_no_bit():
    judged, unjudged = (dpc.compile(SMALL, set={"learn.lr": 1e-6}) for _ in range(2))
    for _ in range(2):
        with pytest.warns(dpc.TrainingWarning) as warned:
            (problem,) = judged.fit(DIGITS.x, DIGITS.y, epochs=3)[-1].problems
        assert [(str(w.message), w.filename) for w in warned] == [(str(problem), __file__)]
        assert not unjudged.fit(DIGITS.x, DIGITS.y, epochs=3, check=False)[-1].problems
    np.testing.assert_equal(judged.weights, unjudged.weights)
    assert judged.history == unjudged.history
    assert judged.fit(DIGITS.x, DIGITS.y, epochs=0) == []


@pytest.mark.parametrize(
    ("samples", "accuracies", "kinds"),
    [
        (1000, [0.5, 0.9, 0.7], ["collapsed"]),
        (1000, [0.9, 0.3, 0.9], []),  # it recovered
        (1000, [0.5, 0.9, 0.85], []),
        (10, [0.5, 0.9, 0.7], []),  # by chance
        (1000, [0.9, 0.1], ["collapsed", "no_better_than_constant"]),
        (1000, [0.115, 0.09], ["no_better_than_constant"]),  # it never learnt
    ],
)
def test_what_counts_as_a_collapse(tmp_path, samples, accuracies, kinds):
    def score(accuracy):
        return dpc.Score(samples, samples * (1 - accuracy), round(samples * accuracy))

    (path := tmp_path / "n.dpc").write_text(SMALL)
    traffic = Traffic(74, samples, error_spikes=Counter(y=1))
    epochs = [dpc.Epoch(k, score(a), traffic) for k, a in enumerate(accuracies, 1)]
    run = Ending(read_network(path), epochs, epochs[-1].train, score(0.1))
    assert [problem.kind for problem in run.problems()] == kinds


def test_the_constant_is_scored_on_the_rows_in_use_a_part_at_a_time(monkeypatch):
    monkeypatch.setattr(baseline, "MOST_VALUES", 70)
    rows = np.arange(100, 600)
    values = baseline.constant_score(
        dpc.compile(LINE, "float").setup.preparation, Batch(X, SLOPE, rows)
    )
    assert values.loss == pytest.approx(SLOPE[rows].var() / 2)
    classes = baseline.constant_score(
        dpc.compile(SMALL, "float").setup.preparation, Batch(X, DIGITS.y, rows)
    )
    assert classes.correct == np.bincount(DIGITS.y[rows]).max()


@pytest.mark.parametrize(
    ("bad", "said", "cure"),
    [
        ({"learn.lr": 0.03}, "silenced a whole layer.*Lower learn.lr", {"learn.lr": 0.001}),
        ({"schedule.gamma": 1}, "diverged.*set schedule.gamma=auto", {"schedule.gamma": "auto"}),
    ],
)
def test_the_hint_of_a_run_that_stops_helps(bad, said, cure):
    with pytest.raises(dpc.RunError, match=said):
        dpc.compile(BOTTLENECK, set=bad).fit(DIGITS.x, DIGITS.y)
    assert dpc.compile(BOTTLENECK, set=cure).fit(DIGITS.x, DIGITS.y)[-1].train.accuracy > 0.9


def test_a_bad_trial_is_scored_and_neither_fails_nor_warns():
    template = NetworkTemplate(SMALL, "n.dpc", ("learn.lr=1e-6",))
    runner = TrialRunner(template, DIGITS, 0.2, None, "numba", 0)
    trial = runner.run(Trial(0, {}))
    assert (trial.error, trial.outcome.score.accuracy < 0.2) == (None, True)
