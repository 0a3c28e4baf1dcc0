"""The target class, which runs the generated code in Lava or emits it as a package."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from os import PathLike
from typing import Any

from diffpc_compiler.backend import (
    Activity,
    Code,
    FixedPointEngine,
    FixedPointTarget,
    Machine,
    Setup,
    Tables,
    check_kinds,
    literal_module,
    load_module,
)
from diffpc_compiler.ir import CONSTRUCTS, Graph
from diffpc_loihi2.costs import cost_tables
from diffpc_loihi2.fit import check_fit
from diffpc_loihi2.mapper import map_cores
from diffpc_loihi2.operators import OPERATORS, POOL_KINDS
from diffpc_loihi2.profile import read_profile
from diffpc_loihi2.runtime.specs import INSTALL
from diffpc_loihi2.wiring import generate

PROCESS = '''\
"""The network as one Lava Process. Import this before anything of Lava's own."""

from diffpc_loihi2.runtime.gateway import NetworkProcess

from . import parameters
from .machine import COMPILED


class DiffPC(NetworkProcess):
    """The network, with ports `x_in`, `y_in` and `y_out`. `NetworkProcess` lists the options."""

    def __init__(self, **options):
        super().__init__(COMPILED, *parameters(), **options)
'''
README = f"""\
It runs in Lava's simulator, and has never run on a chip. It needs Python 3.10 or later with
`fork()`, and Lava 0.10.0, whose own version pins are out of date:

{INSTALL}

The network is also a Lava Process. It takes a sample every `period` steps, and sends the
prediction throughout the next period. Several inputs or outputs lie end to end on one port, in the
order of `network.dpc`. To a delay, all samples are frames of one sequence.

```python
from simulator.process import DiffPC    # first: it lets Lava be imported on Python 3.11 and later

from lava.magma.core.run_conditions import RunSteps
from lava.magma.core.run_configs import Loihi2SimCfg

network = DiffPC()                      # relax=True also relaxes towards `y_in`
camera.s_out.connect(network.x_in)      # real values, flat
network.y_out.connect(motor.a_in)
try:
    network.run(RunSteps(10 * network.period), Loihi2SimCfg(select_tag="fixed_pt"))
finally:
    network.stop()                      # or Lava will not let Python exit
```

| File | What it holds |
|---|---|
| `simulator/layer_*.py` | Each layer's Process, and its unit programs as a ProcessModel |
| `simulator/machine.py` | Which synapses join them, and what a spike is worth on each tick |
| `simulator/components.py` | Which kinds of synapse, pool and plasticity process it uses |
| `simulator/process.py` | The whole network as one Process |
| `simulator/runtime/loihi2/` | Those processes, and the code that sequences and supervises them |
"""
CORE_MAP_NOTE = "Nothing has run on a chip. This placement follows from a profile of its limits."


class Loihi2Target(FixedPointTarget):
    """The `loihi2` target. `profile` names a file of chip limits. Only `machine` needs Lava."""

    name, constructs = "loihi2", CONSTRUCTS
    core_map_title = "Loihi 2 core map"
    core_map_note = CORE_MAP_NOTE

    def __init__(self, profile: str | PathLike[str] | None = None) -> None:
        self.profile = read_profile(profile)

    def engine(self, setup: Setup) -> FixedPointEngine:
        """An engine that fuses no cycles, because Lava delivers spikes on every tick."""
        passes = tuple(step for step in setup.passes if step.name != "fuse-cycles")
        return super().engine(replace(setup, passes=passes))

    def check(self, graph: Graph) -> None:
        check_kinds(self.name, graph.network, OPERATORS, POOL_KINDS)
        check_fit(graph, self.profile)

    def machine(self, graph: Graph) -> Machine:
        from diffpc_loihi2.runtime.machine import LavaMachine
        from diffpc_loihi2.runtime.process_graph import CompiledNetwork

        wiring, sources = generate(graph, self.profile.accumulator_bits)
        modules = {name: load_module(source) for name, source in sources.items()}
        return LavaMachine(CompiledNetwork(graph.network, wiring, modules))

    def package(self, graph: Graph) -> dict[str, str]:
        wiring, sources = generate(graph, self.profile.accumulator_bits)
        modules = ", ".join(f"{name!r}: {name}" for name in sources)
        machine = literal_module(
            "How the layers' processes are wired.",
            {
                "WIRING": wiring,
                "COMPILED": Code(f"CompiledNetwork(NETWORK, WIRING, {{{modules}}})"),
                "build": Code("partial(LavaMachine, COMPILED)"),
            },
            imports=[
                "from functools import partial",
                f"from . import {', '.join(sources)}",
                "from .network import NETWORK",
                "from diffpc_loihi2.runtime.process_graph import CompiledNetwork",
                "from diffpc_loihi2.runtime.machine import LavaMachine",
            ],
        )
        return {
            "README.md": README,
            "simulator/machine.py": machine,
            "simulator/process.py": PROCESS,
            **{f"simulator/{name}.py": source for name, source in sources.items()},
        }

    def explain(self, graph: Graph, activity: Sequence[Activity] = ()) -> Tables:
        return cost_tables(graph, self.profile, activity)

    def core_map(self, graph: Graph) -> list[dict[str, Any]]:
        """Each core in use: the fields of its `Placement`."""
        return [asdict(placement) for placement in map_cores(graph, self.profile)]
