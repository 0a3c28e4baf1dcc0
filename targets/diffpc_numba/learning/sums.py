"""The steps that sum a batch's weight updates."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from diffpc_compiler.ir import Update
from diffpc_compiler.native import Kernel, Pointer, Step, Struct, in_order, in_parallel
from diffpc_compiler.runtime import Bias, Connection, Factors, Updates
from diffpc_numba.learning.bias_update import bias_summing
from diffpc_numba.learning.conv_update import ConvUpdate
from diffpc_numba.learning.dense_update import DenseUpdate
from diffpc_numba.learning.updates import UpdateSteps, WeightUpdate
from diffpc_numba.runtime.conv.link import ConvLink, ConvTransposeLink
from diffpc_numba.runtime.dense.link import DenseLink
from diffpc_numba.runtime.dense.sparse_link import SparseLink
from diffpc_numba.runtime.links import Array, Link, Projection
from diffpc_numba.runtime.schedule.layers import LayerMemory
from diffpc_numba.runtime.schedule.simulator import Simulator

BLOCK = 1 << 15
UPDATES: dict[type[Link], type[WeightUpdate[Any]]] = {
    DenseLink: DenseUpdate,
    SparseLink: DenseUpdate,
    ConvLink: ConvUpdate,
    ConvTransposeLink: ConvUpdate,
}


class UpdateSums:
    """The steps that sum each update into its tensor in `out`, unless it has steps in `own`."""

    def __init__(
        self,
        simulator: Simulator,
        updates: Updates,
        out: Mapping[Connection | Bias, Array],
        own: Mapping[Connection, UpdateSteps] | None = None,
    ) -> None:
        self._summings: dict[Connection | Bias, UpdateSteps] = {}
        shared: dict[str, Array] = {}
        layers = simulator.layers
        for projection in simulator.projections:
            c = projection.link.connection
            if own and c in own:
                self._summings[c] = own[c]
            elif c in out and c.weight:
                assert out[c].flags.f_contiguous
                is_shared = simulator.network.is_shared(c) and out[c].dtype == np.float32
                self._summings[c] = weight_update(projection.link).summing(
                    *operands_of(projection, layers, updates[c]), out[c], accumulates=is_shared
                )
                shared |= {c.weight: out[c]} if is_shared else {}
        for memory in layers.values():
            for bias in filter(out.__contains__, memory.layer.biases):
                post = memory.registers[updates[bias].post[1]]
                self._summings[bias] = bias_summing(bias, memory.places, post, out[bias])
        clearing = [in_parallel(Step(_clear, Sum(out=a)), BLOCK, a.size) for a in shared.values()]
        summings = self._summings.values()
        self.per_sample = in_order([step for each in summings for step in each.per_sample])
        self.per_batch = in_order(clearing + [step for each in summings for step in each.per_batch])
        self._scale: tuple[object, int] = None, 0

    def scale(self, factors: Factors, samples: int) -> None:
        """Set each sum's factor, and the batch size."""
        if factors is not self._scale[0] or samples != self._scale[1]:
            for key, summing in self._summings.items():
                summing.arguments.set(factor=factors[key], samples=samples)
            self._scale = factors, samples


def tensors_of(wanted: Factors, out: Mapping[str, Array]) -> dict[Connection | Bias, Array]:
    return {key: out[key.name if isinstance(key, Bias) else key.weight or ""] for key in wanted}


def operands_of(
    projection: Projection, layers: Mapping[str, LayerMemory], update: Update
) -> tuple[Array, Array]:
    """The memory of a connection's `pre` and `post`."""
    pre, post = (layers[name[0]].registers[name[1]] for name in update if name)
    return projection.pooled(update.pre_register, pre), post


def weight_update(link: Link) -> WeightUpdate[Any]:
    return UPDATES[type(link)](link)


class Sum(Struct):
    out: Pointer[np.float32]


@Kernel
def _clear(s: Sum, start: int, stop: int, tick: int, thread: int) -> None:
    for i in range(start, stop):
        s.out[i] = 0
