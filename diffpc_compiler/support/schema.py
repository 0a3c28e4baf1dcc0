"""Dataclasses from JSON that nobody vouches for. Their annotations are the schema."""

from collections import Counter
from typing import TypeVar, get_origin

import msgspec

T = TypeVar("T")


def decode(kind: type[T], value: object) -> T:
    """`value` as a `kind`, or a `ValueError` that names the field at fault.

    Unknown fields are ignored, and a field with a default may be absent.
    """
    try:
        return msgspec.convert(value, kind, dec_hook=_counter)
    except msgspec.ValidationError as error:
        raise ValueError(str(error).replace("`$.", "`")) from None


def _counter(kind: type, value: object) -> Counter[str]:
    """A `Counter`, which is the one type of ours that msgspec does not know."""
    if get_origin(kind) is not Counter:
        raise NotImplementedError(kind)
    if not isinstance(value, dict) or any(type(count) is not int for count in value.values()):
        raise ValueError(f"Expected an object of whole numbers, got {value!r:.60}")
    return Counter(value)
