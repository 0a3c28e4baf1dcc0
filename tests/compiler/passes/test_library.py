"""The passes that ship: exact at zero strength, alike on every target, and true to their names."""

import copy
import subprocess
import sys
import zlib
from functools import partial

import numpy as np
import pytest
from hypothesis import settings

import diffpc_compiler as dpc
from diffpc_compiler import testing
from diffpc_compiler.backend.explanation import explain
from diffpc_compiler.data import load
from diffpc_compiler.library import (
    FeedbackAlignment,
    HardwareFaults,
    HomeostaticThresholds,
    MagnitudePruning,
    StochasticFiring,
)

TRAIN, TEST = (DIGITS := load("digits")).train, DIGITS.test
NET = """
input x: 64
layer a = relu(dense(x, 64))
layer b = relu(dense(a, 32))
output y = dense(b, 10)
"""
SHORT = "\nschedule cyclic(n=4, cycles=3, gamma=0.5)"
FAULTS = HardwareFaults(lost_spikes=0.2, dead_neurons=0.2, weight_noise=0.3)
STRONG = [
    FeedbackAlignment(),
    FeedbackAlignment(learnt=True),
    HomeostaticThresholds(rate=0.5, least=0.5, most=0.5),
    StochasticFiring(),
    MagnitudePruning(keep=0.5),
    FAULTS,
]
SMALL = testing.Case(
    "input x: [2, 4, 4]\nlayer a = relu(conv(x, 3, 2))\nlayer b = tanh(dense(maxpool(a, 2), 5))\n"
    "output y = dense(b, 3)\nschedule cyclic(n=4, cycles=4, gamma=0.5)\n"
    "learn adamw(lr=0.02, batch=2)",
    inputs=testing.Inputs(count=4),
)


def trained(*passes, text=NET, target="numba", epochs=20):
    model = dpc.compile(text, target, passes=passes)
    model.fit(TRAIN.x, TRAIN.y, epochs=epochs)
    return model


def accuracy(model):
    return model.evaluate(TEST.x, TEST.y).accuracy


@pytest.mark.parametrize(
    "step",
    [
        FeedbackAlignment(strength=0, learnt=True),
        HomeostaticThresholds(rate=0),
        StochasticFiring(strength=0),
        MagnitudePruning(keep=1),
        HardwareFaults(lost_spikes=1e-9, dead_neurons=1e-9),
    ],
    ids=repr,
)
def test_at_zero_strength_it_changes_no_bit(step):
    seed = zlib.crc32(repr(step).encode())  # so that each meets other networks
    testing.check_pass(step, examples=settings().max_examples // 4, seed=seed)


@pytest.mark.parametrize("step", [FeedbackAlignment(strength=0), HardwareFaults()], ids=repr)
def test_with_nothing_to_add_it_changes_no_bit(step):
    testing.check_pass(step, SMALL)


@pytest.mark.parametrize("step", STRONG, ids=repr)
def test_at_any_other_it_changes_some(step):
    plain, changed = SMALL.model(), SMALL.model(passes=[step])
    for model in plain, changed:
        model.fit(SMALL.x, SMALL.y, epochs=2)
    assert not np.array_equal(plain.predict(SMALL.x), changed.predict(SMALL.x))


@pytest.mark.parametrize("target", ["numba", "loihi2"])
@pytest.mark.parametrize("steps", [STRONG[:1], STRONG[1:]], ids=["fixed feedback", "the others"])
def test_every_target_gives_the_same_bits(steps, target):
    if target == "loihi2":
        pytest.importorskip("lava")
    assert testing.check_target(target, SMALL, passes=steps) == 1


@pytest.mark.parametrize("target", ["numba", "loihi2"])
def test_local_learning_takes_them_all(target):
    if target == "loihi2":
        pytest.importorskip("lava")
    text = "input x: 5\nlayer h = relu(dense(x, 6))\noutput y = dense(h, 3)\nlearn local(lr=0.1)"
    case = testing.Case(text + SHORT, inputs=testing.Inputs(count=3))
    assert testing.check_target(target, case, passes=STRONG[1:]) == 1
    with case.model(target, [FeedbackAlignment(), MagnitudePruning(keep=0.5, end=0.1)]) as model:
        model.fit(case.x, case.y, epochs=4)
        assert sum(np.count_nonzero(model.weights[f"{name}.weight"]) for name in "hy") <= 24


@pytest.mark.parametrize("steps", [STRONG[:1], STRONG[1:]], ids=["fixed feedback", "the others"])
def test_a_stream_gives_the_same_bits_on_every_target(steps):
    def streamed(target):
        model = SMALL.model(target, steps)
        with model.stream() as stream:
            stream.rate = 0.1
            outputs = [stream.step(x, y) for x, y in zip(SMALL.x, SMALL.y, strict=True)]
        return outputs, model.weights, model.setup.kept, model.predict(SMALL.x)

    np.testing.assert_equal(streamed("numba"), streamed("reference"))


@pytest.mark.parametrize("step", STRONG, ids=repr)
def test_it_survives_a_checkpoint_a_file_and_a_copy(step, tmp_path):
    def stop(epoch):
        if epoch.number == 2:
            raise KeyboardInterrupt

    def fit(**options):
        model = dpc.compile(NET, "reference", passes=[step])
        model.fit(TRAIN.x[:256], TRAIN.y[:256], epochs=4, **options)
        return model

    with pytest.raises(KeyboardInterrupt):
        fit(save_to=(file := tmp_path / "m.safetensors"), on_epoch=stop)
    whole, resumed = fit(), fit(save_to=file, resume=True)
    for same in resumed, dpc.load(file, "reference", passes=[step]), copy.copy(whole):
        np.testing.assert_array_equal(same.predict(TEST.x), whole.predict(TEST.x))
        np.testing.assert_equal(same.gradients(TEST.x, TEST.y), whole.gradients(TEST.x, TEST.y))


@pytest.mark.parametrize("target", ["numba", "loihi2"])
def test_an_emitted_package_carries_them_all(target, tmp_path):
    if target == "loihi2":
        pytest.importorskip("lava")
    text = "input x: 5\nlayer h = relu(dense(x, 6))\noutput y = dense(h, 3)"
    case = testing.Case(text + SHORT, inputs=testing.Inputs(count=3))
    with case.model(target, STRONG[1:]) as model:
        model.fit(case.x, case.y, epochs=1)
        model.emit(tmp_path / "out")
        np.save(tmp_path / "x.npy", case.x)
        subprocess.run(
            [sys.executable, "out/run.py", "x.npy", "-o", "y.npy"], cwd=tmp_path, check=True
        )
        np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), model.predict(case.x))


def alignment(model):
    """The cosine of W with the weight that errors go back through, in the top layer."""
    forward, back = (model.engine.loaded[name].ravel() * 1.0 for name in ("y.weight", "y:0"))
    return forward @ back / np.linalg.norm(forward) / np.linalg.norm(back)


def test_feedback_alignment_learns_through_weights_that_stay():
    fresh, model = dpc.compile(NET, passes=[FeedbackAlignment()]), trained(FeedbackAlignment())
    np.testing.assert_array_equal(model.engine.loaded["y:0"], fresh.engine.loaded["y:0"])
    assert abs(alignment(fresh)) < 0.15 < 0.3 < alignment(model)
    assert accuracy(model) > 0.9


def test_learnt_feedback_converges_on_the_weights_as_they_decay():
    model = trained(
        FeedbackAlignment(learnt=True), text=NET + "learn adamw(lr=0.01, weight_decay=1)"
    )
    assert alignment(model) > 0.99


def test_homeostasis_keeps_each_neuron_within_its_band():
    def active(model):
        return (model.record(TRAIN.x, names="b.x_A")["b.x_A"][-1] > 0).mean(axis=0)

    plain, model = (
        trained(epochs=40),
        trained(HomeostaticThresholds(least=0.2, most=0.7), epochs=40),
    )
    assert active(plain).min() < 0.1 < 0.8 < active(plain).max()
    assert 0.15 < active(model).min() < active(model).max() < 0.75
    assert accuracy(model) > 0.94


def test_stochastic_spikes_are_right_on_average():
    text = "input x: 1\nlayer h = relu(dense(x, 4000))\noutput y = dense(h, 1)\n"

    def sent(*passes):
        model = dpc.compile(
            text + "schedule cyclic(n=2, cycles=2, gamma=0.5)", "reference", passes=passes
        )
        model.set_weights({"h.weight": np.zeros((4000, 1)), "h.bias": np.full(4000, 0.125)})
        return model.record([[0]], names="h.x_A")["h.x_A"][-1].mean()

    assert sent() == 0
    assert sent(StochasticFiring()) == pytest.approx(0.125, abs=0.015)
    assert accuracy(trained(StochasticFiring())) > 0.94


def test_pruning_keeps_its_share_and_the_counts_show_it():
    dense, pruned = trained(epochs=40), trained(MagnitudePruning(keep=0.2), epochs=40)
    for weights in pruned.weights, pruned.setup.parameters:
        kept = np.concatenate([w.ravel() != 0 for w in weights.values() if w.ndim > 1])
        assert kept.mean() == pytest.approx(0.2, abs=0.002)
    assert accuracy(pruned) > accuracy(dense) - 0.03

    tables = explain(pruned.engine, pruned.intake.batch(TEST.x))
    trace = pruned.record(TEST.x, names="x_A")
    fan_outs = {"x": "a.weight", "a": "b.weight", "b": "y.weight"}
    present = {name: pruned.graph.factors[weight] for name, weight in fan_outs.items()}
    operations = sum(
        (trace[f"{n}.x_A"][-1] != 0).mean(axis=0) @ m.sum(axis=0) for n, m in present.items()
    )
    assert tables["activity"][0]["synaptic_operations"] == pytest.approx(operations)
    assert tables["weights"][0]["unmasked"] == present["x"].sum()


def test_faults_come_at_their_rates():
    text = "input x: 2000\nlayer h = relu(dense(x, 1000))\noutput y = dense(h, 1)"
    model = dpc.compile(text, "reference", passes=[FAULTS])
    model.set_weights({"h.weight": np.full((1000, 2000), 1e-3)})
    x = np.random.default_rng(0).uniform(0.5, 1, (12, 2000))
    trace = model.record(x, names="s_A")
    inputs, hidden = ((trace[f"{name}.s_A"] != 0).any(axis=0) for name in "xh")
    assert 1 - inputs.mean() == pytest.approx(0.2, abs=0.01)
    assert abs(np.corrcoef(inputs[0], inputs[1])[0, 1]) < 0.1
    assert 1 - hidden.any(axis=0).mean() == pytest.approx(0.2, abs=0.04)
    assert model.weights["h.weight"].std() / 1e-3 == pytest.approx(0.3, abs=0.02)


def test_a_random_prediction_depends_on_its_sample_alone():
    model = trained(FAULTS, StochasticFiring(), epochs=1)
    np.testing.assert_array_equal(model.predict(TEST.x[::-1])[::-1], model.predict(TEST.x))
    np.testing.assert_array_equal(model.predict(TEST.x[7:8]), model.predict(TEST.x)[7:8])


def test_an_option_out_of_range_is_refused():
    with pytest.raises(
        dpc.CompileError, match=r"magnitude-pruning\.keep must be from 0 to 1, not 10"
    ):
        MagnitudePruning(keep=10)


@pytest.mark.parametrize("format", ["onnx", "nir"])
@pytest.mark.parametrize("step", STRONG, ids=repr)
def test_an_export_is_refused_if_it_would_predict_otherwise(step, format, run):
    dpc.compile(NET, "reference", passes=[step]).save("m.safetensors")
    export = "export", "m.safetensors", "--format", format
    code, _, error = run(*export)
    if isinstance(step, FeedbackAlignment | MagnitudePruning):
        assert code == 0
    else:
        assert f"{format.upper()} has no form for the register" in error
        assert error.split()[-1] == f"--passes=-{step.name}"
        assert run(*export, error.split()[-1])[0] == 0


@pytest.mark.parametrize("step", STRONG, ids=repr)
def test_the_float_target_refuses_what_it_would_leave_out(step):
    model = dpc.compile(NET, "float", passes=[step])
    with pytest.raises(dpc.CompileError, match="the target 'float' has no form for"):
        model.fit(TRAIN.x, TRAIN.y)
    if isinstance(step, FeedbackAlignment | MagnitudePruning):
        assert model.predict(TEST.x).shape == (359, 10)
    else:
        for use in partial(model.predict, TEST.x), partial(accuracy, model):
            with pytest.raises(dpc.CompileError, match="has no form for the register"):
                use()


@pytest.mark.parametrize("step", STRONG, ids=repr)
def test_its_model_predicts_the_same_from_its_weights(step, tmp_path):
    (model := trained(step, target="reference", epochs=1)).save(file := tmp_path / "m.safetensors")
    given = dpc.compile(NET, "reference", passes=[step], seed=1)
    given.set_weights(model.weights)
    started, outputs = dpc.compile(NET, "reference", weights=file), model.predict(TEST.x)
    np.testing.assert_array_equal(started.predict(TEST.x), outputs)
    np.testing.assert_equal(given.memories, model.memories)
    for name, values in model.weights.items():  # its formats are chosen again
        np.testing.assert_allclose(given.weights[name], values, atol=0.01)
    assert dpc.compile(NET, "reference", weights=file, passes="").setup.kept == {}


@pytest.mark.parametrize("step", [MagnitudePruning(), HardwareFaults(weight_noise=1)], ids=repr)
def test_floats_and_spikes_both_see_a_mask_that_is_added_to_a_saved_model(step, tmp_path):
    (plain := trained(epochs=1)).save(file := tmp_path / "m.safetensors")
    spikes, floats = (dpc.load(file, target, passes=[step]) for target in ("reference", "float"))
    for name, factors in spikes.graph.factors.items():
        wanted = plain.setup.parameters[name] * factors
        np.testing.assert_array_equal(floats.weights[name], wanted)
        np.testing.assert_allclose(spikes.weights[name], wanted, atol=abs(wanted).max() / 30)
    floats.save(file)
    np.testing.assert_equal(dpc.load(file, "float").weights, floats.weights)


def test_a_review_leaves_a_masked_softmax_as_it_predicts():
    text = NET.replace("dense(b, 10)", "softmax(dense(b, 10))")
    model = dpc.compile(text, "reference", passes=[MagnitudePruning(keep=0.5)])
    before = model.weights["y.weight"]
    model.engine.review(model.intake.batch(TRAIN.x[:64], TRAIN.y[:64]))
    np.testing.assert_allclose(model.weights["y.weight"], before, atol=0.003)


def test_fixed_feedback_follows_its_options_and_not_its_bits(tmp_path):
    def feedback(*overrides):
        model = dpc.load(file, "reference", set=overrides)
        assert len(model.setup.kept) == 2
        return model.engine.loaded["y:0"].ravel() / model.formats.weights["y.weight"].limit

    trained(FeedbackAlignment(), epochs=1).save(file := tmp_path / "m.safetensors")
    np.testing.assert_allclose(feedback("quantize.weights=12"), feedback(), atol=0.01)
    assert abs(np.corrcoef(feedback("feedback-alignment.seed=1"), feedback())[0, 1]) < 0.2


@pytest.mark.parametrize("samples", [1, 7, 64])
def test_a_threshold_moves_at_its_rate_whatever_the_batch(samples):
    model = dpc.compile(NET, "reference", passes=[HomeostaticThresholds(0.01, least=0.5, most=0.5)])
    for _ in range(2):  # the first step takes the share out of its band
        model.partial_fit(TRAIN.x[:samples], TRAIN.y[:samples])
    assert abs(model.memories["a.theta"]).max() == pytest.approx(0.01, rel=0.001)


def test_a_stream_that_loses_spikes_does_not_drift():
    model = trained(HardwareFaults(lost_spikes=0.1), target="reference", epochs=1)
    with model.stream() as stream:
        outputs = [stream.step(x) for x in TEST.x[:20]]
    np.testing.assert_array_equal(outputs, model.predict(TEST.x[:20]))
    carried = NET + "infer carry=errors"
    dpc.compile(carried, "reference", passes=[StochasticFiring()]).stream().close()
    with pytest.raises(dpc.CompileError, match=r"Set infer\.carry=none"):
        dpc.compile(carried, "reference", passes=[FAULTS]).stream()


def test_stochastic_firing_leaves_a_binary_search_alone():
    text = NET + "prime ternary"
    plain, changed = (dpc.compile(text, "reference", passes=p) for p in ([], [StochasticFiring()]))
    np.testing.assert_array_equal(changed.predict(TEST.x), plain.predict(TEST.x))


@pytest.mark.parametrize(
    "layers",
    [
        "layer h = dense(x, 4), learn=false\noutput y = dense(h, 2)",
        "layer h = dense(x, 4)\noutput y = dense(h, 2) + dense(delay(h, 1), 2)",
    ],
    ids=["passive", "delayed"],
)
def test_nothing_hears_a_dead_neuron(layers):
    case = testing.Case(f"input x: 3\n{layers}", inputs=testing.Inputs(count=4))
    outputs = case.model(passes=[HardwareFaults(dead_neurons=1)]).predict(
        case.x, sequence=case.sequence
    )
    assert (outputs == outputs[0]).all()


def test_thresholds_hold_in_free_inference_and_in_a_layer_that_is_frozen(tmp_path):
    model = trained(STRONG[2], target="reference", epochs=1)
    x, outputs = TEST.x[:8], model.predict(TEST.x[:8])
    run = model.infer({"x": x}, cycles=3)
    np.testing.assert_allclose(run.states["y"], outputs, atol=0.1)
    assert run.energy.max() < 1e-3 < abs(model.memories["a.theta"]).max()

    model.save(file := tmp_path / "m.safetensors")
    frozen = dpc.load(file, "reference", set=["a.learn=false"])
    np.testing.assert_allclose(frozen.predict(x), outputs, atol=0.1)
    frozen.partial_fit(TRAIN.x[:128], TRAIN.y[:128])
    np.testing.assert_array_equal(frozen.memories["a.theta"], model.memories["a.theta"])
    assert (frozen.memories["b.theta"] != model.memories["b.theta"]).any()
