"""Weights that learn locally: their stored integers, and the generated kernels that change them."""

from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.backend import Integers
from diffpc_compiler.ir import Plasticity
from diffpc_compiler.native import (
    Kernel,
    Pointer,
    Step,
    Struct,
    aligned_zeros,
    callable_in_kernels,
    in_order,
    in_parallel,
    inline,
    padded,
)
from diffpc_compiler.native.simd import LANES
from diffpc_compiler.runtime import mix, neuron_noise
from diffpc_numba.learning.sums import operands_of
from diffpc_numba.runtime.links import by_place
from diffpc_numba.runtime.schedule.simulator import Simulator

Rules = Mapping[str, tuple[Plasticity, ModuleType]]
"""For each plastic weight or bias: its rule, and the module printed from that."""

callable_in_kernels(mix)
callable_in_kernels(neuron_noise)


class Samples(Struct):
    """Each sample's random key and learning rate. A kernel's tick is the index into them."""

    keys: Pointer[np.uint64]
    rates: Pointer[np.int64]


class PlasticMatrix(Struct):
    """A plastic weight, with `stored` and `used` as `[inputs, outputs]`. A bias has one input."""

    samples: Samples
    number: int
    outputs: int
    stored: Pointer[np.int64]
    used: Pointer[Any]
    pre: Pointer[np.int32]
    rows: Pointer[np.int32]
    """The input that each place of `pre` is. They differ where channels go last."""
    post: Pointer[np.int32]
    post_noise: Pointer[np.int64]


@inline
def noise_of(s: PlasticMatrix, sample: int, end: int, neuron: int) -> int:
    """One neuron's term of `synapse_noise`. End 0 is postsynaptic, and end 1 presynaptic."""
    stream = np.uint64(2 * s.number + end)
    return int(np.int64(neuron_noise(s.samples.keys[sample], stream, np.uint64(neuron))))


@Kernel
def _draw_post_noise(s: PlasticMatrix, start: int, stop: int, tick: int, thread: int) -> None:
    for neuron in range(s.outputs):
        s.post_noise[neuron] = noise_of(s, tick, 0, neuron)


class PlasticWeights:
    def __init__(
        self, rules: Rules, used: Mapping[str, Integers], stored: Mapping[str, Integers]
    ) -> None:
        self._rules, self._samples = rules, Samples()
        self.stored = {name: np.array(stored[name], np.int64, order="F") for name in rules}
        self.used: dict[str, Any] = {
            name: np.array(values, np.int16 if values.ndim > 1 else np.int64, order="F")
            for name, values in used.items()
        }
        self._bound: tuple[object, Step] | None = None

    def schedule(self, keys: NDArray[np.uint64], rates: Sequence[int]) -> None:
        self._samples.set(keys=keys, rates=np.array(rates, np.int64))

    def adapting(self, simulator: Simulator) -> Step:
        """A step that applies the rules to the sample in the simulator's first row."""
        if self._bound is None or self._bound[0] is not simulator.layers:
            steps = [self._steps(simulator, *each) for each in enumerate(self._rules)]
            self._bound = simulator.layers, in_order([step for both in steps for step in both])
        return self._bound[1]

    def _steps(self, simulator: Simulator, number: int, name: str) -> list[Step]:
        (rule, module), stored = self._rules[name], self.stored[name]
        layers, post = simulator.layers, rule.update.post
        pre, rows = np.ones(1, np.int32), np.zeros(1, np.int32)
        if rule.connection:
            projection = simulator.projections[simulator.network.connections.index(rule.connection)]
            pre, places = operands_of(projection, layers, rule.update)[0], projection.link.source
            rows = by_place(places, np.arange(len(places)))
        matrix = PlasticMatrix(
            samples=self._samples,
            number=number,
            outputs=len(stored),
            stored=stored,
            pre=pre,
            rows=rows,
            post=layers[post[0]].registers[post[1]],
            post_noise=aligned_zeros(padded(len(stored), LANES), np.int64),
            used=self.used[name],
        )
        arguments = module.AdaptArguments(matrix_=matrix, **rule.constants)
        return [
            Step(_draw_post_noise, matrix),
            in_parallel(Step(module.adapt, arguments), 2 * LANES, len(rows)),
        ]
