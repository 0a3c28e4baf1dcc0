"""Splitting a graph into code, which layers of one kind share, and numbers, which are their own.

Sizes, shifts and thresholds reach the kernels as data. So a deeper or wider network, or a change
of formats in the middle of training, compiles nothing new.
"""

from diffpc_compiler.ir import Core, Graph, sends
from diffpc_numba.codegen.layer_source import layer_source
from diffpc_numba.codegen.plasticity_source import plasticity_source
from diffpc_numba.runtime.plans import (
    LayerPlan,
    PlasticityPlan,
    RegisterPlan,
    StagePlan,
    SynapsePlan,
    Wiring,
)


def generate(graph: Graph) -> tuple[Wiring, dict[str, str]]:
    """The wiring, and the source of each module that it names."""
    modules: dict[str, str] = {}
    layers = {}
    for layer in graph.network.layers:
        core = graph.core(layer.name)
        source = layer_source(core, graph.stages)
        count = sum(name.startswith(layer.role) for name in modules.values())
        name = f"{layer.role}_layer_{count + 1}" if count else f"{layer.role}_layer"
        layers[layer.name] = _layer(core, modules.setdefault(source, name))
    stages = {phase: StagePlan(s.cycles, s.n, s.fused) for phase, s in graph.stages.items()}
    connections = graph.network.connections
    synapses = [
        SynapsePlan(
            (s.source, s.port),
            (s.target, s.register),
            connections.index(s.connection),
            s.transposed,
            s.factor or 0,
        )
        for s in graph.synapses()
    ]
    plasticity = {}
    for weight, rule in graph.plasticity.items():
        module = modules.setdefault(plasticity_source(rule), f"plasticity_{len(modules)}")
        plasticity[weight] = PlasticityPlan(module, rule.source, rule.target, dict(rule.constants))
    wiring = Wiring(stages, layers, synapses, plasticity, graph.streaming)
    return wiring, {name: source for source, name in modules.items()}


def _layer(core: Core, module: str) -> LayerPlan:
    programs = core.programs.items()
    return LayerPlan(
        module,
        {
            name: RegisterPlan(core.formats[name].bits, r.source)
            for name, r in core.registers.items()
        },
        dict(core.constants),
        {
            name: {p: list(v) for p, v in table.values.items()}
            for name, table in core.tables.items()
        },
        {phase: sorted(sends(program.statements)) for phase, program in programs if program},
        {phase: program.cycle for phase, program in programs if program.cycle is not None},
    )
