"""The commands, on files of sequences."""

import json

import numpy as np
import pytest

NETWORK = """
input  x: [2]
layer  h = relu(dense(concat(x, delay(x)), 16))
output y = softmax(dense(h, 2))
learn adamw(lr=0.02, batch=16, epochs=8)
"""
FLOAT = "--target", "float"


def ramps(count, length=None, seed=0):
    """Each sequence rises or falls, which no one frame shows."""
    random = np.random.default_rng(seed)
    labels = random.integers(0, 2, count)
    ids = np.arange(count).repeat(length or random.integers(3, 9, count))
    ages = np.arange(len(ids)) - np.searchsorted(ids, ids)
    angles = random.uniform(0, 7, count)[ids] + ages * (2 * labels[ids] - 1)
    return np.stack([np.cos(angles), np.sin(angles)], axis=1), labels, ids


@pytest.fixture
def files(run, tmp_path):
    (tmp_path / "net.dpc").write_text(NETWORK)
    (x, y, ids), (x_test, y_test, test_ids) = ramps(100), ramps(30, seed=1)
    parts = {"x_train": x, "sequence_train": ids, "x_test": x_test, "sequence_test": test_ids}
    np.savez(tmp_path / "whole.npz", y_train=y, y_test=y_test, **parts)
    np.savez(tmp_path / "frames.npz", y_train=y[ids], y_test=y_test[test_ids], **parts)
    return len(x_test), y_test


def test_train_eval_and_predict_take_a_label_for_each_frame_or_each_sequence(run, files):
    frames, labels = files
    summaries = []
    for name in ("whole.npz", "frames.npz"):
        status, out, err = run(
            "train", "net.dpc", "--data", name, "-o", "m.safetensors", "--json", *FLOAT
        )
        assert status == 0, err
        summaries.append({k: v for k, v in json.loads(out).items() if k.startswith("test")})
    assert summaries[0] == summaries[1]
    assert (summaries[0]["test_samples"], summaries[0]["test_sequences"]) == (frames, 30)
    assert summaries[0]["test_sequence_accuracy"] == 1 > summaries[0]["test_accuracy"]
    given = "m.safetensors", "--data", "whole.npz", *FLOAT
    assert "by sequence, of 30: accuracy 100.00%" in run("eval", *given)[1]
    assert len(json.loads(run("predict", *given, "--json")[1])["classes"]) == frames
    found = json.loads(run("predict", *given, "--json", "--per-sequence")[1])
    assert found["classes"] == labels.tolist()
    assert run("report", *given)[0] == 0


def test_an_axis_of_time_makes_sequences_which_are_held_out_whole(run, files, tmp_path):
    x, y, _ = ramps(100, length=5)
    np.savez(tmp_path / "cube.npz", x=x.reshape(100, 5, 2), y=y)
    found = json.loads(run("train", "net.dpc", "--data", "cube.npz", "--json", *FLOAT)[1])
    assert (found["test_sequences"], found["test_sequence_accuracy"]) == (20, 1)


def test_a_stream_learns_what_needs_two_frames(run, files):
    arguments = "--data", "whole.npz", "--set", "learn=sgd", "--json", *FLOAT
    assert json.loads(run("stream", "net.dpc", *arguments)[1])["test_accuracy"] > 0.8


def test_tune_takes_sequences(run, files):
    status, _, err = run(
        "tune", "net.dpc", "--data", "whole.npz", "--search", "h.units=8,16", *FLOAT
    )
    assert status == 0, err


def test_a_file_with_no_ids_is_refused_before_training(run, files, tmp_path):
    x, y, ids = ramps(20)
    np.savez(tmp_path / "plain.npz", x=x, y=y[ids])
    status, _, err = run("train", "net.dpc", "--data", "plain.npz", *FLOAT)
    assert status == 1
    assert "array `sequence`" in err
    assert "epoch" not in err
