"""Where two models differ once they have learnt from the same samples, or inferred from them."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from diffpc_compiler.backend.pass_tensors import MEMORY
from diffpc_compiler.equivalence import differences
from diffpc_compiler.errors import DiffPCError, Overflow, RunError
from diffpc_compiler.model import Model
from diffpc_compiler.testing.case import Case

TRAINING_BATCHES, TRAINING_EPOCHS = 2, 2
FRAMES, SEQUENCE_FRAMES = 5, 8
INFERENCE_CYCLES = 4


def in_training(case: Case, expected: Model, actual: Model) -> Iterator[str]:
    """After a few steps of `Model.fit`. A network with a delay learns from whole sequences."""
    count, ids = TRAINING_BATCHES * case.network.settings.learn.batch, case.sequence
    count = count if ids is None else max(count, SEQUENCE_FRAMES)
    x, y, ids = case.x[:count], case.y[:count], None if ids is None else ids[:count]

    def fit(model: Model) -> dict[str, Any]:
        model.fit(x, y, sequence=ids, epochs=TRAINING_EPOCHS, progress=False, check=False)
        if case.network.inputs:
            return _named("the prediction", model.predict(x, sequence=ids))
        return {"the loss": model.evaluate(None, y, sequence=ids).squared_error}

    return _after("training", fit, expected, actual)


def in_streams(case: Case, expected: Model, actual: Model) -> Iterator[str]:
    """After a few frames of `Model.stream`. The third has no target, if it has an input."""

    def watch(model: Model) -> dict[str, Any]:
        seen: dict[str, Any] = {}
        with model.stream() as stream:
            for k, (x, y) in enumerate(zip(case.x[:FRAMES], case.y, strict=False)):
                answer = stream.step(x, None if k == 2 and case.network.inputs else y)
                seen |= _named(f"the prediction for frame {k}", answer)
        return seen

    return _after("a stream", watch, expected, actual)


def in_inference(case: Case, expected: Model, actual: Model) -> Iterator[str]:
    """After a few cycles of `Model.infer`, if the case holds any neurons and neither refuses."""

    def infer(model: Model) -> dict[str, Any]:
        values, known = case.inputs.holding(case.network)
        run = model.infer(values, known=known, cycles=INFERENCE_CYCLES)
        found = _named("the state", run.states) | _named("the prediction", run.predictions)
        return found | {"the energy": run.energy}

    return _after("free inference", infer, expected, actual) if case.inputs.held else iter(())


def _named(what: str, values: Any) -> dict[str, Any]:
    """An array, or each of several that come by their layers' names."""
    if isinstance(values, Mapping):
        return {f"{what} of {name}": own for name, own in values.items()}
    return {what: values}


def _after(
    what: str, learn: Callable[[Model], dict[str, Any]], expected: Model, actual: Model
) -> Iterator[str]:
    """The faults, weights and tensors of passes that `learn` leaves, and what it returns."""

    def outcome(model: Model) -> dict[str, Any] | DiffPCError:
        try:
            seen = learn(model)
            return {**model.weights, **model.setup.kept, **seen}
        except DiffPCError as error:
            return error

    wanted, got = outcome(expected), outcome(actual)
    if isinstance(wanted, dict) and isinstance(got, dict):
        # A synapse that a pass finds dead takes its own weight with it. A memory is never dead.
        lost = wanted.keys() - got.keys()
        yield from (f"after {what}, {name} is gone" for name in sorted(lost) if MEMORY in name)
        shared = {name: values for name, values in wanted.items() if name not in lost}
        yield from differences.in_tensors(f"after {what}", shared, got)
    elif isinstance(wanted, dict) and isinstance(got, RunError):
        yield f"{what} should end normally, but stops with: {got}"
    elif isinstance(got, dict) and not isinstance(wanted, Overflow):  # it may be inside a cycle
        yield f"{what} ends normally, but should stop with: {wanted}"
