"""Finding passes and targets: by the name of an entry point, or as `file.py:Class`."""

import difflib
import importlib.util
import inspect
import sys
from collections.abc import Iterable
from functools import cache
from importlib import metadata
from pathlib import Path
from traceback import extract_tb
from typing import TypeVar

from diffpc_compiler.errors import CompileError

T = TypeVar("T")
_loaded: set[Path] = set()


def find(kind: str, group: str, name: str, base: type[T]) -> type[T]:
    """The class that `name` stands for."""
    file, _, attribute = name.rpartition(":")
    if file.endswith(".py"):
        found = _from_file(Path(file), attribute)
    elif name in installed(group):
        found = installed(group)[name].load()
    else:
        raise CompileError(f"{unknown(kind, name, installed(group))}, or give FILE.py:CLASS")
    if not (isinstance(found, type) and issubclass(found, base)):
        raise CompileError(f"{name} is not a subclass of {base.__name__}")
    return found


def load(kind: str, group: str, name: str, base: type[T], **options: object) -> T:
    """An instance, with these options, of the class that `name` stands for."""
    found = find(kind, group, name, base)
    for option in options.keys() - options_of(found):
        owners = (n for n, entry in installed(group).items() if option in options_of(entry.load()))
        hint = "".join(f". The {kind} '{owner}' has" for owner in owners)
        raise CompileError(f"the {kind} '{name}' has no option '{option}'{hint}")
    try:
        inspect.signature(found).bind(**options)
    except TypeError as error:
        raise CompileError(f"cannot set up the {kind} '{name}': {error}") from None
    return found(**options)


def options_of(plugin: type) -> set[str]:
    return set(inspect.signature(plugin).parameters)


@cache
def installed(group: str) -> dict[str, metadata.EntryPoint]:
    return {entry.name: entry for entry in metadata.entry_points(group=group)}


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """A message that names the nearest known name, and all the others."""
    nearest = difflib.get_close_matches(name, choices := sorted(known), n=1)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return f"there is no {kind} '{name}'.{hint} Choose from {', '.join(choices)}"


def blame(error: Exception) -> str | None:
    """Where and how a file that was loaded as a plug-in raised this, if it did."""
    places = [(frame.filename, frame.lineno) for frame in extract_tb(error.__traceback__)]
    places += [(error.filename or "", error.lineno)] if isinstance(error, SyntaxError) else []
    ours = [f"{file}:{line}" for file, line in places if Path(file).resolve() in _loaded]
    return f"{ours[-1]}: {type(error).__name__}: {error}" if ours else None


def _from_file(path: Path, attribute: str) -> object:
    if not path.is_file():
        raise CompileError(f"{path}: no such file")
    spec = importlib.util.spec_from_file_location(f"diffpc_plugin_{path.stem}", path)
    assert spec
    assert spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    _loaded.add(path.resolve())
    spec.loader.exec_module(module)
    if not hasattr(module, attribute):
        classes = [name for name, value in vars(module).items() if isinstance(value, type)]
        raise CompileError(f"{path}: {unknown('class', attribute, classes)}")
    return getattr(module, attribute)
