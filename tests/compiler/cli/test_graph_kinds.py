"""`check`, `explain` and the estimators, with several ends, delays, latents and frozen layers."""

import json

import numpy as np
import pytest

import diffpc_compiler as dpc
from diffpc_compiler.sklearn import DiffPCClassifier, DiffPCRegressor

LATE = """input x: 4
latent code: 2
latent lost: 2
layer early = relu(dense(x, 5))
layer fixed = relu(dense(x, 5)), learn=false
layer copy = relu(x)
layer h = dense(concat(delay(early, 2), delay(fixed, 1), delay(lost, 1), delay(copy, 1), code), 6)
output y = dense(h, 3)
"""
SEVERAL = "input a: 3\ninput b: 1\noutput p = dense(a, 2) + dense(b, 2)\noutput q = dense(b, 1)"
X = np.random.default_rng(0).random((12, 4), np.float32)
LABELS = np.arange(12) % 2


def test_check_warns_of_the_layers_that_no_error_reaches(run, tmp_path):
    (tmp_path / "net.dpc").write_text(LATE)
    code, out, err = run("check", "net.dpc")
    assert code == 0
    assert [line.split(": ")[:3] for line in err.splitlines()] == [
        ["net.dpc:3", "warning", "layer 'lost' stays at 0"],
        ["net.dpc:4", "warning", "layer 'early' cannot learn"],
    ]
    rows = [line.split() for line in out.splitlines()]
    assert ["latent", "code", "[2]"] in rows
    assert ["passive", "fixed", "[5]", "25", "parameters,", "frozen"] in rows


def test_training_warns_of_them_too(run, tmp_path):
    (tmp_path / "net.dpc").write_text(LATE)
    np.savez("data.npz", x=X, y=X[:, :3], sequence=LABELS)
    err = run("train", "net.dpc", "--data", "data.npz", "--target", "float", "--epochs", "1")[2]
    assert err.count("layer 'early' cannot learn") == 1
    with pytest.warns(dpc.TrainingWarning) as caught:
        dpc.compile(LATE, "float").fit(X, X[:, :3], sequence=LABELS, epochs=1)
    assert any("layer 'early' cannot learn" in str(each.message) for each in caught)


def test_explain_counts_spikes_with_each_frame_s_past(run, tmp_path):
    text = "input x: 4\nlayer h = relu(dense(delay(x, 2), 6))\noutput y = dense(h, 2)"
    model, ids = dpc.compile(text, "reference"), np.arange(12) % 2
    model.fit(X, LABELS, sequence=ids, epochs=1)
    model.save("m.safetensors")
    spikes = []
    for sequence in (ids, np.arange(12)):
        np.savez("data.npz", x=X, y=LABELS, sequence=sequence)
        arguments = ["--target", "loihi2", "--data", "data.npz", "--json"]
        tables = json.loads(run("explain", "m.safetensors", *arguments)[1])
        spikes.append(tables["activity"][0]["spikes"])
    assert spikes[0] >= spikes[1] + 2  # two thirds of the frames have a past, of 4 values
    assert tables["past"] == [{"layer": "x", "frames": 2, "values": 8}]


def test_a_regressor_has_several_ends_in_its_rows():
    regressor = DiffPCRegressor(SEVERAL, target="float", epochs=1).fit(X, X[:, :3] * 9)
    named = regressor.model_.predict({"a": X[:, :3], "b": X[:, 3:]})
    np.testing.assert_array_equal(regressor.predict(X), np.hstack([named["p"], named["q"]]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LATE, "layer 'h' reads a delay"),
        (SEVERAL, "'q' is a second output"),
        ("latent z: 4\noutput y = dense(z, 2)", "has no input"),
    ],
)
def test_an_estimator_refuses_what_rows_cannot_feed(text, message):
    with pytest.raises(dpc.CompileError, match=message):
        DiffPCClassifier(text, target="float").fit(X, LABELS)
