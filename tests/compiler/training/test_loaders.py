"""`fit` on iterables of batches, and `partial_fit`."""

import copy
import os
import signal

import numpy as np
import pytest
from sklearn.datasets import load_wine, make_friedman1

import diffpc_compiler as dpc
from diffpc_compiler.data import load, loaders

DIGITS = load("digits")
NET = "input x: [8, 8]\nlayer h = relu(dense(x, 64))\noutput y = dense(h, 10)\n"


def batches(x, y, size=64):
    return [(x[k : k + size], y[k : k + size]) for k in range(0, len(x), size)]


BATCHES = batches(DIGITS.train.x, DIGITS.train.y)


class Shuffling:
    """As PyTorch's is, but with no length. It writes every batch to the same memory."""

    def __init__(self, x, y, extra=lambda: 0):
        self.x, self.y, self.extra, self.random = x, y, extra, np.random.default_rng(0)

    def __iter__(self):
        x, y = self.x[:32].copy(), self.y[:32].copy()
        order = np.tile(self.random.permutation(len(self.x)), 2)
        for start in range(0, len(self.x) + 32 * self.extra(), 32):
            x[...], y[...] = self.x[order[start : start + 32]], self.y[order[start : start + 32]]
            yield [x, y]


def accuracy(model):
    return model.evaluate(DIGITS.test.x, DIGITS.test.y).accuracy


@pytest.mark.parametrize("learn", ["adamw(epochs=15)", "local(epochs=3)"])
def test_a_loader_learns_as_arrays_do(learn):
    ours, arrays = dpc.compile(f"{NET}learn {learn}"), dpc.compile(f"{NET}learn {learn}")
    held_out = batches(DIGITS.test.x, DIGITS.test.y, 200)
    history = ours.fit(Shuffling(DIGITS.train.x, DIGITS.train.y), validation=held_out)
    arrays.fit(DIGITS.train.x, DIGITS.train.y)
    assert accuracy(ours) > max(0.9, accuracy(arrays) - 0.02)
    assert history[-1].validation == ours.evaluate(held_out)
    assert history[-1].validation.accuracy == accuracy(ours)
    np.testing.assert_array_equal(ours.predict(iter(held_out)), ours.predict(DIGITS.test.x))
    assert {epoch.train.samples for epoch in history} == {1440}
    assert history[-1].train.accuracy > 0.9


def test_passes_may_differ_in_length():
    lengths = iter([0, 3, -2, 0])
    loader = Shuffling(DIGITS.train.x, DIGITS.train.y, lambda: next(lengths))
    history = dpc.compile(NET).fit(loader, epochs=3)
    assert [epoch.train.samples // 32 for epoch in history] == [48, 43, 45]


def test_a_generator_serves_for_every_epoch():
    ours, listed = dpc.compile(NET), dpc.compile(NET)
    ours.fit(iter(BATCHES), epochs=2)
    listed.fit(BATCHES, epochs=2)
    np.testing.assert_equal(ours.weights, listed.weights)


@pytest.mark.parametrize("most", [1 << 27, 8000])
def test_scale_and_names_come_from_all_of_a_sorted_loader(monkeypatch, most):
    monkeypatch.setattr(loaders, "MOST_SAMPLED", most)
    x, y = load_wine(return_X_y=True)
    names = ["b", "c", "a", "z"]
    labels = [*(names[k] for k in y[:-1]), "z"]
    model = dpc.compile("input x: 13\nlayer h = relu(dense(x, 32))\noutput y = dense(h, 4)")
    model.fit(batches(x, labels, 8))
    assert model.classes == ("a", "b", "c", "z")
    assert model.evaluate(x, labels).accuracy > 0.97


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        (iter([]), {}, "there are no batches"),
        (DIGITS.test.x, {}, "no labels"),
        ([BATCHES[0], (*BATCHES[1], 0)], {}, "batch 2 is not a pair .* tuple of 3"),
        ([BATCHES[0], (BATCHES[1][0], BATCHES[1][1][:5])], {}, "batch 2: there are 64 samples"),
        ([BATCHES[0], (BATCHES[1][0] * np.nan, BATCHES[1][1])], {}, "batch 2: sample 0 holds nan"),
        (BATCHES, {"validation": 0.1}, "a loader cannot be split"),
    ],
)
def test_mistakes_are_named_before_anything_is_learnt(source, options, cause):
    model = dpc.compile(NET)
    with pytest.raises(dpc.DataError, match=cause):
        model.fit(source, **options)
    np.testing.assert_equal(model.weights, dpc.compile(NET).weights)


def test_a_stopped_loader_resumes_to_the_same_bits(tmp_path):
    class Stopping(list):
        passes = 0

        def __iter__(self):
            self.passes += 1
            for number, batch in enumerate(super().__iter__()):
                if (self.passes, number) == (3, 9):
                    os.kill(os.getpid(), signal.SIGINT)
                yield batch

    with pytest.raises(KeyboardInterrupt):
        dpc.compile(NET).fit(Stopping(BATCHES), epochs=3, save_to=tmp_path / "m.safetensors")
    resumed, whole = dpc.compile(NET), dpc.compile(NET)
    history = resumed.fit(BATCHES, epochs=3, save_to=tmp_path / "m.safetensors", resume=True)
    assert [e.train.correct for e in history] == [
        e.train.correct for e in whole.fit(BATCHES, epochs=3)
    ]
    np.testing.assert_equal(resumed.weights, whole.weights)


def test_partial_fit_keeps_the_optimiser_and_the_rate():
    """With no decay and no warm-up, the steps are those of `fit` on the same batches."""
    text = NET + "learn adamw(decay=none, warmup=0)\nschedule cyclic(n=6, gamma=0.1)"
    ours, whole = dpc.compile(text, "float"), dpc.compile(text, "float")
    for x, y in BATCHES:
        ours.partial_fit(x, y)
    whole.fit(BATCHES, epochs=1)
    for name, weight in whole.weights.items():
        np.testing.assert_allclose(ours.weights[name], weight, atol=1e-4)


def test_partial_fit_learns_and_its_copy_goes_on_alike():
    model = dpc.compile(NET)
    model.partial_fit(*BATCHES[0])
    twin = copy.copy(model)
    for x, y in BATCHES * 15:
        assert model.partial_fit(x, y) == twin.partial_fit(x, y)
    assert accuracy(model) > 0.95


@pytest.mark.parametrize("size", [1, 20])
def test_partial_fit_finds_the_scale_from_a_few_samples_at_a_time(size):
    x, y = make_friedman1(400, 5, random_state=0)
    x, y = x * [1e-4, 1, 1e3, 5, 1e5] + 1e3, y * 1e4
    model = dpc.compile("input x: 5\nlayer h = relu(dense(x, 32))\noutput y = dense(h, 1)")
    for batch in batches(x, y, size) * size:
        model.partial_fit(*batch)
    assert model.evaluate(x, y).loss < 0.35 * y.var() / 2


def test_partial_fit_takes_the_classes_ahead():
    model, y = dpc.compile(NET), DIGITS.train.y + 1
    model.partial_fit(DIGITS.train.x[y < 5], y[y < 5], classes=range(1, 11))
    assert model.classes == tuple(map(str, range(1, 11)))
