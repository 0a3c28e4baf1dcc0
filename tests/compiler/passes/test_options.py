"""A pass's options, from text, from overrides and from model files."""

import runpy
from dataclasses import replace
from importlib.metadata import EntryPoint
from pathlib import Path

import numpy as np
import pytest

import diffpc_compiler as dpc
from diffpc_compiler.passes import resolve
from diffpc_compiler.passes.pipeline import DEFAULT, LOWERING, OPTIMISING
from diffpc_compiler.storage import model_file
from diffpc_compiler.support import plugins

NETWORK = "input x: 2\nlayer h = relu(dense(x, 3))\noutput y = dense(h, 2)\nlearn sgd(epochs=1)\n"
X = np.random.default_rng(0).random((10, 2), np.float32)
Y = np.arange(10) % 2
PASSES = """\
from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from diffpc_compiler.passes import Pass

if TYPE_CHECKING:
    from diffpc_compiler.ir import Graph


@dataclass(frozen=True)
class Lossy(Pass):
    name = "lossy-links"
    share: float = 0.0
    count: int = 1
    on: bool = False

    def __post_init__(self):
        if not 0 <= self.share <= self.count:
            raise ValueError("share must be from 0 to count")

    def apply(self, graph):
        return graph.copy()


@dataclass(frozen=True)
class Rich(Pass):
    name = "rich"
    layers: tuple[str, ...]
    mode: Literal["up", "down"] = "up"
    limit: float | None = None
    extra: Graph | None = None

    def apply(self, graph):
        return graph.copy()
"""


@pytest.fixture(autouse=True)
def mine(tmp_path, monkeypatch):
    """The classes of mine.py, of which `lossy-links` is installed."""
    monkeypatch.chdir(tmp_path)
    Path("net.dpc").write_text(NETWORK)
    np.savez("data.npz", x=X, y=Y)
    Path("mine.py").write_text(PASSES)
    classes = runpy.run_path("mine.py")
    load = EntryPoint.load
    monkeypatch.setattr(EntryPoint, "load", lambda self: classes.get(self.value) or load(self))
    entry = EntryPoint("lossy-links", "Lossy", "diffpc.passes")
    monkeypatch.setitem(plugins.installed("diffpc.passes"), entry.name, entry)
    return classes


def added(passes):
    return [step.spelling for step in passes if step.name not in DEFAULT]


def lossy(share=0.0, count=1, on="false"):
    return f"lossy-links(share={share}, count={count}, on={on})"


def saved(passes):
    dpc.compile(NETWORK, "reference", passes=passes).save("model.safetensors")
    return "model.safetensors"


def record(path, text):
    """Make the file name this as its added pass."""
    old = model_file.read(path)
    header = replace(old.header, passes=[*LOWERING, text, *OPTIMISING])
    model_file.write(path, replace(old, header=header))


def test_options_take_their_fields_types_and_spell_themselves():
    rich = """+mine.py:Rich(layers=[h, "a,)b", it], mode=down, limit=inf)"""
    first, second = resolve(f"+lossy-links(share=1, on=true), -fuse-cycles,{rich}")[6:8]
    assert first.spelling == lossy(1.0, on="true")
    assert (second.layers, second.mode, second.limit) == (("h", "a,)b", "it"), "down", np.inf)
    (again,) = resolve(second.spelling.replace("rich", "mine.py:Rich"))
    assert vars(again) == vars(second)


def test_a_file_s_path_may_hold_brackets_and_an_apostrophe():
    (folder := Path("Jo's files (2)")).mkdir()
    (folder / "mine.py").write_text(PASSES)
    passes = f"+{folder}/mine.py:Lossy(count=3, share=2),+{folder}/mine.py:Lossy"
    assert added(resolve(passes)) == [lossy(2.0, 3), lossy()]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("+lossy-links(shar=1)", "no option 'shar'. Did you mean 'share'"),
        ("+lossy-links(count=1.5)", "count must be a whole number, not 1.5"),
        ("+lossy-links(count=true)", "count must be a whole number"),
        ("+lossy-links(on=1)", "on must be true or false"),
        ("+lossy-links(share=nan)", "share must be a number"),
        ("+lossy-links(share=open('ran', 'w'))", "share must be a number"),
        ("+lossy-links(share=2)", "'lossy-links': share must be from 0 to count"),
        ("+lossy-links(0.5)", "Name each one once"),
        ("+lossy-links(on=true, on=false)", "Name each one once"),
        ("+lossy-links(share=0.5", "cannot read the options"),
        ("+fuse-cycles(a=1)", "it has no options"),
        ("+mine.py:Rich", "missing a required argument: 'layers'"),
        ("+mine.py:Rich(layers=[], mode=left)", "mode is 'left'"),
    ],
)
def test_a_bad_option_is_named(run, text, message):
    code, _, error = run("check", "net.dpc", "--passes", text)
    assert code == 1
    assert message in error
    assert not Path("ran").exists()


def test_overrides_reach_passes_together_and_leave_the_rest_to_the_network(mine):
    changes = {"lossy-links.share": 2, "lossy-links.count": 4, "rich.layers": ["h"], "h.units": 5}
    model = dpc.compile(
        NETWORK, "float", passes=[mine["Lossy"](on=True), "+mine.py:Rich"], set=changes
    )
    assert model.passes[6].spelling == lossy(2.0, 4, "true")
    assert (model.passes[7].layers, model.network.layer("h").size) == (("h",), 5)
    assert dpc.compile(NETWORK, "float", passes=model.passes).passes == model.passes


@pytest.mark.parametrize(
    ("key", "message"),
    [("lossy-links", r"Add it with --passes \+lossy-links"), ("lossy-link", "mean 'lossy-links'")],
)
def test_an_override_of_an_absent_pass_says_to_add_it(key, message):
    with pytest.raises(dpc.CompileError, match=message):
        dpc.compile(NETWORK, "float", set={f"{key}.share": 0.5})


def test_commands_save_options_and_take_overrides_of_saved_ones(run):
    data = ["--data", "data.npz", "--target", "reference"]
    options = ["--passes", "+lossy-links(count=2, on=true)", "--set", "lossy-links.share=0.5"]
    run("train", "net.dpc", *data, *options, "-o", "model.safetensors")
    assert added(dpc.load("model.safetensors", "float").passes) == [lossy(0.5, 2, "true")]
    assert run("eval", "model.safetensors", *data, "--set", "lossy-links.share=2")[0] == 0
    for command in (["eval", "model.safetensors"], ["stream", "net.dpc", *options]):
        assert "from 0 to count" in run(*command, *data, "--set", "lossy-links.share=3")[2]


@pytest.mark.parametrize(
    ("passes", "expected"),
    [
        (
            "+mine.py:Rich(layers=[])",
            [lossy(0.5), 'rich(layers=[], mode="up", limit=none, extra=none)'],
        ),
        ("+lossy-links(count=2)", [lossy(0.5, 2)]),
        ("-fuse-cycles", [lossy(0.5)]),
        ("-lossy-links", []),
        ("-lossy-links,+lossy-links", [lossy()]),
    ],
)
def test_signs_change_a_model_s_own_pipeline(passes, expected):
    path = saved("+lossy-links(share=0.5),-fuse-cycles")
    loaded = dpc.load(path, "float", passes=passes).passes
    assert added(loaded) == expected
    assert [step.name for step in loaded[-2:]] == list(OPTIMISING[:2])
    assert dpc.load(path, "float", passes="").passes == resolve()


def test_a_pass_that_is_not_installed_must_be_given_and_gets_its_saved_options():
    path = saved("+mine.py:Rich(layers=[h], limit=3)")
    for passes in (None, "+lossy-links"):
        with pytest.raises(dpc.DataError, match="the pass rich, which is not installed"):
            dpc.load(path, "float", passes=passes)
    assert dpc.load(path, "float", passes="+mine.py:Rich").passes[6].limit == 3


@pytest.mark.parametrize(
    "text", ["evil.py:P(a=1)", "+evil.py:P", "lossy-links(),evil.py:P", "lossy-links(on=exit())"]
)
def test_a_model_file_runs_nothing_that_it_names(text):
    Path("evil.py").write_text("open('ran', 'w').close()")
    record(path := saved(None), text)
    for passes in (None, "+mine.py:Rich(layers=[])"):
        with pytest.raises(dpc.DataError, match=path):
            dpc.load(path, "float", passes=passes)
    assert not Path("ran").exists()


def test_a_file_with_the_old_spelling_opens_and_resumes():
    def fit(passes):
        model = dpc.compile(NETWORK, "reference", passes=passes)
        model.fit(X, Y, save_to="model.safetensors", resume=True)

    fit("+lossy-links(share=1)")
    record("model.safetensors", "lossy-links{'share': 1, 'count': 1, 'on': False}")
    assert added(dpc.load("model.safetensors", "float").passes) == [lossy(1.0)]
    fit("+lossy-links(share=1)")
    with pytest.raises(dpc.DataError, match=r"another run \(passes"):
        fit("+lossy-links(share=0.5)")


def test_an_option_that_text_cannot_hold_needs_the_pass_itself(mine):
    step = mine["Rich"]((), extra=len)
    assert dpc.load(saved([step]), "float", passes=[step]).passes[6] is step
