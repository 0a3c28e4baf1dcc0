"""Bundling: copying into an emitted package those definitions of ours that its files use.

Definitions are followed by name from the generated files, through any package that re-exports
them. So are the core's methods. The rest of each module is left out, and imports become relative.
"""

import ast
import importlib.util
import re
import textwrap
from collections import defaultdict
from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple


class _Module:
    def __init__(self, text: str, *, prunes_methods: bool = False) -> None:
        self.lines, self.body = text.splitlines(keepends=True), ast.parse(text).body
        self.binding: dict[str, list[ast.stmt]] = defaultdict(list)
        """The statements that bind each name. Under "" are those that run for their effect."""
        self.imported: dict[str, tuple[str, str]] = {}
        """For each name imported from a module of ours: that module, and its name there."""
        self.methods: list[tuple[ast.stmt, ast.FunctionDef]] = []
        """Those that are taken out of their classes here, each to be kept only if it is named."""
        for node in self.body:
            if prunes_methods and isinstance(node, ast.ClassDef):
                for member in node.body[1:]:
                    if isinstance(member, ast.FunctionDef) and not member.name.startswith("__"):
                        node.body.remove(member)
                        self.methods.append((node, member))
            if is_import := isinstance(node, ast.ImportFrom):
                self.imported |= {alias: (home, name) for home, name, alias in _imports(node)}
            if not (is_import and any(_imports(node))) and not _is_docstring(node):
                for name in _bound(node) or [""]:
                    self.binding[name].append(node)


def bundle(files: Mapping[str, str]) -> dict[str, str]:
    """The files, and under `simulator/runtime` what they use of each module of ours.

    A file that is given stands in for the module that would be copied to its path.
    """
    modules = {path: _Module(text) for path, text in files.items() if path.endswith(".py")}
    kept: dict[str, set[ast.stmt]] = defaultdict(set)
    waiting = [(path, node) for path, module in modules.items() for node in module.body]
    named = set(re.findall(r"\.(\w+)", files["README.md"]))  # which shows what users call

    def methods() -> list[tuple[str, ast.stmt]]:
        found = ((p, owner, m) for p, module in modules.items() for owner, m in module.methods)
        return [
            (p, m) for p, owner, m in found if m.name in named and kept[p] & {owner, m} == {owner}
        ]

    while waiting := waiting or methods():
        path, node = waiting.pop()
        if node in kept[path]:
            continue
        kept[path].add(node)
        module, used = modules[path], _survey(node).names
        named |= _survey(node).attributes
        waiting += [(path, each) for name in used for each in module.binding.get(name, ())]
        wanted = [module.imported[name] for name in used if name in module.imported]
        for home, name, *_ in (*wanted, *_imports(node)):
            copy, name = _definition(home, name)
            source = modules.setdefault(_path(copy), _read(copy))
            waiting += [
                (_path(copy), each) for n in ("", name) for each in source.binding.get(n, ())
            ]
    result = {**files, **{path: _text(path, modules[path], kept[path]) for path in sorted(modules)}}
    folders = {folder for path in result for folder in PurePosixPath(path).parents[:-1]}
    return {f"{folder}/__init__.py": "" for folder in sorted(folders)} | result


def _text(path: str, module: _Module, kept: set[ast.stmt]) -> str:
    """The statements that are kept, each with the comments above it and the docstring below."""
    used, lines = {name for node in kept for name in _survey(node).names}, list(module.lines)
    starts, is_kept = [0, *(node.end_lineno or 0 for node in module.body)], True
    for node, start, stop in zip(module.body, starts, starts[1:], strict=False):
        is_ours = isinstance(node, ast.ImportFrom) and any(_imports(node))
        is_kept = node in kept or is_ours or (is_kept and _is_docstring(node))
        if not is_kept:
            lines[start:stop] = [""] * (stop - start)
        for part in _survey(node).imports if is_kept else ():
            needed = [each for each in _imports(part) if node in kept or each[2] in used]
            first, last = part.lineno - 1, part.end_lineno or 0
            text = textwrap.indent(_relative(path, needed), " " * part.col_offset)
            lines[first:last] = [text, *[""] * (last - first - 1)]
    for method in (method for _, method in module.methods if method not in kept):
        first = min([method.lineno, *(d.lineno for d in method.decorator_list)]) - 2  # and a blank
        lines[first : method.end_lineno] = [""] * len(lines[first : method.end_lineno])
    return re.sub(r"\n{4,}", "\n\n\n", "".join(lines))


def _relative(path: str, imports: list[tuple[str, str, str]]) -> str:
    """Statements that import these names from the copies that define them."""
    names = defaultdict(list)
    for home, name, alias in imports:
        copy, name = _definition(home, name)
        inner = _path(copy).removesuffix(".py").removesuffix("/__init__").split("/")[1:]
        names["." * path.count("/") + ".".join(inner)].append(
            name if name == alias else f"{name} as {alias}"
        )
    return "".join(f"from {module} import {', '.join(each)}\n" for module, each in names.items())


def _definition(module: str, name: str) -> tuple[str, str]:
    """Where a name that this module offers is defined."""
    found = _read(module).imported.get(name)
    return _definition(*found) if found else (module, name)


@cache
def _read(module: str) -> _Module:
    """A parsed module. Targets and `native` keep every method, as Numba and Lava call some."""
    is_plain = module.startswith("diffpc_compiler.") and ".native." not in module
    return _Module(_file(module).read_text(encoding="utf-8"), prunes_methods=is_plain)


@cache
def _file(module: str) -> Path:
    spec = importlib.util.find_spec(module)
    assert spec
    assert spec.origin
    return Path(spec.origin)


@cache
def _path(module: str) -> str:
    package, *inner = module.removeprefix("diffpc_").split(".")
    parts = ["simulator", "runtime", package, *(part for part in inner if part != "runtime")]
    return "/".join(parts) + ("/__init__.py" if _file(module).stem == "__init__" else ".py")


def _imports(node: ast.stmt) -> list[tuple[str, str, str]]:
    """The module, name and alias of all that a statement imports of ours, at any depth."""
    found = _survey(node).imports
    return [(each.module or "", a.name, a.asname or a.name) for each in found for a in each.names]


def _bound(node: ast.stmt) -> list[str]:
    match node:
        case ast.FunctionDef(name) | ast.ClassDef(name):
            return [name]
        case ast.Import(aliases) | ast.ImportFrom(_, aliases) if aliases[0].name != "annotations":
            return [(alias.asname or alias.name).partition(".")[0] for alias in aliases]
        case ast.Assign([target]) | ast.AnnAssign(target) if not isinstance(target, ast.Attribute):
            return sorted(_survey(target).names)
    return []


class _Survey(NamedTuple):
    names: set[str]
    attributes: set[str]
    imports: list[ast.ImportFrom]
    """Those from modules of ours."""


@lru_cache(maxsize=4096)
def _survey(node: ast.AST) -> _Survey:
    """What a statement mentions. Walking the trees is most of the time that emitting takes."""
    survey = _Survey(set(), set(), [])
    for part in ast.walk(node):
        if isinstance(part, ast.Name):
            survey.names.add(part.id)
        elif isinstance(part, ast.Attribute):
            survey.attributes.add(part.attr)
        elif isinstance(part, ast.ImportFrom) and (part.module or "").startswith("diffpc_"):
            survey.imports.append(part)
    return survey


def _is_docstring(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
