"""The Numba target: it runs generated code in this process, or emits it as a package."""

from typing import Any

from diffpc_compiler.backend import (
    Code,
    FixedPointEngine,
    FixedPointTarget,
    Footprint,
    KernelOptimizer,
    Machine,
    Trainer,
    check_kinds,
    literal_module,
    load_module,
)
from diffpc_compiler.ir import CONSTRUCTS, Graph
from diffpc_numba.codegen.plasticity_source import plasticity_source
from diffpc_numba.codegen.wiring import LINKS, POOLS, generate
from diffpc_numba.learning.simulator import LearningSimulator
from diffpc_numba.learning.trainer import NumbaTrainer
from diffpc_numba.runtime.schedule.pipeline import PipelinedSimulator

CACHE_FOLDER = '''"""Where compiled kernels are kept."""

import os
from pathlib import Path


def cache_folder() -> Path:
    return Path(os.environ.get("DIFFPC_CACHE") or Path(__file__).parent / "__pycache__")
'''
README = """\
It needs Python 3.10 or later, and `pip install --prefer-binary numba`.

| File | What it holds |
|---|---|
| `simulator/*_layer*.py` | Each kind of layer's unit programs, as vector code |
| `simulator/machine.py` | The wiring: sizes, constants, thresholds, and each connection's classes |
| `simulator/runtime/` | The simulator, and the kernels for this network's kinds of connection |
"""


class NumbaTarget(FixedPointTarget):
    name, constructs = "numba", CONSTRUCTS
    footprint = Footprint(weight=4, neuron=70)

    def check(self, graph: Graph) -> None:
        check_kinds(self.name, graph.network, LINKS, POOLS)

    def machine(self, graph: Graph) -> Machine:
        wiring, sources = generate(graph)
        modules = {name: load_module(source) for name, source in sources.items()}
        rules = {w: (r, load_module(plasticity_source(r))) for w, r in graph.plasticity.items()}
        return LearningSimulator(graph.network, wiring, modules, rules)

    def trainer(self, engine: FixedPointEngine, optimizer: KernelOptimizer) -> Trainer | None:
        machine, updates = engine.machine, engine.graph.bindings.updates
        if not (isinstance(machine, LearningSimulator) and machine.can_pipeline(engine.binder)):
            return None
        needs_checks = machine.may_overflow(updates, optimizer.settings.batch)
        return None if needs_checks else NumbaTrainer(engine, machine, optimizer)

    def package(self, graph: Graph) -> dict[str, str]:
        wiring, sources = generate(graph)
        imports = ["from functools import partial", f"from . import {', '.join(sources)}"]
        imports.append("from .network import NETWORK")

        def imported(kind: type) -> Any:
            imports.append(f"from {kind.__module__} import {kind.__name__}")
            return Code(kind.__name__)

        connections = [
            plan._replace(link=imported(plan.link), projection=imported(plan.projection))
            for plan in wiring.connections
        ]
        modules = ", ".join(f"{name!r}: {name}" for name in sources)
        build = f"partial({imported(PipelinedSimulator)}, NETWORK, WIRING, {{{modules}}})"
        values = {"WIRING": wiring._replace(connections=connections), "build": Code(build)}
        machine = literal_module("The network's wiring.", values, list(dict.fromkeys(imports)))
        return {
            "README.md": README,
            "simulator/machine.py": machine,
            "simulator/runtime/compiler/native/cache_folder.py": CACHE_FOLDER,
            **{f"simulator/{name}.py": source for name, source in sources.items()},
        }
