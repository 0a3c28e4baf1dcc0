"""Setting up a pass with options that come from text, checked against its fields' types."""

import inspect
from collections.abc import Mapping
from typing import Any, get_type_hints

from diffpc_compiler.errors import CompileError
from diffpc_compiler.passes.base import Pass
from diffpc_compiler.support import plugins
from diffpc_compiler.support.schema import decode

_PLAIN = {float: "a number", int: "a whole number", bool: "true or false"}


def checked(kind: type[Pass], options: Mapping[str, object]) -> dict[str, object]:
    """The options as the types of the fields that they name."""
    known = plugins.options_of(kind)
    for name in sorted(options.keys() - known):
        problem = plugins.unknown("option", name, known) if known else "it has no options"
        raise _refusal(kind, problem)
    return {name: _typed(kind, name, value) for name, value in options.items()}


def set_up(kind: type[Pass], options: Mapping[str, object]) -> Pass:
    """An instance. The `ValueError` with which it refuses its options is the user's mistake."""
    try:
        inspect.signature(kind).bind(**options)
    except TypeError as error:
        raise _refusal(kind, error) from None
    try:
        return kind(**options)
    except ValueError as error:
        raise _refusal(kind, error) from None


def _typed(kind: type[Pass], name: str, value: object) -> object:
    wanted = _type_of(kind, name)
    try:
        return decode(wanted, value)
    except (TypeError, NotImplementedError):
        raise _refusal(kind, f"text cannot hold its {name}. Give the pass in Python") from None
    except ValueError as error:
        plain = _PLAIN.get(wanted)
        cause = f"must be {plain}, not {value!r:.60}" if plain else f"is {value!r:.60} ({error})"
        raise _refusal(kind, f"{name} {cause}") from None


def _type_of(kind: type[Pass], name: str) -> Any:
    """The annotation of one option. Another's may name a type that only a type checker imports."""
    annotation = inspect.signature(kind).parameters[name].annotation
    if not isinstance(annotation, str):
        return Any if annotation is inspect.Parameter.empty else annotation
    owner = next((c for c in kind.__mro__ if name in inspect.get_annotations(c)), kind)
    alone = type("Option", (), {"__annotations__": {name: annotation}})
    alone.__module__ = owner.__module__
    try:
        return get_type_hints(alone)[name]
    except NameError:
        return Any


def _refusal(kind: type[Pass], cause: object) -> CompileError:
    return CompileError(f"cannot set up the pass '{getattr(kind, 'name', kind.__name__)}': {cause}")
