from dataclasses import dataclass

import pytest
from hypothesis import settings

from diffpc_compiler import CompileError
from diffpc_compiler.ir import Assign, Const, Graph, InvalidGraph, Program, Ref, Unit
from diffpc_compiler.passes import Pass, resolve
from diffpc_compiler.passes.hoist_constant_drives import HoistConstantDrives
from diffpc_compiler.passes.pipeline import DEFAULT, LOWERING, OPTIMISING
from diffpc_compiler.testing import Case, check_pass

CASE = Case("input x: 2 \n layer h = relu(dense(x, 3)) \n output y = dense(h, 1)")


@dataclass(frozen=True)
class Add(Pass):
    """Adds a unit with one program."""

    name = "add"
    layer: str = "h"
    program: Program = Program()  # noqa: RUF009 (it is frozen)

    def apply(self, graph: Graph) -> Graph:
        graph = graph.copy()
        graph.put(Unit(self.layer, "extra", programs={"relax": self.program}))
        return graph


@pytest.mark.parametrize("name", DEFAULT)
def test_every_pass_of_ours_goes_through_the_kit(name: str) -> None:
    check_pass(name, examples=settings().max_examples * 3 // 5, seed=DEFAULT.index(name))


def test_signs_change_the_default_pipeline() -> None:
    def spelt(passes: object) -> list[str]:
        return [step.name for step in resolve(passes)]

    assert spelt(None) == spelt("") == list(DEFAULT)
    assert spelt("-fuse-cycles") == [name for name in DEFAULT if name != "fuse-cycles"]
    assert spelt([Add()]) == [*LOWERING, "add", *OPTIMISING]
    assert spelt(" , ".join(LOWERING)) == list(LOWERING)


@pytest.mark.parametrize(
    ("passes", "message"),
    [
        ("-fuse-cycle", "Did you mean 'fuse-cycles'"),
        ("+fuse-cycles,assign-formats", "every pass a . or a -"),
        ("+missing.py:Pass", "no such file"),
        ("-assign-formats", "assign-formats"),
    ],
)
def test_a_bad_pipeline_is_refused(passes: str, message: str) -> None:
    with pytest.raises(CompileError, match=message):
        CASE.engine(passes=passes)


def test_an_invalid_graph_is_blamed_on_its_pass() -> None:
    with pytest.raises(InvalidGraph, match=r"invalid after add: .*reads typo"):
        CASE.engine(passes=[Add(program=Program((Assign("x_T", Ref("typo")),)))])


def test_a_program_that_reads_an_accumulator_on_every_tick_is_not_fused() -> None:
    eager = Add(program=Program(on_tick=(Assign("e_T", Ref("x_T") - Ref("x_F")),)))
    assert CASE.engine().graph.stages["relax"].fused
    graph = CASE.engine(passes=[eager]).graph
    assert not graph.stages["relax"].fused


def test_an_input_that_can_change_is_not_hoisted() -> None:
    leaky = Add("x", Program((Assign("x_A", Const(0)),)))
    graph = leaky.apply(CASE.engine(passes=LOWERING).graph)
    assert HoistConstantDrives().apply(graph).program("x", "relax") == graph.program("x", "relax")


def test_a_pass_with_no_name_or_no_sign_is_told_so(tmp_path) -> None:
    (file := tmp_path / "mine.py").write_text(
        "from diffpc_compiler.passes import Pass\n"
        "class Nameless(Pass):\n    def apply(self, graph): return graph\n"
        "class Named(Nameless):\n    name = 'named'\n"
    )
    with pytest.raises(CompileError, match="Nameless has no name"):
        CASE.model(passes=f"+{file}:Nameless")
    with pytest.raises(CompileError, match=r"put \+ before it"):
        CASE.model(passes=f"{file}:Named")
