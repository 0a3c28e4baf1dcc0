"""The binder: the one way in which real values enter and leave a machine's registers.

Engines, streams, emitted packages and the Lava gateway all use it. It follows a graph's bindings,
and so knows no register by name.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.errors import Overflow
from diffpc_compiler.formats import GAIN_FRACTION, Format
from diffpc_compiler.ir import Bindings, Name, Phase
from diffpc_compiler.ir.bindings import ByLayer
from diffpc_compiler.network import Architecture, Layer
from diffpc_compiler.runtime.batches import Batch
from diffpc_compiler.runtime.noise import register_keys
from diffpc_compiler.runtime.preparation import Preparation

Integers: TypeAlias = NDArray[np.signedinteger[Any]]
Read: TypeAlias = Callable[[str, str], Integers]
"""As `Machine.read`."""


class Sampler:
    """Writes a batch's prepared inputs and its gains, with no augmentation and no dropout."""

    def __init__(self, network: Architecture, preparation: Preparation) -> None:
        self.network, self.preparation = network, preparation

    def inputs(self, batch: Batch, layer: Layer, out: NDArray[Any], resolution: float) -> None:
        """One input's values, as whole numbers of steps of 1 / resolution."""
        prepared = self.preparation.input.apply(batch.x[batch.rows])
        out[...] = np.rint(prepared[:, self.network.columns[layer.name]] * resolution)

    def gains(self, batch: Batch, layer: Layer, out: NDArray[Any]) -> None:
        out[...] = 1 << GAIN_FRACTION


@dataclass(frozen=True)
class Binder:
    network: Architecture
    bindings: Bindings
    formats: Mapping[Name, Format]
    """The format of each register that the bindings name."""
    sampler: Sampler

    def feed(
        self, registers: Mapping[Name, Integers], batch: Batch, phases: Sequence[Phase]
    ) -> None:
        """Fill `Machine.inputs` for a run of these phases."""
        layer = self.network.layer
        for name in self.bindings.inputs.items():
            self.sampler.inputs(batch, layer(name[0]), registers[name], 1 / self.formats[name].step)
        for name in self.bindings.gains.items():
            self.sampler.gains(batch, layer(name[0]), registers[name])
        if self.bindings.keys:
            keys = register_keys(batch)[:, None]
            for name in self.bindings.keys.items():
                registers[name][...] = keys
        for name in self.bindings.delays.items():
            self._write(name, batch.recall(layer(name[0])), registers[name])
        for name in self.bindings.held.items():
            is_known = ~np.isnan(values := batch.held_in(layer(name[0])))
            registers[name[0], self.bindings.known[name[0]]][...] = is_known
            self._write(name, np.where(is_known, values, 0), registers[name])
        for name in self.clamped(phases):
            self.clamp(name, batch, registers[name])

    def keep(self, read: Read, batch: Batch) -> None:
        """After a run, keep what it has shown for the delays of later frames."""
        if batch.frames:
            batch.frames.keep(self.real(read, self.bindings.shown))

    def clamped(self, phases: Sequence[Phase]) -> list[Name]:
        """The registers that need targets in a run of these phases."""
        clamps = () if self.bindings.held else self.bindings.clamps.items()
        return [(layer, clamp.register) for layer, clamp in clamps if clamp.phase in phases]

    def clamp(self, name: Name, batch: Batch, out: Integers) -> None:
        """Write the integers of one output's targets."""
        assert batch.y is not None
        format = self.formats[name]
        if batch.y.ndim == 1 and 0 <= format.fraction < format.bits - 1:  # class numbers, if 1 fits
            out[...] = 0
            out[np.arange(len(out)), batch.y[batch.rows]] = 1 << format.fraction
            return
        rows = batch.targets(self.network.output_size) if batch.y.ndim == 1 else batch.y[batch.rows]
        self._write(name, rows[:, self.network.columns[name[0]]], out)

    def _write(self, name: Name, values: NDArray[Any], out: Integers) -> None:
        """A step is a power of two, so float32 values give the integers that float64 ones would."""
        format = self.formats[name]
        with np.errstate(over="ignore"):
            np.rint(integers := values / format.step, out=integers)
        if max(integers.max(), -integers.min()) > format.float_limit:
            raise Overflow(*name)
        out[...] = integers

    def real(self, read: Read, registers: ByLayer) -> dict[str, NDArray[np.float64]]:
        """The real values of one kind of binding, by layer."""
        return {
            name[0]: np.multiply(read(*name), self.formats[name].step, dtype=np.float64)
            for name in registers.items()
        }

    def predictions(self, read: Read, registers: ByLayer | None = None) -> NDArray[np.float64]:
        """What priming predicted, or these other registers, with the outputs end to end."""
        found = self.real(read, registers or self.bindings.predictions)
        parts = [found[layer.name] for layer in self.network.outputs]
        return np.concatenate(parts, axis=-1) if len(parts) > 1 else parts[0]
