"""Printing the rule's symbols where the encoding lacks them, as in a pipe on Windows."""

import codecs
import io
import sys
import unicodedata

SIGNS = {
    "−": "-",
    "′": "'",
    "≤": "<=",
    "≥": ">=",
    "±": "+/-",
    "→": "->",
    "←": "<-",
    "×": "x",
    "·": "*",
}
SIGNS |= {"√": "sqrt", "‖": "||", "∂": "d", "ᵀ": "^T", "²": "^2", "…": "...", "–": "-"}


def spell_out_symbols() -> None:
    """From now on, standard output and error spell out any character that they cannot encode."""
    codecs.register_error("spell_out", _spell_out)
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="spell_out")


def _spell_out(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return "".join(map(_spelling, error.object[error.start : error.end])), error.end


def _spelling(character: str) -> str:
    match unicodedata.name(character, "").lower().split():
        case ["greek", case, "letter", name]:
            return name.title() if case == "capital" else name
    return SIGNS.get(character) or character.encode("ascii", "backslashreplace").decode()
