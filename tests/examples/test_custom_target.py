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


def test_it_refuses_what_it_cannot_run() -> None:
    with pytest.raises(dpc.CompileError, match="scalar has no max-pools"):
        dpc.compile(TEXT.format("maxpool(h, 2)"), TARGET)
