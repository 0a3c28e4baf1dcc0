"""The oracle itself, against finite differences of the energy and against closed forms."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import diffpc_compiler as dpc
from diffpc_compiler import testing
from diffpc_compiler.equivalence.float_pc import Arrays, FloatNetwork
from diffpc_compiler.equivalence.float_target import FloatTarget
from diffpc_compiler.testing import Case, Inputs, Weights

CHAIN = """
input x: 3
layer a = relu(dense(x, 5))
layer b = clip(dense(a, 4), max=0.8)
output y = dense(b, 2)
schedule cyclic(cycles={cycles}, gamma={gamma})
"""
STEP = 1e-6
# Round values would sit on a kink, where the energy has no derivative.
smooth_cases = testing.cases(
    testing.networks(max_width=5, losses=["squared error"], infer=st.just("")),
    st.builds(Weights, st.integers(0, 99), scale=st.just(2.0)),
    st.builds(Inputs, st.integers(0, 99), count=st.just(2)),
)


def chain(cycles: int = 6, gamma: float = 0.2, more: str = "") -> Case:
    return Case(CHAIN.format(cycles=cycles, gamma=gamma) + more, Weights(2, 1.5), Inputs(count=4))


def primed(case: Case) -> tuple[FloatNetwork, Arrays, Any]:
    random, count = np.random.default_rng(0), case.inputs.count
    weights = {name: w.astype(float) for name, w in case.weights.of(case.network).items()}
    gains = {
        layer.name: 2.0 * random.integers(2, size=(count, layer.size))
        for layer in case.network.layers
        if layer.dropout
    }
    oracle = FloatNetwork(case.network, weights, gains)
    return oracle, oracle.forward(case.batch.x.astype(float)), case.batch.y.astype(float)


def errors_of(oracle: FloatNetwork, states: Arrays) -> Arrays:
    layers = oracle.network.layers[1:]
    return {layer.name: states[layer.name] - oracle.prediction(layer, states) for layer in layers}


def energy(oracle: FloatNetwork, states: Arrays) -> float:
    """½ Σ π · ‖x − x_F‖², by plain subtraction."""
    errors, unweighted = errors_of(oracle, states), oracle.network.unweighted
    return sum(np.square(error).sum() / unweighted(name) for name, error in errors.items()) / 2


def assert_gradient(function: Callable[[Arrays], float], at: Arrays, gradient: Arrays) -> None:
    """Along a random direction, for each array in turn."""
    for name, slope in gradient.items():
        direction = np.random.default_rng(1).normal(size=slope.shape)
        up, down = (function(at | {name: at[name] + h * direction}) for h in (STEP, -STEP))
        assert (up - down) / (2 * STEP) == pytest.approx(np.vdot(slope, direction), 1e-5, 1e-6)


def jostled(oracle: FloatNetwork, states: Arrays, y: Any) -> Arrays:
    random, hidden = np.random.default_rng(2), oracle.network.layers[1:-1]
    moved = {h.name: states[h.name] + random.normal(0, 0.3, states[h.name].shape) for h in hidden}
    return states | moved | {oracle.network.output.name: y}


@given(smooth_cases, st.integers(0, 2))
def test_a_step_of_eq7_goes_down_the_energy_s_gradient(case: Case, doublings: int) -> None:
    oracle, start, y = primed(case)
    network = oracle.network
    precisions = {
        e.name: doublings * (network.depth - network.depths[e.name]) for e in network.predicted
    }
    network = network.relaxing(replace(network.relaxation, precisions=precisions))
    oracle = replace(oracle, network=network)
    states = jostled(oracle, start, y)
    moves = {
        h.name: (states[h.name] - start[h.name]) / network.unweighted(h.name)
        for h in network.hidden
    }
    steps = next(oracle.cycles(start, y, "eq7", start=moves)).steps
    assert_gradient(lambda at: energy(oracle, at), states, {n: -s for n, s in steps.items()})


@given(smooth_cases)
def test_weight_gradients_are_the_energy_s(case: Case) -> None:
    oracle, start, y = primed(case)
    states = jostled(oracle, start, y)
    weighted = {n: e / oracle.network.unweighted(n) for n, e in errors_of(oracle, states).items()}
    gradients = oracle.gradients(states, weighted)
    assert gradients.keys() == case.network.parameter_shapes().keys()
    assert_gradient(
        lambda at: energy(replace(oracle, weights=at), states) / len(y),
        dict(oracle.weights),
        gradients,
    )


def test_backprop_gives_the_gradient_of_the_loss() -> None:
    oracle, start, y = primed(chain())

    def loss(weights: Arrays) -> float:
        outputs = replace(oracle, weights=weights).forward(start["x"])["y"]
        return np.square(y - outputs).sum() / (2 * len(y))

    gradients = oracle.gradients(*oracle.relax(start, y, "backprop"))
    assert_gradient(loss, dict(oracle.weights), gradients)


def test_lagged_pc_takes_another_path_to_the_same_fixed_point() -> None:
    def apart(cycles: int) -> float:
        text = CHAIN.format(cycles=cycles, gamma=0.2)
        text = re.sub(r"(relu|clip)\((dense.*?\)).*", r"\2", text)  # kinks could keep both moving
        oracle, start, y = primed(replace(chain(), text=text))
        lagged, eq7 = (oracle.relax(start, y, rule)[0]["a"] for rule in ("lagged", "eq7"))
        return np.abs(lagged - eq7).max()

    assert apart(5) > 1e-2
    assert apart(400) < 1e-9


def test_fixed_predictions_converge_to_backprop() -> None:
    def distance(more: str) -> float:
        case = chain(200, more=more)
        ours = case.model("float").gradients(case.x, case.y)
        exact = case.model(FloatTarget("backprop")).gradients(case.x, case.y)
        return max(np.abs(ours[name] - exact[name]).max() for name in exact)

    assert distance("infer predictions=fixed") < 1e-5 < 1e-2 < distance("")


def test_relaxation_resumes_from_given_states() -> None:
    oracle, start, y = primed(chain(3))
    halfway = oracle.relax(start, y, "eq7")[0]
    resumed = oracle.relax(start, y, "eq7", start={n: halfway[n] - start[n] for n in "ab"})[0]
    whole = primed(chain(6))[0]
    expected = whole.relax(whole.forward(start["x"]), y, "eq7")[0]
    assert not np.allclose(halfway["a"], expected["a"])
    assert all(np.allclose(resumed[name], expected[name]) for name in "ab")


def test_given_gates_replace_the_oracle_s_own() -> None:
    oracle, start, y = primed(chain())
    shut = [{name: np.zeros(start[name].shape, bool) for name in "ab"}] * 6
    *_, last = oracle.cycles(start, y, gates=shut)
    assert np.array_equal(last.states["b"], start["b"])
    assert not np.allclose(oracle.relax(start, y, "lagged")[0]["b"], start["b"])


def test_an_unknown_rule_is_refused() -> None:
    with pytest.raises(dpc.CompileError, match="Did you mean 'lagged'"):
        dpc.compile(chain().text, "float", rule="laged")
