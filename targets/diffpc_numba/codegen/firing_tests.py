"""Firing tests: one comparison that shows that a neuron is silent for a whole cycle.

Until a neuron fires, its registers stay as they are and only the thresholds change. So a guard
`f(registers) > g(thresholds)` can hold on some tick only if it holds for the least g of the cycle.
"""

from collections.abc import Callable, Collection
from functools import reduce
from operator import and_, or_
from typing import NamedTuple

from diffpc_compiler.ir import Block, Expr, Op, When, names, operands, reads, rewrite, sends, writes


def independent_parts(block: Block) -> list[Block]:
    """The block, split into consecutive parts with no data dependence between them.

    Activity and errors fire separately, so a neuron that may send one skips the other's ticks.
    """
    for cut in range(1, len(block)):
        first, rest = block[:cut], block[cut:]
        changed = [writes(part) | sends(part).keys() for part in (first, rest)]
        if changed[0].isdisjoint(reads(rest) | changed[1]) and changed[1].isdisjoint(reads(first)):
            return [first, *independent_parts(rest)]
    return [block] if block else []


class FiringTest(NamedTuple):
    """A block, and a condition without which it does nothing on a tick."""

    block: Block
    condition: Expr
    thresholds: tuple[Expr, ...]
    """The condition's terms that read tables. Lowering one never makes the condition false."""

    def given(self, value: Callable[[Expr], Expr]) -> Expr:
        """The condition, with another value in place of each threshold."""

        def replaced(expr: Expr) -> Expr:
            match expr:
                case Op("gt" | "ge" as name, (left, right)) if right in self.thresholds:
                    return Op(name, (left, value(right)))
            return expr

        return rewrite(self.condition, replaced)


def firing_test_of(
    on_tick: Block, registers: Collection[str], tables: Collection[str]
) -> FiringTest | None:
    guards, thresholds = [], list[Expr]()

    def is_usable(condition: Expr) -> bool:
        match condition:
            case _ if names(condition).isdisjoint(tables):
                return True
            case Op("gt" | "ge", (left, right)) if names(left).isdisjoint(tables):
                if names(right).isdisjoint(registers):
                    thresholds.append(right)
                    return True
        return False

    for statement in on_tick:
        if not isinstance(statement, When):
            return None
        if not (parts := list(filter(is_usable, operands(statement.condition, "and")))):
            return None
        guards.append(reduce(and_, parts))
    return FiringTest(on_tick, reduce(or_, guards), tuple(dict.fromkeys(thresholds)))
