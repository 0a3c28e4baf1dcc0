"""The Python blocks of the README and of every page in docs/, run as a reader would run them.

A page's blocks run in order, as one script, in a folder that holds examples/ and a net.dpc. To
leave a block out, put `<!-- not run: the reason -->` on the line before it.
"""

import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(
    r"^(?P<skip> *<!-- not run: \S.*-->\s*\n)? *```py(?:thon)?\b.*\n(?P<code>(?:.*\n)*?) *``` *$",
    re.MULTILINE,
)
NETWORK = """\
input  image: [8, 8]
layer  hidden = relu(dense(image, 16))
output label  = dense(hidden, 10)
learn adamw(epochs=1)
"""
DIGITS = """
import diffpc_compiler as dpc
from diffpc_compiler.data import load
train, test = load("digits").train, load("digits").test
x, y, x_test, y_test = train.x[:200], train.y[:200], test.x[:50], test.y[:50]
"""
GIVEN = {
    "data.md": """
from pathlib import Path
from PIL import Image
Path("pets.csv").write_text("mass,kind\\n" + "4.1,cat\\n30.5,dog\\n" * 5)
for kind in ("cat", "dog"):
    Path("photos", kind).mkdir(parents=True)
    Image.new("RGB", (40, 40)).save(f"photos/{kind}/1.png")
""",
    "loihi2.md": """
import sys
import diffpc_compiler as dpc
import numpy as np
dpc.compile("net.dpc", "loihi2", set=["schedule=cyclic(n=3, cycles=2)"]).emit("out")
sys.path.insert(0, "out")
import simulator.process
from lava.proc.io import sink, source
camera, motor = source.RingBuffer(data=np.ones((64, 1))), sink.RingBuffer(shape=(10,), buffer=1)
""",
    "model-files.md": DIGITS,
    "report.md": f"{DIGITS}model = dpc.compile('net.dpc')",
    "streams.md": """
import numpy as np
videos = [(np.random.default_rng(label).random((2, 1, 128, 128)), label) for label in (0, 1)]
""",
    "tuning.md": DIGITS,
}
"""What a page takes its reader to have already: code that runs before its blocks."""
CLAIMS = {
    "api.md": "assert oracle.evaluate(data.test.x, data.test.y).accuracy > 0.9",
    "inference.md": "assert completed.shape == (359, 64) and run.energy.shape == (400, 359)",
    "sequences.md": "assert (by_frame.argmax(axis=1) == y).mean() > 0.9",
    "writing-a-pass.md": "assert 'strict=true' in found.text",
}
"""What a page says of its blocks' results: code that runs after them."""


def script_of(page: Path) -> str:
    """The page's blocks, each on its own lines, so that a traceback gives the line in the page."""
    text, script = page.read_text("utf-8"), ""
    for block in BLOCK.finditer(text):
        if not block["skip"]:
            script += "\n" * (text.count("\n", 0, block.start("code")) - script.count("\n"))
            script += textwrap.dedent(block["code"])
    return script


PAGES = [
    page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))) if script_of(page)
]


def test_what_is_given_and_claimed_is_for_pages_that_run():
    assert {*GIVEN, *CLAIMS} <= {page.name for page in PAGES}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_its_python_blocks_run(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "net.dpc").write_text(NETWORK)
    (tmp_path / "given.py").write_text(GIVEN.get(page.name, ""), "utf-8")
    script = f"from given import *{script_of(page)}{CLAIMS.get(page.name, '')}\n"
    (file := tmp_path / f"{page.name}.py").write_text(script, "utf-8")
    result = subprocess.run([sys.executable, file], cwd=tmp_path, capture_output=True, timeout=900)
    assert result.returncode == 0, result.stderr.decode(errors="replace")
