"""What the name of a file, a folder or an array says about its contents."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Literal, TypeVar

from diffpc_compiler.data.samples import Part

T = TypeVar("T")
Role = Literal["x", "y", "classes", "sequence"]
Division = Part | Literal["validation"]

_ROLES: dict[Role, set[str]] = {
    "classes": {"classes", "classnames", "labelnames", "targetnames"},
    "y": {"y", "label", "labels", "target", "targets"},
    "x": {"x", "data", "features", "image", "images", "imgs", "input", "inputs"},
}
_DIVISIONS: dict[Division, set[str]] = {
    "train": {"train", "training"},
    "test": {"test", "testing", "t10k"},
    "validation": {"val", "valid", "validation"},
}
_SEQUENCE_WORDS = {"seq", "sequence", "sequences"}
_CLUTTER = (".", "~$", "__MACOSX", "__pycache__", "@eaDir")
_NUMBER = re.compile(r"(\d+)")


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Sorts `obj2` before `obj10`, in the same way on every system."""
    pieces: list[str | int] = _NUMBER.split(name.casefold())
    pieces[1::2] = map(int, pieces[1::2])
    return pieces, name


def listing(folder: Path) -> tuple[list[Path], list[Path]]:
    """A folder's files and its subfolders, in natural order, less what systems leave behind."""
    with os.scandir(folder) as scan:
        entries = [entry for entry in scan if not entry.name.startswith(_CLUTTER)]
    entries.sort(key=lambda entry: natural_key(entry.name))
    return (
        [folder / entry.name for entry in entries if not entry.is_dir()],
        [folder / entry.name for entry in entries if entry.is_dir()],
    )


def role_of(name: str) -> Role | None:
    found = set(_words(name))
    return next((role for role, aliases in _ROLES.items() if found & aliases), None)


def division_of(name: str) -> Division | None:
    found = set(_words(name))
    return next((division for division, aliases in _DIVISIONS.items() if found & aliases), None)


def is_division(name: str) -> bool:
    """Whether the name says which part it is and nothing else, as `train` does."""
    return any(name.casefold() in aliases for aliases in _DIVISIONS.values())


def is_sequence(name: str) -> bool:
    return not _SEQUENCE_WORDS.isdisjoint(_words(name))


def other_words(name: str) -> tuple[str, ...]:
    """What is left of a name without its role and division. Inputs share it with their labels."""
    known = set().union(*_ROLES.values(), *_DIVISIONS.values())
    return tuple(word for word in _words(name) if word not in known)


def by_part(items: Iterable[T], division: Callable[[T], Division | None]) -> dict[Part, list[T]]:
    """The items of each part. Unmarked ones stand in for training, and validation for test."""
    groups: dict[Division | None, list[T]] = {}
    for item in items:
        groups.setdefault(division(item), []).append(item)
    parts: dict[Part, list[T] | None] = {
        "train": groups.get("train") or groups.get(None),
        "test": groups.get("test") or groups.get("validation"),
    }
    return {part: group for part, group in parts.items() if group}


def _words(name: str) -> list[str]:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()  # trainX
    name = re.sub(r"[\W_]names", "names", name)  # label_names are not labels
    return re.findall(r"t10k|[^\W\d_]+|\d+", name)
