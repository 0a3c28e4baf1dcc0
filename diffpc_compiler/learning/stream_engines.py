"""The engines of streams, which carry each frame's state over to the next."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.backend import FixedPointEngine, FixedPointTarget, Setup, Target
from diffpc_compiler.backend.local import LocalEngine
from diffpc_compiler.backend.tensors import LARGEST, Tensors
from diffpc_compiler.equivalence.closed_form import fixed_errors
from diffpc_compiler.equivalence.float_pc import Arrays, FloatNetwork, Rule
from diffpc_compiler.equivalence.float_target import FloatEngine, FloatTarget
from diffpc_compiler.errors import CompileError, Overflow, RunError
from diffpc_compiler.formats import Formats
from diffpc_compiler.ir import Name, Phase
from diffpc_compiler.ir.constructs import may_lose_spikes
from diffpc_compiler.learning.thresholded import ROWS, ThresholdedSGD
from diffpc_compiler.native import THREADS
from diffpc_compiler.native.simd import LANES
from diffpc_compiler.network import Connection, Layer
from diffpc_compiler.passes import Pass
from diffpc_compiler.passes.carry_state import CarryState
from diffpc_compiler.passes.pipeline import with_pass_after_lowering
from diffpc_compiler.passes.send_changes import SendChanges
from diffpc_compiler.passes.skip_small_steps import SkipSmallSteps
from diffpc_compiler.runtime import Batch, Integers, bias_register
from diffpc_compiler.runtime.machine import exactly, peak


class Sent(NamedTuple):
    """The spikes of one frame: in priming, and of each kind in relaxation."""

    priming: int = 0
    activity: int = 0
    error: int = 0


class Unbounded(RunError):
    def __init__(self) -> None:
        super().__init__("the weights have grown without bound. Lower learn.lr or gamma")


class SpikingStreamEngine(FixedPointEngine):
    """Its machine keeps x_F and x_A, so after each update it adds Δb + ΔW · x_A to x_F."""

    def __init__(self, target: FixedPointTarget, setup: Setup, *added: Pass) -> None:
        passes = with_pass_after_lowering(setup.passes, SendChanges(), CarryState(), *added)
        super().__init__(target, replace(setup, passes=passes))
        self._corrections = {
            layer.name: np.zeros((self._rows(layer), layer.size + LANES), np.int64)[:, : layer.size]
            for layer in self.network.predicted
        }
        """What the next frame adds to each layer's x_F, as rows to be summed."""
        self._is_lossy = may_lose_spikes(self.graph)
        """If so, each frame is sent whole, since a change that was lost would stay lost."""
        if self._is_lossy and self.network.settings.infer.carry != "none":
            raise CompileError(
                f"{self.network.at('infer')}a pass loses spikes, so a stream must start each frame "
                "afresh. Set infer.carry=none"
            )

    def _rows(self, layer: Layer) -> int:
        """One for each thread that may step a matrix into the layer."""
        return THREADS if any(c.fan_in > ROWS for c in self.network.into(layer.name)) else 1

    def adopt(self, formats: Formats) -> None:
        super().adopt(formats)
        self._gains = {
            s.connection: s.factor or 0 for s in self.graph.synapses() if not s.transposed
        }

    def forget(self) -> None:
        """Have the next frame start from nothing."""
        self._is_fresh = True

    def close(self) -> None:
        """New formats close the machine too, and its state goes with it."""
        super().close()
        self.forget()

    def feed(self, batch: Batch, phases: Sequence[Phase]) -> Mapping[Name, Integers]:
        if self._is_fresh or self._is_lossy:
            self.machine.forget()
            for layer in self.network.predicted:
                self._corrections[layer.name].fill(0)
                biases = bias_register(layer, self.integers) * self._bias_gain(layer)
                self._corrections[layer.name][0] = biases
            self._is_fresh = False
        registers = super().feed(batch, phases)
        for name in self.graph.bindings.corrections.items():
            rows = self._corrections[name[0]]
            change = rows.sum(axis=0) if len(rows) > 1 else rows[0]
            if peak(change) > self.binder.formats[name].limit:
                raise Overflow(*name)
            registers[name][...] = change
            rows.fill(0)
        return registers

    def take_sent(self) -> Sent:
        """Call it after each frame, as a tally that ran for ever would wrap."""
        spikes, totals = self.machine.take_spikes(), [0, 0]
        for port, counts in spikes.relaxation.items():
            totals[self.graph.bindings.is_error(port)] += int(counts.sum())
        return Sent(sum(spikes.priming.values()), *totals)

    def _correct(self, name: str, change: Integers) -> None:
        """Have the next frame add to x_F what this change in a tensor's integers makes of it."""
        layer = self.network.layer(name.partition(".")[0])
        total = self._corrections[layer.name][0]
        for bias in (each for each in layer.biases if each.name == name):
            bias.add_to(total, change * self._bias_gain(layer))
        for c in (each for each in self.network.into(layer.name) if each.weight == name):
            drive = exactly(c.operator.forward, c.part({name: change}), self._sent(c), c.fan_in)
            total[c.neurons] += drive[0] * self._gains[c]

    def _sent(self, connection: Connection) -> Integers:
        return self.machine.seen(connection, self.graph.bindings.sent[connection.source])

    def _bias_gain(self, layer: Layer) -> int:
        """What aligns the layer's biases with its corrections."""
        correction = self.binder.formats[layer.name, self.graph.bindings.corrections[layer.name]]
        return 1 << correction.fraction - self.formats.layers[layer.name].bias.fraction


class LocalStreamEngine(SpikingStreamEngine, LocalEngine):
    """`learn local`: the synapses change themselves, and the host reads them to correct x_F."""

    def __init__(self, target: FixedPointTarget, setup: Setup, threshold: float) -> None:
        super().__init__(target, setup, SkipSmallSteps(threshold))

    def learn_frame(self, batch: Batch, key: int, rate: float) -> int:
        """Learn from the frame just relaxed, and count the weights and biases that changed."""
        before = {name: (self._stored[name], self.integers[name].copy()) for name in self._stored}
        self.adapt(key, rate)
        self.flush()
        for name, (_, used) in before.items():
            if (change := np.subtract(self.integers[name], used, dtype=np.int64)).any():
                self._correct(name, change)
        return sum(int(np.count_nonzero(self._stored[n] != old)) for n, (old, _) in before.items())


class SGDStreamEngine(SpikingStreamEngine):
    """The host steps the master weights, and works the corrections out in the same pass."""

    def __init__(self, target: FixedPointTarget, setup: Setup, threshold: float) -> None:
        super().__init__(target, setup)
        self._sgd = ThresholdedSGD(setup.network, setup.parameters, threshold)

    def adopt(self, formats: Formats) -> None:
        """An update's `pre` keeps every bit of x_A."""
        layers = {name: replace(f, pre=f.activity) for name, f in formats.layers.items()}
        super().adopt(replace(formats, layers=layers))

    def learn_frame(self, batch: Batch, key: int, rate: float) -> int:
        if self._sgd is not self._optimizer:
            self._route(self._sgd)
        for c, probe in self._probes:
            np.multiply(self._sent(c)[0], self._gains[c], out=probe, dtype=np.int64)
        self.update(batch, self._sgd, rate)
        if self._sgd.has_outgrown:
            try:
                self.review()
            except CompileError as error:
                raise Unbounded from error
        return self._sgd.updates

    def _route(self, optimizer: ThresholdedSGD) -> None:
        """Have the optimiser add a matrix's ΔW · x_A, and a plain bias's Δb, to the corrections.

        Any other tensor's change is collected, for `_reload` to spread over its neurons.
        """
        tensors, direct = optimizer.tensors, dict[str, NDArray[np.int64]]()
        for layer in self.network.predicted:
            rows = self._corrections[layer.name]
            for c in filter(optimizer.products.__contains__, self.network.into(layer.name)):
                direct[c.weight or ""] = rows[:, c.neurons]
            for bias in (b for b in layer.biases if b.name in tensors and b.repeat == 1):
                tensors[bias.name].probe[...] = self._bias_gain(layer)
                direct[bias.name] = rows[:, bias.neurons]
        shapes = {n: w.shape for n, w in self.integers.items() if n in tensors.keys() - direct}
        self._changes = Tensors(shapes, np.int64)
        for name, tensor in tensors.items():
            tensor.drive_into(direct[name] if name in direct else self._changes.flat[name][None])
        self._probes = [(c, tensors[c.weight or ""].probe) for c in optimizer.products]
        self._changed_rows = {
            c.weight or "": tensors[c.weight or ""].changed for c in optimizer.products
        }

    def _reload(self) -> None:
        if self.own.are_changing:
            self.machine.load(self.loaded)
        if not (changed := self._sgd.changed):
            return
        for name in self._changes.flat.keys() & changed:
            self._correct(name, self._changes[name])
            self._changes.flat[name].fill(0)
        self.machine.reload(self.loaded, self._changed_rows)


class FloatStreamEngine(FloatEngine):
    """PCN or, with `carry=states`, PCN-TA."""

    def __init__(self, setup: Setup, rule: Rule, threshold: float) -> None:
        super().__init__(setup, rule)
        self._sgd = ThresholdedSGD(setup.network, setup.parameters, threshold)
        self._carry = "none" if rule == "backprop" else setup.network.settings.infer.carry
        self._carried: Arrays = {}
        self._has_one_rate = len(set(self.network.relaxation.gammas.values())) <= 1

    def forget(self) -> None:
        self._carried = {}

    def take_sent(self) -> Sent:
        return Sent()

    @np.errstate(all="ignore")  # a divergence is reported, not warned of
    def iterate(self, batch: Batch) -> None:
        super().iterate(batch)
        if not np.abs(self.predicted()).max() < LARGEST:
            raise Unbounded
        if batch.y is None:
            self.forget()

    def learn_frame(self, batch: Batch, key: int, rate: float) -> int:
        self.update(batch, self._sgd, rate)
        if self._sgd.has_outgrown:
            raise Unbounded
        return self._sgd.updates

    def _relax(
        self, network: FloatNetwork, primed: Arrays, y: NDArray[Any]
    ) -> tuple[Arrays, Arrays]:
        start, hidden = self._carried, self.network.hidden
        if self._carry == "states":
            start = {name: state - primed[name] for name, state in start.items()}
        if network.is_fixed and self.rule != "backprop" and self._has_one_rate:
            errors = fixed_errors(network, primed, y, self.rule, start)
            states = {name: primed[name] + error for name, error in errors.items()}
        else:
            states, errors = network.relax(primed, y, self.rule, start)
        if kept := {"states": states, "errors": errors}.get(self._carry):
            self._carried = {layer.name: kept[layer.name] for layer in hidden}
        return states, errors


StreamEngine: TypeAlias = LocalStreamEngine | SGDStreamEngine | FloatStreamEngine


def stream_engine(target: Target, setup: Setup, threshold: float) -> StreamEngine:
    if isinstance(target, FloatTarget):
        return FloatStreamEngine(setup, target.rule, threshold)
    if not isinstance(target, FixedPointTarget):
        raise CompileError(f"the target '{target.name}' does not run streams")
    is_local = setup.network.settings.learn.kind == "local"
    return (LocalStreamEngine if is_local else SGDStreamEngine)(target, setup, threshold)
