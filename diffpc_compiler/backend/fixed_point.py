"""Running any fixed-point machine on real values: formats, rounding, and widening on overflow."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.backend.engine import Engine, Reals, Setup, Watch
from diffpc_compiler.backend.footprint import Footprint
from diffpc_compiler.backend.optimizer import Gradients, KernelOptimizer, Optimizer, Products
from diffpc_compiler.backend.pass_tensors import (
    FIXED,
    MASK,
    Changes,
    PassTensors,
    chosen_factors,
    kept_factors,
    masked,
    unmasked,
)
from diffpc_compiler.backend.results import TERNARY_BITS, Run, Traffic
from diffpc_compiler.backend.sums import ExactSums
from diffpc_compiler.backend.tensors import LARGEST, Tensors
from diffpc_compiler.backend.widening import widened
from diffpc_compiler.errors import CompileError, Overflow, RunError
from diffpc_compiler.formats import Format, Formats, Sizes
from diffpc_compiler.formats.centring import centre
from diffpc_compiler.formats.choose import Family, choose_formats
from diffpc_compiler.formats.weights import FEW_BITS, quantize
from diffpc_compiler.ir import (
    INFERENCE,
    PHASES,
    Construct,
    Graph,
    Name,
    Phase,
)
from diffpc_compiler.ir.bindings import ByLayer
from diffpc_compiler.ir.constructs import check_constructs
from diffpc_compiler.network import Connection, Relaxation
from diffpc_compiler.passes import lower
from diffpc_compiler.runtime import (
    Batch,
    Binder,
    Factors,
    Integers,
    Machine,
    Predict,
    Read,
    Roll,
    Spikes,
)
from diffpc_compiler.support.caching import cached_property


class Trainer(ABC):
    """A target's own way to learn many batches, to the same bits as `Engine.learn`."""

    @abstractmethod
    def learn(self, span: Batch, rates: Sequence[float]) -> NDArray[np.float64]:
        """As `Engine.learn_span`, but it stops before a batch that fails."""


class Backend(Protocol):
    """What an engine uses of its `FixedPointTarget`."""

    name: ClassVar[str]
    footprint: ClassVar[Footprint]
    constructs: ClassVar[frozenset[Construct]]

    def machine(self, graph: Graph) -> Machine: ...
    def check(self, graph: Graph) -> None: ...
    def trainer(self, engine: "FixedPointEngine", optimizer: KernelOptimizer) -> Trainer | None: ...


class FixedPointEngine(Engine):
    formats: Formats
    _factors: tuple[object, Factors]

    def __init__(self, target: Backend, setup: Setup) -> None:
        super().__init__(setup)
        self.target, self.footprint = target, target.footprint
        shapes = setup.network.parameter_shapes()
        weights = setup.network.weight_shapes()
        self.integers = Tensors(shapes, {n: np.int16 if n in weights else np.int64 for n in shapes})
        self.headroom: dict[tuple[str, Family], int] = {}
        self.traffic = super().take_traffic()
        self._memory_changes: Changes = {}
        self._optimizer: Optimizer | None = None
        self._trainer: Trainer | None = None
        is_settled = setup.formats and len(unmasked(setup.kept)) < len(setup.kept)
        given = set(setup.kept)
        self.adopt(setup.formats or self._choose({}))
        if not is_settled and any(abs(each).max() > 1 for each in self.graph.factors.values()):
            for name in setup.kept.keys() - given:
                if name.startswith(FIXED):  # a share of a range that is about to grow
                    del setup.kept[name]
            self.adopt(self._choose({}))  # with room for what the masks enlarge
        self._quantize()

    @cached_property
    def machine(self) -> Machine:
        machine = self.target.machine(self.graph)
        self._load(machine)
        return machine

    def weights(self) -> dict[str, NDArray[np.float32]]:
        return {name: w.astype(np.float32, order="C") for name, w in self.exact_weights().items()}

    def exact_weights(self) -> dict[str, NDArray[np.float64]]:
        """The values that its integers stand for, without their gains."""
        roundings = self.formats.roundings(self.network)
        return {name: values * roundings[name].step for name, values in self.integers.items()}

    def predict(self, batch: Batch) -> NDArray[np.float64]:
        self.run(batch, INFERENCE)
        return self.predicted()

    def predict_all(self, x: NDArray[Any]) -> NDArray[np.float64]:
        if self._predictor is None:
            return super().predict_all(x)
        try:
            outputs = self._predictor(x)
        except Overflow as overflow:
            if not self._widen(overflow):
                raise
            return self.predict_all(x)
        self.traffic.samples += len(outputs)
        return outputs

    @cached_property
    def _predictor(self) -> Predict | None:
        return self.machine.predictor(self.binder)

    def predicted(self) -> NDArray[np.float64]:
        return self.binder.predictions(self.machine.read)

    def fitted(self) -> NDArray[np.float64]:
        return self.binder.predictions(self.machine.read, self.graph.bindings.fitted)

    def roll(self, roll: Roll) -> NDArray[np.float64]:
        assert roll.frames.frames
        rings = roll.frames.frames.past.rings
        before = {name: ring.copy() for name, ring in rings.items()}
        if (outputs := self.machine.roll(self.binder, roll)) is not None:
            self.traffic.samples += len(outputs)
            return outputs
        for name, ring in rings.items():
            ring[...] = before[name]
        return super().roll(roll)

    def infer(self, batch: Batch, watch: Watch) -> None:
        def reader(read: Read, registers: ByLayer) -> Reals:
            return lambda name: self.binder.real(read, {name: registers[name]})[name]

        def attempt() -> None:
            self.feed(batch, PHASES)
            cycles, bindings = (
                self.machine.cycles(len(batch), self.graph.stages["relax"].n),
                self.graph.bindings,
            )
            number = -1
            for number, read in enumerate(cycles):
                watch(number, reader(read, bindings.states), reader(read, bindings.errors))
            if number < 0:
                raise CompileError(
                    f"the target '{self.target.name}' shows no cycle of a run, so it does not "
                    "support free inference"
                )

        self._widening(attempt)

    def relax(self, batch: Batch) -> Run:
        self._collect()
        self.run(batch, PHASES)
        counts, bindings = self._collect().relaxation, self.graph.bindings

        def spikes(port: Name) -> NDArray[np.int64]:
            silence = np.zeros((len(batch), self.network.layer(port[0]).size))
            return counts.get(port, silence)[: len(batch)].astype(np.int64)

        return Run(
            self.binder.real(self.machine.read, bindings.states),
            self.binder.real(self.machine.read, bindings.errors),
            {port[0]: spikes(port) for port in bindings.activity_ports.items()},
            {port[0]: spikes(port) for port in bindings.error_ports.items()},
        )

    def iterate(self, batch: Batch) -> None:
        self.run(batch, INFERENCE if batch.y is None else PHASES)

    def sum_updates(self, batch: Batch, gain: float, out: Gradients, products: Products) -> None:
        machine, updates = self.machine, self.graph.bindings.updates
        machine.sum_updates(updates, self.factors(gain, len(batch), products), out)
        self._memory_changes = self.own.gains(self.own.changes(machine, {}), len(batch))
        for c, product in products.items():
            update = updates[c]
            product.pre[...] = machine.seen(c, update.pre_register)
            post = machine.read(*update.post)[0, c.neurons]
            factor = gain * self._unit_updates[c]
            np.multiply(post, factor, out=product.post, casting="same_kind")

    def sum_parts(self, parts: Iterable[Batch], samples: int, gain: float, out: Gradients) -> None:
        """The sums are exact, so the bits are those of the batch run whole.

        A part may widen a format. That changes no fraction, so the earlier parts' sums hold.
        """
        sums = ExactSums(self.network, self.graph.bindings.updates, samples)
        changes: Changes = {}
        for _ in parts:
            sums.add(self.machine, self.binder.formats)
            changes = self.own.changes(self.machine, changes)
        self._memory_changes = self.own.gains(changes, samples)
        sums.write(self.factors(gain, samples), out)

    def factors(self, gain: float, samples: int, but: Collection[Connection] = ()) -> Factors:
        """What turns each sum of integer products into `gain` times a mean update."""
        if self._factors[0] != (asked := (gain, samples, len(but))):
            steps = self._unit_updates.items()
            self._factors = asked, {k: gain * step / samples for k, step in steps if k not in but}
        return self._factors[1]

    def step(self, optimizer: Optimizer, rate: float) -> None:
        self._follow(optimizer)
        super().step(optimizer, rate)
        if self.own.are_changing:
            self.own.step(self._memory_changes, optimizer.retained(rate))
        self._reload()

    def _reload(self) -> None:
        """Give the machine the integers that a step has changed."""
        self.machine.load(self.loaded)

    def _learn_span(
        self, span: Batch, size: int, optimizer: KernelOptimizer, rates: Sequence[float]
    ) -> list[NDArray[np.float64]]:
        self._follow(optimizer)
        if self._trainer is None or size > self.part_size:
            return super()._learn_span(span, size, optimizer, rates)
        outputs = np.zeros((0, self.network.output_size))
        with suppress(Overflow):  # of a target, before anything is learnt
            outputs = self._trainer.learn(span, rates)
        self.traffic.samples += len(outputs)
        if len(outputs) == len(span):
            return [outputs]
        self.close()  # the machine may hold sums from the failed batch, which `run` now deals with
        rest, rates = span[len(outputs) :], rates[len(outputs) // size :]
        return [outputs, *super()._learn_span(rest, size, optimizer, rates)]

    @property
    def _needs_host(self) -> bool:
        """Whether a step of learning has a part that no `Trainer` does."""
        return self.own.are_changing

    def _follow(self, optimizer: Optimizer) -> None:
        """Have the optimiser keep the integers up to date, until the formats change."""
        if self._optimizer is not optimizer:
            optimizer.round_into(self.integers, self.formats.roundings(self.network), self._masks)
            self._optimizer = optimizer
            if isinstance(optimizer, KernelOptimizer) and not self._needs_host:
                self._trainer = self.target.trainer(self, optimizer)

    def energies(self, batch: Batch) -> tuple[float, float]:
        network, bindings = self.network, self.graph.bindings
        # An error below a threshold is beyond what the spikes can resolve.
        noise = len(batch) * network.output_size * network.thresholds(1)[-1] ** 2
        outputs = {layer.name: bindings.states[layer.name] for layer in network.outputs}
        states, errors = (
            self.binder.real(self.machine.read, r) for r in (outputs, bindings.errors)
        )
        return self.starting_energy(batch) + noise, self.final_energy(batch, states, errors)

    def take_traffic(self) -> Traffic:
        self._collect()
        traffic, self.traffic = self.traffic, super().take_traffic()
        return traffic

    def review(self, probe: Batch | None = None, *, is_late: bool = False) -> None:
        if probe and not is_late:
            uneven = [name for name, each in self.graph.factors.items() if (each != 1).any()]
            centre(self.network, self.parameters, but=uneven)
        self.sizes = self.measure(probe) if probe else self.sizes
        # A network needs time to adapt to another step of so few bits.
        few = [name for name, bits in self.network.weight_bits().items() if bits <= FEW_BITS]
        formats = self._choose({name: self.formats.weights[name] for name in few if is_late})
        if formats != self.formats:
            self.adopt(formats)
        else:
            self.formats = formats  # for its sizes
        self._quantize()

    def relax_as(self, relaxation: Relaxation) -> None:
        self.adopt(replace(self.formats, relaxation=relaxation))

    def restrain_loops(self, seed: int) -> bool:
        if has_changed := super().restrain_loops(seed):
            self._quantize()
        return has_changed

    @property
    def has_masks(self) -> bool:
        return bool(self.graph.masks)

    def remask(self, progress: float) -> None:
        chosen = chosen_factors(self.graph, self.parameters, progress)
        factors = {name: new for name, new in chosen.items() if name not in self.network.frozen}
        if not all(np.array_equal(self.graph.factors[name], new) for name, new in factors.items()):
            self.setup.kept.update({MASK + name: new for name, new in factors.items()})
            self.adopt(self.formats)
            self._quantize()

    @contextmanager
    def uncounted(self) -> Iterator[None]:
        traffic = self.take_traffic()
        try:
            yield
        finally:
            self._collect()
            self.traffic = traffic

    def measure(self, probe: Batch) -> Mapping[str, Sizes]:
        with self.uncounted():
            try:
                return super().measure(probe)
            except Overflow:  # of a width that the user has fixed, which training may never meet
                self.close()
                return self.sizes

    def copy_state_from(self, other: Engine) -> None:
        assert isinstance(other, FixedPointEngine)
        super().copy_state_from(other)
        self.headroom = dict(other.headroom)

    def close(self) -> None:
        self._optimizer = self._trainer = None
        vars(self).pop("_predictor", None)
        if "machine" in vars(self):
            self._collect()
            vars(self).pop("machine").close()

    def feed(self, batch: Batch, phases: Sequence[Phase]) -> Mapping[Name, Integers]:
        """Set the machine's input registers, and return them."""
        registers = self.machine.inputs(len(batch))
        self.binder.feed(registers, batch, phases)
        return registers

    def run(self, batch: Batch, phases: Sequence[Phase]) -> None:
        """Run the batch, widening any format that overflows unless the user has fixed it."""

        def attempt() -> None:
            self.feed(batch, phases)
            self.machine.run(len(batch), phases)

        self._widening(attempt)
        self.binder.keep(self.machine.read, batch)
        self.traffic.samples += len(batch)

    def _widening(self, attempt: Callable[[], None]) -> None:
        while True:
            try:
                return attempt()
            except Overflow as overflow:
                if not self._widen(overflow):
                    raise

    def _widen(self, overflow: Overflow) -> bool:
        if found := widened(self.graph, self.setup.passes, self.headroom, overflow):
            self.adopt(found[0])
            self.headroom = dict(found[1])
        return bool(found)

    def _choose(self, settled: Mapping[str, Format]) -> Formats:
        for name, values in self.parameters.flat.items():
            if not -LARGEST < values.min() <= values.max() < LARGEST:
                raise RunError(f"'{name}' has grown without bound. Lower learn.lr")
        peak = self.setup.preparation.input.peak
        is_first = "graph" not in vars(self)
        seen = self.parameters if is_first else masked(self.parameters, self.graph.factors)
        kept = self.setup.settled if is_first else self.formats.weights
        names = self.network.frozen | self.setup.settled.keys()
        settled = {**settled, **{name: kept[name] for name in names & kept.keys()}}
        formats = choose_formats(self.network, seen, peak, self.headroom, self.sizes, settled)
        return formats if is_first else replace(formats, widened=self.formats.widened)

    def adopt(self, formats: Formats) -> None:
        is_first = "graph" not in vars(self)  # after that, only the numbers in the graph change
        graph = lower(self.network, formats, self.setup.passes, verify_each=is_first)
        graph.factors = kept_factors(graph, self.parameters, self.setup.kept)
        check_constructs(graph, self.target.name, self.target.constructs)
        self.target.check(graph)
        own = PassTensors(graph, self.parameters, self.integers, self.setup.kept)
        self.close()
        self.own, self.loaded = own, {**self.integers, **own.integers}
        """The tensors of its passes, and all the integers that a machine is given."""
        self._masks = Tensors({name: factors.shape for name, factors in graph.factors.items()})
        self._masks.assign(graph.factors)
        self.formats, self.graph, bindings = formats, graph, graph.bindings
        self.network = graph.network
        bound = {name: graph.format(name) for name in (*bindings.fed(), *bindings.read())}
        self.binder = Binder(self.network, bindings, bound, self.sampler)
        self.update_steps: Factors = {
            key: math.prod(bound[name].step for name in update if name)
            / (key.divisor if isinstance(key, Connection) else 1 / key.gain)
            for key, update in bindings.updates.items()
        }
        """The real value of one unit of each sum of integer products."""
        self._unit_updates = {
            key: step / self.network.update_gains[bindings.updates[key].post[0]]
            for key, step in self.update_steps.items()
        }
        self._factors = None, {}

    def _quantize(self) -> None:
        self._round(self.parameters)
        self.own.round()
        if "machine" in vars(self):
            self._load(self.machine)

    def _round(self, names: Iterable[str]) -> None:
        roundings = self.formats.roundings(self.network)
        for name in names:
            values = self.parameters.flat[name]
            values = values * self._masks.flat[name] if name in self._masks else values
            self.integers.flat[name][...] = quantize(values, roundings[name])

    def _load(self, machine: Machine) -> None:
        machine.load(self.loaded)

    def _collect(self) -> Spikes:
        """Add the machine's spike counts to the traffic."""
        spikes = self.machine.take_spikes() if "machine" in vars(self) else Spikes({}, {})
        for (layer, _), count in spikes.priming.items():
            formats = self.formats.layers[layer]
            graded = formats.state.bits - formats.state.fraction + formats.activity_grid
            bits = graded if self.network.settings.prime.kind == "graded" else TERNARY_BITS
            self.traffic.priming_bits[layer] += bits * count
        for port, counts in spikes.relaxation.items():
            is_error = self.graph.bindings.is_error(port)
            totals = self.traffic.error_spikes if is_error else self.traffic.activity_spikes
            totals[port[0]] += int(counts.sum())
        return spikes
