"""What a fixed-point target supplies: a machine that runs the IR on a batch of integers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.errors import CompileError, RunError
from diffpc_compiler.ir import PHASES, Name, Phase, Update
from diffpc_compiler.network import Architecture, Bias, Connection, Layer, Winners
from diffpc_compiler.runtime.binder import Binder, Integers, Read
from diffpc_compiler.runtime.rolls import Roll

Updates: TypeAlias = Mapping[Connection | Bias, Update]
Factors: TypeAlias = Mapping[Connection | Bias, float]
Totals: TypeAlias = Mapping[Connection | Bias, NDArray[np.int64]]
"""For each update, an array of its whole tensor's shape, in column order."""
Predict: TypeAlias = Callable[[NDArray[Any]], NDArray[np.float64]]
"""From inputs as `as_inputs` gives them to outputs."""


class Snapshot(NamedTuple):
    """The end of one tick: each register, and the spikes on each port that sent any."""

    phase: Phase
    tick: int
    values: Mapping[Name, Integers]


class Spikes(NamedTuple):
    """Spike counts, summed over runs."""

    priming: Mapping[Name, int]
    """The number sent on each port."""
    relaxation: Mapping[Name, Integers]
    """The number sent by each neuron, in each row of a batch: `[rows, size]`."""


class Machine(ABC):
    """Runs one lowered graph. Arrays are `[N, size]`, with each layer's neurons flattened."""

    network: Architecture

    @abstractmethod
    def load(self, weights: Mapping[str, Integers]) -> None:
        """Take these weights and biases, in PyTorch's shapes. They change only before a `load`.

        Among them are any memories and masks, and the weight that each `Synapse.carried` names.
        A mapping that is given again holds the same arrays, changed in place. So does `changed`.
        """

    @abstractmethod
    def inputs(self, count: int) -> Mapping[Name, Integers]:
        """The registers that the host sets, for it to fill with the next `count` samples.

        They are int32, or int64 where a format is wider than 32 bits.
        """

    @abstractmethod
    def run(self, count: int, phases: Sequence[Phase]) -> None:
        """Run `INFERENCE` or all `PHASES`. A run that raises `RunError` counts no spikes."""

    @abstractmethod
    def read(self, layer: str, register: str) -> Integers:
        """A register after the last run. The next run may change the array."""

    @abstractmethod
    def take_spikes(self) -> Spikes:
        """The spikes sent since this was last called."""

    def trace(self, count: int, phases: Sequence[Phase]) -> Iterator[Snapshot]:
        """`run`, showing as many of its ticks as this machine can."""
        self.run(count, phases)
        yield from ()

    def predictor(self, binder: Binder) -> Predict | None:
        """A quicker way to predict than `inputs`, `run` and `read`, if it has one."""
        return None

    def roll(self, binder: Binder, roll: Roll) -> NDArray[np.float64] | None:
        """Likewise for frames in sequence. It gives None if it cannot, or if it meets a fault."""
        return None

    def cycles(self, count: int, n: int) -> Iterator[Read]:
        """`run` all phases, and give the means to read the registers after each cycle of `n`."""
        for phase, tick, values in self.trace(count, PHASES):
            if phase == "relax" and (tick + 1) % n == 0:
                yield partial(_looked_up, values)

    def winners(self, connection: Connection) -> Winners:
        """The winners of the connection's max-pool in the last run, or None if it has none."""
        if connection.has_winners:
            raise CompileError(f"{type(self).__name__} does not support max-pooling")
        return None

    def sum_updates(
        self, updates: Updates, factors: Factors, out: Mapping[str, NDArray[Any]]
    ) -> None:
        """Write Σ post · preᵀ over the last run's samples, or Σ post for a bias, into `out`.

        Each sum is exact, then rounded to float32, then multiplied by its factor in float32.
        Connections that share a weight add theirs up in order. Those with no factor are left out.
        """
        write_sums(lambda key: self._sum(key, updates[key]), factors, out)

    def add_updates(self, updates: Updates, totals: Totals) -> None:
        """Add the same sums, as integers, to the totals of a batch that is run in parts."""
        for key, total in totals.items():
            own_part(key, total)[...] += self._sum(key, updates[key])

    def _sum(self, key: Connection | Bias, update: Update) -> NDArray[np.int64]:
        post = self.read(*update.post).astype(np.int64)
        if isinstance(key, Bias):
            return key.collect(post)
        seen = self.seen(key, update.pre_register)
        return exactly(key.operator.outer, post[:, key.neurons], seen, post.size)

    def seen(self, connection: Connection, register: str) -> Integers:
        """A register of the source as the connection's weights see it, which is after any pool."""
        values = self.read(connection.source, register).astype(np.int64)
        return connection.pooled(values, self.winners(connection))

    def reload(self, weights: Mapping[str, Integers], changed: Mapping[str, NDArray[Any]]) -> None:
        """`load`, told for some dense weights which of their inputs have changed."""
        self.load(weights)

    def forget(self) -> None:
        """Zero the registers and max-pools that a streaming graph keeps between its runs."""
        raise CompileError(f"{type(self).__name__} does not support streams")

    def store(self, stored: Mapping[str, Integers]) -> None:
        """After `load`, take the longer integers that the graph's plasticity rules work on."""
        raise CompileError(f"{type(self).__name__} does not support `learn local`")

    def adapt(self, key: int, rate: int) -> None:
        """Apply the plasticity rules to the one sample just run, whose random key is `key`."""
        raise NotImplementedError

    def stored(self) -> Mapping[str, Integers]:
        """What `store` took, as it is now."""
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027
        """Release whatever it holds. It is not used again."""


def _looked_up(values: Mapping[Name, Integers], layer: str, register: str) -> Integers:
    return values[layer, register]


def own_part(key: Connection | Bias, tensor: NDArray[Any]) -> NDArray[Any]:
    """A view of what the update changes in its tensor."""
    return tensor if isinstance(key, Bias) else key.part({key.weight or "": tensor})


def write_sums(
    sums: Callable[[Connection | Bias], Integers], factors: Factors, out: Mapping[str, NDArray[Any]]
) -> None:
    """Round and scale exact sums, as `Machine.sum_updates` says."""
    for key in factors:
        if isinstance(key, Connection) and key.weight:
            out[key.weight][...] = 0
    for key, factor in factors.items():
        scaled = sums(key).astype(np.float32) * np.float32(factor)
        if isinstance(key, Bias):
            out[key.name][...] = scaled
        else:
            key.part(out)[...] += scaled


def check_sum(bound: int) -> int:
    if bound >= 2**63:
        raise RunError(
            "a sum may not fit 64 bits. Lower schedule.n, quantize.weights or a layer's bits"
        )
    return bound


def exactly(product: Any, a: Integers, b: Integers, terms: int) -> NDArray[np.int64]:
    """A bilinear `product` of integers in which no sum has more than `terms` terms."""
    bound = check_sum(peak(a) * peak(b) * terms)
    # Floats are far faster, and are exact while every partial sum fits their significand.
    dtype = np.float32 if bound < 2**24 else np.float64 if bound < 2**53 else np.int64
    result: NDArray[np.int64] = product(a.astype(dtype), b.astype(dtype)).astype(np.int64)
    return result


def peak(values: Integers) -> int:
    """The largest magnitude. On short arrays, this is far quicker than `abs` and `max`."""
    flat = values.ravel("K")
    return int(max(flat.item(flat.argmax()), -flat.item(flat.argmin())))


def over_layer(kind: str, values: Any, shape: tuple[int, ...]) -> Integers:
    """The result of a `Reduce`, in each neuron. Neurons lie along the last axis of `shape`."""
    reduce = np.sum if kind == "sum" else np.max
    return np.full(shape, reduce(np.broadcast_to(values, shape), -1, keepdims=True), np.int64)


def bias_register(layer: Layer, weights: Mapping[str, Integers]) -> NDArray[np.int64]:
    """The value of the register whose source is the bias, `[size]`."""
    total = np.zeros(layer.size, np.int64)
    for bias in layer.biases:
        bias.add_to(total, weights[bias.name])
    return total


def memory_name(layer: str, register: str) -> str:
    """What `Machine.load` is given a memory's values under."""
    return f"{layer}:{register}"


def mask_name(weight: str) -> str:
    """What `Machine.load` is given a masked weight's pattern under: True where a weight remains."""
    return f"{weight}:present"


def as_loaded(layer: Layer, register: str, source: str) -> Layer:
    """The layer whose `bias_register` this register is. A memory is a bias of its own."""
    memory = Bias(memory_name(layer.name, register), layer.size)
    return layer if source == "bias" else replace(layer, biases=(memory,))


def storage(bits: int) -> type[np.signedinteger[Any]]:
    return np.int32 if bits <= 32 else np.int64
