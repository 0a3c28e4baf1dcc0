"""Bindings: the contract between a graph and its host.

The passes that make a register declare here what it is for. Engines, streams, targets and emitted
code look registers up here, so a pass may rename or replace any of them.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from diffpc_compiler.ir.phases import Phase
from diffpc_compiler.network import Bias, Connection

Name: TypeAlias = tuple[str, str]
"""A layer, and one of its registers or ports."""
ByLayer: TypeAlias = Mapping[str, str]
"""A register or a port of each of some layers."""


class Clamp(NamedTuple):
    """The register that takes a layer's target, in any run that reaches `phase`."""

    register: str
    phase: Phase


class Update(NamedTuple):
    """The two registers whose product, post · preᵀ, changes a weight. A bias has no `pre`."""

    pre: Name | None
    post: Name

    @property
    def pre_register(self) -> str:
        """That of a weight, whose connection says which layer it is in."""
        assert self.pre
        return self.pre[1]


@dataclass(frozen=True)
class Bindings:
    # What the host feeds before a run.
    inputs: ByLayer = field(default_factory=dict)
    delays: ByLayer = field(default_factory=dict)
    """What an earlier frame has `shown`."""
    gains: ByLayer = field(default_factory=dict)
    """Dropout's factor on each neuron."""
    keys: ByLayer = field(default_factory=dict)
    """The sample's random key, the same in every neuron."""
    clamps: Mapping[str, Clamp] = field(default_factory=dict)
    held: ByLayer = field(default_factory=dict)
    known: ByLayer = field(default_factory=dict)
    """In free inference, the value at which each neuron is held, and 1 if it is held at all."""
    corrections: ByLayer = field(default_factory=dict)
    """In a stream, what the last update adds to a prediction that is carried over."""

    # What it reads afterwards.
    predictions: ByLayer = field(default_factory=dict)
    """Each output as priming left it."""
    reconstructions: ByLayer = field(default_factory=dict)
    """In a network with no input, each output's prediction as relaxation left it."""
    shown: ByLayer = field(default_factory=dict)
    """The activity that priming gave each layer that a delay reads."""
    states: ByLayer = field(default_factory=dict)
    errors: ByLayer = field(default_factory=dict)
    sent: ByLayer = field(default_factory=dict)
    """In a stream, the total worth of the activity spikes that a neuron has sent."""
    updates: Mapping[Connection | Bias, Update] = field(default_factory=dict)

    # How it classes the spikes that it counts. A pass's own ports count as activity.
    activity_ports: ByLayer = field(default_factory=dict)
    error_ports: ByLayer = field(default_factory=dict)

    def fed(self) -> Iterator[Name]:
        sample = self.inputs, self.delays, self.gains, self.keys
        for registers in (*sample, self.held, self.known, self.corrections):
            yield from registers.items()
        yield from ((layer, clamp.register) for layer, clamp in self.clamps.items())

    def read(self) -> Iterator[Name]:
        outputs = self.predictions, self.reconstructions
        for registers in (*outputs, self.shown, self.states, self.errors, self.sent):
            yield from registers.items()
        yield from (name for update in self.updates.values() for name in update if name)

    @property
    def fitted(self) -> ByLayer:
        """What an iteration is scored on."""
        return self.reconstructions or self.predictions

    def is_error(self, port: Name) -> bool:
        return self.error_ports.get(port[0]) == port[1]
