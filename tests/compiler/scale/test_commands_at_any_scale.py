"""Data that is unlike MNIST, through each command, at the defaults."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from onnx.reference import ReferenceEvaluator
from sklearn.datasets import load_wine

import diffpc_compiler as dpc
from diffpc_compiler.data import load
from diffpc_compiler.interop.nir_export import export_nir
from diffpc_compiler.interop.onnx_export import export_onnx

DIGITS = load("digits").train
X = np.random.default_rng(0).random((1500, 3), np.float32)
SIGNAL = X @ [1, -0.5, 0.25] + X[:, 0] * X[:, 1]
MODEL = "m.safetensors"


@pytest.fixture
def train(run):
    def trained(inputs, outputs, data, *options, command="train"):
        layers = f"layer h = relu(dense(x, 64))\noutput y = dense(h, {outputs})"
        Path("n.dpc").write_text(f"input x: {inputs}\n{layers}")
        if isinstance(data, tuple):
            np.savez("d.npz", x=data[0], y=data[1])
        source = "d.npz" if isinstance(data, tuple) else data
        code, out, err = run(command, "n.dpc", "--data", source, "-o", MODEL, "--json", *options)
        assert code == 0, err
        return json.loads(out)

    return trained


def predicted_classes(run, data):
    rows = csv.DictReader(run("predict", MODEL, "--data", data)[1].splitlines())
    return np.array([row["class"] for row in rows])


def test_a_table_as_pandas_saves_it(train, run):
    (frame := load_wine(as_frame=True).frame).to_csv("wine.csv")
    summary = train(13, 3, "wine.csv")
    assert summary["train_accuracy"] > 0.98
    assert (predicted_classes(run, "wine.csv").astype(int) == frame.target).mean() > 0.97
    for command in ("verify", "report", "explain"):
        for file, data in (
            (MODEL, ()),
            (MODEL, ("--data", "wine.csv")),
            ("n.dpc", ("--data", "wine.csv")),
        ):
            only = ("--target", "numba") * (command == "verify")
            code, out, err = run(command, file, *data, *only)
            assert code == 0, out + err


@pytest.mark.parametrize(("scale", "shift"), [(1e5, 2e5), (0.03, 0)])
def test_prices_and_small_targets_are_learnt_as_well_as_any(train, scale, shift):
    usual = train(3, 1, (X, SIGNAL), "--epochs", 30)["test_loss"]
    assert usual < 0.01 * SIGNAL.var() / 2
    scaled = train(3, 1, (X, SIGNAL * scale + shift), "--epochs", 30)["test_loss"]
    assert scaled / scale**2 == pytest.approx(usual, rel=0.2)


def test_spikes_as_bytes(train):
    spikes = DIGITS.x > 0.5
    ours, floats = (train(64, 10, (spikes.astype(kind), DIGITS.y)) for kind in (np.uint8, float))
    assert ours["test_accuracy"] == floats["test_accuracy"] > 0.9


def test_a_sine_is_scored_on_a_random_fifth(train):
    x = np.random.default_rng(0).random((2000, 1))
    assert train(1, 1, (x, np.sin(2 * np.pi * x)))["test_loss"] < 0.01


@pytest.mark.parametrize("names", [np.arange(1, 11), np.arange(10) ** 2 * 10 - 30])
@pytest.mark.parametrize("command", ["train", "stream"])
def test_class_numbers_are_names(train, run, names, command):
    order = np.argsort(np.arange(len(DIGITS)) // 200 * 10 + DIGITS.y, kind="stable")
    x, labels = DIGITS.x[order], names[DIGITS.y[order]]
    options = ("--set", "learn=sgd(lr=0.02)", "--epochs", 3) if command == "stream" else ()
    assert train(64, 10, (x, labels), *options, command=command)["test_accuracy"] > 0.85
    assert dpc.load(MODEL).classes == tuple(map(str, names))
    right = predicted_classes(run, "d.npz").astype(int) == labels
    for kind in (int, str):  # a few of the classes, which alone would be numbered otherwise
        some = np.isin(labels, names[3:6])
        np.savez("some.npz", x=x[some], y=labels[some].astype(kind))
        scored = json.loads(run("eval", MODEL, "--data", "some.npz", "--json")[1])
        assert scored["test_accuracy"] == pytest.approx(right[some].mean())


def test_a_table_of_grey_levels(train):
    table = pd.DataFrame(np.rint(DIGITS.x.reshape(-1, 64) * 255).astype(int)).add_prefix("pixel")
    table.insert(0, "label", DIGITS.y)
    table.to_csv("train.csv", index=False)
    assert train(64, 10, "train.csv")["test_accuracy"] > 0.95


def test_a_stream_of_prices(train):
    data = X[:600] * [1e3, 1, 1e-3], SIGNAL[:600] * 1e5
    summary = train(3, 1, data, "--set", "learn=sgd(lr=0.01)", "--epochs", 3, command="stream")
    assert summary["test_loss"] < 0.05 * data[1].var() / 2


def test_tuning_prices():
    text = "input x: 3\nlayer h = relu(dense(x, 16))\noutput y = dense(h, 1)"
    x, y = X * 1e-3 + 1e6 * np.ones(3), SIGNAL * 1e5
    study = dpc.tune(text, x, y, search=["learn.lr=1e-5,0.01"], epochs=10, test=(x, y))
    assert study.chosen.outcome.score.loss < 0.05 * y.var() / 2


@pytest.fixture(scope="module")
def prices():
    x = np.column_stack([X, X[::-1]]) * [1e3, 1, 1e-3, 1, 5, 5] + [5e3, 0, 0, -3, 0, 0]
    y = np.column_stack([SIGNAL * 1e5 + 2e5, X[:, 2] * 1e5])
    model = dpc.compile("input x: [2, 3]\nlayer h = relu(dense(x, 12))\noutput y = dense(h, 2)")
    model.fit(x, y, epochs=20)
    return model, x[:50].reshape(-1, 2, 3), y[:50]


def test_exports_speak_the_same_units(prices, tmp_path):
    model, x, y = prices
    export_onnx(model, tmp_path / "m.onnx")
    (outputs,) = ReferenceEvaluator(str(tmp_path / "m.onnx")).run(None, {"x": x.astype(np.float32)})
    np.testing.assert_allclose(outputs, model.predict(x), atol=0.1 * y.std(axis=0).min())
    assert export_nir(model, tmp_path / "m.nir", x=x, samples=20).error < 0.02


@pytest.mark.parametrize("target", ["numba", "loihi2"])
def test_emitted_packages_speak_the_same_units(prices, tmp_path, target):
    model, x, y = prices
    model.save(tmp_path / MODEL)
    dpc.load(tmp_path / MODEL, target).emit(tmp_path / "out")
    np.save(tmp_path / "x.npy", x[:4])
    np.save(tmp_path / "y.npy", y[:4])
    command = [sys.executable, "out/run.py", "x.npy", "--labels", "y.npy", "-o", "outputs.npy"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.strip() == str(model.evaluate(x[:4], y[:4])), done.stderr
    np.testing.assert_array_equal(np.load(tmp_path / "outputs.npy"), model.predict(x[:4]))
