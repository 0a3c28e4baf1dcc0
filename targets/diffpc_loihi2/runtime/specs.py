"""The data that describes a network's wiring, and the messages between its processes."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.runtime import (
    INFERENCE,
    PHASES,
    Integers,
    Name,
    Overflow,
    Phase,
    RunError,
    Update,
    cached_property,
)

INSTALL = """\
    pip install asteval networkx scipy
    pip install --no-deps --ignore-requires-python lava-nc==0.10.0"""

Words: TypeAlias = NDArray[np.int64]
Parameters: TypeAlias = Mapping[str, Integers]
"""Weights and biases, by name."""
RESERVED = frozenset(
    """
    add_ports_for_polling advance_to_time_step compile create_runtime folded_view
    folded_view_inst_id id implements_process implements_protocol in_ports is_compiled
    is_sub_proc_of join load log lrn_guard model model_class model_id name on_var_update out_ports
    parent_proc pause phase post_guard pre_guard proc_params process_to_service procs
    propagate_folded_views py_ports ref_ports register_sub_procs required_resources run run_lrn
    run_post_mgmt run_pre_mgmt run_spk runtime save self service_to_process start stop tags
    time_step validate_var_aliases var_id_to_var_map var_ports vars wait
    INLET Phase REGISTER Response SPIKES
    """.split()  # noqa: SIM905
)
"""Attribute names that Lava uses. `escape` adds an underscore to an IR name that is one."""


def escape(name: str) -> str:
    return f"{name}_" if name in RESERVED else name


class Opcode(IntEnum):
    IDLE = 0
    """One step in which nothing happens, after which weights can be written or read."""
    INFER = 1
    ITERATE = 2
    ADAPT = 3
    """One step in which the plasticity rules run."""


class Command(NamedTuple):
    """The sequencer's message to every process. The next is read only when this one is done."""

    opcode: int
    reset: int = False
    trace: int = False
    """Whether to report on every tick, rather than only on the last."""
    key: int = 0
    rate: int = 0

    def words(self) -> Words:
        return np.array(self, np.uint64).view(np.int64)

    @classmethod
    def of(cls, words: Words) -> "Command":
        return cls(*words[: len(cls._fields)].view(np.uint64).tolist())


@dataclass(frozen=True)
class Link:
    """One of a layer's incoming synapses."""

    connection: int
    """An index into the network's connections."""
    transposed: bool
    port: str
    """The sender's port."""
    inlet: str
    """The receiver's port."""
    register: str
    factor: int
    worth: Mapping[Phase, list[int]]
    """The value of a spike sent on each tick. It is 0 when none can be sent."""
    own_weight: str | None = None


class Report(NamedTuple):
    """A layer's report, as views of its words. They may have leading axes."""

    fault: Words
    """The first failed check: its step, whether it was in a program, and its number from 1."""
    registers: Words
    spikes: Words
    """The spikes that each port sent on this tick."""
    primed: Words
    relaxed: Words
    """Spike counts for each port and neuron, outside relaxation and in it."""


@dataclass(frozen=True)
class Population:
    """The description of one layer's process."""

    layer: str
    module: str
    size: int
    limits: Mapping[str, int]
    """The largest magnitude of each register."""
    fed: tuple[str, ...]
    """The registers that are set for each sample."""
    loaded: Mapping[str, str]
    """The source of each register that is set with the weights: `bias` or `memory`."""
    factors: tuple[str, ...]
    """The registers that plasticity reads, in the order in which the layer sends them."""
    ports: Mapping[str, int | None]
    """Each output port's limit on Σ|spike| in a tick, so that `Dense` cannot wrap, or None."""
    links: tuple[Link, ...]
    requirements: tuple[str, ...]

    @cached_property
    def failures(self) -> tuple[tuple[str, str], ...]:
        """Every check that can fail: its kind, and its register, port or message."""
        return (
            *(("overflow", register) for register in self.limits),
            *(("accumulator", link.register) for link in self.links),
            *(("wrap", port) for port in self.ports),
            *(("require", message) for message in self.requirements),
        )

    def error(self, number: int) -> RunError:
        kind, subject = self.failures[number - 1]
        if kind == "overflow":
            return Overflow(self.layer, subject)
        remedy = "Lower schedule.n, quantize.weights or a layer's bits, or use `prime ternary`"
        problems = {
            "accumulator": f"one tick's input to {subject} overflowed the accumulator. {remedy}",
            "wrap": f"its spikes on {subject} are too large for Lava's 32-bit sums. {remedy}",
            "require": subject,
        }
        return RunError(f"layer '{self.layer}': {problems[kind]}")

    @property
    def report_size(self) -> int:
        return 3 + (len(self.limits) + 3 * len(self.ports)) * self.size

    def report(self, words: Words) -> Report:
        rows = words[..., 3:].reshape(*words.shape[:-1], -1, self.size)
        ends = len(self.limits) + len(self.ports) * np.arange(3)
        return Report(words[..., :3], *np.split(rows, ends, axis=-2))

    def read(self, words: Words, register: str) -> Words:
        return self.report(words).registers[..., list(self.limits).index(register), :]


@dataclass(frozen=True)
class PlasticitySpec:
    """The plasticity of one weight or bias."""

    name: str
    update: Update
    hidden_bits: int
    """The number of stored fraction bits below those that the synapse uses."""
    pool: int | None
    """The index of the weight's connection, if `pre` comes through a pool."""


@dataclass(frozen=True)
class Wiring:
    ticks: Mapping[Phase, int]
    populations: tuple[Population, ...]
    rules: tuple[PlasticitySpec, ...]
    streaming: bool
    accumulator_bits: int

    @cached_property
    def timeline(self) -> list[tuple[Phase, int]]:
        """The phase of each step of an iteration, and its tick in that phase."""
        return [(phase, tick) for phase in PHASES for tick in range(self.ticks[phase])]

    def steps(self, opcode: int) -> int:
        phases: Any = {Opcode.INFER: INFERENCE, Opcode.ITERATE: PHASES}.get(Opcode(opcode))
        return sum(self.ticks[phase] for phase in phases) if phases else 1

    def arrival_worths(self, link: Link) -> list[int]:
        """The worth of the spikes that arrive on each step, which were sent on the step before."""
        sent = [link.worth[p][tick] if p in link.worth else 0 for p, tick in self.timeline]
        return [0, *sent[:-1]]

    def sample(self, registers: Mapping[Name, Integers], row: Any) -> dict[str, Words]:
        """The payload of each layer's command: one row of its fed registers."""
        return {
            each.layer: np.concatenate([registers[each.layer, name][row] for name in each.fed])
            for each in self.populations
            if each.fed
        }

    def first_error(self, reports: Mapping[Any, Words]) -> RunError | None:
        """The earliest failed check in the layers' reports, of one sample or of several."""
        faults = [
            (step, in_program, index, number)
            for index, each in enumerate(self.populations)
            for step, in_program, number in reports[each.layer][..., :3].reshape(-1, 3).tolist()
            if number
        ]
        if not faults:
            return None
        *_, index, number = min(faults)
        return self.populations[index].error(number)
