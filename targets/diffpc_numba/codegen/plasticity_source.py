"""Printing a plasticity rule as a kernel over the synapses of the neurons that were active."""

from diffpc_compiler.ir import Plasticity, indent
from diffpc_compiler.runtime import NOISE_BITS
from diffpc_numba.codegen.vector_text import variable, vector_text

TEMPLATE = '''\
"""Local learning: the kernel that applies one plasticity rule to a weight matrix."""

import numpy as np

from diffpc_compiler.native import Kernel, Struct
from diffpc_compiler.native.simd import LANES, cast, load, load_first, maximum, minimum
from diffpc_compiler.native.simd import round_shift, scale, splat, store_first, where
from diffpc_numba.learning.plasticity import PlasticMatrix, noise_of


class AdaptArguments(Struct):
    matrix_: PlasticMatrix
{fields}


@Kernel
def adapt(layer: AdaptArguments, start: int, stop: int, tick: int, thread: int) -> None:
    s_, zero = layer.matrix_, splat(0, np.int64)
    rate = splat(s_.samples.rates[tick], np.int64)
{constants}
    for place_ in range(start, stop):
        if s_.pre[place_] == 0:
            continue
        row = s_.rows[place_]
        pre, pre_noise_ = splat(s_.pre[place_], np.int64), noise_of(s_, tick, 1, row)
        for i in range(0, s_.outputs, LANES):
            at, live = row * s_.outputs + i, s_.outputs - i
            w, post = load_first(s_.stored, at, live), cast(load(s_.post, i), np.int64)
            noise = load(s_.post_noise, i) + pre_noise_ & 2**{noise_bits} - 1
            w = {rule}
            store_first(s_.stored, at, w, live)
            store_first(s_.used, at, {used}, live)
'''


def plasticity_source(plasticity: Plasticity) -> str:
    names = list(plasticity.constants)
    return TEMPLATE.format(
        fields="\n".join(indent([f"{name}: int" for name in names])),
        constants="\n".join(indent([f"{variable(n)} = splat(layer.{n}, np.int64)" for n in names])),
        noise_bits=NOISE_BITS,
        rule=vector_text(plasticity.rule, "np.int64"),
        used=vector_text(plasticity.used, "np.int64"),
    )
