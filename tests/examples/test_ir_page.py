"""The IR's reference page against the code."""

import inspect
import re
from pathlib import Path

from diffpc_compiler import ir
from diffpc_compiler.ir.expr import OPERATIONS

PAGE = (Path(__file__).parents[2] / "docs/ir.md").read_text("utf-8")


def constructor(name):
    def spelt(parameter):
        default = {"<factory>": "{}"}.get(text := repr(parameter.default), text)
        is_required = parameter.default is parameter.empty
        return parameter.name + ("" if is_required else f"={default.replace('value=', '')}")

    return (
        f"{name}({', '.join(map(spelt, inspect.signature(getattr(ir, name)).parameters.values()))})"
    )


def test_it_shows_the_constructor_of_every_class():
    classes = {name for name in ir.__all__ if type(getattr(ir, name)) is type}
    shown = re.findall(r"^\| `([A-Z]\w+\(.*?\))` \|", PAGE, re.MULTILINE)
    assert sorted(shown) == sorted(map(constructor, classes - {"Expr", "InvalidGraph"}))


def test_it_shows_every_operation():
    assert [name for name in OPERATIONS if not re.search(rf"`{name}[`(]", PAGE)] == []
