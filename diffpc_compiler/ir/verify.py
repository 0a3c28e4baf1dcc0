"""The verifier: the rules that the IR keeps after every pass, one named check each."""

import keyword
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import takewhile

import numpy as np

from diffpc_compiler.errors import CompileError
from diffpc_compiler.formats import KEY_BITS, MAX_BITS, MESSAGE_BITS
from diffpc_compiler.ir.expr import OPERATIONS, Const, Expr, Op, Ref, names, walk
from diffpc_compiler.ir.graph import Graph, Register
from diffpc_compiler.ir.phases import PHASES, Phase
from diffpc_compiler.ir.program import (
    Assign,
    Reduce,
    Send,
    Statement,
    expressions,
    flatten,
    reads,
    sends,
    writes,
)
from diffpc_compiler.ir.ranges import bounds, intervals, payload, plasticity_intervals, working_bits
from diffpc_compiler.network import Bias, Connection

Check = Callable[[Graph], Iterator[str]]
MEMORY_BITS = 53
"""A model keeps a memory as a float64, since its format may change."""


class InvalidGraph(CompileError):
    """The IR breaks one of its rules."""


class TooWide(InvalidGraph):
    """Some value may not fit the integers that targets work with."""


def verify(graph: Graph, *, complete: bool = False) -> None:
    """Raise `InvalidGraph` at the first check that fails.

    A graph is `complete` when a target can run it. Until then it may lack stages and formats.
    """
    checks = list(STRUCTURE)
    if complete or not any(is_lowered(graph)):
        checks += (*RUNNABLE, *WIDTHS)
    for check in checks:
        if problems := list(check(graph)):
            kind = TooWide if check in WIDTHS else InvalidGraph
            raise kind(f"{check.__name__}: {'; '.join(problems[:3])}")


def _statements(graph: Graph) -> Iterator[tuple[str, Phase, Statement]]:
    for unit in graph.units():
        for phase, program in unit.programs.items():
            for statement in flatten(program.statements):
                yield unit.layer, phase, statement


def units_belong_to_layers(graph: Graph) -> Iterator[str]:
    layers = {layer.name for layer in graph.network.layers}
    for name, node in graph.topology.nodes.items():
        if not (unit := node.get("unit")):
            yield f"a synapse joins {name}, which is not a unit"
        elif unit.layer not in layers:
            yield f"{name} belongs to no layer"


def names_are_distinct_identifiers(graph: Graph) -> Iterator[str]:
    for layer in graph.network.layers:
        units = graph.units(layer.name)
        declared = Counter(
            n for u in units for n in (*u.registers, *u.constants, *u.tables, *u.lookups)
        )
        statements = (s for u in units for p in u.programs.values() for s in flatten(p.statements))
        declared.update({s.port for s in statements if isinstance(s, Send)})
        for name, count in declared.items():
            if count > 1:
                yield f"{layer.name} declares {name} twice"
            # Generators print these names as variables, and keep a final underscore for their own.
            usable = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
            if not usable or name in OPERATIONS or "_" in (name[0], name[-1]):
                yield f"{layer.name} cannot use {name!r} as a name"


def expressions_are_well_typed(graph: Graph) -> Iterator[str]:
    def kind(expr: object) -> str:
        if isinstance(expr, Op) and expr.name in OPERATIONS:
            *wanted, result = list(OPERATIONS[expr.name].signature)
            return result if list(map(kind, expr.args)) == wanted else "?"
        is_integer = isinstance(expr, Const) and type(expr.value) is int
        return "i" if is_integer or isinstance(expr, Ref) else "?"

    for layer, phase, statement in _statements(graph):
        wanted = "i" if isinstance(statement, Assign | Reduce | Send) else "c"
        for expr in expressions(statement):
            if kind(expr) != wanted:
                what = "an integer expression" if wanted == "i" else "a condition"
                yield f"{layer} in {phase}: {expr!r} is not {what}"


def programs_write_their_own_registers(graph: Graph) -> Iterator[str]:
    for core in graph.cores().values():
        own = {name for name, r in core.registers.items() if r.source == "program"}
        written = {name for p in core.programs.values() for name in writes(p.statements)}
        for name in sorted((written | graph.accumulators(core.layer)) - own):
            yield f"{core.layer} writes {name}, which is not a register that it may set"


def layers_keep_one_clock(graph: Graph) -> Iterator[str]:
    for layer in graph.network.layers:
        for phase in PHASES:
            units = graph.units(layer.name)
            if len({u.programs[phase].cycle for u in units if u.programs.get(phase)}) > 1:
                yield f"the units of {layer.name} run in different cycles of {phase}"


def reductions_open_a_cycle(graph: Graph) -> Iterator[str]:
    """All of a layer's neurons take part in a reduction, once a cycle, before any has sent."""
    for core in graph.cores().values():
        for phase, program in core.programs.items():
            found = [s for s in flatten(program.statements) if isinstance(s, Reduce)]
            opening = takewhile(lambda statement: not sends([statement]), program.on_cycle)
            if found != [s for s in opening if isinstance(s, Reduce)]:
                yield f"{core.layer} in {phase} reduces on a tick, in a `when`, or after a send"
            for kind in sorted({each.kind for each in found} - {"sum", "max"}):
                yield f"{core.layer} in {phase} reduces by {kind!r}, not by 'sum' or 'max'"


def spikes_have_one_shared_worth(graph: Graph) -> Iterator[str]:
    worths: dict[tuple[str, Phase, str], Expr] = {}
    registers = {name: core.registers.keys() for name, core in graph.cores().items()}
    for layer, phase, statement in _statements(graph):
        if isinstance(statement, Send):
            where = f"{layer}.{statement.port} in {phase}"
            if names(statement.worth) & registers[layer]:
                yield f"the worth of {where} reads a register"
            if (
                worths.setdefault((layer, phase, statement.port), statement.worth)
                != statement.worth
            ):
                yield f"{where} has two worths"
            if phase in ("reset", "drain", "learn"):
                yield f"{where} sends spikes that the iteration does not wait for"


def synapses_follow_connections(graph: Graph) -> Iterator[str]:
    backward = Counter(synapse.connection for synapse in graph.synapses() if synapse.transposed)
    for synapse in graph.synapses():
        connection = synapse.connection
        ends = (connection.source, connection.target)[:: -1 if synapse.transposed else 1]
        path = f"from {synapse.source} to {synapse.target}"
        if ends != (synapse.source, synapse.target):
            yield f"the synapse {path} follows a connection that runs from {ends[0]} to {ends[1]}"
        elif connection not in graph.network.connections:
            yield (
                f"the synapse {path} has a connection that is not one of the network's. To give it "
                "a weight of its own, keep the connection, and set weight=OwnWeight(…)"
            )
        elif synapse.weight and not (synapse.transposed and connection.weight):
            yield f"the synapse {path} has its own weight, but does not transpose a weight"
        elif synapse.weight and backward[connection] > 1:
            yield f"the synapse {path} has its own weight, so it must be the only one back"


def masks_name_weights(graph: Graph) -> Iterator[str]:
    weights = graph.network.weight_shapes()
    for name in (name for mask in graph.masks for name in mask.weights if name not in weights):
        yield f"a mask names '{name}', which is not a weight"


def memories_can_be_kept(graph: Graph) -> Iterator[str]:
    for core in graph.cores().values():
        for name, register in core.registers.items():
            place, format, initial = f"{core.layer}.{name}", register.format, register.initial
            if register.source != "memory":
                if register.change or not (isinstance(initial, int) and initial == 0):
                    yield f"{place} has an initial value or a change, but is not a memory"
                continue
            values = np.asarray(initial)
            if values.dtype.kind not in "iu" or values.shape not in ((), (core.size,)):
                yield f"{place} must start as one integer, or as one for each neuron"
            elif format and np.abs(values).max() > format.limit:
                yield f"{place} starts outside its format"
            elif format and format.bits > MEMORY_BITS:
                yield f"{place} is a memory, so it may have {MEMORY_BITS} bits"
            if register.change and not _can_change(register, core.registers.get(register.change)):
                yield (
                    f"{place} must change by a register that its programs set, of the same "
                    f"fraction and at most {MESSAGE_BITS} bits. {register.change} is not one"
                )


def _can_change(memory: Register, change: Register | None) -> bool:
    if not (change and change.source == "program"):
        return False
    own, other = memory.format, change.format
    return not (own and other) or (own.fraction == other.fraction and other.bits <= MESSAGE_BITS)


def is_lowered(graph: Graph) -> Iterator[str]:
    if set(graph.stages) != set(PHASES):
        yield "some phases have no stage: run insert-schedulers"
    yield from is_formatted(graph)


def is_formatted(graph: Graph) -> Iterator[str]:
    for unit in graph.units():
        if None in (*(r.format for r in unit.registers.values()), *unit.constants.values()):
            yield f"{unit.name} has a register or constant with no format: run assign-formats"
    if any(synapse.factor is None for synapse in graph.synapses()):
        yield "a synapse is not aligned with its register: run assign-formats"


def the_host_is_bound(graph: Graph) -> Iterator[str]:
    network, bindings = graph.network, graph.bindings
    wanted = {
        "inputs": network.inputs,
        "delays": network.delays,
        "shown": [network.layer(name) for name in network.longest_delays],
        "gains": [layer for layer in network.layers if layer.dropout],
        "clamps": network.outputs,
        "predictions": network.outputs,
        "states": network.layers,
        "errors": network.predicted,
    }
    for kind, layers in wanted.items():
        for layer in layers:
            if layer.name not in getattr(bindings, kind):
                yield f"no register of {layer.name} is bound among the {kind}"


def bindings_name_registers(graph: Graph) -> Iterator[str]:
    registers = {(c.layer, n): r for c in graph.cores().values() for n, r in c.registers.items()}
    fed = set(graph.bindings.fed())
    local = (name for rule in graph.plasticity.values() for name in rule.update if name)
    for layer, name in sorted({*fed, *graph.bindings.read(), *local} - registers.keys()):
        yield f"{layer} has no register {name}, which the host uses"
    for layer, name in graph.bindings.keys.items():
        if (layer, name) in registers and graph.format((layer, name)).bits <= KEY_BITS:
            yield f"{layer}.{name} takes a sample's key, so it needs {KEY_BITS + 1} bits"
    for (layer, name), register in registers.items():
        if (register.source == "sample") != ((layer, name) in fed):
            yield f"{layer}.{name} must be set by the sample if, and only if, a binding feeds it"


def updates_are_local(graph: Graph) -> Iterator[str]:
    for layer in graph.network.predicted:
        sources: dict[Connection | Bias, str | None] = dict.fromkeys(layer.biases)
        sources |= {c: c.source for c in graph.network.into(layer.name) if c.weight}
        for key, source in sources.items():
            if (key in graph.bindings.updates) == layer.is_frozen:
                problem = "has an update, but is frozen" if layer.is_frozen else "has no update"
                yield f"a weight or bias of {layer.name} {problem}"
            if key not in graph.bindings.updates:
                continue
            pre, post = update = graph.bindings.updates[key]
            if (pre and pre[0], post[0]) != (source, layer.name):
                yield f"an update of {layer.name} reads a layer that its synapse does not join"
            for name in filter(None, update):
                if graph.format(name).bits > MESSAGE_BITS:
                    yield f"{'.'.join(name)} makes an update, so it may have {MESSAGE_BITS} bits"


def names_are_set_before_use(graph: Graph) -> Iterator[str]:
    for core in graph.cores().values():
        ready = {name for name, r in core.registers.items() if r.source != "program"}
        ready |= {*core.constants, *core.lookups, *(core.registers if graph.streaming else ())}
        for phase, program in core.programs.items():
            tables = {name for name, table in core.tables.items() if phase in table.values}
            for statement in program.statements:
                for name in sorted(reads([statement]) - ready - tables):
                    yield f"{core.layer} reads {name} in {phase}, where it has no value"
                if isinstance(statement, Assign | Reduce):
                    ready.add(statement.register)
            if phase == "reset":
                for name in sorted(graph.accumulators(core.layer) - ready):
                    yield f"{core.layer} does not reset its accumulator {name}"
        for name in sorted(core.registers.keys() - ready):
            yield f"{core.layer} never sets {name} in all its neurons"


def programs_fit_their_stages(graph: Graph) -> Iterator[str]:
    for core in graph.cores().values():
        for phase, program in core.programs.items():
            stage = graph.stages[phase]
            if program and not 0 <= (program.cycle or 0) < stage.cycles:
                yield f"{phase} has no cycle in which {core.layer} runs its program"
            for name, table in core.tables.items():
                if phase in table.values and len(table.values[phase]) != stage.ticks:
                    yield f"{core.layer}.{name} needs an entry for each tick of {phase}"


def shifts_and_factors_are_in_range(graph: Graph) -> Iterator[str]:
    for synapse in graph.synapses():
        if not 0 < (synapse.factor or 0) < 2**MAX_BITS:
            yield f"the synapse from {synapse.source} to {synapse.target} has a factor out of range"
    cores = graph.cores()
    for layer, phase, statement in _statements(graph):
        known = intervals(cores[layer], phase)
        parts = [part for expr in expressions(statement) for part in walk(expr)]
        for part in reversed(parts):  # innermost first: an outer bound needs its inner shifts
            if isinstance(part, Op) and part.name in ("shl", "shr", "round_shift", "scale"):
                shift = bounds(part.args[-1], known)
                if not (part.name == "scale") <= shift.low <= shift.high <= MAX_BITS:
                    yield f"{layer} in {phase}: the shift in {part} is out of range"
                    return
                if part.name == "scale" and bounds(part.args[1], known).low < 0:
                    yield f"{layer} in {phase}: the factor in {part} may be negative"


def lookups_stay_in_their_tables(graph: Graph) -> Iterator[str]:
    for layer, phase, statement in _statements(graph):
        core = graph.core(layer)
        parts = [part for expr in expressions(statement) for part in walk(expr)]
        found = [part.args for part in parts if isinstance(part, Op) and part.name == "lookup"]
        if len(found) < sum(isinstance(p, Ref) and p.name in core.lookups for p in parts):
            yield f"{layer} in {phase} uses a lookup table as a number"
        for table, index in found:
            low, high = bounds(index, intervals(core, phase))
            if str(table) not in core.lookups:
                yield f"{layer} in {phase}: {table} is not a lookup table"
            elif low < 0 or high >= len(core.lookups[str(table)]):
                yield f"{layer} in {phase}: an index of {table} may be out of its range"


def arithmetic_fits_64_bits(graph: Graph) -> Iterator[str]:
    for core in graph.cores().values():
        for name, format in core.formats.items():
            if not 2 <= format.bits <= MAX_BITS:
                yield f"{core.layer}.{name} has {format.bits} bits, not 2 to {MAX_BITS}"
        for phase in PHASES:
            if (bits := working_bits(core, phase)) > 64:
                yield f"{core.layer} needs {bits}-bit arithmetic in {phase}"


def spikes_fit_a_message(graph: Graph) -> Iterator[str]:
    for core in graph.cores().values():
        for phase, program in core.programs.items():
            together = graph.stages[phase].n if graph.stages[phase].fused else 1
            for port in sends(program.statements):
                if (together * payload(core, phase, port)).bit_length() >= MESSAGE_BITS:
                    yield f"{core.layer}.{port} may need more than {MESSAGE_BITS} bits in {phase}"


def plasticity_is_local_and_in_range(graph: Graph) -> Iterator[str]:
    limits = graph.formats.weights
    for name, plasticity in graph.plasticity.items():
        known = plasticity_intervals(graph, plasticity)
        if unknown := (names(plasticity.rule) | names(plasticity.used)) - known.keys():
            yield f"the synapses of {name} cannot see {min(unknown)}"
        elif any(bounds(part, known).magnitude >> 63 for part in walk(plasticity.rule)):
            yield f"the rule of {name} needs more than 64 bits"
        elif (stored := bounds(plasticity.rule, known)).magnitude > plasticity.format.limit:
            yield f"the rule of {name} may leave its format"
        elif bounds(plasticity.used, known | {"w": stored}).magnitude > limits[name].limit:
            yield f"the weights that spikes see of {name} may leave their format"


STRUCTURE: tuple[Check, ...] = (
    units_belong_to_layers,
    expressions_are_well_typed,
    names_are_distinct_identifiers,
    programs_write_their_own_registers,
    layers_keep_one_clock,
    reductions_open_a_cycle,
    spikes_have_one_shared_worth,
    synapses_follow_connections,
    masks_name_weights,
    memories_can_be_kept,
)
RUNNABLE: tuple[Check, ...] = (
    is_lowered,
    the_host_is_bound,
    bindings_name_registers,
    updates_are_local,
    names_are_set_before_use,
    programs_fit_their_stages,
)
WIDTHS: tuple[Check, ...] = (
    shifts_and_factors_are_in_range,
    lookups_stay_in_their_tables,
    arithmetic_fits_64_bits,
    spikes_fit_a_message,
    plasticity_is_local_and_in_range,
)
