"""Matches arguments to parameters. Values from a file and from overrides take the same path."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from diffpc_compiler.frontend.values import Type
from diffpc_dsl import Report, SourceError, Span, suggest
from diffpc_dsl.syntax import Argument, Expression, Name

Bound: TypeAlias = dict[str, Expression]
"""The expression given for each parameter."""


@dataclass(frozen=True)
class Signature:
    """The parameters of a call or a statement. The first `positional` of them may go unnamed."""

    name: str
    parameters: Mapping[str, Type]
    positional: int = 0
    defaults: Mapping[str, object] = field(default_factory=dict)

    def parameter(self, name: Name) -> str:
        if name.word not in self.parameters:
            message = f"{self.name} has no setting '{name.text}'"
            raise SourceError.at(name.span, message, suggest(name.text, self.parameters))
        return name.word

    def bind(self, arguments: Iterable[Argument], report: Report) -> Bound:
        """The arguments by parameter. Those that match none are reported, and left out."""
        bound: Bound = {}
        unnamed = list(self.parameters)[: self.positional]
        for argument in arguments:
            with report.gather():
                if argument.name:
                    unnamed.clear()
                    name = self.parameter(argument.name)
                elif unnamed:
                    name = unnamed.pop(0)
                else:
                    raise self._needs_name(argument, bound)
                if name in bound:
                    raise SourceError.at(argument.span, f"{name} is given twice")
                bound[name] = argument.value
        return bound

    def require(self, bound: Bound, span: Span) -> None:
        if missing := [n for n in self.parameters if n not in bound and n not in self.defaults]:
            raise SourceError.at(span, f"{self.name} needs its {' and '.join(missing)}")

    def read(self, bound: Bound, report: Report) -> dict[str, Any]:
        """The defaults, and over them each bound value that is valid. The rest are reported."""
        values = dict(self.defaults)
        for name, node in bound.items():
            with report.gather():
                values[name] = self.parameters[name].read(node, name)
        return values

    def _needs_name(self, argument: Argument, bound: Bound) -> SourceError:
        free = [f"{name}=" for name in self.parameters if name not in bound]
        if not free:
            return SourceError.at(argument.span, f"too many arguments for {self.name}")
        hint = suggest(argument.span.text, free)
        return SourceError.at(argument.span, f"this argument of {self.name} needs a name", hint)
