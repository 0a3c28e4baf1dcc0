"""The syntax tree. Nodes are equal when they say the same thing, wherever they were written."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeAlias

from diffpc_dsl.source import NOWHERE, Span

SHAPE_KEYWORDS = ("input", "latent")
"""These declare a layer by its shape, and the others by an expression."""
DECLARATION_KEYWORDS = (*SHAPE_KEYWORDS, "layer", "output")


@dataclass(frozen=True)
class Node:
    span: Span = field(default=NOWHERE, compare=False, repr=False, kw_only=True)


@dataclass(frozen=True)
class Number(Node):
    value: int | float


@dataclass(frozen=True)
class Name(Node):
    text: str

    @property
    def word(self) -> str:
        """The name as one of the language's own words, which ignore letter case."""
        return self.text.lower()


@dataclass(frozen=True)
class List(Node):
    items: tuple[Expression, ...]


@dataclass(frozen=True)
class Argument(Node):
    """`name=value`, or a bare `value`."""

    name: Name | None
    value: Expression


@dataclass(frozen=True)
class Call(Node):
    function: Name
    arguments: tuple[Argument, ...]


@dataclass(frozen=True)
class Sum(Node):
    terms: tuple[Expression, ...]


@dataclass(frozen=True)
class Product(Node):
    factors: tuple[Expression, ...]


Expression: TypeAlias = Number | Name | List | Call | Sum | Product


@dataclass(frozen=True)
class Declaration(Node):
    """`input name: value in range` or `layer name = value`, and options."""

    keyword: Name
    name: Name
    value: Expression
    range: Expression | None = None
    options: tuple[Argument, ...] = ()


@dataclass(frozen=True)
class Setting(Node):
    """Any other statement: a keyword and its arguments."""

    keyword: Name
    arguments: tuple[Argument, ...]


Statement: TypeAlias = Declaration | Setting


@dataclass(frozen=True)
class Program(Node):
    statements: tuple[Statement, ...]


@dataclass(frozen=True)
class Override(Node):
    """`subject=…`, `subject.key=…` or `subject.term.key=…`, given from outside the file."""

    subject: Name
    key: Name | None
    arguments: tuple[Argument, ...]
    term: Name | None = None
