"""Cuts a text into statements, so that a syntax error in one does not hide those in the rest."""

import re
from collections.abc import Iterator

from diffpc_dsl.diagnostics import SourceError
from diffpc_dsl.limits import MAX_CHARACTERS, MAX_NESTING, MAX_TOKENS
from diffpc_dsl.source import Source, Span

_LINE = re.compile(r"^[^\S\n]*(?P<code>[^#\s](?:[^#\n]*[^#\s])?)", re.MULTILINE)
# No expression has two words in a row, so such a line starts a statement even inside brackets.
_STATEMENT_START = re.compile(r"[A-Za-z]+\s+[A-Za-z_]")
_BRACKET_OR_COMMENT = re.compile(r"[][()]|#.*")
_TOKEN_OR_COMMENT = re.compile(r"#.*|([A-Za-z_]\w*|[0-9][0-9.]*|\S)")
_CLOSERS = {"(": ")", "[": "]"}


def split_statements(source: Source) -> Iterator[Span]:
    """The span of each statement: one line, or as many as it takes to close its brackets."""
    start, end, depth = None, 0, 0
    for line in _LINE.finditer(source.text):
        code = line["code"]
        if start is not None and (depth <= 0 or _STATEMENT_START.match(code)):
            yield Span(source, start, end)
            start, depth = None, 0
        if start is None:
            start = line.start("code")
        end = line.end("code")
        depth += sum(code.count(opener) - code.count(_CLOSERS[opener]) for opener in _CLOSERS)
    if start is not None:
        yield Span(source, start, end)


def excess(text: str) -> str:
    """The limit on size that a text passes, if any. Finding out is far quicker than parsing."""
    if len(text) > MAX_CHARACTERS:
        return f"{MAX_CHARACTERS:,} characters"
    if sum(map(bool, _TOKEN_OR_COMMENT.findall(text))) > MAX_TOKENS:
        return f"{MAX_TOKENS:,} names, numbers and signs"
    return ""


def check_brackets(statement: Span) -> None:
    """Refuse brackets that do not pair up, or nest deeper than recursive code can follow."""
    opened: list[Span] = []
    for match in _BRACKET_OR_COMMENT.finditer(statement.text):
        here = statement.part(*match.span())
        if here.text in _CLOSERS:
            opened.append(here)
            if len(opened) > MAX_NESTING:
                raise SourceError.at(here, f"brackets nest more than {MAX_NESTING} deep")
        elif here.text in _CLOSERS.values():
            if not opened:
                raise SourceError.at(here, f"this '{here.text}' closes nothing")
            closer = _CLOSERS[opened.pop().text]
            if here.text != closer:
                raise SourceError.at(here, f"expected '{closer}', found '{here.text}'")
    if opened:
        raise SourceError.at(opened[-1], f"this '{opened[-1].text}' is never closed")
