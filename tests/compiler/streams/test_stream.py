import gc
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import diffpc_compiler as dpc

NETWORK = """
input x: 12
layer h = relu(dense(x, 20))
output y = dense(h, 3)
schedule cyclic(n=6, cycles=4, gamma=0.3)
infer predictions=fixed, carry=errors
learn sgd(lr=0.05)
"""
X = np.random.default_rng(0).random((8, 12), np.float32)
TARGETS = pytest.mark.parametrize("target", ["numba", "float"])


def new(target="numba", *overrides):
    return dpc.compile(NETWORK, target, set=overrides)


def master(model):
    return np.concatenate([values.ravel() for values in model.setup.parameters.values()])


def copy_of(model):
    other = dpc.compile(model.network, model.target)
    other.set_weights(model.setup.parameters)
    return other


def teach(stream, label=0):
    return [stream.step(frame, label) for frame in X]


@TARGETS
def test_it_predicts_before_it_learns(target):
    model = new(target)
    before, stream = model.predict(X[:1])[0], model.stream()
    assert_allclose(stream.step(X[0], 1), before, atol=1e-6)
    assert stream.step(X[0])[1] > before[1] + 0.05
    assert model.predict(X[:1])[0, 1] > before[1] + 0.05


@TARGETS
def test_a_frame_without_a_label_teaches_nothing(target):
    model = new(target)
    before, stream = master(model), model.stream()
    assert_allclose(teach(stream, None), model.predict(X), atol=1e-6)
    assert (stream.last.steps, stream.last.updates) == (0, 0)
    assert_array_equal(master(model), before)


@pytest.mark.parametrize("prime", ["graded", "ternary"])
def test_a_still_scene_sends_nothing_and_one_pixel_sends_little(prime):
    stream, moved = new("reference", f"prime.kind={prime}").stream(), X[0].copy()
    moved[3] = 1 - moved[3]
    sent = []
    for frame in X[0], X[0], moved, moved:
        stream.step(frame)
        sent.append(sum(stream.last.spikes))
    assert sent[1] == sent[3] == 0 < sent[2] < sent[0]


def test_a_still_scene_that_is_learnt_falls_silent():
    stream = new().stream(threshold=1e-4)
    for _ in range(300):
        stream.step(X[0], 2)
    assert (sum(stream.last.spikes), stream.last.updates) == (0, 0)


@TARGETS
@pytest.mark.parametrize("carry", ["states", "errors"])
@pytest.mark.parametrize("resets", [True, False])
def test_only_reset_separates_two_sequences(target, carry, resets):
    model = new(target, f"infer.carry={carry}", "learn.lr=0.002")
    stream = model.stream()
    teach(stream)
    fresh = copy_of(model)
    assert_array_equal(model.predict(X), fresh.predict(X))
    if resets:
        stream.reset()
    teach(stream, 1)
    teach(fresh.stream(), 1)
    assert np.array_equal(master(model), master(fresh)) == resets


@TARGETS
def test_predicting_and_saving_do_not_disturb_a_stream(target, tmp_path):
    models = new(target), new(target)
    quiet, busy = (model.stream() for model in models)
    for frame in X:
        assert_array_equal(busy.step(frame, 0), quiet.step(frame, 0))
        models[1].predict(X)
    models[1].save(tmp_path / "m.safetensors")
    assert_array_equal(
        dpc.load(tmp_path / "m.safetensors", target).predict(X), models[0].predict(X)
    )
    assert_array_equal(teach(busy), teach(quiet))


@TARGETS
@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.set_weights({"y.bias": [1, 2, 3]}),
        lambda model: model.fit(X, np.arange(8) % 3, epochs=1),
        lambda model: teach(model.stream(), 2),
    ],
    ids=["set_weights", "fit", "another stream"],
)
def test_a_stream_follows_other_changes_to_the_weights(target, change):
    model = new(target)
    stream = model.stream()
    teach(stream)
    change(model)
    fresh = copy_of(model)
    assert_array_equal(teach(stream, 1), teach(fresh.stream(), 1))
    assert_array_equal(master(model), master(fresh))


@TARGETS
def test_only_steps_above_the_threshold_are_taken_and_counted(target):
    steps = []
    for threshold in 0, 2e-3:
        model = new(target)
        before, stream = master(model), model.stream(threshold=threshold)
        stream.step(X[0], 1)
        steps.append(master(model) - before)
    large = np.abs(steps[0]) > 2e-3
    assert 0 < stream.last.updates == large.sum() < np.count_nonzero(steps[0])
    assert_array_equal(steps[1], np.where(large, steps[0], 0))


@TARGETS
def test_a_tolerated_frame_is_as_one_without_a_label(target):
    models = [new(target, "infer.carry=none") for _ in range(2)]
    tolerant, plain, learnt = models[0].stream(tolerance=0.4), models[1].stream(), []
    for frame, label in zip([*X, *X], [0] * 8 + [1] * 8, strict=True):
        outputs = tolerant.step(frame, label)
        learnt.append(np.linalg.norm(np.eye(3)[label] - outputs) >= 0.4)
        assert_array_equal(plain.step(frame, label if learnt[-1] else None), outputs)
        assert tolerant.last.is_learnt == learnt[-1]
        assert replace(tolerant.last, seconds=0) == replace(plain.last, seconds=0)
    assert 2 < sum(learnt) < 14
    assert_array_equal(*map(master, models))


@TARGETS
def test_a_tolerated_frame_still_hands_on_its_state(target):
    models = new(target), new(target)
    tolerant, plain, learnt = models[0].stream(tolerance=0.4), models[1].stream(), []
    for frame, label in zip([*X, *X], [0] * 8 + [1] * 8, strict=True):
        outputs = tolerant.step(frame, label)
        learnt.append(tolerant.last.is_learnt)
        plain.rate = tolerant.rate * learnt[-1]
        assert_array_equal(plain.step(frame, label), outputs)
        assert (tolerant.last.steps, tolerant.last.spikes) == (4, plain.last.spikes)
    assert 2 < sum(learnt) < 14
    assert_array_equal(*map(master, models))


@pytest.mark.parametrize(("tolerance", "is_learnt"), [(0.70, True), (0.71, False)])
def test_a_softmax_is_tolerated_by_its_probabilities(tolerance, is_learnt):
    """Even odds are √½ from either class, and their logits are 1 from it."""
    stream = dpc.compile("input x: 2\noutput y = softmax(dense(x, 2))", "float").stream(
        tolerance=tolerance
    )
    stream.step([0, 0], 1)
    assert stream.last.is_learnt == is_learnt


@TARGETS
def test_a_step_is_the_rate_times_the_gradient(target):
    model = new(target, "learn=adamw(lr=0.01)")
    gradients, before = model.gradients(X[:1], [1]), master(model)
    model.stream(threshold=0).step(X[0], 1)
    expected = -0.01 * np.concatenate([g.ravel() for g in gradients.values()])
    assert_allclose(master(model) - before, expected, atol=1e-7)


def test_a_wide_layer_is_updated_in_pieces():
    model = dpc.compile("input x: 2500\noutput y = dense(x, 19)\nlearn sgd(lr=5e-4)\n")
    frames, stream = np.random.default_rng(0).random((3, 2500)), model.stream()
    before = model.predict(frames[2:])
    stream.step(frames[0], 1)
    stream.step(frames[1], 1)
    used = stream._engine.weights()
    expected = np.rint(frames[2] * 256) / 256 @ used["y.weight"].T + used["y.bias"]
    assert_array_equal(stream.step(frames[2]), expected)
    assert expected[1] > before[0, 1] + 0.2


@pytest.mark.parametrize("bits", [4, 8])
def test_weights_that_outgrow_their_format_get_a_wider_one(bits):
    text = "input x: 2\noutput y = dense(x, 1, bias=false)\nlearn sgd(lr=0.5)"
    model = dpc.compile(text, "reference", set={"quantize.weights": bits})
    with model.stream() as stream:
        for _ in range(30):
            stream.step([1, 0], [20])
        assert stream.step([1, 0]) == pytest.approx(20, rel=2.0 ** (2 - bits))


@pytest.mark.parametrize("target", ["numba", "reference"])
def test_a_state_that_overflows_is_widened_or_refused(target):
    text = "input x: 2\noutput y = dense(x, 1)\nlearn sgd(lr=1e-5)\nprepare none\n"
    stream = dpc.compile(text, target).stream()
    stream.step([1, 0.5], [0])
    stream.step([0.5, 1], [1000])
    assert stream.last.spikes == (2, 0, 0)

    narrow = dpc.compile(text + "quantize state=20", target).stream()
    expected = narrow.step([1, 0.5])
    with pytest.raises(dpc.RunError, match="overflowed"):
        narrow.step([0.5, 1], [1000])
    assert_array_equal(narrow.step([1, 0.5]), expected)


@pytest.mark.parametrize("target", ["reference", "float"])
@pytest.mark.parametrize("predictions", ["live", "fixed"])
def test_divergence_is_an_error_with_a_remedy(target, predictions):
    stream = new(target, "learn.lr=20", f"infer.predictions={predictions}").stream()
    with pytest.raises(dpc.RunError, match=r"learn\.lr"):
        [teach(stream, label % 3) for label in range(10)]


@TARGETS
def test_memory_does_not_grow(target):
    stream = new(target, "learn.lr=0.001").stream()

    def held_after(rounds):
        for number in range(rounds):
            stream.rate = 0.001 / (1 + number)
            teach(stream, number % 3)
            stream.step(X[0])
            stream.reset()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    held_after(3)
    tracemalloc.start()
    try:
        early, late = held_after(20), held_after(150)
    finally:
        tracemalloc.stop()
    assert late - early < 10_000  # 8 bytes a frame would be more


def test_bad_input_is_refused_and_changes_nothing():
    streams = new().stream(), new().stream()
    for stream in streams:
        teach(stream)
    for frame, label in (X[0, :5], 0), (X[0] * np.nan, 0), (X[0] + 1, 0), (X[0], 3), (X[0], "cat"):
        with pytest.raises(dpc.DataError):
            streams[0].step(frame, label)
    assert_array_equal(teach(streams[0]), teach(streams[1]))
    streams[0].rate = float("nan")
    with pytest.raises(dpc.DataError, match="rate"):
        streams[0].step(X[0], 0)


def test_what_a_stream_cannot_do_is_said():
    with pytest.raises(dpc.DataError, match="threshold"):
        new().stream(threshold=-1)
    with pytest.raises(dpc.DataError, match="tolerance"):
        new().stream(tolerance=float("nan"))
    with pytest.warns(UserWarning, match="model.prepare"):
        dpc.compile(NETWORK + "prepare standardize", "float").stream()
