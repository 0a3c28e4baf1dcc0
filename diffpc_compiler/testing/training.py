"""Where two models differ once they have learnt from the same samples."""

from collections.abc import Callable, Iterator
from typing import Any

from diffpc_compiler.backend.pass_tensors import MEMORY
from diffpc_compiler.equivalence import differences
from diffpc_compiler.errors import DiffPCError, Overflow, RunError
from diffpc_compiler.model import Model
from diffpc_compiler.testing.case import Case

TRAINING_BATCHES, TRAINING_EPOCHS = 2, 2
FRAMES = 5


def in_training(case: Case, expected: Model, actual: Model) -> Iterator[str]:
    """After a few steps of `Model.fit`."""
    count = TRAINING_BATCHES * case.network.settings.learn.batch

    def fit(model: Model) -> dict[str, Any]:
        x, y = case.x[:count], case.y[:count]
        model.fit(x, y, epochs=TRAINING_EPOCHS, progress=False, check=False)
        return {"the prediction": model.predict(x)}

    return _after("training", fit, expected, actual)


def in_streams(case: Case, expected: Model, actual: Model) -> Iterator[str]:
    """After a few frames of `Model.stream`, of which the third has no target."""

    def watch(model: Model) -> dict[str, Any]:
        frames = enumerate(zip(case.x[:FRAMES], case.y, strict=False))
        with model.stream() as stream:
            return {
                f"the prediction for frame {k}": stream.step(x, None if k == 2 else y)
                for k, (x, y) in frames
            }

    return _after("a stream", watch, expected, actual)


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
