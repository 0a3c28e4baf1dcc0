"""Running the generated code in this process, or packing it to run by itself."""

from diffpc_compiler.emit import Code, literal_module, load_module
from diffpc_compiler.engines.fixed_point import FixedPointEngine, FixedPointTarget, Trainer
from diffpc_compiler.engines.machine import Machine
from diffpc_compiler.ir import Graph
from diffpc_compiler.training.optimizer import Optimizer
from diffpc_numba.codegen.wiring import generate
from diffpc_numba.learning.trainer import NumbaTrainer
from diffpc_numba.runtime.schedule.simulator import Simulator

CACHE_FOLDER = '''"""Where compiled kernels are kept."""

import os
from pathlib import Path


def cache_folder() -> Path:
    return Path(os.environ.get("DIFFPC_CACHE") or Path(__file__).parent / "__pycache__")
'''
README = """\
It needs Python 3.10 or later, and `pip install numba`.

| File | What it holds |
|---|---|
| `simulator/*_layer*.py` | Each kind of layer's unit programs, as vector code |
| `simulator/machine.py` | The layers' sizes, constants and thresholds, and their synapses |
| `simulator/runtime/` | PlasticMatrix, vectors and threads, which are the same for every network |
"""


class NumbaTarget(FixedPointTarget):
    name = "numba"

    def machine(self, graph: Graph) -> Machine:
        wiring, sources = generate(graph)
        return Simulator(graph.network, wiring, {n: load_module(s) for n, s in sources.items()})

    def trainer(self, engine: FixedPointEngine, optimizer: Optimizer) -> Trainer | None:
        simulator = engine.machine
        if not isinstance(simulator, Simulator) or not simulator.has_plain_ends:
            return None
        is_checked = simulator.may_overflow(
            optimizer.settings.batch
        )  # by `sum_updates`, each batch
        return None if is_checked else NumbaTrainer(engine, simulator, optimizer)

    def package(self, graph: Graph) -> dict[str, str]:
        wiring, sources = generate(graph)
        modules = ", ".join(f"{name!r}: {name}" for name in sources)
        machine = literal_module(
            "The network's layers and synapses.",
            {
                "WIRING": wiring,
                "build": Code(f"partial(Simulator, NETWORK, WIRING, {{{modules}}})"),
            },
            imports=[
                "from functools import partial",
                f"from . import {', '.join(sources)}",
                "from .network import NETWORK",
                f"from {Simulator.__module__} import Simulator",
            ],
        )
        return {
            "README.md": README,
            "simulator/machine.py": machine,
            "simulator/runtime/compiler/native/cache_folder.py": CACHE_FOLDER,
            **{f"simulator/{name}.py": source for name, source in sources.items()},
        }
