"""Classes and columns go by their names in Python, as they do in files."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine

import diffpc_compiler as dpc

X, Y = load_wine(return_X_y=True, as_frame=True)
NAMES = np.array(["barolo", "grignolino", "barbera"])


def fitted(x, y, output="dense(h, 3)"):
    model = dpc.compile(f"input x: {x.shape[1]}\nlayer h = relu(dense(x, 16))\noutput y = {output}")
    model.fit(x, y, epochs=60)
    return model


def reloaded(model, folder):
    model.save(folder / "m.safetensors")
    return dpc.load(folder / "m.safetensors")


@pytest.mark.parametrize(
    "labels",
    [
        NAMES[Y],
        list(NAMES[Y]),
        pd.Series(NAMES[Y]),
        pd.Series(NAMES[Y], dtype="category"),
        Y + 1,
        Y * 50.0 - 1,
    ],
    ids=["array", "list", "series", "category", "from 1", "sparse"],
)
def test_labels_are_names(labels, tmp_path):
    model = reloaded(fitted(X, labels), tmp_path)
    names = np.array([str(each).removesuffix(".0") for each in labels])
    right = np.array(model.classes)[model.predict(X).argmax(axis=1)] == names
    assert right.mean() > 0.9
    assert model.evaluate(X[:100], labels[:100]).accuracy == right[:100].mean()


@pytest.mark.parametrize("names", [["no", "yes"], [-1, 1], [2, 4], [False, True]])
def test_one_sigmoid_tells_two_names_apart(names):
    model = fitted(X, labels := np.array(names)[(Y == 0).astype(int)], "sigmoid(dense(h, 1))")
    assert (
        model.evaluate(X, labels).accuracy
        == ((model.predict(X)[:, 0] > 0.5) == (Y == 0)).mean()
        > 0.9
    )


def test_labels_that_do_not_fit_are_refused():
    model = fitted(X, Y + 1)
    with pytest.raises(
        dpc.DataError, match="sample 0 is of class '0', which is not one of 1, 2, 3"
    ):
        model.evaluate(X, Y)
    with pytest.raises(dpc.DataError, match="sample 130 has label 3"):
        fitted(X, Y).fit(X, Y + 1)
    with pytest.raises(dpc.DataError, match="178 named classes, but output 'y' has size 3"):
        fitted(X, np.arange(178).astype(str))
    with pytest.raises(dpc.DataError, match="knows its classes only by number"):
        fitted(X, Y).fit(X, NAMES[Y])
    with pytest.raises(dpc.DataError, match="sample 1 has None among labels that are text"):
        fitted(X[:2], ["a", None])


def test_a_later_fit_can_bring_a_new_class():
    model = fitted(X[Y < 2], NAMES[Y[Y < 2]])
    model.fit(X, NAMES[Y])
    assert model.classes == tuple(NAMES)
    assert model.evaluate(X, NAMES[Y]).accuracy > 0.9


@pytest.mark.parametrize("table", [X, pd.DataFrame(X.to_numpy())], ids=["named", "numbered"])
def test_columns_are_matched_by_name(table, tmp_path):
    model = reloaded(fitted(table, Y), tmp_path)
    expected = model.predict(table.to_numpy())
    for same in (
        table[table.columns[::-1]],
        X.rename(columns=str.upper),
        pd.DataFrame(X.to_numpy()),
    ):
        np.testing.assert_array_equal(model.predict(same), expected)


def test_a_stream_matches_a_series_by_name():
    model, row = fitted(X, Y), X.iloc[100]
    with model.stream() as stream:
        np.testing.assert_array_equal(stream.step(row[::-1]), model.predict(X[100:101])[0])


def test_other_columns_are_refused():
    with pytest.raises(dpc.DataError, match="'ash' differs"):
        fitted(X, Y).predict(X.rename(columns={"ash": "soot"}))


def test_the_columns_of_targets_are_matched_too(tmp_path):
    targets = X[["ash", "proline"]]
    model = reloaded(fitted(X, targets, "dense(h, 2)"), tmp_path)
    assert model.evaluate(X, targets[["proline", "ash"]]) == model.evaluate(X, targets)


def test_a_table_may_mix_types_but_not_hold_text():
    mixed = X.assign(strong=X.alcohol > 13, count=pd.array(range(178), dtype="Int64"))
    np.testing.assert_equal(fitted(mixed, Y).weights, fitted(mixed.astype(float), Y).weights)
    with pytest.raises(dpc.DataError, match="sample 0, column 'town', holds 'Asti'"):
        fitted(X.assign(town="Asti"), Y)
