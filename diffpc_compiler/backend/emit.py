"""Writing a package that runs by itself, from what a target generates.

A target supplies `simulator/machine.py`, whose `build()` returns a `Machine`, and whatever else
it needs. This adds the network, the weights, an entry point, and whatever of ours they use.
"""

import dataclasses
import hashlib
import io
import linecache
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from diffpc_compiler.backend.bundling import bundle
from diffpc_compiler.backend.fixed_point import FixedPointEngine
from diffpc_compiler.backend.package_readme import readme
from diffpc_compiler.backend.targets import FixedPointTarget
from diffpc_compiler.data.vocabulary import Vocabulary
from diffpc_compiler.frontend import format_network
from diffpc_compiler.ir import format_table
from diffpc_compiler.network import Architecture, Layer

WIDTH = 100
HOST_FIELDS = ("biases", "loss", "range", "is_latent", "delay")
"""What a package's host needs to know of a layer, beside its name, role and shape."""
RUN = '''\
"""Run the network: `python run.py --help`."""

if __name__ == "__main__":
    import sys

    from simulator import main

    sys.exit(main())
'''
INIT = '''\
"""A compiled DiffPC network. `load()` returns an object with `predict` and `relax`."""

from pathlib import Path

from diffpc_compiler.runtime.command import run_command
from diffpc_compiler.runtime.simulation import Simulation, load_weights

from .network import BINDINGS, FORMATS, NETWORK, VOCABULARY


def parameters():
    return load_weights(NETWORK, BINDINGS, FORMATS, Path(__file__).with_name("weights.npz"))


def load() -> Simulation:
    from .machine import build

    return Simulation(build(), *parameters(), VOCABULARY)


def main() -> int:
    return run_command(load)
'''


class Code(str):
    """Source text that `literal_module` prints as it is."""


def package_files(
    target: FixedPointTarget, engine: FixedPointEngine, vocabulary: Vocabulary
) -> dict[str, bytes]:
    """Every file of the package, by its relative path."""
    engine.flush()
    network, binder, files = engine.network, engine.binder, target.package(engine.graph)
    files["README.md"] = readme(network, target.name) + files.get("README.md", "")
    # Activations and rates are in the generated code by now, and a package learns nothing.
    layers = (
        Layer(a.name, a.role, a.shape, **{name: getattr(a, name) for name in HOST_FIELDS})
        for a in network.layers
    )
    bindings = dataclasses.replace(binder.bindings, updates={})
    values = {
        "NETWORK": Architecture(tuple(layers), network.connections),
        "VOCABULARY": vocabulary,
        "BINDINGS": bindings,
        "FORMATS": {name: binder.formats[name] for name in (*bindings.fed(), *bindings.read())},
    }
    files["simulator/network.py"] = literal_module("The network, and the host's registers.", values)
    files |= {"run.py": RUN, "simulator/__init__.py": INIT, "network.dpc": format_network(network)}
    arrays: dict[str, Any] = {name: np.ascontiguousarray(w) for name, w in engine.loaded.items()}
    arrays |= engine.setup.preparation.arrays()
    np.savez(weights := io.BytesIO(), **arrays)
    encoded = {name: text.encode() for name, text in bundle(files).items()}
    return encoded | {"simulator/weights.npz": weights.getvalue()}


@cache
def load_module(source: str) -> ModuleType:
    """Generated source as a module of this process, with no file behind it."""
    module = ModuleType(f"diffpc_generated_{hashlib.sha256(source.encode()).hexdigest()[:16]}")
    file = module.__file__ = f"{module.__name__}.py"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    sys.modules[module.__name__] = module
    exec(compile(source, file, "exec"), vars(module))
    return module


def literal_module(summary: str, values: Mapping[str, object], imports: Sequence[str] = ()) -> str:
    """A module that gives each name its value. Text in the values stays text."""
    classes: set[type] = set()
    body = [f"{name} = {_literal(v, classes, 0, len(name) + 3)}" for name, v in values.items()]
    modules = {each.__module__ for each in classes}
    found = [
        f"from {module} import "
        + ", ".join(sorted(c.__name__ for c in classes if c.__module__ == module))
        for module in sorted(modules)
    ]
    return "\n\n".join([f'"""{summary}"""', "\n".join([*imports, *found]), *body]) + "\n"


def _literal(value: Any, classes: set[type], depth: int, used: int) -> str:
    items: list[tuple[str, Any]]
    if dataclasses.is_dataclass(value) or hasattr(value, "_fields"):
        classes.add(type(value))
        fields = getattr(value, "_fields", None) or [
            f.name
            for f in dataclasses.fields(value)
            if f.repr and getattr(value, f.name) != f.default
        ]
        brackets, items = (
            (f"{type(value).__name__}(", ")"),
            [(f"{n}=", getattr(value, n)) for n in fields],
        )
    elif isinstance(value, Mapping):
        brackets, items = ("{", "}"), [(f"{key!r}: ", item) for key, item in value.items()]
    elif isinstance(value, list) and value and all(type(item) is int for item in value):
        return format_table(value)
    elif isinstance(value, list | tuple):
        closing = "]" if isinstance(value, list) else ",)" if len(value) == 1 else ")"
        brackets, items = ("[" if closing == "]" else "(", closing), [("", item) for item in value]
    else:
        return value if isinstance(value, Code) else repr(value)
    parts = [label + _literal(item, classes, depth + 4, len(label)) for label, item in items]
    line = brackets[0] + ", ".join(parts) + brackets[1]
    if depth + used + len(line) < WIDTH and "\n" not in line:
        return line
    lines = [brackets[0], *(" " * (depth + 4) + part + "," for part in parts)]
    return "\n".join([*lines, " " * depth + brackets[1][-1]])
