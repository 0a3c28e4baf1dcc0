from diffpc_compiler.ir import (
    Assign,
    Const,
    Program,
    Ref,
    Require,
    Send,
    When,
    flatten,
    format_graph,
    format_table,
    reads,
    sends,
    transform,
    writes,
)
from diffpc_compiler.ir.text import format_block
from diffpc_compiler.testing import Case

a, b, T = map(Ref, "abT")
FIRE = When(a > T, (Assign("b", b + T), Send("s", Const(1), T)))
BLOCK = (Require(a >= 0, "a is negative"), FIRE)


def test_queries_look_inside_a_when() -> None:
    assert len(list(flatten(BLOCK))) == 4
    assert (reads(BLOCK), writes(BLOCK), sends(BLOCK)) == ({"a", "b", "T"}, {"b"}, {"s": T})


def test_a_when_goes_with_its_last_statement() -> None:
    assert transform(BLOCK, lambda s: None if isinstance(s, Assign | Send) else s) == BLOCK[:1]


def test_a_program_may_run_in_one_cycle() -> None:
    assert [Program(BLOCK, cycle=1).runs_in(cycle) for cycle in range(3)] == [False, True, False]
    assert not Program().runs_in(0)


def test_text() -> None:
    assert list(format_block(BLOCK)) == [
        "require a >= 0, 'a is negative'",
        "when a > T:",
        "    b = b + T",
        "    send s = 1, worth T",
    ]
    assert format_table([4, 2, 4, 2]) == "[4, 2] * 2"
    assert format_table([4, 2, 4]) == "[4, 2, 4]"


def test_a_rewrite_keeps_to_its_phases_and_leaves_the_graph_alone() -> None:
    graph = Case("input x: 1 \n layer h = dense(x, 1) \n output y = dense(h, 1)").engine().graph
    text = format_graph(graph)
    changed = graph.rewrite(lambda e: Ref("x_A") if e == Ref("x_F") else e, ["prime"])
    assert "x_F" not in reads(changed.program("h", "prime").statements)
    assert changed.program("h", "relax") == graph.program("h", "relax")
    assert format_graph(graph) == text
