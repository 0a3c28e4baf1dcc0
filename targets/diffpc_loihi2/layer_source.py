"""Printing a layer's unit programs as a Lava Process and its model, and plasticity as functions."""

from collections.abc import Iterable, Iterator
from itertools import count

from diffpc_compiler.ir import (
    Assign,
    Block,
    Core,
    Expr,
    Graph,
    Op,
    Phase,
    Reduce,
    Ref,
    Require,
    Send,
    When,
    always_fits,
    expressions,
    flatten,
    format_table,
    indent,
    names,
    reads,
    render,
    substitute,
    walk,
)
from diffpc_loihi2.runtime.specs import Population, escape

FUNCTIONS = {
    "numpy": ("maximum", "minimum", "where"),
    "diffpc_compiler.runtime": ("round_shift", "scale", "scramble"),
}


def layer_source(graph: Graph, core: Core, population: Population) -> str:
    shape = f"({core.size},)"
    members = [
        (escape(name), f"Var({shape})", "REGISTER", str(format))
        for name, format in core.formats.items()
    ]
    members += [(escape(port), f"OutPort({shape})", "SPIKES", "") for port in population.ports]
    for link in population.links:
        c = graph.network.connections[link.connection]
        size = core.size if link.transposed else c.operator.outputs
        note = f"{link.register} += {link.factor} · worth · this"
        members.append((link.inlet, f"InPort(({size},))", "INLET", note))
    tables = [
        f"    ({name!r}, {phase!r}): {format_table(values)},"
        for name, table in core.tables.items()
        for phase, values in table.values.items()
    ]
    tables += [
        f"    {name!r}: numpy_.array({list(t)}, 'int64')," for name, t in core.lookups.items()
    ]
    statements = [s for program in core.programs.values() for s in flatten(program.statements)]
    kinds = sorted({kind for _, _, kind, _ in members})
    classes = sorted({value.partition("(")[0] for _, value, _, _ in members})
    lines = [
        f'"""The units of one layer of {core.size} neurons, printed from their programs."""',
        "",
        *["import numpy as numpy_"] * bool(core.lookups),
        *_imports(expr for statement in statements for expr in expressions(statement)),
        f"from diffpc_loihi2.runtime.lava_api import {', '.join(classes)}, implements",
        f"from diffpc_loihi2.runtime.layer import {', '.join(kinds)}, LayerModel, LayerProcess",
        *(["", "TABLES_ = {", *tables, "}"] if tables else []),
        "",
        "",
        "class Units(LayerProcess):",
        "    def __init__(self, *arguments):",
        "        super().__init__(*arguments)",
        *(f"        self.{n} = {v}" + f"  # {note}" * bool(note) for n, v, _, note in members),
        "",
        "",
        "@implements(proc=Units)",
        "class UnitsModel(LayerModel):",
        *(f"    {name} = {kind}" for name, _, kind, _ in members),
    ]
    for phase, program in core.programs.items():
        if program:
            lines += ["", *indent(_PhasePrinter(graph, core, phase).lines())]
    return "\n".join(lines) + "\n"


def plasticity_source(graph: Graph) -> str:
    rules = list(graph.plasticity.values())
    lines = ['"""The plasticity rules, and the rounding of stored weights for use."""', ""]
    lines += _imports(expr for each in rules for expr in (each.rule, each.used))
    for number, (name, each) in enumerate(graph.plasticity.items()):
        for head, expr in (
            (f"rule_{number}(w, pre, post, rate, noise)", each.rule),
            (f"used_{number}(w)", each.used),
        ):
            body = [f"{n} = {value}" for n, value in each.constants.items() if n in names(expr)]
            lines += ["", "", f"def {head}:  # {name!r}", *indent([*body, f"return {expr}"])]
    return "\n".join(lines) + "\n"


def _imports(exprs: Iterable[Expr]) -> Iterator[str]:
    used = {part.name for expr in exprs for part in walk(expr) if isinstance(part, Op)}
    for module, functions in FUNCTIONS.items():
        if wanted := [function for function in functions if function in used]:
            yield f"from {module} import {', '.join(wanted)}"


class _PhasePrinter:
    """The printer of one phase's method, which is vectorised with a mask for each `When`."""

    def __init__(self, graph: Graph, core: Core, phase: Phase) -> None:
        self.core, self.phase, self.stage = core, phase, graph.stages[phase]
        self.spellings = {
            name: Ref(escape(name)) for name in (*core.constants, *core.tables, *core.lookups)
        }
        self.spellings |= {name: Ref(f"self.{escape(name)}") for name in core.registers}
        self.masks = (f"when_{number}_" for number in count(1))

    def lines(self) -> list[str]:
        core, program, n = self.core, self.core.programs[self.phase], self.stage.n
        read, body = reads(program.statements), []
        if program.cycle is not None:
            cycle = "tick_" if n == 1 else f"tick_ // {n}"
            body += [f"if {cycle} != {program.cycle}:", "    return"]
        body += [f"{escape(name)} = {c}" for name, c in core.constants.items() if name in read]
        body += [f"{escape(name)} = TABLES_[{name!r}]" for name in core.lookups if name in read]
        body += [
            f"{escape(name)} = TABLES_[{name!r}, {self.phase!r}][tick_]"
            for name in core.tables
            if name in read
        ]
        on_cycle = list(self.block(program.on_cycle, None))
        if on_cycle and n > 1:
            on_cycle = [f"if tick_ % {n} == 0:  # a cycle's first tick", *indent(on_cycle)]
        body += [*on_cycle, *self.block(program.on_tick, None)]
        return [f"def _{self.phase}(self, tick_):", *indent(body)]

    def block(self, block: Block, mask: str | None) -> Iterator[str]:
        only = f", only={mask}" if mask else ""
        for statement in block:
            match statement:
                case Assign(register, value):
                    proved = ", check=False" * always_fits(statement, self.core, self.phase)
                    yield f"self._set({register!r}, {self.text(value)}{only}{proved})"
                case Reduce(register, kind, value):
                    proved = ", check=False" * always_fits(statement, self.core, self.phase)
                    yield f"self._reduce({register!r}, {kind!r}, {self.text(value)}{proved})"
                case Send(port, spike, worth):
                    yield f"self._send({port!r}, {self.text(spike)}{only})  # worth {worth}"
                case Require(condition, message):
                    yield f"self._require({self.text(condition)}, {message!r}{only})"
                case When(condition, body) if body:
                    inner = next(self.masks)
                    text = f"{mask} & ({self.text(condition)})" if mask else self.text(condition)
                    yield f"if self._any({inner} := {text}):"
                    yield from indent(list(self.block(body, inner)))

    def text(self, expr: Expr) -> str:
        return render(substitute(expr, self.spellings))
