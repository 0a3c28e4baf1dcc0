"""Splitting a graph into code, which layers of one kind share, and the wiring, which is data.

Sizes, shifts and thresholds reach the kernels as data. So a deeper or wider network, or a change
of formats in the middle of training, compiles nothing new.
"""

from diffpc_compiler.ir import Core, Graph, Program, indent, sends
from diffpc_compiler.runtime import Connection, Conv, ConvTranspose, Dense, Identity
from diffpc_numba.codegen.kernel_source import KernelPrinter
from diffpc_numba.runtime.conv.link import ConvLink, ConvTransposeLink
from diffpc_numba.runtime.dense.link import DenseLink
from diffpc_numba.runtime.dense.sparse_link import SparseLink
from diffpc_numba.runtime.links import ConnectionPlan, IdentityLink, Link, Projection
from diffpc_numba.runtime.plans import LayerPlan, RegisterPlan, StagePlan, SynapsePlan, Wiring
from diffpc_numba.runtime.pool.projection import PooledProjection

LINKS: dict[type, type[Link]] = {
    Dense: DenseLink,
    Conv: ConvLink,
    ConvTranspose: ConvTransposeLink,
    Identity: IdentityLink,
}
POOLS = {"max": PooledProjection, "avg": PooledProjection}
MOST_DENSITY = 0.5
"""The share of its weights from which a connection gains nothing, however busy its senders."""
HEADER = '''\
"""One kind of layer, printed from its unit programs. Kernels take `LANES` neurons at a time."""

import numpy as np

from diffpc_compiler.native import Kernel, Pointer, Struct
from diffpc_compiler.native.simd import any_of, cast, maximum, minimum, round_shift, scale
from diffpc_compiler.native.simd import count_ones, largest, scramble, store, total, where
from diffpc_numba.runtime.neurons import CHANGING, LANES, first_lanes, load, lookup, splat
from diffpc_numba.runtime.ports import Port, add_to_tally, append, report
from diffpc_numba.runtime.schedule.active_set import RowRanges
'''


def _connection(graph: Graph, c: Connection) -> ConnectionPlan:
    link, projection = LINKS[type(c.operator)], POOLS[c.pool.kind] if c.pool else Projection
    if not c.weight:
        return ConnectionPlan(link, projection, 0, [])
    seen = []
    if c in graph.bindings.updates:
        pre = graph.bindings.updates[c].pre_register
        seen = sorted({pre, graph.bindings.sent.get(c.source, pre)})
    link = SparseLink if link is DenseLink and _is_sparse(graph, c) else link
    return ConnectionPlan(link, projection, graph.formats.weights[c.weight].limit, seen)


def _is_sparse(graph: Graph, c: Connection) -> bool:
    """Whether so few weights remain that the sparse product can win."""
    return c.weight in graph.factors and (c.part(graph.factors) != 0).mean() < MOST_DENSITY


def generate(graph: Graph) -> tuple[Wiring, dict[str, str]]:
    """The wiring, and the source of each module that it names."""
    modules: dict[str, str] = {}
    layers, connections = {}, graph.network.connections
    plans = [_connection(graph, c) for c in connections]
    # A link's preferred layout applies to the layers that it adds to, which a fed one never is.
    asking = [c for c, p in zip(connections, plans, strict=True) if p.link.wants_channels_last]
    reordered = {end for c in asking for end in (c.source, c.target)} - {
        *graph.bindings.inputs,
        *graph.bindings.delays,
    }
    for layer in graph.network.layers:
        core = graph.core(layer.name)
        source = _layer_source(core, graph)
        count = sum(name.startswith(layer.role) for name in modules.values())
        name = f"{layer.role}_layer_{count + 1}" if count else f"{layer.role}_layer"
        channels_last = layer.name in reordered and len(layer.shape) > 1
        layers[layer.name] = _layer(core, modules.setdefault(source, name), channels_last)
    stages = {phase: StagePlan(s.cycles, s.n, s.fused) for phase, s in graph.stages.items()}
    synapses = [
        SynapsePlan(
            (s.source, s.port),
            (s.target, s.register),
            connections.index(s.connection),
            s.transposed,
            s.factor or 0,
            s.weight_name,
        )
        for s in graph.synapses()
    ]
    wiring = Wiring(stages, layers, plans, synapses, graph.streaming)
    return wiring, {name: source for source, name in modules.items()}


def _layer_source(core: Core, graph: Graph) -> str:
    """A layer's programs as a module of kernels."""
    parts, listing = [HEADER.rstrip()], []
    for phase, program in core.programs.items():
        stage = graph.stages[phase]
        variants: dict[str, Program] = {phase: program} if program else {}
        if program.on_tick and stage.n > 1 and not stage.fused:
            variants[f"{phase}_later"] = Program(on_tick=program.on_tick)
        for name, variant in variants.items():
            parts += KernelPrinter(core, phase, variant, stage).definitions(name)
        if variants:
            listing.append(f"{phase!r}: [{', '.join(variants)}],")
    table = ["# For each phase: a cycle's first tick, and any later ones.", "KERNELS = {"]
    return "\n\n\n".join([*parts, "\n".join([*table, *indent(listing), "}"])]) + "\n"


def _layer(core: Core, module: str, channels_last: bool) -> LayerPlan:
    programs = core.programs.items()
    registers, tables = core.registers.items(), core.tables.items()
    return LayerPlan(
        module,
        {name: RegisterPlan(core.formats[name].bits, r.source) for name, r in registers},
        dict(core.constants),
        {name: {p: list(v) for p, v in table.values.items()} for name, table in tables},
        {name: list(table) for name, table in core.lookups.items()},
        {phase: sorted(sends(program.statements)) for phase, program in programs if program},
        {phase: program.cycle for phase, program in programs if program.cycle is not None},
        channels_last,
    )
