"""Finds the call that an override such as `edges.kernel=3` or `edges.2.kernel=3` means."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from diffpc_compiler.frontend.functions import FUNCTIONS, Function, Role
from diffpc_dsl import SourceError, either
from diffpc_dsl.syntax import Call, Expression, Override, Product, Sum

_PREFIXES = {Role.WEIGHTED: "", Role.POOL: "pool"}
_MAX_LISTED = 6


@dataclass(frozen=True)
class Term:
    """Weighted terms are labelled 1, 2, … as their parameters are, and pools pool1, pool2, …"""

    label: str
    call: Call
    function: Function


def find_terms(expression: Expression) -> list[Term]:
    """The calls that have settings, in reading order."""
    terms, counts = [], Counter[str]()
    for call in _calls(expression):
        if (function := FUNCTIONS.get(call.function.word)) and function.settings:
            prefix = _PREFIXES.get(function.role, function.signature.name)
            counts[prefix] += 1
            terms.append(Term(f"{prefix}{counts[prefix]}", call, function))
    return terms


def pick_term(terms: Sequence[Term], override: Override) -> Term | None:
    """None if the override names no term and no term has its setting."""
    assert override.key
    layer, key, label = override.subject.text, override.key.word, override.term
    able = [term for term in terms if key in term.function.settings]
    chosen = [term for term in able if not label or term.label == label.word]
    if len(chosen) == 1 or not (label or chosen):
        return next(iter(chosen), None)
    ways = [f"{layer}.{t.label}.{key} for {t.function.signature.name}" for t in able[:_MAX_LISTED]]
    hint = f"pick one, in reading order: {either(ways)}" if ways else ""
    if label:
        message = f"{layer} has no term '{label.text}' with a setting '{key}'"
        raise SourceError.at(label.span, message, hint)
    message = f"{len(chosen)} terms of {layer} have a setting '{key}'"
    raise SourceError.at(override.key.span, message, hint)


def _calls(node: Expression) -> Iterator[Call]:
    if isinstance(node, Call):
        yield node
        for argument in node.arguments:
            yield from _calls(argument.value)
    elif isinstance(node, Sum | Product):
        for term in node.terms if isinstance(node, Sum) else node.factors:
            yield from _calls(term)
