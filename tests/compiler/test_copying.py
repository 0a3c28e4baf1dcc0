"""Copying a model, and the refusal to pickle one."""

import copy
import pickle

import numpy as np
import pytest

import diffpc_compiler as dpc

NET = "input x: 6\nlayer h = relu(dense(x, 8))\noutput y = dense(h, 3)\nprepare standardize\n"
X, Y = np.random.default_rng(0).random((24, 6)), np.arange(24) % 3


@pytest.mark.parametrize(
    ("target", "more"),
    [
        ("numba", "learn adamw(batch=8, lr=0.01)"),
        ("float", "learn sgd(batch=8)"),
        ("reference", "learn local(lr=0.02)\nquantize weights=16"),
    ],
)
def test_a_copy_is_independent_and_learns_on_to_the_same_bits(target, more):
    model = dpc.compile(NET + more, target, seed=3)
    model.fit(X, Y, epochs=1)
    model.classes, model.columns = tuple("abc"), tuple("uvwxyz")
    twin, weights = copy.deepcopy(model), model.weights
    for field in "formats", "history", "classes", "columns", "seed":
        assert getattr(twin, field) == getattr(model, field)
    np.testing.assert_equal(twin.weights, weights)

    twin.fit(X, Y, epochs=1)
    np.testing.assert_equal(model.weights, weights)
    assert len(model.history) == 1
    model.fit(X, Y, epochs=1)
    np.testing.assert_equal(dict(twin.setup.parameters), dict(model.setup.parameters))


def test_a_copy_keeps_formats_that_had_to_widen():
    model = dpc.compile(NET, "reference")
    model.relax(X, np.full((24, 3), 3000.0))
    twin = copy.copy(model)
    assert twin.formats == model.formats
    assert twin.engine.headroom == model.engine.headroom != {}


def test_pickling_points_to_save():
    with pytest.raises(dpc.DataError, match=r"cannot be pickled.*model\.save"):
        pickle.dumps(dpc.compile(NET, "float"))
