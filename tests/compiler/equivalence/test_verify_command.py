import json
import sys
from collections.abc import Callable
from pathlib import Path

import pytest

import diffpc_compiler as dpc
from diffpc_compiler.cli import diffpc

Verify = Callable[..., tuple[object, str]]
NETWORK = """
input  image: 64
layer  a = relu(dense(image, 12))
layer  b = relu(dense(a, 12) + a)
output label = dense(b, 10)
schedule cyclic(cycles=6, gamma=0.2)
prepare standardize
"""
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
