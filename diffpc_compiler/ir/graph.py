"""The graph IR: units joined by synapses, and the stages of an iteration.

On every tick, each synapse first adds the spikes in flight to its accumulator. Then each layer
runs its units' programs, and what they send is in flight until the next tick.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import networkx as nx
import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.formats import Format, Formats
from diffpc_compiler.ir.bindings import Bindings, Name, Update
from diffpc_compiler.ir.expr import Expr
from diffpc_compiler.ir.phases import PHASES, Phase
from diffpc_compiler.ir.program import Block, Program, rewrite_block, sends
from diffpc_compiler.network import Connection, Network


@dataclass(frozen=True)
class Register:
    """One integer in each neuron. If a value leaves its format, the format is widened."""

    format: Format | None = None
    source: Literal["program", "sample", "bias", "memory"] = "program"
    """Who sets it: the programs and synapses, or the host, for each sample or with the weights.

    A `memory` outlives a sample. All of a batch read the same value, which no program assigns.
    """
    observed: bool = False
    """Whether it is kept for inspection, although no binding reads it."""
    initial: int | Sequence[int] = 0
    """A memory's first value, in all neurons or in each."""
    change: str | None = None
    """The register whose final values, summed over a batch, a step of learning adds to a memory."""
    averaged: bool = False
    """Whether a memory gains their mean instead, so that its pace suits any size of batch."""

    @property
    def is_loaded(self) -> bool:
        """Whether it comes with the weights, and so has one value for all samples."""
        return self.source in ("bias", "memory")


@dataclass(frozen=True)
class Table:
    """A value that all of a layer's neurons share, for each tick of some phases."""

    values: Mapping[Phase, tuple[int, ...]]
    fraction: int


@dataclass(frozen=True)
class Unit:
    """A part of a layer. A layer's units share one namespace, and run in the order added."""

    layer: str
    kind: str
    registers: Mapping[str, Register] = field(default_factory=dict)
    constants: Mapping[str, int | None] = field(default_factory=dict)
    """A constant is None until formats are assigned."""
    tables: Mapping[str, Table] = field(default_factory=dict)
    programs: Mapping[Phase, Program] = field(default_factory=dict)
    lookups: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """Tables that each neuron indexes by a value of its own, through `lookup`."""

    @property
    def name(self) -> str:
        return f"{self.layer}.{self.kind}"

    def map_blocks(
        self, change: Callable[[Block], Block], phases: Iterable[Phase] = PHASES
    ) -> Unit:
        """The unit with `change` applied to its programs in these phases."""
        changed = {p: self.programs[p].map(change) for p in phases if p in self.programs}
        programs = {**self.programs, **changed}
        return replace(self, programs={p: program for p, program in programs.items() if program})


@dataclass(frozen=True)
class OwnWeight:
    """What a transposed synapse uses in place of its connection's weight W, in W's format."""

    initial: Callable[[NDArray[Any]], NDArray[Any]]
    """Its real values, in W's shape, given W as it is when a model first meets the pass."""
    learnt: bool = False
    """Whether it takes the optimiser's step for W, and decays as W does. If not, it stays."""
    maker: str = ""
    """Set by `lower`: the pass that gave it, with its options. Under others it is made again."""


@dataclass(frozen=True)
class Mask:
    """A factor on each of some weights, chosen anew as a run goes on. 0 removes a synapse."""

    weights: tuple[str, ...]
    choose: Callable[[Mapping[str, NDArray[Any]], float], Mapping[str, NDArray[Any]]]
    """From those weights and the share of the run that is done, the factors of each."""


@dataclass(frozen=True)
class Synapse:
    """Adds factor · W · (the spikes on `port`), or the same with Wᵀ, to `register`.

    A max-pool passes on the change in the total that each window's winner has sent. It chooses its
    winners anew whenever spikes arrive during priming, and keeps them, both ways, in relaxation.
    """

    sender: str
    port: str
    receiver: str
    register: str
    connection: Connection
    transposed: bool = False
    factor: int | None = None
    """Aligns the product with the register, and divides an average. None until formats are set."""
    weight: OwnWeight | None = None

    @property
    def weight_name(self) -> str | None:
        """What `Machine.load` is given its own weight under, if it has one."""
        return f"{self.connection.target}:{self.connection.term}" if self.weight else None

    @property
    def carried(self) -> Connection:
        """Its connection, naming the weight that its spikes really meet."""
        return self.connection.with_weight(self.weight_name)

    @property
    def source(self) -> str:
        """The sender's layer."""
        return self.sender.partition(".")[0]

    @property
    def target(self) -> str:
        """The receiver's layer."""
        return self.receiver.partition(".")[0]


@dataclass(frozen=True)
class Plasticity:
    """How each synapse of a weight, or each bias, learns by itself after a sample.

    `rule` gives the new stored value from the old one `w`, the two registers of its `update` as
    `pre` and `post`, and the sample's `rate` and `noise`. It runs only where `pre` is not 0, and
    a bias has `pre` = 1. `used` gives, from `w`, the weight that spikes see.
    """

    update: Update
    format: Format
    rule: Expr
    used: Expr
    constants: Mapping[str, int]
    connection: Connection | None = None
    """That of a weight. Its synapses see `pre` through any pool: a winner's, or a window's sum."""


@dataclass(frozen=True)
class Stage:
    """How long a phase lasts: `cycles` cycles of `n` ticks."""

    cycles: int = 1
    n: int = 1
    fused: bool = False
    """Whether a cycle's spikes are summed, and delivered together when it ends."""

    @property
    def ticks(self) -> int:
        return self.cycles * self.n


@dataclass(frozen=True)
class Core:
    """All of a layer's units as one, which is how targets run them. Formats are assigned."""

    layer: str
    size: int
    registers: Mapping[str, Register]
    formats: Mapping[str, Format]
    constants: Mapping[str, int]
    tables: Mapping[str, Table]
    programs: Mapping[Phase, Program]
    """A program, perhaps empty, for every phase."""
    lookups: Mapping[str, tuple[int, ...]]

    def uniforms(self, phase: Phase, tick: int) -> dict[str, Any]:
        """What all neurons share on this tick: constants, tables' entries and lookup tables."""
        now = {name: t.values[phase][tick] for name, t in self.tables.items() if phase in t.values}
        return {**self.constants, **now, **self.lookups}

    def ports(self) -> list[str]:
        return sorted({port for p in self.programs.values() for port in sends(p.statements)})


class Graph:
    """A network on its way to a target. A pass changes a `copy()`, never the graph it was given."""

    def __init__(self, network: Network, formats: Formats) -> None:
        self.network = network.relaxing(formats.relaxation)
        self.formats = formats
        self.stages: dict[Phase, Stage] = {}
        self.bindings = Bindings()
        self.plasticity: dict[str, Plasticity] = {}
        """By the name of the weight or bias. It is empty unless learning is local."""
        self.masks: list[Mask] = []
        self.factors: Mapping[str, NDArray[np.float32]] = {}
        """What its masks come to for a model, by weight. The engine sets it after the last pass."""
        self.streaming = False
        """Whether registers and max-pools keep their values from one iteration to the next."""
        self.topology: nx.MultiDiGraph[str] = nx.MultiDiGraph()
        """A node for each unit's name, with its `unit`, and an edge for each `synapse`.

        Read it freely, but change it only through `put` and `remove`.
        """
        self._units: dict[str, list[Unit]] | None = None
        self._synapses: list[Synapse] | None = None
        self._cores: dict[str, Core] = {}

    def copy(self) -> Graph:
        graph = Graph(self.network, self.formats)
        graph.stages, graph.topology = dict(self.stages), self.topology.copy()
        graph.plasticity, graph.streaming = dict(self.plasticity), self.streaming
        graph.bindings, graph.masks, graph.factors = self.bindings, list(self.masks), self.factors
        return graph

    def bind(self, **added: Mapping[Any, Any]) -> None:
        """Add to the `bindings` of these kinds, in place of any for the same layer or update."""
        merged: dict[str, Any] = {
            k: {**getattr(self.bindings, k), **new} for k, new in added.items()
        }
        self.bindings = replace(self.bindings, **merged)

    def observed(self) -> list[Name]:
        """The registers whose final values matter: those that are read, or ask to be kept."""
        kept = [
            (u.layer, name) for u in self.units() for name, r in u.registers.items() if r.observed
        ]
        changes = [(layer, r.change) for (layer, _), r in self.memories().items() if r.change]
        return list(dict.fromkeys([*self.bindings.read(), *kept, *changes]))

    def memories(self) -> dict[Name, Register]:
        registers = (((u.layer, n), r) for u in self.units() for n, r in u.registers.items())
        return {name: register for name, register in registers if register.source == "memory"}

    def present(self, synapse: Synapse) -> NDArray[np.bool_] | None:
        """Which of the synapse's weights its masks leave, or None if they remove none."""
        c = synapse.carried
        if c.weight not in self.factors:
            return None
        present: NDArray[np.bool_] = c.part(self.factors) != 0
        return None if present.all() else present

    def format(self, name: Name) -> Format:
        return self.core(name[0]).formats[name[1]]

    def units(self, layer: str | None = None) -> list[Unit]:
        """The units of one layer or, layer by layer, of all."""
        if self._units is None:
            self._units = {each.name: [] for each in self.network.layers}
            for node in self.topology.nodes.values():
                if unit := node.get("unit"):
                    self._units.setdefault(unit.layer, []).append(unit)
        if layer is None:
            return [unit for units in self._units.values() for unit in units]
        return list(self._units.get(layer, ()))

    def synapses(self) -> list[Synapse]:
        """Forward synapses, then transposed ones, each in the order of their connections."""
        if self._synapses is None:
            order = {c: index for index, c in enumerate(self.network.connections)}
            found: list[Synapse] = [edge["synapse"] for *_, edge in self.topology.edges(data=True)]
            self._synapses = sorted(
                found, key=lambda s: (s.transposed, order.get(s.connection, -1))
            )
        return list(self._synapses)

    def put(self, *parts: Unit | Synapse) -> None:
        """Add each part, in place of the unit of that name or that connection's synapse."""
        self._units, self._synapses, self._cores = None, None, {}
        for part in parts:
            if isinstance(part, Unit):
                self.topology.add_node(part.name, unit=part)
            else:
                self.topology.add_edge(part.sender, part.receiver, part.connection, synapse=part)

    def remove(self, part: Unit | Synapse) -> None:
        """Remove a synapse, or a unit with its synapses."""
        self._units, self._synapses, self._cores = None, None, {}
        if isinstance(part, Unit):
            self.topology.remove_node(part.name)
        else:
            self.topology.remove_edge(part.sender, part.receiver, part.connection)

    def map_units(self, change: Callable[[Unit], Unit]) -> Graph:
        """A copy with `change` applied to every unit."""
        graph = self.copy()
        graph.put(*map(change, self.units()))
        return graph

    def rewrite(self, rule: Callable[[Expr], Expr], phases: Iterable[Phase] = PHASES) -> Graph:
        """A copy with `rule` applied to every part of every expression in these phases."""
        chosen = tuple(phases)
        return self.map_units(
            lambda unit: unit.map_blocks(lambda block: rewrite_block(block, rule), chosen)
        )

    def program(self, layer: str, phase: Phase) -> Program:
        """What all of the layer's units do in a phase."""
        programs = [unit.programs[phase] for unit in self.units(layer) if phase in unit.programs]
        return Program(
            tuple(statement for program in programs for statement in program.on_cycle),
            tuple(statement for program in programs for statement in program.on_tick),
            programs[0].cycle if programs else None,
        )

    def accumulators(self, layer: str) -> set[str]:
        """The layer's registers that synapses add to."""
        return {synapse.register for synapse in self.synapses() if synapse.target == layer}

    def core(self, layer: str) -> Core:
        if layer not in self._cores:
            self._cores[layer] = self._merge(layer)
        return self._cores[layer]

    def _merge(self, layer: str) -> Core:
        units = self.units(layer)
        registers = {name: r for unit in units for name, r in unit.registers.items()}
        return Core(
            layer,
            self.network.layer(layer).size,
            registers,
            {name: r.format for name, r in registers.items() if r.format},
            {name: c for unit in units for name, c in unit.constants.items() if c is not None},
            {name: table for unit in units for name, table in unit.tables.items()},
            {phase: self.program(layer, phase) for phase in PHASES},
            {name: table for unit in units for name, table in unit.lookups.items()},
        )

    def cores(self) -> dict[str, Core]:
        return {layer.name: self.core(layer.name) for layer in self.network.layers}
