"""What `Model` needs of any target, fixed-point or float."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.errors import RunError
from diffpc_compiler.formats import Formats
from diffpc_compiler.network import Network
from diffpc_compiler.passes import Pass
from diffpc_compiler.results import Run, Traffic
from diffpc_compiler.standalone.feeding import chunks
from diffpc_compiler.standalone.preparation import Preparation
from diffpc_compiler.training.batches import Batch, Feeder
from diffpc_compiler.training.optimizer import Optimizer
from diffpc_compiler.training.parameters import Tensors

DIVERGED = 4
"""Relaxation should lower the energy. It has diverged if it multiplies it by this."""
ENOUGH, LIVES = 16, 3
"""A network has died if it gives `ENOUGH` samples one output, at `LIVES` checks in a row."""


@dataclass(frozen=True)
class Setup:
    """What an engine is made from. Training changes `parameters` in place."""

    network: Network
    parameters: Tensors
    preparation: Preparation
    passes: tuple[Pass, ...]
    formats: Formats | None = None
    """Those of a saved model. None means that they are chosen from the parameters."""


class Target(ABC):
    """A way to run a network. Its constructor's keywords are its options."""

    name: ClassVar[str]

    @abstractmethod
    def engine(self, setup: Setup) -> Engine: ...


class Engine(ABC):
    """Runs batches. Arrays hold real values, `[N, size]`."""

    formats: Formats | None = None

    def __init__(self, setup: Setup) -> None:
        self.network, self.parameters = setup.network, setup.parameters
        self.feeder = Feeder(setup.network, setup.preparation)
        self._lives = 0

    @abstractmethod
    def weights(self) -> dict[str, NDArray[np.float32]]:
        """Copies of the values that it really uses."""

    @abstractmethod
    def predict(self, batch: Batch) -> NDArray[np.float64]: ...

    def predict_all(self, x: NDArray[Any]) -> NDArray[np.float64]:
        """`predict`, for any number of inputs as `as_inputs` gives them."""
        data = Batch(x, None, np.arange(len(x), dtype=np.int64))
        return np.concatenate([self.predict(data[part]) for part in chunks(self.network, len(x))])

    @abstractmethod
    def relax(self, batch: Batch) -> Run: ...

    @abstractmethod
    def differentiate(self, batch: Batch, out: Mapping[str, NDArray[Any]]) -> NDArray[np.float64]:
        """Relax, write the batch's mean gradient, and return what priming predicted."""

    @abstractmethod
    def energies(self, batch: Batch) -> tuple[float, float]:
        """Σ e² over the batch just relaxed: the most that it should be, and what it is."""

    def learn(self, batch: Batch, optimizer: Optimizer, rate: float) -> NDArray[np.float64]:
        """Take one step, and return what priming predicted before it."""
        predictions = self.differentiate(batch, optimizer.gradients)
        optimizer.step(rate)
        return predictions

    def learn_span(
        self, span: Batch, optimizer: Optimizer, rates: Sequence[float]
    ) -> list[NDArray[np.float64]]:
        """`learn` one batch for each rate. They are of one size, and make up the span."""
        size = len(span) // len(rates)
        return [self.learn(span[k * size :][:size], optimizer, r) for k, r in enumerate(rates)]

    @abstractmethod
    def predicted(self) -> NDArray[Any]:
        """What priming predicted for the batch just run."""

    def check_convergence(self, batch: Batch) -> None:
        """Raise `RunError` if the batch just relaxed shows that no good can come of going on."""
        if batch.keys is not None and len(batch) >= ENOUGH:
            self._check_alive(batch)
        if self.network.settings.infer.predictions == "fixed":
            return  # errors then flow one way, so nothing can oscillate, and they may be large
        before, after = self.energies(batch)
        if not after <= DIVERGED * before:
            raise RunError(
                f"{self.network.at('schedule')}relaxation diverged: it raised the energy from "
                f"{before / len(batch):.3g} to {after / len(batch):.3g} a sample. Lower "
                f"schedule.gamma from {self.network.settings.schedule.gamma:g}, or keep the "
                "weights smaller with a lower learn.lr or a higher learn.weight_decay"
            )

    def _check_alive(self, batch: Batch) -> None:
        """A divergence between two checks can silence a layer, which then never learns again."""
        assert batch.y is not None
        outputs, y = self.predicted(), batch.y[batch.rows]
        if (outputs != outputs[0]).any():
            self._lives = LIVES
        elif self._lives and (y != y[0]).any():
            self._lives -= 1
            if not self._lives:
                raise RunError(
                    f"{self.network.at('learn')}training has silenced a whole layer, so every "
                    "input now gives the same output. Lower learn.lr or schedule.gamma"
                )

    def take_traffic(self) -> Traffic:
        """What was sent since this was last called."""
        return Traffic(sum(layer.size for layer in self.network.layers[1:]))

    def take_after(self, other: Engine) -> None:
        """Copy what a flushed engine of the same kind has learnt that a `Setup` does not hold."""
        self._lives = other._lives

    def flush(self) -> None:  # noqa: B027
        """Bring the parameters up to date with all that it has learnt."""

    def review(self) -> None:  # noqa: B027
        """Adapt to the parameters as they are now."""

    def close(self) -> None:  # noqa: B027
        """Release any processes. The next run starts them again."""
