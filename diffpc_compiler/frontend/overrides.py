"""Overrides: changes to a file's values that are given from outside it, as with `--set`."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple, TypeAlias

from diffpc_compiler.frontend.statements import STATEMENTS
from diffpc_dsl import Report, SourceError, parse_override
from diffpc_dsl.syntax import Expression, Override

Overrides: TypeAlias = Mapping[str, object] | Iterable[str]
_OF_A_PASS = re.compile(r"\s*(\w[\w-]*)\s*\.\s*([\w-]+)\s*=(.*)", re.DOTALL)


class PassOverride(NamedTuple):
    """`name.option=value`, which changes a pass and not the network."""

    name: str
    option: str
    value: str


def override_text(value: object) -> str:
    return str(list(value) if isinstance(value, tuple) else value)


def override_texts(overrides: Overrides) -> list[str]:
    """Python values are turned into text, so that one parser and one set of checks serve both."""
    if isinstance(overrides, Mapping):
        return [f"{key}={override_text(value)}" for key, value in overrides.items()]
    return [overrides] if isinstance(overrides, str) else list(overrides)


def split_overrides(
    overrides: Overrides, passes: Collection[str] = ()
) -> tuple[list[str], list[PassOverride]]:
    """The network's overrides, and those of `passes` or of any name with a hyphen in it."""
    own, others = [], []
    for text in override_texts(overrides):
        found = _OF_A_PASS.fullmatch(text)
        if found and found[1] not in STATEMENTS and ("-" in found[1] or found[1] in passes):
            others.append(PassOverride(*found.groups()))
        else:
            own.append(text)
    return own, others


def parse_overrides(overrides: Overrides, report: Report) -> list[Override]:
    parsed = []
    for text in override_texts(overrides):
        with report.gather():
            parsed.append(parse_override(text))
    return parsed


def value_of(override: Override) -> Expression:
    if len(override.arguments) != 1 or override.arguments[0].name:
        raise SourceError.at(override.span, "expected one value after '='")
    return override.arguments[0].value
