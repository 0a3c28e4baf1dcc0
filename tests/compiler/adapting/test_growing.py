"""A saved model's output gains classes."""

import numpy as np
import pytest
from safetensors.numpy import load_file

import diffpc_compiler as dpc

NETWORK = "input x: [1, 6]\nlayer h = relu(dense(x, 8))\noutput y = {}\nlearn adamw(batch=4)\n"
X, Y = np.random.default_rng(0).random((12, 1, 6), np.float32), np.arange(12) % 3
PETS = np.array(["cat", "dog", "rat"])


@pytest.fixture
def saving(tmp_path):
    def save(output="dense(h, 3)", y=Y, target="reference", **options):
        model = dpc.compile(NETWORK.format(output), target, **options)
        model.fit(X, y, epochs=1, check=False)
        model.save(path := tmp_path / "old.safetensors")
        return model, path

    return save


@pytest.mark.parametrize(
    ("output", "options"),
    [
        ("dense(h, {0})", {}),
        ("softmax(dense(h, {0}))", {"target": "float"}),
        ("softmax(dense(h, {0}) + 0.5 * dense(x, {0}))", {"set": {"y.bits": 3}}),
        ("sigmoid(dense(h, {0}))", {"set": {"learn": "local"}}),
        ("dense(h, {0})", {"passes": "+magnitude-pruning(keep=0.5)"}),
    ],
)
def test_old_rows_stay_and_new_ones_win_nothing(output, options, saving, tmp_path):
    old, path = saving(output.format(3), **options)
    bigger = NETWORK.format(output.format(5))
    new = dpc.compile(bigger, old.target, weights=path, set=options.get("set", ()))
    new.save(tmp_path / "new.safetensors")
    saved = load_file(path), load_file(tmp_path / "new.safetensors")
    for before, after in ((old.weights, new.weights), saved):
        for name, values in before.items():
            np.testing.assert_array_equal(after[name][: len(values)], values)
    before, after = old.predict(X), new.predict(X)
    np.testing.assert_array_equal(after[:, :3].argsort(), before.argsort())
    np.testing.assert_array_equal(after.argmax(axis=1), before.argmax(axis=1))
    assert after.shape == (12, 5)


def test_old_rows_stay_when_learning_turns_local_too(saving):
    old, path = saving(set={"h.units": 64})
    assert np.abs(old.weights["y.weight"]).max() < 0.25  # so room for ±0.5 would round them
    new = dpc.load(path, "reference", set={"y.units": 4, "h.learn": False, "learn": "local"})
    np.testing.assert_array_equal(new.weights["y.weight"][:3], old.weights["y.weight"])
    np.testing.assert_array_equal(new.predict(X)[:, :3], old.predict(X))


@pytest.mark.parametrize("is_stream", [False, True])
@pytest.mark.parametrize(
    ("known", "label", "classes"),
    [
        (PETS, "ant", ("cat", "dog", "rat", "ant")),
        (np.array([10, 20, 30]), 5, ("10", "20", "30", "5")),
        (np.array(["0", "1", "2"]), "4", tuple("01234")),
        (np.array(["0", "1", "2"]), 4, tuple("01234")),
        (np.array(["0", "1", "2"]), "plus", ("0", "1", "2", "plus")),
    ],
)
def test_a_class_that_it_has_not_met_takes_a_new_neuron(known, label, classes, is_stream, saving):
    _, path = saving(y=known[Y], target="float")
    model = dpc.load(path, "float", set={"y.units": 5})
    before = model.weights["y.bias"]
    if is_stream:
        model.stream().step(X[0], label)
    else:
        model.fit(X[:1], [label], epochs=1, check=False)
    assert model.classes == classes
    place = classes.index(str(label))
    assert (model.weights["y.bias"] - before)[3:].argmax() == place - 3


@pytest.mark.parametrize("command", ["train", "stream"])
def test_the_commands_take_a_bigger_text_and_new_names(command, saving, run, tmp_path):
    _, path = saving(y=PETS[Y], target="float")
    (tmp_path / "bigger.dpc").write_text(NETWORK.format("dense(h, 5)"))
    np.savez(tmp_path / "more.npz", x=X, y=np.array(["ant", "dog", "bee"])[Y])
    given = "--data", "more.npz", "--target", "float", "--epochs", 1, "-o", "new.safetensors"
    run(command, "bigger.dpc", "--weights", path, *given)
    assert dpc.load("new.safetensors", "float").classes == (*PETS, "ant", "bee")


@pytest.mark.parametrize(
    ("output", "y", "change", "message"),
    [
        ("dense(h, 3)", Y, {"y.units": 2}, "has size 3, not 2, and .* not lose any"),
        ("dense(h, 3)", Y, {"h.units": 9}, r"must have shape \[9"),
        ("dense(h, 3)", Y, {"h.units": 9, "y.units": 4}, r"must have shape \[9"),
        ("concat(dense(h, 2), dense(x, 1))", Y, {"y.2.units": 2}, "terms are all dense"),
        ("sigmoid(dense(h, 1))", Y % 2, {"y.units": 3}, "one sigmoid neuron"),
        ("dense(h, 3)", 1000 * X[:, 0, :3], {"y.units": 4}, "scaled values"),
    ],
)
def test_any_other_change_of_size_is_refused(output, y, change, message, saving):
    _, path = saving(output, y, "float")
    with pytest.raises(dpc.DataError, match=message):
        dpc.load(path, "float", set=change)
