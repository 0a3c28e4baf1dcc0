"""Dataclasses from JSON that nobody vouches for. Their annotations are the schema."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

NAMES = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    list: "a list",
    dict: "an object",
}
_hints = cache(get_type_hints)


def decode(kind: Any, value: object, place: str = "") -> Any:
    """`value` as a `kind`, or a `ValueError` that names the place at fault.

    Unknown fields are ignored, and a field with a default may be absent.
    """
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is UnionType:
        (other,) = set(arguments) - {NoneType}
        return None if value is None else decode(other, value, place)
    if origin is list:
        items = enumerate(_checked(list, value, place))
        return [decode(arguments[0], item, f"{place}[{index}]") for index, item in items]
    if origin in (dict, Mapping, Counter):
        inner = int if origin is Counter else arguments[1]
        entries = _checked(dict, value, place).items()
        decoded = {key: decode(inner, item, f"{place}[{key!r}]") for key, item in entries}
        return Counter(decoded) if origin is Counter else decoded
    if isinstance(kind, type) and is_dataclass(kind):
        given, known = _checked(dict, value, place), {}
        for field in fields(kind):
            inside = f"{place}.{field.name}".lstrip(".")
            if field.name in given:
                known[field.name] = decode(_hints(kind)[field.name], given[field.name], inside)
            elif field.default is MISSING and field.default_factory is MISSING:
                raise ValueError(f"{inside} is missing")
        return kind(**known)
    return _checked(kind, value, place)


def _checked(kind: type, value: object, place: str) -> Any:
    if kind is float and type(value) is int:
        return float(value)
    if type(value) is not kind:  # exactly, since a bool is an int
        raise ValueError(f"{place or 'it'} must be {NAMES[kind]}, not {value!r:.40}")
    return value
