"""Activations and losses that describe themselves, and a layer's own γ and bits."""

import subprocess
import sys
from dataclasses import dataclass, replace

import numpy as np
import pytest

import diffpc_compiler as dpc
from diffpc_compiler import testing
from diffpc_compiler.frontend import format_network, parse_network
from diffpc_compiler.ir import Graph, Op, Ref, format_graph, where
from diffpc_compiler.network import Activation, Loss
from diffpc_compiler.passes import Pass
from diffpc_compiler.passes.pipeline import DEFAULT
from diffpc_compiler.testing import Case, Inputs, Weights
from diffpc_dsl import SourceError

TEXT = """
input x: 6 in [-1, 1]
layer a = dropout(relu(dense(x, 9)), 0.1){}
layer b = relu(dense(a, 7)){}
output y = dense(b, 3)
schedule cyclic(n=7, cycles=6, gamma=0.25)
"""


@dataclass(frozen=True)
class Steep(Activation):
    """φ(x) = 2x, clipped."""

    name, passed, bounds = "steep", 1.0, (-0.5, 0.75)
    constants = {"x_min": -0.5, "x_max": 0.75, "kink_low": -0.25, "kink_high": 0.375}  # noqa: RUF012

    def value(self, x):
        return (2 * x).clip(*self.bounds)

    def slope(self, x):
        return 2.0 * ((x > -0.25) & (x < 0.375))

    def ir_value(self, x, ir):
        return 2 * x

    def ir_backward(self, x, error, ir):
        inside = (x > ir.constant("kink_low")) & (x < ir.constant("kink_high"))
        return ir.where(inside, 2 * error, 0)


@dataclass(frozen=True)
class Hinge(Loss):
    """½ max(target − prediction, 0)²"""

    name = "hinge"

    def answers(self, predictions):
        return predictions

    predictions = answers

    def spreads(self, reach, step):
        return reach + step / 2, reach + step / 2

    def terms(self, predictions, targets):
        return np.square(np.maximum(targets - predictions, 0)) / 2

    def total(self, predictions, y):
        return float(self.terms(predictions, y).sum())

    def clamp(self, predictions, targets):
        return np.maximum(predictions, targets)

    def ir_clamp(self, prediction, target, ir):
        return ir.where(target > prediction, target, prediction)


def changed(extra="", **layers):
    """A case whose layers have these fields, which the language cannot spell."""
    case = Case(TEXT.format("", "") + extra, Weights(scale=1.5), Inputs(count=5))
    new = (replace(layer, **layers.get(layer.name, {})) for layer in case.network.layers)
    vars(case)["network"] = replace(case.network, layers=tuple(new))
    return case


@pytest.mark.parametrize("extra", ["", "infer predictions=fixed", "prime ternary"])
@pytest.mark.parametrize(
    "layers",
    [{"a": {"activation": Steep()}}, {"y": {"loss": Hinge()}}],
    ids=["activation", "loss"],
)
def test_a_new_kind_is_predictive_coding_on_every_target(layers, extra):
    case, usual = changed(extra, **layers), changed(extra)
    assert not np.allclose(*(c.model().relax(c.x, c.y).errors["b"] for c in (case, usual)))
    assert testing.check_equivalence([], case) == 1
    assert testing.check_target("numba", case) == 1


def test_a_score_is_the_output_s_loss():
    case = changed(y={"loss": Hinge()})
    shortfall = np.maximum(case.y - case.model().predict(case.x), 0)
    assert case.model().evaluate(case.x, case.y).loss == pytest.approx((shortfall**2).sum() / 10)


def test_an_exporter_refuses_an_activation_that_it_lacks(tmp_path):
    from diffpc_compiler.interop.nir_export import export_nir
    from diffpc_compiler.interop.onnx_export import export_onnx

    model = changed(a={"activation": Steep()}).model()
    for export in (export_onnx, export_nir):
        with pytest.raises(dpc.CompileError, match=r"cannot export layer 'a' .* steep"):
            export(model, tmp_path / "model")


@dataclass(frozen=True)
class Guard(Pass):
    """Wraps each value of this operation in a `where` that reads x_T, but is not φ′."""

    operation: str
    name = "guard"

    def apply(self, graph: Graph) -> Graph:
        def rule(e):
            is_chosen = isinstance(e, Op) and e.name == self.operation
            return where(Ref("x_T") > 77, e, 0) if is_chosen else e

        return graph.rewrite(rule, ["relax"])


def test_fixed_predictions_move_the_slope_and_no_other_where():
    text = (
        "input x: 2\nlayer a = relu(dense(x, 2))\noutput y = dense(a, 1)\ninfer predictions=fixed"
    )

    def compiled(operation):
        passes = [*DEFAULT[:2], Guard(operation), *DEFAULT[2:]]
        return format_graph(dpc.compile(text, "reference", passes=passes).graph)

    assert "where(x_T > 77, scale(where(x_F > 0," in compiled("scale")
    with pytest.raises(dpc.CompileError, match=r"cannot find φ′.* in layer 'a'"):
        compiled("round_shift")


def test_a_layer_has_its_own_rate_and_bits(tmp_path):
    case = Case(TEXT.format(", gamma=0.5, bits=4", ", bits=12"), inputs=Inputs(count=5))
    model = case.model()
    assert [model.graph.core(name).constants["gamma"] for name in "ab"] == [2**14, 2**13]
    assert [model.formats.weights[f"{name}.weight"].bits for name in "aby"] == [4, 12, 8]
    assert testing.check_equivalence([], case) == testing.check_target("numba", case) == 1
    model.save(tmp_path / "model.safetensors")
    loaded = dpc.load(tmp_path / "model.safetensors")
    assert (loaded.network, loaded.formats) == (model.network, model.formats)
    assert "gamma=0.5" in format_network(case.network, defaults=False)


def test_a_layer_s_own_rate_is_the_schedule_s_if_all_have_it():
    x, y = np.random.default_rng(0).uniform(-1, 1, (2, 9, 6)).astype(np.float32)
    fixed = {"infer.predictions": "fixed", "infer.carry": "errors"}
    own, shared = {"a.gamma": 0.5, "b.gamma": 0.5}, {"schedule.gamma": 0.5}
    for target in ("reference", "float"):
        models = [dpc.compile(TEXT.format("", ""), target, set=fixed | s) for s in (own, shared)]
        for model in models:
            with model.stream() as stream:
                for frame, wanted in zip(x, y, strict=True):
                    stream.step(frame, wanted[:3])
        for name, values in models[0].weights.items():
            np.testing.assert_allclose(values, models[1].weights[name], atol=1e-6)


def test_an_output_has_no_rate():
    with pytest.raises(SourceError, match="gamma"):
        parse_network("input x: 2\noutput y = dense(x, 1), gamma=0.1")


def test_the_oracle_loads_neither_numba_nor_the_ir():
    code = "import sys, diffpc_compiler.equivalence.float_pc; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert "diffpc_compiler.network" in (names := loaded.stdout.split())
    assert {"numba", "networkx", "diffpc_compiler.ir"}.isdisjoint(names)


def test_the_hint_for_a_divergence_names_the_rate_at_fault():
    text = "input x: 2\nlayer h = dense(x, 2), gamma=1\noutput y = dense(h, 1)"

    def relax(**overrides):
        model = dpc.compile(text, "float", set=overrides)
        model.set_weights({"y.weight": [[2.0, 2.0]]})
        return model.relax([[0.5, 0.5]], [[9.0]])

    with pytest.raises(dpc.RunError, match=r":2: .* set h\.gamma=auto in place of 1,"):
        relax()
    assert np.isfinite(relax(**{"h.gamma": 0.05}).states["h"]).all()
