"""What a stream keeps true on random graphs, and how its targets agree."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import strategies as st

from diffpc_compiler import RunError
from diffpc_compiler.backend import FixedPointEngine
from diffpc_compiler.equivalence.closed_form import fixed_errors
from diffpc_compiler.equivalence.float_pc import FloatNetwork
from diffpc_compiler.runtime.scores import answers
from diffpc_compiler.testing import (
    Case,
    Discard,
    Inputs,
    Weights,
    cases,
    check,
    networks,
    schedules,
    weights,
)
from diffpc_compiler.testing.search import discarding_refusals

INFERS = [
    f"infer predictions={predictions}, carry={carry}"
    for predictions in ("live", "fixed")
    for carry in ("none", "states", "errors")
]
NUDGED = ["infer nudge=0.3, carry=errors", "infer predictions=fixed, nudge=-0.25, carry=states"]
BRANCHED = """
input x: [2, 6, 5]
layer a = relu(conv(x, 3, kernel=2))
layer b = relu(dense(maxpool(a, 2), 17))
layer c = dense(b, 6) + dense(avgpool(a, 2), 6)
output y = dense(concat(b, c), 3)
learn sgd(lr=0.02)
"""
FRAMES = 9


def streams(prime=None, infer=INFERS):
    network = networks(
        max_hidden=3,
        max_width=17,
        schedule=schedules(max_n=8).filter(lambda line: "cycles=1," not in line),
        prime=prime,
        infer=st.sampled_from(infer),
        learn=st.sampled_from(["learn sgd(lr=0.02)", "learn sgd(lr=0.1)"]),
    )
    samples = st.builds(Inputs, seed=st.integers(0, 255), count=st.just(FRAMES))
    return cases(network, weights(max_scale=2), samples)


def video(case):
    """Each frame changes a third of the last. One is repeated, and two have no label."""
    frames, random = case.x, np.random.default_rng(case.inputs.seed)
    for k in range(1, FRAMES):
        changes = random.random(frames[k].shape) < (0 if k == 2 else 1 / 3)
        frames[k] = np.where(changes, frames[k], frames[k - 1])
    return [(frame, None if k in (4, 8) else case.y[k // 3]) for k, frame in enumerate(frames)]


def watch(case, target, tolerance=0):
    """All that can be seen of a stream, up to any fault."""
    with discarding_refusals():
        model = case.model(target)
        stream, seen = model.stream(tolerance=tolerance), []
    try:
        for k, (frame, label) in enumerate(video(case)):
            if k == 6:
                stream.reset()
            seen.append(
                (stream.step(frame, label).tolist(), stream.last.spikes, stream.last.updates)
            )
    except RunError as error:
        seen.append(type(error))
    return seen, {name: values.tobytes() for name, values in model.setup.parameters.items()}


@pytest.mark.parametrize(
    ("infer", "prime"),
    [(infer, "graded") for infer in INFERS + NUDGED]
    + [(infer, "ternary(cycles=12)") for infer in INFERS],
)
def test_numba_equals_reference_in_every_setting(infer, prime):
    text = f"{BRANCHED}schedule cyclic(n=5, cycles=5, gamma=0.2)\n{infer}\nprime {prime}\n"
    case = Case(text, inputs=Inputs(count=FRAMES))
    expected = watch(case, "reference")
    assert len(expected[0]) == FRAMES
    assert watch(case, "numba") == expected


@pytest.mark.parametrize("infer", [INFERS[3], INFERS[5]])
def test_numba_and_reference_tolerate_the_same_frames(infer):
    text = f"{BRANCHED}schedule cyclic(n=5, cycles=5, gamma=0.2)\n{infer}\nprime graded\n"
    case = Case(text, inputs=Inputs(count=FRAMES))
    expected = watch(case, "reference", tolerance=1.2)
    assert 1 < sum(updates > 0 for *_, updates in expected[0]) < FRAMES - 2
    assert watch(case, "numba", tolerance=1.2) == expected


def test_predictions_stay_exact_as_the_weights_learn():
    """x_F = b + W·x_A: each frame predicts what a fresh run does with the same integers."""

    def is_exact(case):
        with discarding_refusals():
            model = case.model()
            stream = model.stream()
        try:
            for k, (frame, label) in enumerate(video(case)):
                engine = stream._engine
                fresh = FixedPointEngine(model.target, replace(model.setup, formats=engine.formats))
                for name, integers in engine.integers.items():
                    fresh.integers[name][...] = integers
                expected = answers(model.network, fresh.predict(model.intake.batch(frame[None])))
                if not np.array_equal(stream.step(frame, label).ravel(), expected[0]):
                    return f"frame {k} differs from a fresh run"
        except RunError as error:
            raise Discard(str(error)) from None
        return None

    check(is_exact, streams(prime=st.just("")), examples=10)


@pytest.mark.parametrize("infer", INFERS)
def test_ternary_priming_keeps_predictions_exact(infer):
    text = f"input x: 5\nlayer h = relu(dense(x, 7))\noutput y = dense(h, 3)\n{infer}\n"
    case = Case(f"{text}prime ternary\nlearn sgd(lr=0.05)\n", inputs=Inputs(count=FRAMES))
    model = case.model()
    stream = model.stream()
    for frame, label in video(case):
        stream.step(frame, label)
    engine = stream._engine

    def real(*name):
        return engine.machine.read(*name) * engine.graph.format(name).step

    used = engine.weights()
    for source, layer in ("x", "h"), ("h", "y"):
        x_F = real(source, "x_A") @ used[f"{layer}.weight"].T + used[f"{layer}.bias"]
        np.testing.assert_array_equal(real(layer, "x_F"), x_F)
    assert not np.array_equal(used["h.weight"], case.model().weights["h.weight"])


@pytest.mark.parametrize("infer", INFERS)
def test_finer_spikes_approach_the_float_stream(infer):
    def learnt(target, n, infer=infer):
        text = (
            f"{BRANCHED}schedule cyclic(n={n}, cycles=6, gamma=0.2)\nquantize weights=16\n{infer}\n"
        )
        case = Case(text, Weights(scale=1.1), Inputs(count=FRAMES))
        model, before = case.model(target), case.setup().parameters
        with model.stream(threshold=0) as stream:
            stream.rate = 0.002
            for frame, label in video(case):
                stream.step(frame, label)
        return model.setup.parameters["a.weight"] - before["a.weight"]

    exact = learnt("float", 5)
    coarse, fine = (np.linalg.norm(learnt("reference", n) - exact) for n in (4, 14))
    # Later layers hear of a carried state one cycle after a float stream's do.
    is_late = "live" in infer and "none" not in infer
    assert fine < (0.1 if is_late else 0.02) * np.linalg.norm(exact)
    assert fine < coarse / 4
    other = INFERS[INFERS.index(infer) - 1]
    assert fine < np.linalg.norm(learnt("float", 5, other) - exact) / 3


@pytest.mark.parametrize("rule", ["lagged", "eq7"])
def test_the_closed_form_equals_relaxing_cycle_by_cycle(rule):
    def is_equal(case):
        if any(layer.gamma for layer in case.network.hidden):
            raise Discard("the closed form needs one gamma for all layers")
        tensors = {name: w.astype(float) for name, w in case.setup().parameters.items()}
        network, random = FloatNetwork(case.network, tensors), np.random.default_rng(0)
        primed, y = network.forward(case.x.reshape(FRAMES, -1).astype(float)), case.y
        start = {h.name: random.normal(size=(FRAMES, h.size)) for h in case.network.layers[1:-1]}
        y = y.reshape(FRAMES, -1)
        expected = network.relax(primed, y, rule, start)[1]
        actual = fixed_errors(network, primed, y, rule, start)
        return next(
            (n for n in expected if not np.allclose(actual[n], expected[n], atol=1e-9)), None
        )

    check(is_equal, streams(infer=INFERS[3:4]), examples=30)
