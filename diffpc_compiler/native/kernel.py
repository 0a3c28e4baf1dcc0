"""Kernels: functions that Numba compiles once, kept on disk as plain object code.

Numba's own cache is pickled, and is blind to changes in the modules that a function calls. Here
the key is a hash of the kernel's module, of all that it imports, of the tools' versions and of
the CPU. A file that is missing, damaged or cannot be written costs only a compilation.
"""

import hashlib
import inspect
import linecache
import os
import pkgutil
import re
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

import llvmlite
import numba
import numpy as np
from llvmlite import binding as llvm
from numba import types
from numba.core.codegen import get_host_cpu_features
from numba.extending import register_jitable

from diffpc_compiler.errors import DiffPCError
from diffpc_compiler.native.cache_folder import cache_folder
from diffpc_compiler.native.structs import StructType
from diffpc_compiler.support.files import write_atomically

F = TypeVar("F", bound=Callable[..., Any])
OPTIONS = {"_nrt": False, "error_model": "numpy", "boundscheck": False}
TOOLS = {"llvmlite", "numba", "numpy", *sys.stdlib_module_names}
"""The packages whose versions stand for their source in the key."""
_VERSIONS = sys.version, numba.__version__, llvmlite.__version__, np.__version__
_IMPORT = re.compile(
    r"""[\n:;][ \t]* (?=[fi])
    (?:from\b((?:[\w.\ \t]|\\\r?\n)+?))? \bimport\b[ \t]*(?:\\\r?\n[ \t]*)*
    (\((?:[\w\s,\\]|\#.*\n)*\) | (?:[\w.,*\ \t]|\\\r?\n)+)""",
    re.VERBOSE,
)
"""An import statement. Parsing whole modules is too slow, and a match in a string does no harm."""
_compiling = threading.RLock()


def inline(function: F) -> F:
    """Compile a function for kernels to call. It is always inlined."""
    wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(F, numba.njit(forceinline=True, **wrappers, **OPTIONS)(function))


@cache
def callable_in_kernels(function: Callable[..., Any]) -> None:
    """Let kernels call a plain function, which stays callable on arrays too."""
    register_jitable(forceinline=True, **OPTIONS)(function)


class Kernel:
    """A function `(arguments: Struct, start, stop, tick, thread)` that does one range of work."""

    def __init__(self, function: Callable[..., None], *, is_alone: bool = False) -> None:
        self.function = function
        self._addresses: dict[StructType, int] = {}
        # Hashed now, not at first use, when the files may no longer be what Python imported.
        own, statements, _ = _source(function.__module__)
        if is_alone:
            own = _digest(repr((statements, inspect.getsource(function))).encode())
        self._sources = own + _imports_digest(function.__module__)

    @classmethod
    def alone(cls, function: Callable[..., None]) -> "Kernel":
        """A kernel that uses only its module's imports. Modules that repeat it share its code."""
        return cls(function, is_alone=True)

    def address(self, struct: StructType) -> int:
        """The address of its machine code for this struct. The first use loads or compiles it."""
        if struct not in self._addresses:
            identity = (self.function.__qualname__, struct, self._sources, _VERSIONS, _cpu())
            symbol = f"{self.function.__name__}_{_digest(repr(identity).encode()).hex()[:32]}"
            with _compiling:
                engine = _engine()
                if not engine.get_function_address(symbol):
                    code = self._object_code(struct, symbol)
                    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
                    engine.finalize_object()
                self._addresses[struct] = engine.get_function_address(symbol)
        return self._addresses[struct]

    def _object_code(self, struct: StructType, symbol: str) -> bytes:
        path = cache_folder() / f"{symbol}.o"
        with suppress(OSError):
            stored = path.read_bytes()
            if stored[:32] == _digest(stored[32:]):
                return stored[32:]
        code: bytes = _target_machine().emit_object(self.llvm_module(struct, symbol))
        with suppress(OSError, DiffPCError):
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, _digest(code) + code)
        return code

    def llvm_module(self, struct: StructType, symbol: str) -> Any:
        """The optimised LLVM module, in which only `symbol` is visible."""
        if numba.config.DISABLE_JIT:
            raise DiffPCError("kernels cannot be compiled while NUMBA_DISABLE_JIT is set; unset it")
        signature = types.void(struct, *[types.int64] * 4)
        compiled = numba.cfunc(signature, forceinline=True, **OPTIONS)(self.function)
        module = llvm.parse_assembly(compiled.inspect_llvm())
        for value in (*module.functions, *module.global_variables):
            if value.name == compiled.native_name:
                value.name = symbol
            elif not value.is_declaration:
                value.linkage = "internal"
        builder = llvm.create_pass_builder(_target_machine(), llvm.PipelineTuningOptions())
        passes = llvm.create_new_module_pass_manager()
        passes.add_global_dead_code_eliminate_pass()
        passes.run(module, builder)
        return module


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


class _Source(NamedTuple):
    digest: bytes
    statements: list[tuple[str, str]]
    """Its import statements, each as the text after `from`, if any, and that after `import`."""
    imported: list[str]
    """The modules that those statements name."""


@cache
def _imports_digest(module: str) -> bytes:
    """A hash of all that a module imports, directly or not. Nothing is imported to find out."""
    home, reached, digests = module.partition(".")[0], [module], {module: b""}
    for importer in reached:
        for name in _source(importer).imported:
            if name not in digests:
                package = name.partition(".")[0]
                is_ours = package == home or package.startswith("diffpc_")
                stamp = None if is_ours else _installation(package)
                digests[name] = stamp or _source(name).digest
                reached += [] if stamp else [name]
    return _digest(b"".join(digests.values()))


@cache
def _installation(package: str) -> bytes | None:
    """A stamp that changes when an installed library does. Its source would take long to read."""
    path = Path(getattr(_find(package), "origin", None) or "")
    if {"site-packages", "dist-packages"}.isdisjoint(path.parts) or not path.is_file():
        return None
    return repr((path, path.stat().st_mtime_ns)).encode()


@cache
def _source(name: str) -> _Source:
    spec, data = _find(name), b""
    assert spec
    if spec.origin and hasattr(spec.loader, "get_data"):
        data = spec.loader.get_data(spec.origin)  # type: ignore[union-attr]
    elif spec.origin:
        data = "".join(linecache.getlines(spec.origin)).encode()
    may_be_empty = spec.loader or spec.submodule_search_locations
    if (spec.origin or "").endswith(".pyc") or not (data or may_be_empty):
        raise DiffPCError(f"the source of {name} is needed to compile kernels")
    statements = _IMPORT.findall("\n" + data.decode("utf-8-sig", "replace"))
    named = (each for statement in statements for each in _named(*statement, spec.parent))
    return _Source(_digest(data), statements, list(dict.fromkeys(named)))


@cache
def _named(origin: str, names: str, package: str) -> list[str]:
    """The modules that `from ORIGIN import NAMES` names, or with no origin, `import NAMES`."""
    if origin.strip().partition(".")[0] in TOOLS:
        return []
    items = re.sub(r"#.*|[()\\]|\bas\b[\s\\]+\w+", "", names).split(",")
    found = ["".join(item.split()) for item in items]
    if not origin:  # `import a.b` binds `a`
        found = [each for name in found for each in accumulate(name.split("."), "{}.{}".format)]
    else:
        try:
            parent = resolve_name(re.sub(r"[\s\\]", "", origin), package)
        except ImportError:
            return []
        folders = getattr(_find(parent), "submodule_search_locations", None) or []
        if found == ["*"]:
            found = [module.name for module in pkgutil.iter_modules(folders)]
        found = [parent, *(f"{parent}.{name}" for name in found if name and folders)]
    return [name for name in found if name.partition(".")[0] not in TOOLS and _find(name)]


@cache
def _find(name: str) -> ModuleSpec | None:
    """A module's spec, found without importing it."""
    if module := sys.modules.get(name):
        return module.__spec__ or ModuleSpec(name, None, origin=vars(module).get("__file__"))
    package, _, last = name.rpartition(".")
    if not package:
        return find_spec(last) if last else None
    folders = getattr(_find(package), "submodule_search_locations", None) or []
    # Given the full name, the finder would need the parents of a namespace package imported.
    if spec := PathFinder.find_spec(last, list(folders)):
        spec.name = name
    return spec


@cache
def _cpu() -> tuple[str, str, str]:
    """The CPU's triple, name and features. `NUMBA_CPU_NAME` and `NUMBA_CPU_FEATURES` apply."""
    features = numba.config.CPU_FEATURES
    return (
        llvm.get_process_triple(),
        numba.config.CPU_NAME or llvm.get_host_cpu_name(),
        get_host_cpu_features() if features is None else features,
    )


def has_cpu_feature(name: str) -> bool:
    return f"+{name}" in _cpu()[2].split(",")


def _target_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, name, features = _cpu()
    relocation = "static" if triple.startswith("x86") else "default"
    return llvm.Target.from_triple(triple).create_target_machine(
        name, features, opt=3, reloc=relocation, codemodel="jitdefault", jit=True
    )


@cache
def _engine() -> Any:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine())


if hasattr(os, "register_at_fork"):  # a child could never take a lock that another thread held
    os.register_at_fork(
        before=_compiling.acquire,
        after_in_parent=_compiling.release,
        after_in_child=_compiling.release,
    )
