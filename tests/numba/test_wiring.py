"""The wiring names a class for each connection, and refuses one that it has no class for."""

from dataclasses import replace

import pytest

import diffpc_compiler as dpc
from diffpc_compiler.errors import CompileError
from diffpc_compiler.formats import Format
from diffpc_compiler.network import Identity
from diffpc_numba import NumbaTarget
from diffpc_numba.codegen.wiring import generate

TEXT = "input x: [1, 4, 4]\nlayer a = dense(maxpool(x, 2), 4)\noutput y = dense(a, 4)"


class Reverse(Identity):
    def forward(self, weight, x):
        return x[:, ::-1]


def check_with(index, change):
    graph = dpc.compile(TEXT).graph.copy()
    connections = list(graph.network.connections)
    connections[index] = change(connections[index])
    graph.network = replace(graph.network, connections=tuple(connections))
    NumbaTarget().check(graph)


def test_an_unknown_operator_is_refused():
    with pytest.raises(CompileError, match=r"layer 'y' .* operator 'reverse', .* 'numba'"):
        check_with(1, lambda c: replace(c, operator=Reverse(4), weight=None))


def test_an_unknown_pool_is_refused():
    with pytest.raises(CompileError, match=r"layer 'a' .* pool 'median', .* 'numba'"):
        check_with(0, lambda c: replace(c, pool=replace(c.pool, kind="median")))


def test_each_weight_has_the_limit_of_its_own_format():
    graph = dpc.compile(TEXT).graph.copy()
    weights = dict(graph.formats.weights)
    weights["y.weight"] = Format(12, weights["y.weight"].fraction)
    graph.formats = replace(graph.formats, weights=weights)
    assert [plan.weight_limit for plan in generate(graph)[0].connections] == [127, 2047]
