"""A layer's expression, in two steps: `resolve` needs no other layer, `evaluate` needs shapes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import count, repeat
from typing import Any, NamedTuple, TypeAlias

from diffpc_compiler.frontend.functions import FUNCTIONS, GAIN, OUTER, SUM, Function
from diffpc_compiler.frontend.limits import MAX_DEPTH, MAX_NEURONS
from diffpc_compiler.frontend.signals import Signal, Site, activity, needs_own_layer
from diffpc_compiler.frontend.signatures import Bound
from diffpc_compiler.frontend.values import literal
from diffpc_compiler.network import Delay
from diffpc_dsl import Report, SourceError, Span, suggest
from diffpc_dsl.syntax import Argument, Call, Expression, Name, Number, Product, Sum

DELAY, DENSE = FUNCTIONS["delay"], FUNCTIONS["dense"]
_OPERATORS = {Sum: SUM, Product: GAIN}
_ORDER = "a layer is dropout(activation(prediction), p); the outer two are optional"


@dataclass(frozen=True)
class Application:
    """A call, a sum or a gain, whose function is known and whose arguments are valid."""

    node: Call | Sum | Product
    function: Function
    operands: tuple[Resolved, ...]
    values: Mapping[str, Any]


Resolved: TypeAlias = Application | Name
Shapes: TypeAlias = Mapping[str, tuple[int, ...]]
Changes: TypeAlias = Mapping[Span, Bound]
"""The arguments that overrides replace, by the span of their call."""


def resolve(
    node: Expression, changes: Changes, owner: Function | None = None, depth: int = 0
) -> Resolved:
    """Checks the whole of a layer's expression, or else an operand of `owner`."""
    if isinstance(node, Name):
        return node
    if not isinstance(node, Call | Sum | Product):
        message = f"{owner.signature.name if owner else 'a layer'} takes a layer's name or a term"
        raise SourceError.at(node.span, message, "write a term such as dense(source, units)")
    function = _function(node.function) if isinstance(node, Call) else _OPERATORS[type(node)]
    if owner:
        _check_nesting(node, function, owner)
    depth += function.role not in OUTER
    if depth > MAX_DEPTH:
        raise needs_own_layer(node, f"terms nest more than {MAX_DEPTH} deep")

    report, resolved = Report(), []
    operands, values = _arguments(node, function, changes.get(node.span, {}), report)
    for operand in operands:
        with report.gather():
            resolved.append(resolve(operand, changes, function, depth))
    report.check()
    if function is DELAY and not isinstance(operands[0], Name):
        hint = "put delay inside, as in dense(delay(a, 1), 10), or give the term its own layer"
        raise SourceError.at(operands[0].span, "delay takes a layer's name, not a term", hint)
    return Application(node, function, tuple(resolved), values)


def _function(name: Name) -> Function:
    if name.word not in FUNCTIONS:
        message = f"unknown function '{name.text}'"
        raise SourceError.at(name.span, message, suggest(name.text, FUNCTIONS))
    return FUNCTIONS[name.word]


def _check_nesting(node: Call | Sum | Product, function: Function, owner: Function) -> None:
    if function.role not in OUTER or (owner.role, function.role) == OUTER[::-1]:
        return
    message = f"{function.signature.name} cannot be inside {owner.signature.name}"
    if function is FUNCTIONS["softmax"]:
        raise SourceError.at(node.span, message, "softmax goes around the whole of an output")
    if owner.role in OUTER:
        raise SourceError.at(node.span, message, _ORDER)
    raise needs_own_layer(node, f"{message}, because it acts on a layer's state")


def _arguments(
    node: Call | Sum | Product, function: Function, changes: Bound, report: Report
) -> tuple[tuple[Expression, ...], dict[str, Any]]:
    """The operands, and the values of the other parameters."""
    signature = function.signature
    if isinstance(node, Sum):
        return node.terms, {}
    if isinstance(node, Product):
        terms = tuple(each for each in node.factors if not isinstance(each, Number))
        if len(terms) != 1:
            message = "'*' multiplies one term by a number"
            raise SourceError.at(node.span, message, "write a gain as in 0.5 * dense(a, 10)")
        numbers = (float(each.value) for each in node.factors if isinstance(each, Number))
        return terms, {"gain": math.prod(numbers)}
    if not function.operand:
        if not node.arguments or any(argument.name for argument in node.arguments):
            message = f"{signature.name} takes its parts unnamed, as in {signature.name}(a, b)"
            raise SourceError.at(node.span, message)
        return tuple(argument.value for argument in node.arguments), {}
    bound = signature.bind(node.arguments, report) | changes
    # A misspelt name is one mistake, and not also a missing argument.
    report.check()
    signature.require(bound, node.function.span)
    values = signature.read(bound, report)
    return (values.pop(function.operand),), values


class Mention(NamedTuple):
    """A layer's name in an expression, which makes one connection, and any delay around it."""

    name: Name
    delay: Delay | None = None


def mentions(resolved: Resolved) -> Iterator[Mention]:
    """In reading order."""
    if isinstance(resolved, Name):
        yield Mention(resolved)
    elif resolved.function is DELAY:
        ((name, _),) = mentions(resolved.operands[0])
        yield Mention(name, Delay(name.text, resolved.values["frames"]))
    else:
        for operand in resolved.operands:
            yield from mentions(operand)


def shape_of(term: Resolved, known: Shapes) -> tuple[int, ...] | None:
    """Its shape, if those that are known settle it. A delay may read a layer whose own is not."""
    if isinstance(term, Name):
        return known.get(term.text)
    if term.function is DENSE:
        return (term.values["units"],)
    shapes = [shape_of(operand, known) for operand in term.operands]
    if term.function is SUM:
        return next(filter(None, shapes), None)
    nodes = (each if isinstance(each, Name) else each.node for each in term.operands)
    found = [
        replace(activity(Name(""), shape, ""), node=node)
        for node, shape in zip(nodes, shapes, strict=True)
        if shape
    ]
    if len(found) < len(shapes):
        return None
    return term.function.apply(Site(term.node, repeat("")), *found, **term.values).shape


def evaluate(resolved: Resolved, layer: str, shapes: Shapes) -> Signal:
    stems = (layer if k == 1 else f"{layer}.{k}" for k in count(1))

    def value(term: Resolved) -> Signal:
        if isinstance(term, Name):
            return activity(term, shapes[term.text], layer)
        site = Site(term.node, stems)
        signal = term.function.apply(site, *map(value, term.operands), **term.values)
        if signal.size > MAX_NEURONS:
            raise site.error(
                f"{signal.described}, and {signal.size:,} neurons "
                f"are more than a layer's {MAX_NEURONS:,}"
            )
        return signal

    return value(resolved)


def prediction(resolved: Resolved, *, defaults: bool) -> Expression:
    """The canonical form of an expression, less its activation and dropout."""
    if isinstance(resolved, Name):
        return resolved
    function, signature = resolved.function, resolved.function.signature
    operands = tuple(prediction(operand, defaults=defaults) for operand in resolved.operands)
    if function.role in OUTER:
        return operands[0]
    if function is SUM:
        return Sum(operands)
    if function is GAIN:
        return Product((literal(resolved.values["gain"]), *operands))
    settings = (
        Argument(Name(name) if place else None, literal(value, signature.parameters[name]))
        for place, name in enumerate(function.settings)
        for value in [resolved.values[name]]
        if defaults or (name, value) not in signature.defaults.items()
    )
    return Call(Name(signature.name), (*(Argument(None, o) for o in operands), *settings))
