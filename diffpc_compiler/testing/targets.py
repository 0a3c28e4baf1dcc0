"""`check_target`: a back end against the reference interpreter."""

from collections.abc import Collection, Iterator
from contextlib import closing

from diffpc_compiler.backend import FixedPointEngine, FixedPointTarget, ReferenceTarget, Target
from diffpc_compiler.backend.targets import find_target
from diffpc_compiler.equivalence import differences
from diffpc_compiler.equivalence.recording import Recording, record
from diffpc_compiler.errors import Overflow
from diffpc_compiler.ir import INFERENCE
from diffpc_compiler.passes import Passes
from diffpc_compiler.runtime import Machine
from diffpc_compiler.testing.case import Case
from diffpc_compiler.testing.engines import fresh_twin, widen
from diffpc_compiler.testing.search import Cases, Discard, check, discarding_refusals
from diffpc_compiler.testing.strategies import NEED_NO_SUPPORT, with_passes
from diffpc_compiler.testing.training import in_inference, in_streams, in_training


def check_target(
    target: str | Target,
    cases: Cases = None,
    *,
    passes: Passes = None,
    constructs: Collection[str] | None = None,
    trace: bool = True,
    train: bool = True,
    stream: bool = False,
    infer: bool = True,
    examples: int | None = None,
    seed: int = 0,
) -> int:
    """Raise `Counterexample` unless the target agrees with the reference interpreter, bit for bit.

    It compares faults, final registers, spike counts, summed updates and predictions; with
    `trace`, every tick that the machine shows; with `train`, the weights, what passes keep and the
    predictions after a few steps of `Model.fit`; with `stream`, the same after a few frames; and
    with `infer`, a few cycles of `Model.infer`, unless the target refuses that.

    Drawn passes put `constructs` into the graph, which by default are all that the target runs.
    A case that the target refuses with `CompileError` is discarded.
    """
    __tracebackhide__ = True
    chosen = find_target(target)
    if constructs is None:
        listed = chosen.constructs if isinstance(chosen, FixedPointTarget) else ()
        constructs = NEED_NO_SUPPORT.union(listed)
    ways_to_learn = [in_training] * train + [in_streams] * stream + [in_inference] * infer

    def in_learning(case: Case) -> Iterator[str]:
        for compare in ways_to_learn:
            with case.model("reference", passes) as expected, case.model(chosen, passes) as actual:
                actual.engine.part_size = case.inputs.part or actual.engine.part_size
                yield from compare(case, expected, actual)

    def agrees(case: Case) -> str | None:
        if problem := next(_in_runs(case, chosen, passes, trace), None):
            ways_to_learn.clear()  # one run is enough to shrink this, and far quicker
        problem = problem or next(in_learning(case), None)
        return problem and f"The target differs from the reference interpreter: {problem}"

    return check(agrees, with_passes(cases, constructs), examples=examples, seed=seed)


def _in_runs(case: Case, target: Target, passes: Passes, trace: bool) -> Iterator[str]:
    with discarding_refusals():
        engine = case.engine(target, passes)
    with closing(engine):
        expected = _on_reference(engine, case)
        yield from _in_formats(engine, expected, trace)
        if isinstance(expected.fault, Overflow) and case.passes:  # which may count on widening
            roomy = case.engine("reference", passes)
            with discarding_refusals():
                widen(roomy, case.batch)
                engine.adopt(roomy.formats)
            expected = _on_reference(engine, case)
            yield from () if expected.fault else _in_formats(engine, expected, trace)
    if expected.fault:
        raise Discard(f"both stop with: {expected.fault}")


def _on_reference(engine: FixedPointEngine, case: Case) -> Recording:
    return record(fresh_twin(engine, ReferenceTarget(), engine.graph), case.batch, trace="ticks")


def _in_formats(engine: FixedPointEngine, expected: Recording, trace: bool) -> Iterator[str]:
    """The differences in the engine's formats as they are."""
    batch = expected.batch
    with discarding_refusals():
        machine = engine.machine
    if trace and type(machine).trace is not Machine.trace:
        yield from differences.between_targets(expected, record(engine, batch, trace="ticks"))
    yield from differences.between_targets(expected, record(engine, batch))
    predictions = (record(each, batch, INFERENCE) for each in (expected.engine, engine))
    yield from differences.between_targets(*predictions)
