"""All that a target's runtime may import. It needs only NumPy, and emitted code carries it."""

from diffpc_compiler.errors import CompileError, Overflow, RunError
from diffpc_compiler.formats import NOISE_BITS, RATE_BITS, Format
from diffpc_compiler.formats.arithmetic import round_shift, scale, scramble
from diffpc_compiler.ir import INFERENCE, PHASES, Name, Phase, Update
from diffpc_compiler.network import (
    OUTSIDE,
    Architecture,
    Bias,
    Connection,
    Conv,
    ConvTranspose,
    Dense,
    Identity,
    Layer,
    Pool,
    Winners,
)
from diffpc_compiler.runtime.batches import Batch, chunks
from diffpc_compiler.runtime.binder import Binder, Integers, Read
from diffpc_compiler.runtime.machine import (
    Factors,
    Machine,
    Predict,
    Snapshot,
    Spikes,
    Totals,
    Updates,
    as_loaded,
    bias_register,
    check_sum,
    mask_name,
    over_layer,
    storage,
)
from diffpc_compiler.runtime.noise import (
    mix,
    neuron_noise,
    register_keys,
    sample_keys,
    synapse_noise,
)
from diffpc_compiler.runtime.past import Frames, Past
from diffpc_compiler.runtime.rolls import Roll
from diffpc_compiler.support.caching import cached_property

__all__ = [
    "INFERENCE",
    "NOISE_BITS",
    "OUTSIDE",
    "PHASES",
    "RATE_BITS",
    "Architecture",
    "Batch",
    "Bias",
    "Binder",
    "CompileError",
    "Connection",
    "Conv",
    "ConvTranspose",
    "Dense",
    "Factors",
    "Format",
    "Frames",
    "Identity",
    "Integers",
    "Layer",
    "Machine",
    "Name",
    "Overflow",
    "Past",
    "Phase",
    "Pool",
    "Predict",
    "Read",
    "Roll",
    "RunError",
    "Snapshot",
    "Spikes",
    "Totals",
    "Update",
    "Updates",
    "Winners",
    "as_loaded",
    "bias_register",
    "cached_property",
    "check_sum",
    "chunks",
    "mask_name",
    "mix",
    "neuron_noise",
    "over_layer",
    "register_keys",
    "round_shift",
    "sample_keys",
    "scale",
    "scramble",
    "storage",
    "synapse_noise",
]
