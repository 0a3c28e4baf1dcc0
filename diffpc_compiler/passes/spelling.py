"""A pass as text: `name(a=1, b=true)`. Text is parsed and never evaluated, as files hold it too."""

import ast
import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from numbers import Integral, Real

import numpy as np

from diffpc_compiler.errors import CompileError

_WORDS = {"true": True, "false": False, "none": None, "inf": math.inf, "-inf": -math.inf}
_NAME = re.compile(r"""((?!\(\s*\w+\s*=|\{').)*?\.py:\w+|[^({]*""")
"""A file's path may have brackets in it, so its name runs to the end of `.py:Class`."""
_QUOTED_OR_ANY = re.compile(r"""(?<!\w)("(\\.|[^"\\])*"|'(\\.|[^'\\])*')|.""", re.DOTALL)
_UNPARSABLE = (SyntaxError, ValueError, TypeError, RecursionError, MemoryError)


def split_list(text: str) -> Iterator[str]:
    """The parts between commas, except for commas in brackets or quotes."""
    depth = start = 0
    for token in _QUOTED_OR_ANY.finditer(text):
        depth = max(0, depth + (token[0] in "([{") - (token[0] in ")]}"))
        if token[0] == "," and not depth:
            yield text[start : token.start()].strip()
            start = token.end()
    yield text[start:].strip()


def name_in(text: str) -> str:
    """The `name` or `file.py:Class` that a pass's text starts with."""
    found = _NAME.match(text)
    assert found
    return found[0].strip()


def options_in(text: str) -> dict[str, object]:
    """The options of `name(a=1)`, or of `name{'a': 1}`, which older files hold."""
    if not (rest := text.strip().removeprefix(name_in(text)).strip()):
        return {}
    with suppress(*_UNPARSABLE):
        if rest.startswith("{"):
            return {str(key): value for key, value in dict(ast.literal_eval(rest)).items()}
        match ast.parse(source := f"name{rest}", mode="eval").body:
            case ast.Call(ast.Name(), [], given):
                options = {each.arg: _value(each.value, source) for each in given if each.arg}
                if len(options) == len(given):
                    return options
    raise CompileError(
        f"cannot read the options of {text:.200}. Name each one once, as in NAME(a=0.1, b=true)"
    )


def read_value(text: str) -> object:
    """A number, `true`, `false`, `none`, a list or a quoted string. Anything else is its text."""
    try:
        return _value(ast.parse(source := text.strip(), mode="eval").body, source)
    except _UNPARSABLE:
        return text.strip()


def write_options(options: Mapping[str, object]) -> str:
    """`(a=1, b=true)`, or nothing. Raises `TypeError` for a value that text cannot hold."""
    written = ", ".join(f"{name}={_write(value)}" for name, value in options.items())
    return written and f"({written})"


def respelled(text: str) -> str:
    """A file's record of a pass as this version writes it, if it can be read."""
    try:
        return name_in(text) + write_options(options_in(text))
    except (CompileError, TypeError):
        return text


def _value(node: ast.expr, source: str) -> object:
    if isinstance(node, ast.List | ast.Tuple):
        return [_value(item, source) for item in node.elts]
    try:
        return ast.literal_eval(node)
    except ValueError:
        word = ast.get_source_segment(source, node) or ""
        return _WORDS.get(word.lower(), word)


def _write(value: object) -> str:
    match value:
        case Enum():
            return _write(value.value)
        case np.bool_() | bool() | None:
            return str(value).lower()
        case Integral():
            return str(int(value))
        case Real():
            return repr(float(value))
        case str():
            return json.dumps(value, ensure_ascii=False)
        case list() | tuple():
            return f"[{', '.join(map(_write, value))}]"
    raise TypeError(f"text cannot hold {value!r}")
