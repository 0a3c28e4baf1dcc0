"""Text to syntax tree."""

import math
import re
from functools import cache
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import Any

from lark import Lark, Token, UnexpectedInput

from diffpc_dsl import syntax
from diffpc_dsl.diagnostics import Report, SourceError
from diffpc_dsl.limits import MAX_CHARACTERS, MAX_NAME_LENGTH, MAX_NUMBER_LENGTH, MAX_STATEMENTS
from diffpc_dsl.lines import check_brackets, excess, split_statements
from diffpc_dsl.source import Source, Span
from diffpc_dsl.syntax_errors import explain

_WHOLE_NUMBER = re.compile(r"[+-]?[0-9_]+")
_LEADING_ZERO = re.compile(r"[+-]?0[0-9]")


def parse(text: str, filename: str = "<text>") -> syntax.Program:
    """Raises `SourceError` with the first syntax error of each statement that has one."""
    whole = _whole(filename, text)
    report = Report()
    statements: list[syntax.Statement] = []
    for span in split_statements(whole.source):
        if len(statements) == MAX_STATEMENTS:
            report.add(SourceError.at(span, f"a file has at most {MAX_STATEMENTS:,} statements"))
            break
        with report.gather():
            statements.append(_parse(span, "statement"))
    report.check()
    return syntax.Program(tuple(statements), span=whole)


def parse_file(path: str | PathLike[str]) -> syntax.Program:
    """Parses a UTF-8 file. Raises `OSError` if it cannot be read."""
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except UnicodeDecodeError:
        raise _not_utf8(str(path), "some bytes do not decode") from None
    return parse(text, str(path))


def parse_override(text: str, origin: str = "--set") -> syntax.Override:
    """Parses `schedule.n=7` or `learn=sgd(lr=0.1)`."""
    override: syntax.Override = _parse(_whole(origin, text), "override")
    return override


def parse_expression(text: str) -> syntax.Expression:
    """Parses `dense(a + b, 10)`."""
    expression: syntax.Expression = _parse(_whole("<text>", text), "expression")
    return expression


def _whole(name: str, text: str) -> Span:
    if "\0" in text:
        raise _not_utf8(name, "it holds NUL characters")
    # A comment ends at any kind of line break, so tokens are counted in the normalised text.
    source = Source(name, text) if len(text) > MAX_CHARACTERS else Source.of(name, text)
    if limit := excess(source.text):
        message = f"the text is longer than {limit}"
        raise SourceError.at(Span(Source(name, ""), 0, 0), message, "is this a .dpc file?")
    return Span(source, 0, len(source.text))


def _not_utf8(name: str, evidence: str) -> SourceError:
    hint = "if it is a .dpc file in UTF-16 or another encoding, save it again as UTF-8"
    return SourceError.at(Span(Source(name, ""), 0, 0), f"this is not UTF-8 text: {evidence}", hint)


@cache
def _parser() -> Lark:
    grammar = files("diffpc_dsl").joinpath("grammar.lark").read_text(encoding="utf-8")
    starts = ["statement", "override", "expression"]
    return Lark(grammar, parser="lalr", start=starts, propagate_positions=True)


def _parse(span: Span, rule: str) -> Any:
    check_brackets(span)
    try:
        tree = _parser().parse(span.text, start=rule)
    except UnexpectedInput as error:
        raise explain(error, span, is_override=rule == "override") from None
    return _build(tree, span)


def _build(tree: Any, within: Span) -> Any:
    """Turns lark's untyped tree, whose positions count from `within`, into nodes."""
    if tree is None:
        return None
    if isinstance(tree, Token):
        span = within.part(tree.start_pos or 0, tree.end_pos or 0)
        return _number(span) if tree.type == "NUMBER" else _name(span)

    children = tuple(_build(child, within) for child in tree.children)
    if tree.data in ("arguments", "options"):
        return children
    span = within.part(tree.meta.start_pos, tree.meta.end_pos)
    match tree.data, children:
        case "declaration", (keyword, name, value, options):
            return syntax.Declaration(keyword, name, value, None, options, span=span)
        case "override", (subject, term, key, arguments):
            return syntax.Override(subject, key, arguments, term, span=span)
        case "list", _:
            return syntax.List(children, span=span)
        case "sum", _:
            return syntax.Sum(children, span=span)
        case "product", _:
            return syntax.Product(children, span=span)
    # Every other rule is named after its node, and lists that node's fields in order.
    return getattr(syntax, tree.data.capitalize())(*children, span=span)


def _name(span: Span) -> syntax.Name:
    if len(span.text) > MAX_NAME_LENGTH:
        raise SourceError.at(span, f"this name is longer than {MAX_NAME_LENGTH} characters")
    return syntax.Name(span.text, span=span)


def _number(span: Span) -> syntax.Number:
    text = span.text
    if len(text) > MAX_NUMBER_LENGTH:
        raise SourceError.at(span, f"this number is longer than {MAX_NUMBER_LENGTH} characters")
    # Otherwise `[1,024]` would quietly be the two numbers 1 and 24.
    if _LEADING_ZERO.match(text):
        hint = "a comma separates values: write 0.05 and 1024, not 0,05 and 1,024"
        raise SourceError.at(span, f"the number {text} has a leading zero", hint)
    value = int(text) if _WHOLE_NUMBER.fullmatch(text) else float(text)
    if math.isinf(value):
        raise SourceError.at(span, f"the number {text} is too large")
    return syntax.Number(value, span=span)
