"""The example back end. CI runs its own test as a user would."""

from pathlib import Path

import pytest

import diffpc_compiler as dpc
from diffpc_compiler import testing

EXAMPLES = Path(__file__).parents[2] / "examples"
FOLDER = EXAMPLES / "custom_target"
TARGET = f"{FOLDER / 'scalar.py'}:Scalar"
TEXT = "input x: [1, 4] \n layer h = relu(conv(x, 2, kernel=2)) \n output y = dense({}, 2)"


def test_it_loads_from_its_file_and_takes_a_custom_pass() -> None:
    passes = f"+{EXAMPLES / 'custom_pass' / 'two_thirds.py'}:TwoThirds"
    assert testing.check_target(TARGET, testing.Case(TEXT.format("h")), passes=passes) == 1


def test_it_runs_delays_and_latents_with_no_code_for_them() -> None:
    text = "input x: 2 \n latent z: 1 \n layer h = relu(dense(x, 2)), learn=false \n"
    text += "output y = dense(z, 2) + dense(delay(h, 1), 2) \n schedule cyclic(n=3, cycles=3)"
    case = testing.Case(text, inputs=testing.Inputs(count=3, held=(0.5, 0, 1)))
    assert testing.check_target(TARGET, case) == 1
    with pytest.raises(dpc.CompileError, match=r"'scalar' .* does not support free inference"):
        case.model(TARGET).infer(case.x)


def test_it_refuses_what_it_cannot_run() -> None:
    with pytest.raises(dpc.CompileError, match="scalar has no max-pools"):
        dpc.compile(TEXT.format("maxpool(h, 2)"), TARGET)
