"""The example pass. CI runs its own tests as a user would."""

from pathlib import Path

import numpy as np
import pytest

from diffpc_compiler import testing

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "examples" / "custom_pass"
PASSES = f"+{FOLDER / 'two_thirds.py'}:TwoThirds"
CASE = testing.Case(
    "input x: 5 \n layer h = relu(dense(x, 6)) \n output y = dense(h, 2)\n"
    "schedule cyclic(n=3, cycles=3, gamma=0.5)",
    inputs=testing.Inputs(count=4, target=2),
)


@pytest.mark.parametrize("target", ["numba", "loihi2"])
def test_it_reaches_each_target_and_its_code(target: str, tmp_path: Path) -> None:
    if target == "loihi2":
        pytest.importorskip("lava")
    plain, changed = (CASE.model(passes=p).relax(CASE.x, CASE.y).states for p in (None, PASSES))
    assert not np.array_equal(changed["h"], plain["h"])
    with CASE.model(target, PASSES) as model:
        assert np.array_equal(model.relax(CASE.x, CASE.y).states["h"], changed["h"])
        model.emit(tmp_path / "out")
    assert any("> 2 * T_e" in path.read_text("utf-8") for path in tmp_path.rglob("*.py"))
