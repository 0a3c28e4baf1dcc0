"""`infer nudge=β`: the clamp, the update's size and sign, and every way to run them."""

from dataclasses import replace

import numpy as np
import pytest

import diffpc_compiler as dpc
from diffpc_compiler import testing
from diffpc_compiler.data import load
from diffpc_compiler.equivalence.float_target import FloatTarget
from diffpc_compiler.equivalence.verification import verify_network
from diffpc_compiler.frontend import format_network, parse_network
from diffpc_compiler.storage import recipes
from diffpc_compiler.storage.restoring import snapshot
from diffpc_compiler.testing import Case, Inputs, Weights
from diffpc_dsl import SourceError

LAYERS = """
input x: 6 in [-1, 1]
layer a = relu(dense(x, 19))
layer b = tanh(dense(a, 7))
output y = dense(b, 3)
"""
DIGITS = "input x: [8, 8]\nlayer a = relu(dense(x, 64))\noutput y = dense(a, 10)\n"
SHORT = "schedule cyclic(m=1, n=9, cycles=5, gamma=0.25)\n"
GENTLE = "schedule cyclic(n=7, cycles=15, gamma=0.05)\n"
SETTLED = "schedule cyclic(n=12, cycles=150, gamma=0.15)\n"


def nudged(beta, more="", *, count=3, scale=2):
    return Case(f"{LAYERS}infer nudge={beta}{more}", Weights(scale=scale), Inputs(count=count))


def gradient(case, target):
    gradients = case.model(target).gradients(case.x, case.y)
    return np.concatenate([each.ravel() for each in gradients.values()])


@pytest.mark.parametrize("beta", [0.3, -0.25])
@pytest.mark.parametrize("target", ["reference", FloatTarget("lagged"), FloatTarget("eq7")])
def test_the_output_s_error_is_beta_times_that_of_its_present_prediction(beta, target):
    case = nudged(beta, f"\n{SHORT}")
    model = case.model(target)
    run = model.relax(case.x, case.y)
    prediction = run.states["y"] - run.errors["y"]
    assert np.abs(prediction - model.predict(case.x)).max() > 0.02
    np.testing.assert_allclose(run.errors["y"], beta * (case.y - prediction), atol=1e-4)


@pytest.mark.parametrize("beta", [0.3, 0.01, -0.25, -1])
@pytest.mark.parametrize("more", ["", ", predictions=fixed", "\nprime ternary", "\nlearn local"])
def test_it_is_predictive_coding_on_every_target(beta, more):
    case = nudged(beta, f"{more}\n{SHORT}")
    assert testing.check_equivalence([], case) == testing.check_target("numba", case) == 1
    if beta == -0.25:
        pytest.importorskip("lava")
        assert testing.check_target("loihi2", case) == 1


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("target", ["reference", FloatTarget("lagged"), FloatTarget("eq7")])
def test_a_small_nudge_of_either_sign_gives_backprop_s_update(sign, target):
    def distance(beta):
        case = nudged(beta, f"\n{SETTLED}quantize weights=12", count=8, scale=1.5)
        exact = gradient(case, FloatTarget("backprop"))
        return np.linalg.norm(gradient(case, target) - exact) / np.linalg.norm(exact)

    assert distance(sign * 0.01) < 0.02 < 0.1 < distance(sign * 0.3)


def test_backprop_ignores_it():
    plain, other = (gradient(nudged(beta), FloatTarget("backprop")) for beta in (1, -0.3))
    np.testing.assert_array_equal(plain, other)


def test_error_scales_follow_its_size():
    plain, small = (nudged(beta).model().formats.layers for beta in (1, -0.125))
    assert [small[name].error_scale - plain[name].error_scale for name in "aby"] == [3, 3, 3]


@pytest.mark.parametrize("learn", ["adamw(epochs=20)", "sgd(epochs=20)", "local(epochs=3)"])
@pytest.mark.parametrize("beta", [0.25, -0.25, 0.01])
def test_it_learns_digits_as_well_as_a_full_clamp(learn, beta):
    data, scores = load("digits"), []
    for nudge in (1, beta):
        model = dpc.compile(f"{DIGITS}learn {learn}\ninfer nudge={nudge}")
        model.fit(data.train.x, data.train.y)
        scores.append(model.evaluate(data.test.x, data.test.y))
    assert scores[1].accuracy > max(0.93, scores[0].accuracy - 0.015)
    assert scores[1].loss == pytest.approx(scores[0].loss, rel=0.1)


@pytest.mark.parametrize("target", ["numba", "float"])
@pytest.mark.parametrize("predictions", ["live", "fixed"])
def test_a_stream_s_step_keeps_its_size_and_sign(target, predictions):
    def step(beta):
        case = nudged(beta, f", predictions={predictions}\n{GENTLE}learn sgd(lr=0.1)", scale=1)
        model = case.model(target)
        before = model.setup.parameters["a.weight"].copy()
        model.stream(threshold=0).step(case.x[0], case.y[0])
        return model.setup.parameters["a.weight"] - before

    assert np.linalg.norm(step(-0.25) - step(1)) < 0.25 * np.linalg.norm(step(1))


def test_verify_compares_the_divided_update_with_backprop_s():
    case = nudged(-0.25, count=16, scale=1)
    verification = verify_network(case.setup(), case.batch)
    assert verification.passed
    assert min(layer.backprop_cosine for layer in verification.layers) > 0.9


@pytest.mark.parametrize("target", ["reference", "float"])
def test_only_a_real_divergence_is_reported(target):
    def relax(beta):
        text = "input x: 1\nlayer h = dense(x, 64)\noutput y = dense(h, 1)\n"
        case = Case(f"{text}{SETTLED}infer nudge={beta}", Weights(scale=4), Inputs(target=9))
        return case.model(target).relax(case.x, case.y)

    for beta in (0.02, -0.02):  # the hidden errors are over twice the output's
        errors = relax(beta).errors
        assert np.linalg.norm(errors["h"]) > 2 * np.linalg.norm(errors["y"])
    with pytest.raises(dpc.RunError, match=r"bring infer\.nudge nearer to 0 than -0\.2, or"):
        relax(-0.2)


@pytest.mark.parametrize("cause", ["\nprime ternary", ", carry=states"])
@pytest.mark.parametrize("beta", [0.25, -0.25])
def test_it_is_refused_where_relaxation_starts_with_errors(cause, beta):
    with pytest.raises(dpc.CompileError, match=f"`{cause.strip(', ').strip()}` leaves errors"):
        nudged(beta, cause).model().stream()
    for allowed in (nudged(1, cause), nudged(beta, f", predictions=fixed{cause}")):
        allowed.model().stream().close()


@pytest.mark.parametrize("value", ["0", "0.001", "-0.001", "1.5", "-2", "auto"])
def test_a_bad_value_is_refused(value):
    wanted = f"nudge must be a number from 0.01 to 1, or from -1 to -0.01, not {value}"
    with pytest.raises(SourceError, match=wanted):
        parse_network(f"{LAYERS}infer nudge={value}")


@pytest.mark.parametrize("beta", [1, 0.3, -0.01, -1])
@pytest.mark.parametrize("defaults", [True, False])
def test_the_text_survives_printing(beta, defaults):
    network = nudged(beta).network
    assert network.settings.infer.nudge == beta
    assert parse_network(format_network(network, defaults=defaults)) == network


def test_a_run_saved_without_the_setting_resumes_only_at_1():
    model, recipe = nudged(1).model(), {recipes.START: ""}
    saved = snapshot(model)
    older = saved.header.network.replace(", nudge=1", "")
    assert "nudge" not in older
    saved = replace(saved, header=replace(saved.header, network=older, recipe=recipe))
    assert recipes.difference(model, recipe, saved) is None
    assert "nudge=0.5" in recipes.difference(nudged(0.5).model(), recipe, saved)
