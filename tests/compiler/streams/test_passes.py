"""`golden/` shows what each pass of a stream does to the IR. `--update` rewrites it."""

import difflib
from pathlib import Path

import pytest

from diffpc_compiler.ir import format_graph
from diffpc_compiler.learning.stream_engines import SpikingStreamEngine
from diffpc_compiler.passes import lower
from diffpc_compiler.testing import Case

RULE = "-" * 40 + "\n"


@pytest.mark.parametrize(
    "path", sorted((Path(__file__).parent / "golden").glob("*.txt")), ids=lambda path: path.stem
)
def test_the_ir_changes_as_shown(path, request):
    text, expected = path.read_text("utf-8").split(RULE)
    model, texts = Case(text).model(), []
    engine = SpikingStreamEngine(model.target, model.setup)
    passes = engine.setup.passes
    lower(model.network, engine.formats, passes, lambda _, graph: texts.append(format_graph(graph)))
    at = [step.name for step in passes].index(path.name.partition(".")[0])
    lines = difflib.unified_diff(texts[at - 1].splitlines(), texts[at].splitlines(), n=1)
    actual = "".join(f"{'…' if line[:2] == '@@' else line.rstrip()}\n" for line in list(lines)[3:])
    if request.config.getoption("--update", False):
        path.write_text(text + RULE + actual, "utf-8")
    else:
        assert actual == expected != ""
