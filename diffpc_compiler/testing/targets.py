"""`check_target`: a back end against the reference interpreter."""

from collections.abc import Iterator
from contextlib import closing

from diffpc_compiler.backend import ReferenceTarget, Target
from diffpc_compiler.equivalence import differences
from diffpc_compiler.equivalence.recording import record, twin
from diffpc_compiler.errors import DiffPCError, Overflow, RunError
from diffpc_compiler.ir import INFERENCE
from diffpc_compiler.model import Model
from diffpc_compiler.passes import Passes
from diffpc_compiler.runtime import Machine
from diffpc_compiler.testing.case import Case
from diffpc_compiler.testing.search import Cases, Discard, check, discarding_refusals

TRAINING_BATCHES, TRAINING_EPOCHS = 2, 2


def check_target(
    target: str | Target,
    cases: Cases = None,
    *,
    passes: Passes = None,
    trace: bool = True,
    train: bool = True,
    examples: int | None = None,
    seed: int = 0,
) -> int:
    """Raise `Counterexample` unless the target agrees with the reference interpreter, bit for bit.

    It compares faults, final registers, spike counts, summed updates and predictions; with
    `trace`, every tick that the machine shows; and with `train`, the weights after a few steps of
    `Model.fit`. A case that the target refuses with `CompileError` is discarded.
    """
    __tracebackhide__ = True

    def agrees(case: Case) -> str | None:
        nonlocal train
        if problem := next(_in_runs(case, target, passes, trace), None):
            train = False  # one run is enough to shrink this, and far quicker
        elif train:
            with case.model("reference", passes) as expected, case.model(target, passes) as actual:
                problem = next(in_training(case, expected, actual), None)
        return problem and f"The target differs from the reference interpreter: {problem}"

    return check(agrees, cases, examples=examples, seed=seed)


def in_training(case: Case, expected: Model, actual: Model) -> Iterator[str]:
    """Where two models differ after the same few steps on the case's samples."""
    count = TRAINING_BATCHES * case.network.settings.learn.batch

    def fit(model: Model) -> DiffPCError | None:
        try:
            model.fit(
                case.x[:count], case.y[:count], epochs=TRAINING_EPOCHS, progress=False, check=False
            )
        except DiffPCError as error:
            return error
        return None

    wanted, got = fit(expected), fit(actual)
    if isinstance(got, RunError) and not wanted:
        yield f"training should end normally, but stops with: {got}"
    elif wanted and not got and not isinstance(wanted, Overflow):  # it may be inside a cycle
        yield f"training ends normally, but should stop with: {wanted}"
    elif not (wanted or got):
        yield from differences.in_tensors("after training", expected.weights, actual.weights)


def _in_runs(case: Case, target: str | Target, passes: Passes, trace: bool) -> Iterator[str]:
    with discarding_refusals():
        engine = case.engine(target, passes)
        machine = engine.machine
    with closing(engine):
        reference = twin(engine, ReferenceTarget(), engine.graph)
        expected = record(reference, case.batch, trace="ticks")
        if trace and type(machine).trace is not Machine.trace:
            yield from differences.between_targets(
                expected, record(engine, case.batch, trace="ticks")
            )
        yield from differences.between_targets(expected, record(engine, case.batch))
        predictions = (record(each, case.batch, INFERENCE) for each in (reference, engine))
        yield from differences.between_targets(*predictions)
    if expected.fault:
        raise Discard(f"both stop with: {expected.fault}")
