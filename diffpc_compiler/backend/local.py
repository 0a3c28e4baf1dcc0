"""`learn local`: the machine changes its own weights, and the host only reads them back."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.backend.engine import Engine, Setup
from diffpc_compiler.backend.fixed_point import Backend, FixedPointEngine
from diffpc_compiler.backend.optimizer import KernelOptimizer, Optimizer
from diffpc_compiler.formats import RATE_BITS, Rounding
from diffpc_compiler.formats.arithmetic import to_fixed
from diffpc_compiler.formats.curvature import choose_relaxation
from diffpc_compiler.formats.weights import quantize
from diffpc_compiler.ir import evaluate
from diffpc_compiler.network.settings import Learn
from diffpc_compiler.runtime import Batch, Integers, Machine


def plastic_rate(rate: float, learn: Learn) -> int:
    """The learning rate as a plasticity rule reads it."""
    return round((1 << RATE_BITS) * rate / learn.lr)


class LocalEngine(FixedPointEngine):
    """`parameters` only mirror the stored integers, so that a model file can hold them."""

    def __init__(self, target: Backend, setup: Setup) -> None:
        self._stored: dict[str, Integers] = {}
        self._is_ahead = False
        super().__init__(target, setup)

    def weights(self) -> dict[str, NDArray[np.float32]]:
        self.flush()
        return super().weights()

    def update(self, batch: Batch, optimizer: Optimizer, rate: float) -> None:
        assert len(batch) == 1
        assert batch.keys is not None
        self.adapt(int(batch.keys[0]), rate)

    def adapt(self, key: int, rate: float) -> None:
        """Have the synapses learn from the sample just run. `key` draws their noise."""
        if self.graph.plasticity:  # which a stream through frozen layers alone has none of
            self._is_ahead = True
            self.machine.adapt(key, plastic_rate(rate, self.network.settings.learn))
        if self._needs_host:
            self.flush()
            self.own.step(self.own.changes(self.machine, {}), 1)
            self._load(self.machine)

    @property
    def _needs_host(self) -> bool:
        """A plastic synapse knows nothing of masks, so the host applies them after each sample."""
        return self.own.are_changing or self.has_masks

    def learn_span(
        self, span: Batch, optimizer: KernelOptimizer, rates: Sequence[float]
    ) -> list[NDArray[np.float64]]:
        self._is_ahead = True
        return super().learn_span(span, optimizer, rates)

    def flush(self) -> None:
        if self._is_ahead:
            self._is_ahead = False
            for name, stored in self.machine.stored().items():
                self.keep(name, np.array(stored, np.int64))
                self.parameters[name][...] = self._mirror(name)

    def review(self, probe: Batch | None = None, *, is_late: bool = False) -> None:
        """A synapse cannot rescale itself, so only rates and precisions follow the weights."""
        self.flush()
        if not all(np.array_equal(self.parameters[n], self._mirror(n)) for n in self._stored):
            self._quantize()  # a stream has learnt into the parameters
        sizes = self.sizes = self.measure(probe) if probe else self.sizes
        relaxation = choose_relaxation(
            self.network, self.parameters, sizes, self.network.relaxation.n
        )
        if relaxation != self.network.relaxation:
            self.adopt(replace(self.formats, relaxation=relaxation, sizes=sizes))

    def copy_state_from(self, other: Engine) -> None:
        """A stored integer may be too long for its float32 mirror."""
        assert isinstance(other, LocalEngine)
        super().copy_state_from(other)
        for name, stored in other._stored.items():
            self.keep(name, stored.copy())

    def close(self) -> None:
        try:
            self.flush()
        finally:
            super().close()

    def _quantize(self) -> None:
        self._round(self.network.frozen)
        for name, plasticity in self.graph.plasticity.items():
            limit = self.formats.weights[name].limit << plasticity.constants["hidden_bits"]
            stored = quantize(self.parameters[name], self._rounding(name)).astype(np.int64)
            self.keep(name, stored.clip(-limit, limit))
        self.own.round()
        if "machine" in vars(self):
            self._load(self.machine)
            self._optimizer = self._trainer = None  # which held the integers that were stored

    def _mirror(self, name: str) -> NDArray[np.float32]:
        return (self._stored[name] * self._rounding(name).step).astype(np.float32)

    def _rounding(self, name: str) -> Rounding:
        return Rounding.of(self.graph.plasticity[name].format, self.network.parameter_gains[name])

    def keep(self, name: str, stored: Integers) -> None:
        """Take these as the integers that the synapses of `name` store."""
        plasticity, mask = self.graph.plasticity[name], self.graph.factors.get(name)
        self._stored[name] = stored = stored if mask is None else np.where(mask != 0, stored, 0)
        used = evaluate(plasticity.used, {"w": stored, **plasticity.constants})
        limit = self.formats.weights[name].limit
        self.integers[name][...] = used if mask is None else to_fixed(used * mask, 1, limit)

    def _load(self, machine: Machine) -> None:
        super()._load(machine)
        machine.store(self._stored)
