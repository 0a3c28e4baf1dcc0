"""Overrides: changes to a file's values that are given from outside it, as with `--set`."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

from diffpc_dsl import Report, SourceError, parse_override
from diffpc_dsl.syntax import Expression, Override

Overrides: TypeAlias = Mapping[str, object] | Iterable[str]


def override_text(value: object) -> str:
    return str(list(value) if isinstance(value, tuple) else value)


def override_texts(overrides: Overrides) -> list[str]:
    """Python values are turned into text, so that one parser and one set of checks serve both."""
    if isinstance(overrides, Mapping):
        return [f"{key}={override_text(value)}" for key, value in overrides.items()]
    return [overrides] if isinstance(overrides, str) else list(overrides)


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
