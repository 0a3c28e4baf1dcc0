"""Checks of passes: one against the graph before it, and a pipeline against float PC."""

import difflib
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import TypeAlias

from diffpc_compiler.backend import FixedPointEngine, ReferenceTarget
from diffpc_compiler.equivalence import compare_with_float, differences
from diffpc_compiler.equivalence.invariants import broken_invariants
from diffpc_compiler.equivalence.recording import Recording, record
from diffpc_compiler.errors import CompileError, Overflow
from diffpc_compiler.inference import posed
from diffpc_compiler.ir import Graph, format_graph
from diffpc_compiler.ir.verify import TooWide
from diffpc_compiler.model import Model
from diffpc_compiler.passes import Pass, Passes, resolve
from diffpc_compiler.passes.pipeline import DEFAULT, LOWERING, apply_verified
from diffpc_compiler.runtime import Batch
from diffpc_compiler.support.plugins import unknown
from diffpc_compiler.testing.case import Case
from diffpc_compiler.testing.engines import fresh_twin, widen
from diffpc_compiler.testing.search import Cases, Discard, check, discarding_refusals
from diffpc_compiler.testing.strategies import CONSTRUCTS, or_any_case, with_passes
from diffpc_compiler.testing.training import INFERENCE_CYCLES, in_inference, in_training

Tolerance: TypeAlias = float | Callable[[Case], float] | None
MOST_DIFF_LINES = 80


def check_pass(
    step: Pass | str,
    cases: Cases = None,
    *,
    tolerance: Tolerance = None,
    after: str | None = None,
    constructs: Collection[str] = CONSTRUCTS,
    examples: int | None = None,
    seed: int = 0,
) -> int:
    """Raise `Counterexample` unless the pass is valid, pure, deterministic and bit-exact.

    Bit-exact covers faults, the registers that the host reads, the number of spikes that reach a
    synapse, free inference, and whatever plasticity, memories, masks and own weights make of
    training. With a `tolerance`, which may depend on the case, only states, errors and predictions
    are compared, and each may move that far. An overflow at which a model would widen its format
    and go on is no fault.

    Drawn passes first put `constructs` into the graph. They depart from the rule on purpose, so a
    check with a `tolerance`, or of a lowering pass, runs without them.

    The pass runs where `+step` would put it, or `after` a default pass. One that has the name of
    a default pass takes its place. A lowering pass has no earlier behaviour to keep, so what it
    makes is held to `check_equivalence` instead.
    """
    __tracebackhide__ = True
    chosen = _instance(step)
    defaults = resolve(DEFAULT)[: _position(chosen, after)]
    is_lowering = len(defaults) < len(LOWERING)
    is_exact = tolerance is None and not is_lowering
    # A lowering pass needs the rest of the lowering before anything can run.
    later = _Chain(resolve(LOWERING)[len(defaults) + (after is None) :])

    def preserves(case: Case) -> str | None:
        drawn = [each for each in case.passes if is_exact and each.name != chosen.name]
        earlier = _Chain((*defaults[: len(LOWERING)], *drawn, *defaults[len(LOWERING) :]))
        baseline = _Chain(resolve(LOWERING)) if is_lowering else earlier
        with discarding_refusals():
            try:
                engine = ReferenceTarget().engine(replace(case.setup(), passes=(baseline,)))
            except TooWide as error:  # before the pass under test has run
                raise Discard(str(error)) from None
            if drawn:
                widen(engine, case.batch)
            before = earlier.apply(Graph(engine.network, engine.formats))
            text = format_graph(before)
            result = apply_verified(chosen, before)
        if (now := format_graph(before)) != text:
            return f"{chosen.name} changed the graph that it was given:\n\n{_diff(text, now)}"
        first, second = format_graph(result), format_graph(chosen.apply(before))
        if first != second:
            return f"{chosen.name} gave two results for one graph:\n\n{_diff(first, second)}"
        changed = fresh_twin(engine, ReferenceTarget(), later.apply(result))
        if is_lowering:
            problem = _departure(changed, case.batch)
        else:
            limit = tolerance(case) if callable(tolerance) else tolerance
            problem = _change(case, engine, changed, (earlier, chosen), limit)
            if not problem and is_exact and _may_learn_otherwise(before, result):
                problem = next(in_training(case, *_models(case, (earlier,), chosen)), None)
            if not problem and is_exact and case.inputs.held:  # which adds a pass among these
                problem = next(in_inference(case, *_models(case, earlier.steps, chosen)), None)
        return problem and f"After {chosen.name}: {problem}\n\n{_diff(text, first)}"

    cases = with_passes(cases, constructs) if is_exact else or_any_case(cases)
    return check(preserves, cases, examples=examples, seed=seed)


def check_equivalence(
    passes: Passes = None, cases: Cases = None, *, examples: int | None = None, seed: int = 0
) -> int:
    """Raise `Counterexample` unless what the passes make is DiffPC.

    Its states and errors in every cycle, and its weight updates, must be within the derived bound
    of lagged float PC, and it must keep the rule's invariants. So must free inference, in a
    case that holds neurons. A case's own passes are left out.
    """
    __tracebackhide__ = True

    def is_diffpc(case: Case) -> str | None:
        case = replace(case, passes=())
        with discarding_refusals():
            engine = case.engine("reference", passes)
        return _departure(engine, case.batch) or _departure_in_inference(case, passes)

    return check(is_diffpc, or_any_case(cases), examples=examples, seed=seed)


def _departure_in_inference(case: Case, passes: Passes) -> str | None:
    if not case.inputs.held:
        return None
    with suppress(Discard):  # the ordinary run has been checked, so the case still counts
        with discarding_refusals():
            model = case.model("reference", passes)
            setup, batch = posed(model, *case.inputs.holding(case.network), INFERENCE_CYCLES)
            engine = ReferenceTarget().engine(setup)
        if problem := _departure(engine, batch):
            return f"In free inference: {problem}"
    return None


def _departure(engine: FixedPointEngine, batch: Batch) -> str | None:
    """The first way in which the engine's run of the batch is not DiffPC."""
    run = record(engine, batch, trace="ticks")
    if run.fault:
        raise Discard(f"the run stops with: {run.fault}")
    problem = next(chain(compare_with_float(run).excesses, broken_invariants(run)), None)
    return problem and f"The run departs from the rule: {problem}"


@dataclass(frozen=True)
class _Chain(Pass):
    """Passes that are not under test, with no verifying between them."""

    name = "the default passes"
    steps: tuple[Pass, ...]

    def apply(self, graph: Graph) -> Graph:
        for step in self.steps:
            graph = step.apply(graph)
        return graph


def _instance(step: Pass | str) -> Pass:
    if isinstance(step, str):
        return resolve([step.removeprefix("+")])[0]
    if not isinstance(step, Pass):
        raise CompileError(f"check_pass needs a pass such as MyPass(), or its name, not {step!r}")
    return step


def _position(step: Pass, after: str | None) -> int:
    """The number of default passes that run before it."""
    if after is None:
        return DEFAULT.index(step.name) if step.name in DEFAULT else len(LOWERING)
    if after not in DEFAULT:
        raise CompileError(unknown("default pass", after, DEFAULT))
    return DEFAULT.index(after) + 1


def _may_learn_otherwise(before: Graph, after: Graph) -> bool:
    """Whether training has a part that the registers of one run do not show."""
    return after.plasticity != before.plasticity or any(
        graph.masks
        or any(memory.change for memory in graph.memories().values())
        or any(synapse.weight for synapse in graph.synapses())
        for graph in (before, after)
    )


def _models(case: Case, earlier: tuple[Pass, ...], step: Pass) -> Iterator[Model]:
    """One without the pass under test, and one with it."""
    for passes in earlier, (*earlier, step):
        yield Model(replace(case.setup(), passes=passes), ReferenceTarget(), case.inputs.seed)


def _change(
    case: Case,
    before: FixedPointEngine,
    after: FixedPointEngine,
    passes: tuple[Pass, ...],
    limit: float | None,
) -> str | None:
    """The first change that the host can see, with the tick on which the runs part."""
    expected, actual = (record(engine, case.batch, trace="ticks") for engine in (before, after))
    if isinstance(actual.fault, Overflow) and not expected.fault:
        actual = _widened(actual, passes)
    if limit is not None and not expected.fault and _met_a_fixed_width(expected, actual):
        actual = differences.without_overflow(actual)
    if isinstance(expected.fault, Overflow) and not actual.fault:
        expected = differences.without_overflow(expected)  # the register may be dead, or wider
    if expected.fault and (actual.fault or limit is not None):
        raise Discard(f"the run stops with: {expected.fault}")
    moved = _inexact(expected, actual) if limit is None else _beyond(expected, actual, limit)
    problem = next(chain(differences.in_faults(expected, actual), moved), None)
    if problem and (start := next(differences.in_ticks(expected, actual), None)):
        return f"{problem}.\nThe first difference: {start}."
    return problem


def _widened(run: Recording, passes: tuple[Pass, ...]) -> Recording:
    """The run in the formats that a model would widen to. That changes no integer's meaning."""
    setup = replace(run.engine.setup, passes=passes, formats=run.engine.formats)
    engine = ReferenceTarget().engine(setup)
    widen(engine, run.batch)
    return record(engine, run.batch, trace="ticks")


def _met_a_fixed_width(expected: Recording, actual: Recording) -> bool:
    """Whether a value, which may move, passed the width that the network's text gives it."""
    fault = actual.fault
    if not (isinstance(fault, Overflow) and actual.graph.network.settings.quantize.state):
        return False
    old, new = (
        run.graph.core(fault.layer).formats.get(fault.register) for run in (expected, actual)
    )
    return old == new


def _inexact(expected: Recording, actual: Recording) -> Iterator[str]:
    heard = [(synapse.source, synapse.port) for synapse in actual.graph.synapses()]
    yield from differences.in_registers(expected, actual, expected.graph.observed())
    yield from differences.in_spike_counts(expected, actual, heard)


def _beyond(expected: Recording, actual: Recording, tolerance: float) -> Iterator[str]:
    bound = expected.graph.bindings
    for name in (*bound.states.items(), *bound.errors.items(), *bound.predictions.items()):
        if (moved := abs(actual.real(name) - expected.real(name)).max()) > tolerance:
            yield f"{'.'.join(name)} moves by {moved:.4g}, and may by {tolerance:.4g}"


def _diff(before: str, after: str) -> str:
    old, new = before.splitlines(), after.splitlines()
    lines = list(difflib.unified_diff(old, new, "IR before", "IR after", n=2, lineterm=""))
    rest = [f"… and {len(lines) - MOST_DIFF_LINES} more lines"] * (len(lines) > MOST_DIFF_LINES)
    return "\n".join([*lines[:MOST_DIFF_LINES], *rest])
