"""The IR's text form. It shows everything that affects a run."""

from collections.abc import Iterator, Sequence

from diffpc_compiler.ir.bindings import Bindings, Clamp, Update
from diffpc_compiler.ir.graph import Graph, Plasticity, Register, Stage, Synapse, Unit
from diffpc_compiler.ir.program import Assign, Block, Program, Reduce, Require, Send, When
from diffpc_compiler.network import Bias


def format_graph(graph: Graph) -> str:
    lines = [f"stage {phase}: {_stage(stage)}" for phase, stage in graph.stages.items()]
    lines += ["streaming"] * graph.streaming
    for unit in graph.units():
        lines += ["", f"unit {unit.name} {list(graph.network.layer(unit.layer).shape)}"]
        lines += indent(list(_unit(unit)))
    lines += ["", *(_synapse(graph, synapse) for synapse in graph.synapses())]
    lines += [f"mask {', '.join(mask.weights)} by {_function(mask.choose)}" for mask in graph.masks]
    lines += ["", *_bindings(graph.bindings)]
    lines += [line for item in graph.plasticity.items() for line in _plasticity(*item)]
    return "\n".join(lines).strip() + "\n"


def format_block(block: Block) -> Iterator[str]:
    for statement in block:
        match statement:
            case Assign(register, value):
                yield f"{register} = {value}"
            case Reduce(register, kind, value):
                yield f"{register} = {kind} over the layer of {value}"
            case Send(port, spike, worth):
                yield f"send {port} = {spike}, worth {worth}"
            case Require(condition, message):
                yield f"require {condition}, {message!r}"
            case When(condition, body):
                yield f"when {condition}:"
                yield from indent(list(format_block(body)))


def format_table(values: Sequence[int]) -> str:
    """A Python expression for the values, with a repeating pattern written once."""
    if len(values) > 4 and list(values) == list(range(values[0], values[0] + len(values))):
        return f"list(range({values[0]}, {values[-1] + 1}))"
    for period in range(1, len(values) // 2 + 1):
        repeats, rest = divmod(len(values), period)
        if not rest and list(values) == list(values[:period]) * repeats:
            return f"{list(values[:period])} * {repeats}"
    return str(list(values))


def indent(lines: Sequence[str], levels: int = 1) -> list[str]:
    return ["    " * levels + line if line else line for line in lines]


def _stage(stage: Stage) -> str:
    return f"{stage.cycles} × {stage.n} ticks" + ", fused" * stage.fused


def _unit(unit: Unit) -> Iterator[str]:
    for name, register in unit.registers.items():
        yield f"register {name}: {_register(register)}"
    for name, value in unit.constants.items():
        yield f"constant {name} = {'?' if value is None else value}"
    for name, table in unit.tables.items():
        for phase, values in table.values.items():
            yield f"table {name} in {phase} = {format_table(values)} / 2^{table.fraction}"
    for name, values in unit.lookups.items():
        yield f"lookup {name} = {list(values)}"
    for phase, program in unit.programs.items():
        yield from _program(phase, program)


def _register(register: Register) -> str:
    source = "" if register.source == "program" else f", from the {register.source}"
    if register.source == "memory":
        initial = register.initial
        source = (
            f", memory, at first {initial if isinstance(initial, int) else format_table(initial)}"
        )
        source += f", gaining {'the mean ' * register.averaged}{register.change}" * bool(
            register.change
        )
    return f"{register.format or '?'}{source}" + ", observed" * register.observed


def _program(phase: str, program: Program) -> Iterator[str]:
    cycle = "each cycle" if program.cycle is None else f"cycle {program.cycle}"
    for timing, block in ((cycle, program.on_cycle), (f"each tick of {cycle}", program.on_tick)):
        if block:
            yield f"{phase}, {timing}:"
            yield from indent(list(format_block(block)))


def _synapse(graph: Graph, synapse: Synapse) -> str:
    c, factor = synapse.connection, "?" if synapse.factor is None else synapse.factor
    notes: list[object] = [c.pool, c.operator, c.weight and graph.formats.weights[c.weight]]
    notes += [
        f"from input {c.first_input}" * bool(c.first_input),
        f"at {c.offset}" * bool(c.offset),
        f"gain {c.gain:g}" * (c.gain != 1),
    ]
    weight = c.weight or "I"
    if own := synapse.weight:
        weight = f"({'learnt' if own.learnt else 'fixed'} {_function(own.initial)} of {weight})"
    return (
        f"synapse {synapse.receiver}.{synapse.register} += "
        f"{factor} · {weight}{'ᵀ' * synapse.transposed} · {synapse.sender}.{synapse.port}"
        f"  # {', '.join(str(note) for note in notes if note)}"
    )


def _function(function: object) -> str:
    """Its name, which unlike its `repr` is the same each time."""
    function = getattr(function, "func", function)  # that of a `partial`
    return getattr(function, "__qualname__", type(function).__name__)


def _bindings(bindings: Bindings) -> Iterator[str]:
    for kind, bound in vars(bindings).items():
        for key, value in bound.items():
            match value:
                case Update():
                    name = key.name if isinstance(key, Bias) else key.weight
                    yield f"update {name}: {' · '.join('.'.join(n) for n in value[::-1] if n)}"
                case Clamp(register, phase):
                    yield f"bind {kind}: {key}.{register}, from {phase} on"
                case _:
                    yield f"bind {kind}: {key}.{value}"


def _plasticity(name: str, plasticity: Plasticity) -> Iterator[str]:
    yield from ("", f"plasticity {name}: {plasticity.format}")
    constants = [f"constant {key} = {value}" for key, value in plasticity.constants.items()]
    yield from indent([*constants, f"w = {plasticity.rule}", f"spikes see {plasticity.used}"])
