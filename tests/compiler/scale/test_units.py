"""Data learns as well in any units, and predictions come back in them."""

import copy
import pickle
from functools import cache

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_wine, make_friedman1

import diffpc_compiler as dpc
from diffpc_compiler.data import load

DIGITS = load("digits")
RANDOM = np.random.default_rng(7)
X, Y = make_friedman1(600, 6, noise=0.5, random_state=0)


def dense(inputs, outputs, more=""):
    return (
        f"input x: {inputs}\nlayer h = relu(dense(x, 32))\noutput y = dense(h, {outputs})\n{more}"
    )


def fitted(text, x, y, seed=0, target="numba", **options):
    model = dpc.compile(text, target, seed=seed)
    model.fit(x, y, **options)
    return model


def r_squared(x, y, seed=0, text=None):
    model = fitted(text or dense(6, 1), x[:400], y[:400], seed, epochs=60)
    errors = model.predict(x[400:])[:, 0] - y[400:]
    assert model.evaluate(x[400:], y[400:]).loss == pytest.approx(np.mean(errors**2) / 2, rel=1e-3)
    return 1 - np.mean(errors**2) / y[400:].var()


def accuracy(change, seed=0, shape="[8, 8]"):
    train, test = DIGITS.train, DIGITS.test
    model = fitted(dense(shape, 10), change(train.x.astype(float)), train.y, seed, epochs=8)
    return model.evaluate(change(test.x.astype(float)), test.y).accuracy


@cache
def of_seeds(kind):
    """The score at seed 0, and the spread of four seeds."""
    scores = [r_squared(X, Y, s) if kind == "table" else accuracy(lambda x: x, s) for s in range(4)]
    assert min(scores) > 0.75
    return scores[0], np.ptp(scores)


factors = st.floats(-6, 6).map(lambda power: 10**power)
shifts = st.sampled_from([0, 1, -3, 1e3, -1e6]) | st.floats(-1e6, 1e6)
columns = st.lists(st.tuples(factors, shifts), min_size=7, max_size=7)


@given(columns)
@example([(1e-6, 1e6)] * 7)
@example([(1e-6, 0)] * 7)
@example([(1e6, -1e6)] * 7)
def test_a_table_scores_alike_in_any_units(units):
    (scale, shift), (expected, spread) = np.transpose(units), of_seeds("table")
    score = r_squared(X * scale[:6] + shift[:6], Y * scale[6] + shift[6])
    assert score == pytest.approx(expected, abs=spread)


@settings(max_examples=15)
@given(factors, shifts, st.sampled_from(["[8, 8]", "64", "[1, 8, 8]"]))
@example(1e-6, 0.5, "64")
@example(0.1, 0, "[8, 8]")
@example(255, 0, "64")
def test_pictures_score_alike_in_any_units(scale, shift, shape):
    expected, spread = of_seeds("pictures")
    assert accuracy(lambda x: x * scale + shift, 0, shape) == pytest.approx(expected, abs=spread)


@pytest.mark.parametrize("shape", ["[8, 8]", "64", "[1, 8, 8]", "[8, 8, 1]"])
@pytest.mark.parametrize("as_bytes", [False, True])
def test_pixels_are_left_alone(shape, as_bytes):
    x, y = DIGITS.train.x[:200], DIGITS.train.y[:200]
    x = (x * 255).astype(np.uint8) if as_bytes else x
    ours, raw = (fitted(dense(shape, 10, more), x, y, epochs=2) for more in ("", "prepare none"))
    np.testing.assert_equal(ours.weights, raw.weights)


def test_each_channel_of_a_picture_has_its_own_scale():
    noise = RANDOM.random((len(DIGITS.train), 8, 8))
    x = np.stack([1e-4 * DIGITS.train.x, 300 + 1e4 * noise], axis=1)
    text = "input x: [2, 8, 8]\nlayer h = relu(conv(x, 8, 3))\noutput y = dense(h, 10)"
    assert (
        fitted(text, x, DIGITS.train.y, epochs=8, validation=0.2).history[-1].validation.accuracy
        > 0.85
    )


OTHERS = {
    "one-hot": lambda width: np.eye(width)[RANDOM.integers(width, size=900)],
    "uniform": lambda width: RANDOM.random((900, width)),
    "large": lambda width: RANDOM.random((900, width)) * 1e4,
    "series": lambda width: RANDOM.normal(size=(900, width)).cumsum(axis=1),
}


@pytest.mark.parametrize("others", OTHERS)
@pytest.mark.parametrize("shape", [[61], [64], [8, 8], [1, 4, 3]], ids=str)
def test_one_small_feature_is_not_lost_among_many(others, shape):
    telling = RANDOM.random(900)
    x = np.column_stack([OTHERS[others](np.prod(shape) - 1), telling / 1000])
    model = fitted(dense(shape, 2), x, (telling > 0.5).astype(int), epochs=30, validation=0.2)
    assert model.history[-1].validation.accuracy > 0.85


@pytest.mark.parametrize("shape", ["64", "64 in [0, 1]"])
def test_smooth_signals_on_a_baseline_are_centred(shape):
    height, peak = RANDOM.random(600), np.exp(-np.square(np.arange(64) - 30) / 8)
    x = RANDOM.normal(0.5, 0.1, (600, 1)) + 0.04 * height[:, None] * peak
    model = fitted(dense(shape, 1), x, height)
    assert model.evaluate(x, height).loss < 0.1 * height.var() / 2


def test_a_constant_column_is_ignored_until_it_varies():
    still, moving = (np.column_stack([X[:, :5], last]) for last in (np.zeros(600), 1e3 * X[:, 5]))
    model = fitted(dense(6, 1), still, X[:, 0], epochs=20)
    expected = model.predict(still)
    np.testing.assert_array_equal(model.predict(moving), expected)
    model.fit(moving, X[:, 5], epochs=0)
    np.testing.assert_allclose(model.predict(still), expected, atol=0.02)
    assert model.fit(moving, X[:, 5])[-1].train.loss < 0.05 * X[:, 5].var() / 2


@pytest.mark.parametrize("rows", [1, 2])
def test_a_first_fit_on_a_sample_or_two_does_not_fix_the_scale(rows, tmp_path):
    fitted(dense(6, 1), X[:rows], Y[:rows], epochs=1).save(tmp_path / "m.safetensors")
    model = dpc.load(tmp_path / "m.safetensors")
    assert np.isfinite(model.predict(X)).all()
    assert model.fit(X, Y)[-1].train.loss < 0.2 * Y.var() / 2


def test_each_target_has_its_own_scale():
    y = np.column_stack([X[:, 3] * 1e-5, 2e5 + X[:, 4] * 1e4, np.full(len(X), 7.0)])
    errors = fitted(dense(6, 3), X, y).predict(X) - y
    assert (errors.std(axis=0)[:2] < 0.1 * y.std(axis=0)[:2]).all()
    assert np.abs(errors[:, 2]).mean() < 0.35


@pytest.mark.parametrize("bounds", ["[0, 1700]", "[-1e9, 1e9]"])
@pytest.mark.parametrize("more", ["", "prepare standardize"])
def test_a_wide_range_does_no_harm_and_is_still_checked(bounds, more):
    x, y = load_wine(return_X_y=True)
    model = fitted(dense(f"13 in {bounds}", 3, more), x, y)
    np.testing.assert_allclose(model.predict(x), fitted(dense(13, 3), x, y).predict(x), atol=0.2)
    assert model.evaluate(x, y).accuracy > 0.98
    with pytest.raises(dpc.DataError, match="outside the range"):
        model.predict(x * 1e7)


def test_a_declared_range_that_suits_the_data_keeps_its_units():
    x = RANDOM.uniform(-1, 1, (100, 6))
    ours, raw = (
        fitted(dense("6 in [-1, 1]", 1, m), x, x[:, 0], epochs=2) for m in ("", "prepare none")
    )
    np.testing.assert_equal(ours.weights, raw.weights)


def test_values_outside_what_training_saw():
    model = fitted(dense(6, 1), X, 5 * X[:, 3])
    beyond = np.full((1, 6), 0.5)
    beyond[0, 3] = 1.1
    assert model.predict(beyond) == pytest.approx(5.5, abs=0.3)
    outlier = X[:10].copy()
    outlier[0, 2] = 1e12
    np.testing.assert_array_equal(model.predict(outlier)[1:], model.predict(X[1:10]))
    np.testing.assert_array_equal(model.predict(outlier[:1]), model.predict(outlier)[:1])
    with pytest.raises(dpc.DataError, match=r"sample 0 holds \S+ at position 0, far outside"):
        model.predict(X * 1000)
    for learn in model.fit, model.partial_fit:
        with pytest.raises(dpc.DataError, match="give the targets in the units"):
            learn(X, 5e3 * X[:, 3])
    outlier[4, 1] = np.nan
    with pytest.raises(dpc.DataError, match="sample 4 holds nan at position 1"):
        model.predict(outlier)

    pixels, test = fitted(dense(64, 10), DIGITS.train.x, DIGITS.train.y, epochs=8), DIGITS.test
    assert pixels.evaluate(test.x + RANDOM.normal(0, 0.1, test.x.shape), test.y).accuracy > 0.85
    with pytest.raises(dpc.DataError, match="divide by 255"):
        pixels.predict(test.x[:1] * 255)


@pytest.mark.parametrize("shape", ["64", "64 in [0, 1]"])
@pytest.mark.parametrize("kind", [np.uint8, bool, np.int64])
def test_spikes_are_the_same_in_any_type(shape, kind):
    spikes, y = (DIGITS.train.x > 0.5).astype(np.float32), DIGITS.train.y
    floats, other = (
        fitted(dense(shape, 10), x, y, epochs=2) for x in (spikes, spikes.astype(kind))
    )
    np.testing.assert_equal(other.weights, floats.weights)
    np.testing.assert_array_equal(floats.predict(spikes.astype(kind)), other.predict(spikes))
    if shape == "64":
        counts = spikes.astype(kind) + (np.arange(len(y)) == 0)[:, None, None].astype(np.uint8)
        np.testing.assert_array_equal(other.predict(counts)[1:], other.predict(spikes)[1:])


def test_a_model_of_grey_levels_takes_them_as_bytes_too():
    x = np.rint(DIGITS.train.x * 255)
    model = fitted(dense(64, 10), x, DIGITS.train.y, epochs=2)
    np.testing.assert_array_equal(model.predict(x.astype(np.uint8)), model.predict(x))


def test_targets_take_the_types_and_shapes_of_inputs():
    last = RANDOM.integers(256, size=(40, 4, 4, 3), dtype=np.uint8)
    first = last.transpose(0, 3, 1, 2) * np.float32(1 / 255)
    text = "input x: [3, 4, 4]\noutput y = conv(x, 3, 1)"
    ours, theirs = fitted(text, last, last, epochs=2), fitted(text, first, first, epochs=2)
    np.testing.assert_equal(ours.weights, theirs.weights)
    flat = fitted(dense("[8, 8]", 64), DIGITS.test.x, DIGITS.test.x, epochs=1)
    assert flat.predict(DIGITS.test.x).shape == (359, 64)


def test_the_scaling_goes_wherever_the_weights_go(tmp_path):
    x, y = X * 1e3 + 1e9, Y * 1e-4 + 50
    dpc.compile(dense(6, 1)).save(file := tmp_path / "model.safetensors")
    (model := dpc.load(file)).fit(x, y, epochs=20, save_to=file)
    np.testing.assert_equal(model.weights, fitted(dense(6, 1), x, y, epochs=20).weights)
    expected, given = model.predict(x), dpc.compile(dense(6, 1), "float")
    for same in (
        copy.copy(model),
        dpc.load(file, "reference"),
        dpc.compile(dense(6, 1), weights=file),
    ):
        np.testing.assert_array_equal(same.predict(x), expected)
    given.set_weights(pickle.loads(pickle.dumps(copy.deepcopy(model.weights))).copy() | {})
    np.testing.assert_allclose(given.predict(x), expected, rtol=0, atol=0.05 * y.std())
    model.fit(x[:50], y[:50], epochs=0)
    np.testing.assert_array_equal(model.predict(x), expected)
    with pytest.raises(dpc.DataError, match="remove `prepare none`"):
        dpc.compile(dense(6, 1, "prepare none"), weights=file)


def test_another_model_s_initial_weights_leave_the_scale_open():
    model = dpc.compile(dense(6, 1), "float", seed=1)
    model.set_weights(dpc.compile(dense(6, 1)).weights)
    assert model.fit(X, Y * 1e4)[-1].train.loss < 0.2 * (Y * 1e4).var() / 2


def test_weights_that_were_given_keep_their_meaning():
    model = dpc.compile("input x: 6\noutput y = dense(x, 1)", "float")
    model.set_weights({"y.weight": np.full((1, 6), 100.0)})
    model.fit(X, 100 * X.sum(axis=1), epochs=0)
    np.testing.assert_allclose(model.predict(X)[:, 0], 100 * X.sum(axis=1), rtol=1e-5)


def test_data_that_is_refused_changes_nothing():
    model, holed = dpc.compile(dense(6, 1)), X * 1e3
    holed[7, 2] = np.inf
    with pytest.raises(dpc.DataError, match="sample 7 holds inf at position 2"):
        model.fit(holed, Y)
    with pytest.raises(dpc.DataError, match="far outside"):
        model.fit(X * 1e-3, Y, validation=(X, Y))
    model.fit(X, Y, epochs=2)
    np.testing.assert_equal(model.weights, fitted(dense(6, 1), X, Y, epochs=2).weights)


def test_a_stream_asks_for_typical_frames_and_then_speaks_their_units():
    model, y = dpc.compile(dense(6, 1, "learn sgd(lr=0.01)")), 2e5 + 1e5 * X[:, 3]
    with pytest.raises(dpc.DataError, match=r"model\.prepare\(frames, labels\)"):
        model.stream().step(X[0], y[0])
    model.prepare(X, y)
    with model.stream() as stream:
        errors = [
            stream.step(frame, target)[0] - target for frame, target in zip(X, y, strict=True)
        ]
    assert np.std(errors[-100:]) < 0.2 * y.std()


@pytest.mark.parametrize(("samples", "epochs"), [(150, 100), (6400, 30), (30_000, 10)])
def test_a_small_set_gets_more_epochs(samples, epochs):
    x = RANDOM.random((samples, 2))
    assert len(fitted("input x: 2\noutput y = dense(x, 1)", x, x[:, 0]).history) == epochs


@pytest.mark.parametrize("top", [0.01, 1e4])
def test_a_stream_learns_within_any_declared_range(top):
    more = "schedule cyclic(n=3)\nprime ternary\nlearn sgd(lr=0.02)"
    model, labels = dpc.compile(dense(f"6 in [0, {top}]", 2, more)), (X[:, 0] > X[:, 1]).astype(int)
    with model.stream() as stream:
        for frame, label in zip(X * top, labels, strict=True):
            stream.step(frame, label)
    assert model.evaluate(X * top, labels).accuracy > 0.8
