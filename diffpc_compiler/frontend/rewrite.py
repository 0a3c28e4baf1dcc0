"""Writes overrides into a text, and leaves its comments and layout as they are."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from diffpc_compiler.frontend.declarations import LAYER_OPTIONS
from diffpc_compiler.frontend.elaborate import elaborate
from diffpc_compiler.frontend.format import format_network, setting_arguments
from diffpc_compiler.frontend.functions import FUNCTIONS, Role
from diffpc_compiler.frontend.overrides import value_of
from diffpc_compiler.frontend.read_settings import read_kind
from diffpc_compiler.frontend.signatures import Signature
from diffpc_compiler.frontend.statements import STATEMENTS, Fields, Kinds, Switches, to_values
from diffpc_compiler.frontend.terms import find_terms, pick_term
from diffpc_compiler.network import Network
from diffpc_dsl import Report, SourceError, Span, parse, parse_override, unparse
from diffpc_dsl.syntax import (
    Argument,
    Call,
    Declaration,
    Expression,
    Name,
    Override,
    Program,
    Setting,
)

Edit: TypeAlias = tuple[Span, str]
"""A part of the text, and what replaces it."""
Step: TypeAlias = Callable[[Program], Edit]
_BOM = "\ufeff"


def rewrite(text: str, overrides: Sequence[str]) -> str:
    """Text that means by itself what `text` means with these overrides."""
    program = parse(text)
    network = elaborate(program, overrides)
    needed = list(overrides)
    for override in overrides:  # one that changes nothing would only clutter the text
        others = needed.copy()
        others.remove(override)
        if _means(network, text, others):
            needed = others

    edited = "".join(f"{line}\n" for line in text.removeprefix(_BOM).splitlines())
    for step in _steps([parse_override(override) for override in needed], network):
        span, replacement = step(parse(edited))
        edited = edited[: span.start] + replacement + edited[span.end :]
    if not _means(network, edited, ()):  # the meaning matters more than the layout
        edited = format_network(network)
    newline = "\r\n" if "\r\n" in text else "\n"
    return _BOM * text.startswith(_BOM) + edited.replace("\n", newline)


def _means(network: Network, text: str, overrides: Sequence[str]) -> bool:
    try:
        return elaborate(parse(text), overrides) == network
    except SourceError:
        return False


def _steps(overrides: Sequence[Override], network: Network) -> list[Step]:
    """In the order in which overrides apply: whole statements, then kinds, then values."""
    steps: list[Step] = [
        partial(_edit_layer, each) for each in overrides if each.subject.word not in STATEMENTS
    ]
    for keyword, form in STATEMENTS.items():
        own = [each for each in overrides if each.subject.word == keyword]
        steps += [partial(_put, keyword, each.arguments) for each in own if not each.key]
        if not (changes := [(each.key, value_of(each)) for each in own if each.key]):
            continue
        if isinstance(form, Switches):
            values = to_values(network.settings)[keyword]
            steps.append(partial(_put, keyword, setting_arguments(keyword, values, None)))
            continue
        if isinstance(form, Kinds):
            steps.append(partial(_edit_kind, keyword, form, changes))
        steps += [
            partial(_edit_value, keyword, form, key.word, value)
            for key, value in changes
            if key.word != "kind"
        ]
    return steps


def _setting(program: Program, keyword: str) -> Setting | None:
    settings = (each for each in program.statements if isinstance(each, Setting))
    return next((each for each in settings if each.keyword.word == keyword), None)


def _put(keyword: str, arguments: tuple[Argument, ...], program: Program) -> Edit:
    """Give a statement these arguments, adding it if the text lacks it."""
    written = ", ".join(map(unparse, arguments))
    if (setting := _setting(program, keyword)) and setting.arguments:
        return Span(setting.span.source, setting.arguments[0].span.start, setting.span.end), written
    if setting:
        return _after(setting.span), f" {written}"
    return _after(program.span), f"\n{keyword} {written}"


def _edit_kind(
    keyword: str, form: Kinds, changes: Sequence[tuple[Name, Expression]], program: Program
) -> Edit:
    setting = _setting(program, keyword)
    signature, carried = read_kind(keyword, form, setting, changes, Report())
    if setting:
        name, arguments = _parts(setting.arguments[0].value)
        if len(arguments) == len(carried) and signature.bind(arguments, Report()) == carried:
            return name.span, name.text if name.word == signature.name else signature.name
    kind = Name(signature.name)
    named = tuple(Argument(Name(key), value) for key, value in carried.items())
    return _put(keyword, (Argument(None, Call(kind, named) if named else kind),), program)


def _edit_value(
    keyword: str, form: Kinds | Fields, key: str, value: Expression, program: Program
) -> Edit:
    added = (Argument(Name(key), value),)
    if not (setting := _setting(program, keyword)):
        return _put(keyword, added, program)
    if isinstance(form, Fields):
        return _assign(form.signature, setting.arguments, key, value)
    name, arguments = _parts(kind := setting.arguments[0].value)
    if not arguments:
        return kind.span, unparse(Call(name, added))
    return _assign(form.by_name[name.word], arguments, key, value)


def _edit_layer(override: Override, program: Program) -> Edit:
    assert override.key
    layers = (each for each in program.statements if isinstance(each, Declaration))
    layer = next(each for each in layers if each.name == override.subject)
    key, value, whole = override.key.word, value_of(override), layer.value
    if term := pick_term(find_terms(whole), override):
        return _assign(term.function.signature, term.call.arguments, key, value)
    text = unparse(value)
    match key:
        case "shape":
            return whole.span, text
        case "range":
            return (layer.range.span, text) if layer.range else (_after(whole.span), f" in {text}")
        case "dropout":
            function = FUNCTIONS[whole.function.word] if isinstance(whole, Call) else None
            if function and function.role is Role.DROPOUT:
                return _assign(function.signature, _parts(whole)[1], "p", value)
            return whole.span, f"dropout({whole.span.text}, {text})"
    if layer.options:
        return _assign(Signature(layer.name.text, LAYER_OPTIONS), layer.options, key, value)
    return _after(layer.span), f"{'' if layer.span.text.endswith(',') else ','} {key}={text}"


def _assign(
    signature: Signature, arguments: Sequence[Argument], key: str, value: Expression
) -> Edit:
    """Replace an argument's value, named or not, or else add it after the last argument."""
    if old := signature.bind(arguments, Report()).get(key):
        return old.span, unparse(value)
    return _after(arguments[-1].span), f", {key}={unparse(value)}"


def _parts(node: Expression) -> tuple[Name, tuple[Argument, ...]]:
    assert isinstance(node, Call | Name)
    return (node.function, node.arguments) if isinstance(node, Call) else (node, ())


def _after(span: Span) -> Span:
    return Span(span.source, span.end, span.end)
