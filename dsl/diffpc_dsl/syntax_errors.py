"""Says in the user's terms why the parser stopped."""

import re
import unicodedata

from lark import UnexpectedInput, UnexpectedToken

from diffpc_dsl.diagnostics import SourceError, either, nearest
from diffpc_dsl.source import Span
from diffpc_dsl.syntax import SHAPE_KEYWORDS

_END = "the end of the line"
_TERMINALS = {
    "NAME": "a name",
    "NUMBER": "a number",
    "COLON": "':'",
    "EQUAL": "'='",
    "_IN": "'in'",
    "COMMA": "','",
    "RPAR": "')'",
    "RSQB": "']'",
    "$END": _END,
}
_CHARACTER_HINTS = {
    ";": "write one statement a line, and ',' between arguments",
    "\"'`‘’“”„«»": "names and values take no quotation marks",
    "−–—‐‑": "write a minus sign as '-'",
    "-": "a name is made of letters, digits and '_'",
    "/": "a comment starts with '#', and a fraction is written as a decimal",
    "^": "there is no arithmetic: write the number itself",
    "×·": "write a gain with '*', as in 0.5 * dense(a, 10)",
    "%": "write a share as a fraction, such as 0.1",
    "{}": "lists use [ ] and calls use ( )",
    "\\": "a statement carries on to the next line only inside brackets",
}
_WORD_BEFORE_NAME_AND_COLON = re.compile(r"[A-Za-z]+(?=\s+\w+\s*:)")


def explain(error: UnexpectedInput, statement: Span, *, is_override: bool) -> SourceError:
    if not is_override and (misspelt := _misspelt_input(statement)):
        return misspelt
    position = error.pos_in_stream or 0
    if not isinstance(error, UnexpectedToken):
        return _stray_character(statement.part(position, position + 1))

    if error.token.type == "$END":
        found, span = _END, statement.part(len(statement.text), len(statement.text))
    else:
        found = f"'{error.token[:40]}'"
        span = statement.part(position, position + len(error.token))
    accepted = error.accepts or error.expected
    expected = [words for terminal, words in _TERMINALS.items() if terminal in accepted]
    hint = _hint(error, statement.text[:position], is_override=is_override)
    return SourceError.at(span, f"expected {either(expected or ['a value'])}, found {found}", hint)


def _hint(error: UnexpectedToken, before: str, *, is_override: bool) -> str:
    if error.token == "," and error.accepts and "RPAR" in error.accepts:
        return "a list takes square brackets, as in [8, 8]"
    if is_override:
        return "write it as NAME.SETTING=VALUE, such as schedule.n=7"
    if error.token == "=" and before.strip().isidentifier():
        return "a statement starts with a keyword, as in `layer NAME = …` or `learn adamw(lr=0.01)`"
    return ""


def _misspelt_input(statement: Span) -> SourceError | None:
    """`inptu x: 4` is read as a setting and fails at the colon, but its first word is at fault."""
    word = _WORD_BEFORE_NAME_AND_COLON.match(statement.text)
    if not word or word[0].lower() in SHAPE_KEYWORDS:
        return None
    if not (meant := nearest(word[0], SHAPE_KEYWORDS)):
        return None
    span = statement.part(*word.span())
    return SourceError.at(span, f"unknown statement '{word[0]}'", f"did you mean '{meant}'?")


def _stray_character(span: Span) -> SourceError:
    character = span.text
    hint = next((hint for group, hint in _CHARACTER_HINTS.items() if character in group), "")
    if character.isascii() and character.isprintable():
        return SourceError.at(span, f"unexpected character {character!r}", hint)
    name = f"U+{ord(character):04X} {unicodedata.name(character, '')}".rstrip()
    return SourceError.at(
        span, f"unexpected character {name}", hint or "outside comments, use plain ASCII"
    )
