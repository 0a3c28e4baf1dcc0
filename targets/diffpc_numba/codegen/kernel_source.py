"""Printing one program as a kernel: a loop over samples, and within it over vectors of neurons.

A `When` becomes a mask. An assignment that range analysis cannot prove keeps the peak of its
values, which is compared with the register's limit when the kernel ends. A `Reduce` ends the
loop over vectors, and the rest of the program starts another.
"""

import re
from collections.abc import Iterator

from diffpc_compiler.backend import storage
from diffpc_compiler.ir import (
    Assign,
    Block,
    Const,
    Core,
    Expr,
    Phase,
    Program,
    Reduce,
    Ref,
    Require,
    Send,
    Stage,
    Statement,
    When,
    always_fits,
    flatten,
    indent,
    names,
    reads,
    sends,
    working_bits,
    writes,
)
from diffpc_numba.codegen.firing_tests import FiringTest, firing_test_of, independent_parts
from diffpc_numba.codegen.halving import Halving, halving_of
from diffpc_numba.codegen.vector_text import RESERVED, variable, vector_text
from diffpc_numba.runtime.plans import MOST_TESTS, field

VECTORS = "for i in range(0, size, LANES):"


class KernelPrinter:
    def __init__(self, core: Core, phase: Phase, program: Program, stage: Stage) -> None:
        self.core, self.phase, self.program, self.stage = core, phase, program, stage
        self.ports = sorted(sends(core.programs[phase].statements))
        touched = (reads(program.statements) | writes(program.statements)) & core.formats.keys()
        bits = max([working_bits(core, phase), *(core.formats[name].bits for name in touched)])
        self.lane = _dtype(bits)
        self.taken = {*RESERVED, *core.registers, *core.constants, *core.tables, *core.lookups}
        self.locals: dict[object, str] = {}
        self.results: set[Expr] = set()
        self.checks: dict[tuple[str, str], str] = {}
        """The kernel's possible faults, each with the variable that detects it."""
        self.tests = self.firing_tests()
        stems = (min(writes(t.block), default="ticks") for t in self.tests)
        self.lists = [
            (self.local(s, "candidates", k), self.local(s, "listed", k))
            for k, s in enumerate(stems)
        ]
        """For each firing test, two variables: the list of vectors that pass it, and its length."""
        is_plain = all(isinstance(statement, Assign | Reduce) for statement in program.on_cycle)
        self.may_skip = self.stage.fused and is_plain and bool(self.tests or not program.on_tick)
        """Whether a cycle is skipped when the last changed nothing and no spike has arrived."""
        carried = _needed(program.on_cycle) & writes(program.on_cycle)
        self.state = carried if self.may_skip else set()

    def definitions(self, name: str) -> list[str]:
        """The kernel's struct, with a field for each `layer.name` that it reads, and the kernel."""
        struct, core = name.title().replace("_", ""), self.core
        kernel = "\n".join(self.kernel(name, struct))
        kinds = dict.fromkeys(("status", "must_run"), "Pointer[np.int32]")
        kinds |= {"fault": "Pointer[np.int64]", "rows": "RowRanges"}
        kinds |= {field(n): f"Pointer[{_dtype(f.bits)}]" for n, f in core.formats.items()}
        kinds |= {field(table): "Pointer[np.int64]" for table in (*core.tables, *core.lookups)}
        kinds |= {field(port): "Port" for port in core.ports()}
        used = sorted(set(re.findall(r"\blayer\.(\w+)", kernel)))
        members = [f"{each}: {kinds.get(each, 'int')}" for each in used]
        members += [f"faults = {list(self.checks)!r}"] if self.checks else []
        members += self.packed_registers()
        return ["\n".join([f"class {struct}(Struct):", *indent(members)]), kernel]

    def packed_registers(self) -> Iterator[str]:
        """The registers that the kernel reads and writes, if it can run on an active set."""
        statements, registers = self.program.statements, self.core.registers
        read = (_needed(statements) & registers.keys()) | writes(self.program.on_tick)
        is_local = not any(isinstance(statement, Reduce) for statement in statements)
        if self.may_skip and is_local and not any(registers[name].is_loaded for name in read):
            yield f"packed_registers = {(sorted(read), sorted(writes(statements)))!r}"

    def firing_tests(self) -> list[FiringTest]:
        """A firing test for each independent part of `on_tick`, or none unless all have one."""
        on_cycle, on_tick, core = self.program.on_cycle, self.program.on_tick, self.core
        parts = independent_parts(on_tick)
        tests = [t for part in parts if (t := firing_test_of(part, core.registers, core.tables))]
        shares_a_message = sends(on_cycle).keys() & sends(on_tick).keys()
        return tests if len(tests) == len(parts) <= MOST_TESTS and not shares_a_message else []

    def kernel(self, name: str, struct: str) -> list[str]:
        vectors = self.vector_loops()
        ticks = [line for each in enumerate(self.tests) for line in self.candidate_loop(*each)]
        counts = {field(port): self.local(port, "count") for port in self.ports}
        tallies = {field(p): self.local(p, "tally") for p in self.ports if self.phase != "relax"}
        skip = [*(f"layer.{port}.count[row] = 0" for port in counts), "continue"]
        skipping = ["if not (layer.status[row] or layer.must_run[tick]):", *indent(skip)]
        row = [
            *([*skipping, "any_changed = zero"] if self.may_skip else []),
            "at, size = layer.rows.starts[row], layer.rows.sizes[row]"
            if self.may_skip
            else "at, size = row * layer.stride, layer.size",
            *(f"{count} = 0" for count in counts.values()),
            *(f"{tally} = zero" for tally in tallies.values()),
            *(f"{listed} = 0" for _, listed in self.lists),
            *vectors,
            *ticks,
            *["layer.status[row] = CHANGING * any_of(any_changed != 0)"] * self.may_skip,
            *(f"layer.{port}.count[row] = {count}" for port, count in counts.items()),
            *(f"layer.{port}.priming_tally[row] += total({n})" for port, n in tallies.items()),
        ]
        body = [*self.preamble(), "for row in range(start, stop):", *indent(row), *self.reports()]
        signature = f"layer: {struct}, start: int, stop: int, tick: int, thread: int"
        return ["@Kernel.alone", f"def {name}({signature}) -> None:", *indent(body)]

    def preamble(self) -> Iterator[str]:
        used = reads(self.program.statements)
        yield f"zero = splat(0, {self.lane})"
        for name in self.core.constants:
            if name in used:
                value = f"splat(layer.{field(name)}, {self.lane})"
                if self.lane == "np.int64" and 0 <= self.core.constants[name] < 2**31:
                    value += " & 0x7FFFFFFF"  # which lets LLVM multiply by it in 32 bits
                yield f"{variable(name)} = {value}"
        yield from (f"{variable(n)} = layer.{field(n)}" for n in self.core.lookups if n in used)
        for number, (candidates, _) in enumerate(self.lists):
            start = f"({MOST_TESTS} * thread + {number}) * layer.stride"
            yield f"{candidates} = layer.rows.candidates + {start}"
        least = {self.least(t): self.text(t) for test in self.tests for t in test.thresholds}
        if least:
            yield from self.tables(self.program.on_tick, "tick")
            yield from (f"{name} = {value}" for name, value in least.items())
            yield f"for t in {self.ticks()}:"
            lows = [f"{name} = minimum({name}, {value})" for name, value in least.items()]
            yield from indent([*self.tables(self.program.on_tick, "t"), *lows])
        yield from (f"{peak} = zero" for peak in self.checks.values())

    def vector_loops(self) -> list[str]:
        """A loop up to each reduction, or each run of independent ones, and one for the rest."""
        lines, block, waiting = list[str](), list[Statement](), list[Reduce]()
        for statement in (*self.program.on_cycle, None):
            results = writes(waiting)
            if waiting and not (
                isinstance(statement, Reduce)
                and results.isdisjoint(names(statement.value) | {statement.register})
            ):
                lines += self.reducing_loop(tuple(block), waiting)
                block, waiting = [Assign(r.register, Ref(self.reduced(r))) for r in waiting], []
            if isinstance(statement, Reduce):
                waiting.append(statement)
            elif statement:
                block.append(statement)
        return [*lines, VECTORS, *indent(self.last_loop(tuple(block)))]

    def reducing_loop(self, block: Block, reductions: list[Reduce]) -> list[str]:
        """Run the block and reduce, with the lanes past the layer's last neuron left out."""
        lines = self.section(block, self.body(block, ()))
        lines += self.loads(reads(reductions) - reads(block) - writes(block))
        lines += [*self.tables(tuple(reductions), "tick"), "live = first_lanes(size - i)"]
        before, after = [], []
        for each in reductions:
            lanes, value = self.local(each.register, "lanes"), self.text(each.value)
            if each.kind == "sum":
                start, step, whole = "zero", f"{lanes} + ({value})", "total"
            else:
                least = f"splat(-np.iinfo({self.lane}).max, {self.lane})"
                start, step, whole = least, f"maximum({lanes}, {value})", "largest"
            before.append(f"{lanes} = {start}")
            lines.append(f"{lanes} = where(live, {step}, {lanes})")
            after.append(f"{self.reduced(each)} = splat({whole}({lanes}), {self.lane})")
            if not always_fits(each, self.core, self.phase):
                peak = self.check("overflow", each.register, each.register)
                after.append(f"{peak} |= abs({self.reduced(each)})")
        if self.may_skip:
            lines = ["changed = zero", *lines, "any_changed |= changed"]
        return [*before, VECTORS, *indent(lines), *after]

    def reduced(self, reduction: Reduce) -> str:
        """The variable for a reduction's result, which is checked before it is assigned."""
        name = self.local(reduction.register, "reduced")
        self.results.add(Ref(name))
        return name

    def last_loop(self, on_cycle: Block) -> list[str]:
        on_tick = self.program.on_tick
        if not (self.tests or self.may_skip):
            return self.section(on_cycle + on_tick, self.body(on_cycle, on_tick))
        lines = self.section(on_cycle, self.body(on_cycle, ()))
        known = reads(on_cycle) | writes(on_cycle)
        for number, test in enumerate(self.tests):
            candidates, listed = self.lists[number]
            lines += self.loads(names(test.condition) - known)
            lines += [f"{candidates}[{listed}] = i", f"{listed} += any_of({self.may_fire(test)})"]
            known |= names(test.condition)
        if not self.may_skip:
            return lines
        flag = "changed" if self.lane == "np.int32" else "changed != 0"
        return [
            "changed = zero",
            *lines,
            f"store(layer.rows.changed, at + i, {flag})",
            "any_changed |= changed",
        ]

    def candidate_loop(self, number: int, test: FiringTest) -> list[str]:
        """The tick loop, over a list of candidates because a branch on each would mispredict."""
        candidates, listed = self.lists[number]
        halving = self.stage.fused and halving_of(test.block, self.core, self.phase, self.stage.n)
        body = self.closed_form(halving, test.block) if halving else self.body((), test.block)
        if self.may_skip:
            marked = f"load(layer.rows.changed, at + i) | cast({self.may_fire(test)}, np.int32)"
            body = [f"store(layer.rows.changed, at + i, {marked})", "any_changed |= 1", *body]
        lines = [f"i = {candidates}[k]", *self.section(test.block, body)]
        return [f"for k in range({listed}):", *indent(lines)]

    def may_fire(self, test: FiringTest) -> str:
        return self.text(test.given(lambda threshold: Ref(self.least(threshold))))

    def closed_form(self, h: Halving, block: Block) -> list[str]:
        actual, first, least = self.text(h.actual), self.text(h.threshold), self.least(h.threshold)
        rise, fall, most = (self.local(h.actual.name, role) for role in ("rise", "fall", "reach"))
        return [
            "# The thresholds halve, so the cycle's spikes are the binary digits of its move.",
            *self.tables(block, "tick"),
            f"{most} = {first} - {least} + {first}",
            f"{rise} = minimum(maximum({self.text(h.rise)}, 0), {most}) & -{least}",
            f"{fall} = minimum(maximum({self.text(h.fall)}, 0), {most}) & -{least}",
            f"{actual} += {rise} - {fall}",
            f"{self.check('overflow', h.actual.name, h.actual.name)} |= abs({actual})",
            f"{self.local(h.port, 'sent')} += {rise} - {fall} >> {self.text(h.grid)}",
            f"{self.local(h.port, 'spikes')} += count_ones({rise} | {fall})",
        ]

    def section(self, block: Block, body: list[str]) -> list[str]:
        """The body, with its loads before it and its stores and sends after it."""
        ports = sorted(sends(block))
        lines = self.loads(_needed(block))
        if ports or any(isinstance(statement, Require) for statement in flatten(block)):
            lines.append("live = first_lanes(size - i)")
        for port in ports:
            lines.append(f"{self.local(port, 'sent')} = {self.local(port, 'spikes')} = zero")
        lines += body
        for name in sorted(writes(block)):
            lines.append(f"store(layer.{field(name)}, at + i, {variable(name)})")
        for port in ports:
            count, target = self.local(port, "count"), f"layer.{field(port)}"
            sent, spikes = (f"where(live, {self.local(port, k)}, 0)" for k in ("sent", "spikes"))
            lines.append(f"{count} = append({target}, row, {count}, i, {sent})")
            if self.phase == "relax":
                lines.append(f"add_to_tally({target}, at + i, {spikes})")
            else:
                lines.append(f"{self.local(port, 'tally')} += {spikes}")
        return lines

    def body(self, on_cycle: Block, on_tick: Block) -> list[str]:
        lines = [*self.tables(on_cycle, "tick"), *self.block(on_cycle, None, 0)]
        if on_tick and self.stage.fused:
            each = [*self.tables(on_tick, "t"), *self.block(on_tick, None, 0)]
            return [*lines, f"for t in {self.ticks()}:", *indent(each)]
        return [*lines, *self.tables(on_tick, "tick"), *self.block(on_tick, None, 0)]

    def block(self, block: Block, mask: str | None, depth: int) -> Iterator[str]:
        def masked(value: str, otherwise: str) -> str:
            return f"where({mask}, {value}, {otherwise})" if mask else value

        for statement in block:
            match statement:
                case Assign(register, value):
                    name = variable(register)
                    if register in self.state and not mask:
                        yield f"{self.local(register, 'was')} = {name}"
                    yield f"{name} = {masked(self.text(value), name)}"
                    if register in self.state and not mask:
                        yield f"changed |= {name} - {self.local(register, 'was')}"
                    if not (value in self.results or always_fits(statement, self.core, self.phase)):
                        yield f"{self.check('overflow', register, register)} |= abs({name})"
                case Send(port, spike, worth):
                    value = spike if worth == Const(1) else spike * worth
                    value = worth if spike == Const(1) else -worth if spike == Const(-1) else value
                    yield f"{self.local(port, 'sent')} += {masked(self.text(value), 'zero')}"
                    fired = mask if mask and spike in (Const(1), Const(-1)) else None
                    fired = fired or f"{masked(self.text(spike), 'zero')} != 0"
                    yield f"{self.local(port, 'spikes')} += {fired}"
                case Require(condition, message):
                    failed = masked(f"where({self.text(condition)}, zero, 1)", "0")
                    yield f"{self.check('unmet', message, 'require')} |= where(live, {failed}, 0)"
                case When(condition, body):
                    inner = self.local("fires" if sends(body) else "chosen", str(depth or ""))
                    test = self.text(condition)
                    yield f"{inner} = {mask} & ({test})" if mask else f"{inner} = {test}"
                    yield from self.block(body, inner, depth + 1)

    def reports(self) -> Iterator[str]:
        for number, (fault, peak) in enumerate(self.checks.items()):
            limit = f"layer.{field(fault[1], 'limit')}" if fault[0] == "overflow" else "0"
            yield f"if any_of({peak} > {limit}):"
            yield f"    report(layer.fault, layer.first_fault + {number})"

    def loads(self, wanted: set[str]) -> list[str]:
        lines = []
        for name in sorted(wanted & self.core.registers.keys()):
            index = "i" if self.core.registers[name].is_loaded else "at + i"
            value = f"load(layer.{field(name)}, {index})"
            if _dtype(self.core.formats[name].bits) != self.lane:
                value = f"cast({value}, {self.lane})"
            lines.append(f"{variable(name)} = {value}")
        return lines

    def tables(self, block: Block, tick: str) -> Iterator[str]:
        for name in sorted(reads(block) & self.core.tables.keys()):
            yield f"{variable(name)} = splat(layer.{field(name)}[{tick}], {self.lane})"

    def ticks(self) -> str:
        length = f"layer.{field(self.phase, 'ticks')}" if self.stage.fused else "1"
        return f"range(tick, tick + {length})"

    def least(self, threshold: Expr) -> str:
        """The variable for a threshold's least value over the cycle."""
        return self.local(min(names(threshold) & self.core.tables.keys()), "least", threshold)

    def check(self, kind: str, detail: str, stem: str) -> str:
        name = self.local(stem, "peak" if kind == "overflow" else "failed", detail)
        return self.checks.setdefault((kind, detail), name)

    def local(self, stem: str, role: str, key: object = None) -> str:
        """A variable of the generator's own, with a name that the program does not use."""
        if (stem, role, key) not in self.locals:
            name = f"{stem}_{role}".rstrip("_")
            while name in self.taken:
                name += "_"
            self.taken.add(name)
            self.locals[stem, role, key] = name
        return self.locals[stem, role, key]

    def text(self, expr: Expr) -> str:
        return vector_text(expr, self.lane)


def _dtype(bits: int) -> str:
    return f"np.{storage(bits).__name__}"


def _needed(block: Block) -> set[str]:
    """The block's live-in names: those whose values from before it are used."""
    needed, ready = set[str](), set[str]()
    for statement in block:
        partly_set = writes([statement]) if isinstance(statement, When) else set()
        needed |= (reads([statement]) | partly_set) - ready
        ready |= writes([statement])
    return needed
