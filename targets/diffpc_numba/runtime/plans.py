"""The wiring: a network's sizes, constants and connections, as the simulator takes them."""

from typing import NamedTuple

from diffpc_compiler.runtime import Name, Phase
from diffpc_numba.runtime.links import ConnectionPlan

OWN_FIELDS = {"size", "stride", "rows", "status", "must_run", "packed_registers"}
OWN_FIELDS |= {"fault", "first_fault", "faults"}
MOST_TESTS = 4
"""The most firing tests in one kernel. Each needs scratch memory for its list of candidates."""


class StagePlan(NamedTuple):
    cycles: int
    n: int
    fused: bool


class RegisterPlan(NamedTuple):
    bits: int
    source: str

    @property
    def is_loaded(self) -> bool:
        return self.source not in ("program", "sample")


class LayerPlan(NamedTuple):
    module: str
    registers: dict[str, RegisterPlan]
    constants: dict[str, int]
    tables: dict[str, dict[Phase, list[int]]]
    lookups: dict[str, list[int]]
    sends: dict[Phase, list[str]]
    """The ports that it sends on, for each phase in which it has a program."""
    only_cycle: dict[Phase, int]
    channels_last: bool


class SynapsePlan(NamedTuple):
    port: Name
    register: Name
    connection: int
    transposed: bool
    factor: int
    own_weight: str | None = None


class Wiring(NamedTuple):
    stages: dict[Phase, StagePlan]
    layers: dict[str, LayerPlan]
    connections: list[ConnectionPlan]
    synapses: list[SynapsePlan]
    streaming: bool


def field(name: str, role: str = "") -> str:
    """The name of a field of a layer's struct. No name in a program ends in an underscore."""
    return f"{name}_{role}_" if role else name + "_" * (name in OWN_FIELDS)
