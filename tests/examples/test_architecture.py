"""The architecture page against the code, and the changelog's step for targets."""

import re
from pathlib import Path

from diffpc_compiler import backend
from diffpc_compiler.ir import Bindings
from diffpc_compiler.support.plugins import installed

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/architecture.md").read_text("utf-8")


def first_column(heading):
    rows = re.search(rf"\| {heading} \|.*?\n\n", PAGE, re.DOTALL)[0].splitlines()[2:-1]
    return [name for row in rows for name in re.findall(r"`(.*?)`", row.split("|")[1])]


def test_every_file_that_it_names_exists():
    roots = [ROOT / name for name in ("", "diffpc_compiler", "targets", "targets/diffpc_numba")]
    paths = re.findall(r"[\w/]+\.py\b", PAGE)
    assert len(paths) > 15
    assert [path for path in paths if not any((root / path).is_file() for root in roots)] == []


def test_its_layers_are_those_that_are_enforced():
    contract = (ROOT / ".importlinter").read_text("utf-8").partition("contract:core]")[2]
    lines = contract.partition("layers =\n")[2].partition("\n\n")[0].splitlines()
    assert first_column("Package") == [n.strip() for line in lines[::-1] for n in line.split("|")]


def test_it_lists_every_pass_and_binding():
    assert set(first_column("Pass")) == installed("diffpc.passes").keys()
    assert set(first_column("Binding")) == vars(Bindings()).keys()


def test_the_names_that_the_changelog_moves_are_in_the_backend():
    rows = re.findall(
        r"\| `diffpc_compiler\..*?` \|(.*)", (ROOT / "CHANGELOG.md").read_text("utf-8")
    )
    names = {name for row in rows for name in re.findall(r"`(\w+)`", row)}
    assert {"FixedPointTarget", "Machine"} <= names <= set(backend.__all__)
