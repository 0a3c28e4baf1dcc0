import json
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest

import diffpc_compiler as dpc
from diffpc_compiler.cli import diffpc

Verify = Callable[..., tuple[object, str]]
NETWORK = """
input  image: 64
layer  a = relu(dense(image, 12))
layer  b = relu(dense(a, 12) + a)
output label = dense(b, 10)
schedule cyclic(n=5, cycles=6, gamma=0.2)
prepare standardize
"""
SHALLOW = """
input  image: 64
layer  a = relu(dense(image, 32))
output label = dense(a, 10)
"""
DEEP = "\n".join(
    [
        "input h0: 64",
        *(f"layer h{i + 1} = relu(dense(h{i}, 16))" for i in range(20)),
        "output label = dense(h20, 10)",
        "schedule cyclic(n=5, cycles=42, gamma=0.05)",
    ]
)
AUTOMATIC = " ".join(f"--set schedule.{name}=auto" for name in ("n", "cycles", "gamma"))
AUTOMATIC += " --set infer.precision=auto"
PLUGINS = """
from diffpc_compiler import CompileError
from diffpc_compiler.backend.reference import Interpreter, ReferenceTarget
from diffpc_compiler.ir import Ref
from diffpc_compiler.passes import Pass

class Flip(Pass):
    name = "flip"
    def apply(self, graph):
        return graph.rewrite(lambda e: -e if e == Ref("e_B") else e)

class Wrong(ReferenceTarget):
    name = "wrong"
    def machine(self, graph):
        return Interpreter(Flip().apply(graph))

class Fussy(ReferenceTarget):
    name = "fussy"
    def check(self, graph):
        raise CompileError("it is too large")
"""


@pytest.fixture
def verify(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> Verify:
    monkeypatch.chdir(tmp_path)
    Path("net.dpc").write_text(NETWORK)
    Path("mine.py").write_text(PLUGINS)

    def run(
        *arguments: str, file: str = "net.dpc", target: str = "reference"
    ) -> tuple[object, str]:
        monkeypatch.setattr(sys, "argv", ["diffpc", "verify", file, "--target", target, *arguments])
        with pytest.raises(SystemExit) as stop:
            diffpc()
        return stop.value.code, capsys.readouterr().out

    return run


def test_it_reports_each_layer_and_weight(verify: Verify) -> None:
    code, text = verify("--data", "digits", "--set", "schedule.n=10", "--json", target="numba")
    report = json.loads(text)
    assert (code, report["passed"], report["targets"]["numba"]["verdict"]) == (0, True, "agrees")
    assert [(row["name"], row["depth"]) for row in report["layers"]] == [
        *[("a", 1), ("b", 2), ("label", 3)]
    ]
    for row in report["layers"][:2]:
        assert 0 < row["state_distance"] < min(row["state_bound"], row["moved"] / 10)
    assert len(report["cosines"]) == 6
    assert all(0.999 < cosine < 1 + 1e-9 for cosine in report["cosines"].values())


def test_it_takes_a_saved_model_or_its_weights(verify: Verify) -> None:
    dpc.compile("net.dpc", "reference", seed=5).save("model.safetensors")
    assert verify(file="model.safetensors") == verify("--weights", "model.safetensors") != verify()


def test_a_target_that_differs_fails_it(verify: Verify) -> None:
    code, text = verify(target="mine.py:Wrong")
    assert code == 1
    assert "FAILED: wrong differs from reference: on tick 9 of relax (cycle 1)" in text


def test_a_pass_that_breaks_the_rule_fails_it(verify: Verify) -> None:
    code, text = verify("--passes", "+mine.py:Flip", "--set", "schedule.n=12")
    assert code == 1
    assert "FAILED: after cycle 1, b.x_T is" in text


def test_a_named_target_must_run(verify: Verify) -> None:
    code, text = verify(target="mine.py:Fussy")
    assert code == 1
    assert "fussy was not compared: it is too large" in text
    assert "not a fixed-point target" in str(verify(target="float")[0])


def follow_the_hint(verify: Verify, *arguments: str, cause: str) -> str:
    code, text = verify(*arguments)
    assert code == 1
    assert cause in text
    hint = text.split("every update passes with ")[1].splitlines()[0]
    assert verify(*arguments, *hint.split())[0] == 0
    return hint


def test_a_layer_that_hears_no_error_fails_it(verify: Verify) -> None:
    Path("net.dpc").write_text(DEEP)
    cause = "h1.weight: its update is 0, and float PC's is not: layer 'h1' heard no error spike"
    assert "infer.precision=auto" in follow_the_hint(verify, "--data", "digits", cause=cause)


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        ("--set label.error_scale=64", "--set label.error_scale=auto"),
        ("--set schedule.error_scale=64 --samples 1", "--set schedule.error_scale=auto"),
        ("--set schedule=cyclic(m=4,n=5,gamma=0.05)", AUTOMATIC),
        (
            "--set schedule=constant_decay(c=1.9,a=1)",
            f"--set schedule.kind=cyclic_decay {AUTOMATIC}",
        ),
    ],
)
def test_coarse_thresholds_fail_it(verify: Verify, arguments: str, hint: str) -> None:
    Path("net.dpc").write_text(SHALLOW.replace(": 64", ": 64 in [0, 2]"))
    assert follow_the_hint(verify, *arguments.split(), cause="FAILED: ") == hint


def test_activity_finer_than_the_thresholds_fails_it(verify: Verify) -> None:
    Path("net.dpc").write_text(SHALLOW + "schedule cyclic(n=5, gamma=0.05)\nprepare none")
    random = np.random.default_rng(0)
    np.savez("faint.npz", x=random.uniform(0, 0.01, (40, 64)), y=np.arange(40) % 10)
    follow_the_hint(verify, "--data", "faint.npz", cause="the activity of 'a', about")


def test_it_gives_no_hint_that_does_not_work(verify: Verify) -> None:
    code, text = verify("--passes", "+mine.py:Flip")
    assert code == 1
    assert "b.weight: its update has a cosine of -" in text
    assert "were tried, and also fail" in text


@pytest.mark.parametrize("samples", ["1", "16", "40"])
def test_fitted_samples_do_not_fail_it(verify: Verify, samples: str) -> None:
    Path("net.dpc").write_text(SHALLOW + "schedule cyclic(n=5, gamma=0.05)\nprepare none")
    x = np.random.default_rng(0).uniform(0, 1, (50, 64)).astype(np.float32)
    np.savez("fitted.npz", x=x, y=dpc.compile("net.dpc", "reference").predict(x) + 0.005)
    code, text = verify("--data", "fitted.npz", "--samples", samples)
    assert code == 0
    assert "a.weight      0.0000" in text
    assert "the low cosines are noise" in text


def test_a_vacuous_bound_is_not_a_success(verify: Verify) -> None:
    Path("net.dpc").write_text(SHALLOW)
    assert "within its derived bound" in verify()[1]
    Path("net.dpc").write_text(DEEP)
    code, text = verify("--set", "schedule=cyclic(n=10)")
    assert code == 0
    assert "the derived bound proves nothing" in text
    assert "within its derived bound" not in text


def test_it_tells_prediction_from_backprop(verify: Verify) -> None:
    def layers(*settings: str) -> list[dict[str, float]]:
        overrides = (f"--set={setting}" for setting in ("schedule.n=10", *settings))
        return list(json.loads(verify("--json", *overrides)[1])["layers"])

    fixed = layers("infer.predictions=fixed", "schedule.gamma=1")
    assert all(row["backprop_cosine"] > 0.999 and not row["activity_spikes"] for row in fixed)
    live = layers()
    assert 0.5 < min(row["backprop_cosine"] for row in live) < 0.99
    assert [row["activity_spikes"] > 0 for row in live] == [True, True, False]


KINDS = {
    "several ends": "input x: 5\ninput u: 3 in [-2, 2]\nlayer h = relu(dense(x, 8) + dense(u, 8))\n"
    "output v = softmax(dense(h, 3))\noutput w = sigmoid(dense(h, 1))\noutput y = dense(h, 2)",
    "no input": "latent z: 3\nlayer h = relu(dense(z, 8))\noutput y = dense(h, 6)",
    "a latent": "input x: 5\nlatent z: 3\noutput y = dense(x, 6) + dense(z, 6)",
    "a delay": "input x: 5\nlayer h = relu(dense(x, 8) + dense(delay(h, 20), 8))\n"
    "output y = softmax(dense(h, 3))",
    "frozen": "input x: 5\nlayer a = relu(dense(x, 8)), learn=false\nlayer h = relu(dense(a, 8))\n"
    "layer b = relu(dense(h, 8)), learn=false\noutput y = dense(b, 3)",
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_network_needs_no_data(verify: Verify, kind: str) -> None:
    Path("net.dpc").write_text(KINDS[kind])
    code, text = verify("--json")
    network, cosines = dpc.compile("net.dpc", "float").network, json.loads(text)["cosines"]
    assert code == 0
    assert cosines.keys() == network.parameter_shapes().keys() - network.frozen
    assert min(cosines.values()) > 0.8


def test_a_network_that_cannot_learn_has_no_update_to_judge(verify: Verify) -> None:
    Path("net.dpc").write_text("input x: 3\noutput y = dense(x, 2), learn=false")
    code, text = verify()
    assert code == 0
    assert "no weight can learn" in text


def test_a_hint_leaves_a_latent_free_to_move(verify: Verify) -> None:
    Path("net.dpc").write_text(KINDS["a latent"] + "\nschedule cyclic(m=8, n=2, cycles=4)")
    assert "infer." not in follow_the_hint(verify, cause="FAILED: ")
