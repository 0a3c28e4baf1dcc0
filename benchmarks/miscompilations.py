"""Seed the compiler with bugs, and see that the testing kit catches and shrinks each.

    python benchmarks/miscompilations.py [--seeds 1] [--no-shrink] [--show] [NAME ...]

The kit draws its default cases, and knows nothing of the bugs. A decorator says where each one is:

    in_graph, in_units, in_expressions   a pass, for `check_pass`
    in_machine                           a subclass of the interpreter, for `check_target`
    in_wiring                            a change to the graph that a target's machine is given
    in_engine("module.Class.method")     a function that all targets share, for one target alone
    in_target("numba", "module.name")    a function of an installed target

The last two decorate `bug(original, *arguments)`, which runs in the function's place. Name the
function where it is looked up, as for `unittest.mock.patch`.
"""

import argparse
import inspect
import pkgutil
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np

from diffpc_compiler.backend import FixedPointTarget, Target
from diffpc_compiler.backend.fixed_point import FixedPointEngine
from diffpc_compiler.backend.pass_tensors import MEMORY, Changes, PassTensors
from diffpc_compiler.backend.reference import Interpreter
from diffpc_compiler.errors import Overflow
from diffpc_compiler.ir import (
    CONSTRUCTS,
    Assign,
    Const,
    Core,
    Expr,
    Graph,
    Name,
    Op,
    Phase,
    Ref,
    Table,
    Unit,
    rewrite_block,
    transform,
)
from diffpc_compiler.ir.randomness import CLOCK, INDEX, KEY
from diffpc_compiler.network import Connection, Conv, Winners
from diffpc_compiler.passes import Pass
from diffpc_compiler.runtime import Integers, Machine, Read
from diffpc_compiler.runtime.machine import mask_name, memory_name
from diffpc_compiler.testing import Counterexample, check_pass, check_target, search

MOST_LAYERS, MOST_NEURONS = 3, 4
BUGS: dict[str, Callable[..., int]] = {}
"""Each takes the keywords of `check_pass`, and should raise `Counterexample`."""
Bug = Callable[..., Any]
check_all = partial(check_target, stream=True)


@dataclass(frozen=True)
class Faulty(Pass):
    name = "faulty"
    change: Callable[[Graph], Graph]

    def apply(self, graph: Graph) -> Graph:
        return self.change(graph)


@dataclass(frozen=True)
class FaultyTarget(FixedPointTarget):
    name, constructs = "faulty", CONSTRUCTS
    build: Callable[[Graph], Machine]

    def machine(self, graph: Graph) -> Machine:
        return self.build(graph)


def in_graph(change: Callable[[Graph], Graph]) -> None:
    BUGS[change.__name__] = partial(check_pass, Faulty(change))


def in_units(change: Callable[[Unit], Unit]) -> None:
    BUGS[change.__name__] = partial(check_pass, Faulty(lambda graph: graph.map_units(change)))


def in_expressions(rule: Callable[[Expr], Expr]) -> None:
    BUGS[rule.__name__] = partial(check_pass, Faulty(lambda graph: graph.rewrite(rule)))


def in_machine(machine: type[Interpreter]) -> None:
    BUGS[machine.__name__] = partial(check_all, FaultyTarget(machine))


def in_wiring(change: Callable[[Graph], Graph]) -> None:
    target = FaultyTarget(lambda graph: Interpreter(change(graph.copy())))
    BUGS[change.__name__] = partial(check_all, target)


def in_engine(function: str) -> Callable[[Bug], None]:
    """The reference model shares the function, so it gets the original: else both would agree."""
    return partial(_patch, FaultyTarget(Interpreter), function, _is_for_faulty_target)


def in_target(target: str, function: str) -> Callable[[Bug], None]:
    return partial(_patch, target, function, lambda: True)


def _patch(target: str | Target, function: str, applies: Callable[[], bool], bug: Bug) -> None:
    def check(**options: Any) -> int:
        original = pkgutil.resolve_name(function)

        def patched(*arguments: Any, **keywords: Any) -> Any:
            return (partial(bug, original) if applies() else original)(*arguments, **keywords)

        with patch(function, patched):
            return check_all(target, **options)

    BUGS[bug.__name__] = check


def _is_for_faulty_target() -> bool:
    """Whether the nearest engine or model among the callers is the faulty target's."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if isinstance(target := getattr(frame.f_locals.get("self"), "target", None), Target):
            return isinstance(target, FaultyTarget)
    return False


@in_units
def threshold_a_tick_late(unit: Unit) -> Unit:
    def late(table: Table) -> Table:
        return replace(table, values={p: v[:1] + v[:-1] for p, v in table.values.items()})

    return replace(unit, tables={name: late(table) for name, table in unit.tables.items()})


@in_expressions
def fires_at_the_threshold(expr: Expr) -> Expr:
    match expr:
        case Op("gt", (gap, Ref("T_A" | "T_e") as threshold)):
            return gap >= threshold
    return expr


@in_expressions
def open_gate_at_the_kink(expr: Expr) -> Expr:
    return Ref("x_T") >= 0 if expr == (Ref("x_T") > 0) else expr


@in_expressions
def rounds_halves_upward(expr: Expr) -> Expr:
    match expr:
        case Op("round_shift", (value, shift)):
            return (value + (Op("shl", (Const(1), shift)) >> 1)) >> shift
    return expr


@in_expressions
def truncates_gamma_step(expr: Expr) -> Expr:
    match expr:
        case Op("scale", (value, Ref("gamma") as factor, shift)):
            return (value * factor) >> shift
    return expr


@in_expressions
def lost_bias(expr: Expr) -> Expr:
    return Const(0) if expr == Ref("b") else expr


@in_expressions
def flipped_feedback(expr: Expr) -> Expr:
    return -expr if expr == Ref("e_B") else expr


@in_expressions
def dropped_slope(expr: Expr) -> Expr:
    return expr.args[1] if isinstance(expr, Op) and expr.name == "where" else expr


@in_expressions
def no_relaxation(expr: Expr) -> Expr:
    return Const(0) if expr == Ref("gamma") else expr


@in_expressions
def lost_ceiling(expr: Expr) -> Expr:
    return expr.args[0] if isinstance(expr, Op) and expr.name == "minimum" else expr


@in_expressions
def ignored_dropout(expr: Expr) -> Expr:
    return Const(4096) if expr == Ref("gain") else expr


@in_units
def narrow_register(unit: Unit) -> Unit:
    """It holds ±4, which is enough for most errors."""
    if not (e_T := unit.registers.get("e_T")) or not e_T.format:
        return unit
    narrow = replace(e_T, format=replace(e_T.format, bits=e_T.format.fraction + 3))
    return replace(unit, registers={**unit.registers, "e_T": narrow})


@in_units
def error_refreshed_every_tick(unit: Unit) -> Unit:
    if unit.kind != "state" or "e_T" not in unit.registers:
        return unit
    relax = unit.programs["relax"]
    refresh = Assign("e_T", Ref("x_T") - Ref("x_F"))
    every_tick = replace(relax, on_tick=(refresh, *relax.on_tick))
    return replace(unit, programs={**unit.programs, "relax": every_tick})


@in_units
def stale_error_spikes(unit: Unit) -> Unit:
    """A falling spike is sent, but e_A does not remember it."""
    forgotten = Assign("e_A", Ref("e_A") - Ref("T_e"))
    return unit.map_blocks(partial(transform, change=lambda s: None if s == forgotten else s))


@in_graph
def illegal_fusion(graph: Graph) -> Graph:
    """It fuses two cycles into one."""
    graph, relax = graph.copy(), graph.stages["relax"]
    if relax.cycles % 2 == 0 and relax.n <= 8:
        graph.stages["relax"] = replace(relax, cycles=relax.cycles // 2, n=2 * relax.n, fused=True)
    return graph


@in_graph
def illegal_hoisting(graph: Graph) -> Graph:
    """It takes the input out of relaxation, though ternary priming may not have finished it."""
    source = graph.network.input.name
    return graph.map_units(
        lambda unit: unit.map_blocks(lambda _: (), ["relax"]) if unit.layer == source else unit
    )


@in_graph
def lost_branch(graph: Graph) -> Graph:
    """A layer that feeds several others hears back from only one."""
    graph, heard = graph.copy(), set[str]()
    for synapse in graph.synapses():
        if synapse.transposed and synapse.target in heard:
            graph.remove(synapse)
        heard |= {synapse.target} if synapse.transposed else set()
    return graph


@in_graph
def changes_its_input(graph: Graph) -> Graph:
    graph.stages["relax"] = replace(graph.stages["relax"], fused=True)
    return graph


@in_machine
class UncheckedOverflow(Interpreter):
    def _set(self, core: Core, register: str, value: Integers) -> None:
        limit = core.formats[register].limit
        super()._set(core, register, value.clip(-limit, limit))


@in_machine
class FlippedKernels(Interpreter):
    def load(self, weights: Mapping[str, Integers]) -> None:
        kernels = {c.weight for c in self.network.connections if isinstance(c.operator, Conv)}
        super().load({n: w[..., ::-1] if n in kernels else w for n, w in weights.items()})


@in_machine
class LastOfATieWins(Interpreter):
    def winners(self, connection: Connection) -> Winners:
        heard = self.heard[connection]
        return connection.choose(heard * heard.shape[1] + np.arange(heard.shape[1]))


@in_machine
class StaleWeights(Interpreter):
    """It keeps a copy of the first weights that it was given."""

    def load(self, weights: Mapping[str, Any]) -> None:
        super().load(self.weights or {name: values.copy() for name, values in weights.items()})


# The next ten were written without sight of the kit's strategies, after those were frozen.


@in_wiring
def fusion_stops_the_clock(graph: Graph) -> Graph:
    """All the ticks of a fused cycle draw the random numbers of its first."""

    def held(phase: Phase, ticks: tuple[int, ...]) -> tuple[int, ...]:
        stage = graph.stages[phase]
        return tuple(ticks[k - k % stage.n] for k in range(len(ticks))) if stage.fused else ticks

    for unit in graph.units():
        if clock := unit.tables.get(CLOCK.name):
            clock = replace(clock, values={p: held(p, v) for p, v in clock.values.items()})
            graph.put(replace(unit, tables={**unit.tables, CLOCK.name: clock}))
    return graph


@in_machine
class OneKeyForABatch(Interpreter):
    """It loads the first sample's random key for all, as it would a bias."""

    def _start(self, count: int) -> None:
        super()._start(count)
        for name in self.fed:
            if name[1] == KEY.name:
                self.values[name] = self.values[name][:1].repeat(count, axis=0)


@in_engine("diffpc_compiler.backend.fixed_point.lower")
def index_with_channels_last(original: Bug, *arguments: Any, **keywords: Any) -> Any:
    """It numbers an image's neurons by row, column and channel."""
    graph = original(*arguments, **keywords)
    for unit in graph.units():
        if index := unit.registers.get(INDEX.name):
            channels = graph.network.layer(unit.layer).shape[0]
            order = np.arange(len(index.initial)).reshape(-1, channels).T.ravel()
            index = replace(index, initial=tuple(order.tolist()))
            graph.put(replace(unit, registers={**unit.registers, INDEX.name: index}))
    return graph


@in_graph
def memory_folded_to_a_constant(graph: Graph) -> Graph:
    """No program assigns a memory, so it takes one for its initial value."""

    def fold(unit: Unit) -> Unit:
        known: dict[Expr, Expr] = {
            Ref(name): Const(register.initial)
            for (layer, name), register in graph.memories().items()
            if layer == unit.layer and isinstance(register.initial, int)
        }
        return unit.map_blocks(partial(rewrite_block, rule=lambda expr: known.get(expr, expr)))

    return graph.map_units(fold)


@in_engine("diffpc_compiler.backend.pass_tensors.PassTensors.changes")
def only_the_last_part_counts(original: Bug, own: PassTensors, machine: Machine, _: Changes) -> Any:
    """When a batch runs in parts, memories lose the changes of the earlier ones."""
    return original(own, machine, {})


@in_engine("diffpc_compiler.backend.pass_tensors.PassTensors.gains")
def mean_rounds_down(_: Bug, own: PassTensors, changes: Changes, samples: int) -> Changes:
    """An `averaged` memory gains the floor of its samples' mean."""
    return {n: c // samples if own._memories[n].averaged else c for n, c in changes.items()}


@in_engine("diffpc_compiler.backend.pass_tensors.PassTensors.step")
def memory_wraps(original: Bug, own: PassTensors, changes: Changes, retained: float) -> None:
    """Past its format's limit it comes round from the other end, where it should stop."""

    def wrapped(name: Name) -> Any:
        old, half = own.integers[memory_name(*name)], own._graph.format(name).limit + 1
        return (old + changes[name] + half) % (2 * half) - half - old

    original(own, {name: wrapped(name) for name in changes}, retained)


@in_engine("diffpc_compiler.backend.pass_tensors.PassTensors.step")
def own_weight_keeps_its_offset(
    original: Bug, own: PassTensors, changes: Changes, _: float
) -> None:
    """Weight decay does not draw a learnt weight of a synapse's own towards W."""
    original(own, changes, 1.0)


@in_machine
class MaskedOwnWeights(Interpreter):
    """Where a mask removes a synapse of W, it removes that of the own weight too."""

    def load(self, weights: Mapping[str, Integers]) -> None:
        weights = dict(weights)
        for synapse in self.synapses:
            c, name = synapse.connection, synapse.weight_name
            if name and c.weight and (present := weights.get(mask_name(c.weight))) is not None:
                weights[name] = weights[name] * c.part({c.weight: present})
        super().load(weights)


@in_engine("diffpc_compiler.backend.fixed_point.FixedPointEngine._widen")
def widening_resets_memories(original: Bug, engine: FixedPointEngine, overflow: Overflow) -> Any:
    """The graph with the wider register starts its memories from their initial values."""
    if is_wider := original(engine, overflow):
        for name in [name for name in engine.setup.kept if name.startswith(MEMORY)]:
            del engine.setup.kept[name]
        engine.adopt(engine.formats)
    return is_wider


@in_units
def delay_sees_the_target(unit: Unit) -> Unit:
    if "x_P" not in unit.registers:
        return unit
    return unit.map_blocks(lambda block: (*block, Assign("x_P", Ref("x_A"))), ["learn"])


@in_expressions
def holds_every_neuron(expr: Expr) -> Expr:
    return Const(1) if expr == Ref("known") else expr


@in_machine
class EmptyDelays(Interpreter):
    def _start(self, count: int) -> None:
        for layer in self.network.delays:
            self.fed[layer.name, "x_T"][...] = 0
        super()._start(count)


@in_machine
class LateCycles(Interpreter):
    """It shows each cycle once the whole run is over."""

    def cycles(self, count: int, n: int) -> Iterator[Read]:
        return (self.read for _ in list(super().cycles(count, n)))


@in_engine("diffpc_compiler.runtime.Binder.keep")
def forgets_the_past(original: Bug, *arguments: Any) -> None:
    """Every frame runs as the first of its sequence."""


def is_small(found: Counterexample) -> bool:
    layers = found.case.network.layers
    return len(layers) <= MOST_LAYERS and all(layer.size <= MOST_NEURONS for layer in layers)


class Outcome(NamedTuple):
    found: Counterexample | None
    seconds: float


def look_for(name: str, seed: int) -> Outcome:
    began = time.process_time()
    try:
        BUGS[name](seed=seed)
    except Counterexample as found:
        return Outcome(found, time.process_time() - began)
    return Outcome(None, time.process_time() - began)


def summary(name: str, outcomes: list[Outcome], *, shrinks: bool) -> str:
    """The seeds that caught it, the examples that each needed, and the longest search."""
    caught = [found for found, _ in outcomes if found]
    examples = " ".join(f"{found.examples if found else '-':>3}" for found, _ in outcomes)
    small = f", {sum(map(is_small, caught))} shrunk small" * shrinks
    slowest = max(seconds for _, seconds in outcomes)
    return (
        f"{name:<28} caught on {len(caught)} of {len(outcomes)}{small}  "
        f"examples {examples}  at most {slowest:4.1f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BUGS))
    parser.add_argument("--seeds", type=int, default=1, help="search from this many seeds")
    parser.add_argument("--no-shrink", action="store_true", help="stop at the first failure")
    parser.add_argument("--show", action="store_true", help="print each failure in full")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - BUGS.keys():
        parser.error(f"there is no bug called {min(unknown)}")
    if arguments.seeds < 1:
        parser.error("--seeds must be at least 1")
    if arguments.no_shrink:
        search.SHRINKING_SECONDS = 0
    seeds, caught, names = range(arguments.seeds), [], arguments.names or BUGS
    for seed in seeds:  # a failure must be the seeded bug's doing
        check_pass(Faulty(Graph.copy), seed=seed)
        check_all(FaultyTarget(Interpreter), seed=seed)
    print("with no bug, both checks pass", flush=True)
    for name in names:
        outcomes = [look_for(name, seed) for seed in seeds]
        print(summary(name, outcomes, shrinks=not arguments.no_shrink), flush=True)
        caught.append(found := [each.found for each in outcomes if each.found])
        for failure in found if arguments.show else ():
            print(f"\n{failure}\n")
    examples = [found.examples for each in caught for found in each]
    print(
        f"{sum(len(each) == len(seeds) for each in caught)} of {len(names)} bugs caught on every "
        f"seed, and {len(examples)} of {len(names) * len(seeds)} searches succeeded"
        + (f", after a median of {statistics.median(examples):g} examples" if examples else "")
    )
    if not arguments.no_shrink:
        print(f"small is at most {MOST_LAYERS} layers of at most {MOST_NEURONS} neurons")


if __name__ == "__main__":
    main()
