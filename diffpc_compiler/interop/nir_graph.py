"""A network as a NIR graph of integrate-and-fire neurons whose rates stand for its activity.

Every threshold is 1. A layer's `unit` is the activity that one spike on every step stands for,
and is folded into the weights on both sides. Only Affine, Conv, SumPool2d, Flatten and IF are
used, in the forms that nir and its readers get right. For snnTorch, a LIF with next to no leak
stands for IF, and a convolution for a pool.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import nir
import numpy as np

from diffpc_compiler.data.samples import Array
from diffpc_compiler.errors import CompileError
from diffpc_compiler.interop import Reader, check_no_latents, refusal
from diffpc_compiler.network import (
    Clip,
    Connection,
    Conv,
    Dense,
    Identity,
    Layer,
    Linear,
    Network,
    ReLU,
    Window,
)
from diffpc_compiler.runtime.preparation import Preparation

MOST_WEIGHTS = 1 << 26
"""The largest matrix that is written only to carry values across."""
SNNTORCH_STEP, SNNTORCH_TAU = 1e-4, 100.0
"""The time step that snnTorch assumes, and a time constant of a million of them."""


def check_convertible(network: Network) -> None:
    check_no_latents(network, "NIR")
    for layer in network.delays:
        cause = "it reads a delay, and rates that settle over many steps have no frames. Use ONNX"
        raise refusal(network, network.out_of(layer.name)[0].target, "NIR", cause)
    for layer in (*network.inputs[1:], *network.outputs[1:]):
        cause = f"it is a second {layer.role}, and the exporter writes one of each. Use ONNX"
        raise refusal(network, layer.name, "NIR", cause)
    for c in network.connections:
        if c.has_winners:
            raise refusal(network, c.target, "NIR", "NIR has no max-pool. Train it with avgpool")
    for layer in network.layers:
        if not isinstance(layer.activation, Linear | ReLU | Clip):
            cause = f"its neurons' rates cannot stand for {layer.activation.name}"
            raise refusal(network, layer.name, "NIR", cause)


def build_graph(
    network: Network,
    weights: Mapping[str, Array],
    preparation: Preparation,
    units: Mapping[str, Array],
    reader: Reader,
) -> Any:
    """`units` has a value for each channel of each rectified layer."""
    builder = _Builder(network, weights, units, preparation, reader)
    builder.input()
    for layer in network.predicted:
        builder.layer(layer)
    builder.add("output", nir.Output(_shape(network.output)), builder.senders[network.output.name])
    return nir.NIRGraph(
        builder.nodes,
        builder.edges,
        metadata={"dt": SNNTORCH_STEP if reader is Reader.snntorch else 1.0},
    )


def _shape(layer: Layer) -> Array:
    return np.array(layer.shape if _is_map(layer) else [layer.size])


def _is_map(layer: Layer) -> bool:
    return len(layer.shape) in (2, 3)


class _Builder:
    def __init__(
        self,
        network: Network,
        weights: Mapping[str, Array],
        units: Mapping[str, Array],
        preparation: Preparation,
        reader: Reader,
    ) -> None:
        self.network, self.weights, self.reader = network, weights, reader
        self.units = {layer.name: np.ones(layer.shape[0]) for layer in network.layers} | {**units}
        self._spiking = units.keys()
        self.nodes: dict[str, Any] = {}
        self.edges: list[tuple[str, str]] = []
        self.senders: dict[str, list[str]] = {}
        """The nodes whose sum is each layer's activity. A linear layer has no neurons."""
        self._layer, self._preparation = network.input, preparation
        self._is_folded = all(
            isinstance(c.operator, Dense) and not c.pool for c in network.out_of(network.input.name)
        )
        """Whether the input's scaling goes into the weights. Padding would spoil its offset."""

    def add(self, kind: str, node: Any, senders: list[str]) -> list[str]:
        """A file lists nodes by name, and snnTorch needs each after its senders."""
        name = f"n{len(self.nodes):05}_{self._layer.name}_{kind}"
        name = kind if kind in ("input", "output") else name
        self.nodes[name] = node
        self.edges += [(sender, name) for sender in senders]
        return [name]

    def input(self) -> None:
        layer, scaling = self.network.input, self._preparation.input
        x = self.add("input", nir.Input(_shape(layer)), [])
        if self._is_folded:
            self.units[layer.name] = scaling.scale
        elif not scaling.is_identity:
            window, eye = self._pointwise(tuple(_shape(layer)))
            scale, intercept = self._by_channel(scaling.scale), self._by_channel(scaling.intercept)
            x = self._weighted(x, window, (eye.T * scale).T, intercept)
        self.senders[layer.name] = x

    def layer(self, layer: Layer) -> None:
        self._layer, bias = layer, np.zeros(layer.size)
        for each in layer.biases:
            each.add_to(bias, each.gain * self.weights[each.name])
        if layer.role == "output" and not (scaling := self._preparation.output).is_identity:
            self.units[layer.name] = self._by_channel(scaling.scale)
            bias -= scaling.intercept
        for c in self.network.into(layer.name):
            if self._is_folded and c.source == self.network.input.name:
                bias[c.neurons] += (
                    c.part(self.weights) @ self._preparation.input.intercept / c.divisor
                )
        senders: list[str] = []
        for c in self.network.into(layer.name):
            senders += self._connection(c, bias * (not senders))
        if layer.name in self._spiking:
            senders = self._neurons(senders)
        self.senders[layer.name] = senders

    def _neurons(self, x: list[str]) -> list[str]:
        ones = np.ones(_shape(self._layer), np.float32)
        if self.reader is Reader.standard:
            return self.add("if", nir.IF(r=ones, v_threshold=ones.copy()), x)
        tau = SNNTORCH_TAU * ones
        node = nir.LIF(tau=tau, r=tau / SNNTORCH_STEP, v_leak=0 * ones, v_threshold=ones)
        return self.add("lif", node, x)

    def _connection(self, c: Connection, bias: Array) -> list[str]:
        source, target = self.network.layer(c.source), self._layer
        x, shape = self.senders[c.source], tuple(_shape(source))
        if c.pool:
            x, shape = self._sums(x, c.pool.window), (shape[0], *c.pool.window.grid)
        unit = self.units[c.source] / c.divisor
        window: Window | None = None
        match c.operator:
            case Conv(window, _, groups):
                weight = _ungrouped(c.part(self.weights), groups)
            case Dense():
                weight = c.part(self.weights)
            case Identity(size):
                window, weight = self._pointwise(shape if _is_map(target) else (size,))
            case other:
                raise self._refusal(f"the exporter has no form for {other.kind}")
        if not window:
            x = self._flat(x, shape)
        unit = unit.repeat(weight.shape[1] // len(unit))
        weight = (weight.swapaxes(1, -1) * unit).swapaxes(1, -1)
        if window and not _is_map(target):
            x = self._weighted(x, window, weight, np.zeros(len(weight)))
            x = self._flat(x, (len(weight), *window.grid))
            window, weight = self._pointwise((c.operator.outputs,))

        # NIR has no concat, so each part of one has rows of zeros for the others.
        rows, unit = _shape(target)[0], self.units[target.name]
        run, unit = target.size // rows, unit.repeat(rows // len(unit))
        placed = np.zeros((rows, *weight.shape[1:]))
        placed[c.neurons.start // run : c.neurons.stop // run] = weight
        return self._weighted(x, window, (placed.T / unit).T, bias[::run] / unit)

    def _by_channel(self, values: Array) -> Array:
        channels = values.reshape(_shape(self._layer)[0], -1)
        if (channels != channels[:, :1]).any():
            raise self._refusal("each of its values has a scale of its own. Declare it flat")
        return channels[:, 0]

    def _sums(self, x: list[str], window: Window) -> list[str]:
        is_plain = len(window.kernel) == 2 and not any(window.padding)  # readers drop its padding
        if is_plain and self.reader is Reader.standard:
            sizes = map(np.array, (window.kernel, window.stride, window.padding))
            return self.add("pool", nir.SumPool2d(*sizes), x)
        ones = np.ones((window.channels, 1, *window.kernel))
        return self._weighted(x, window, _ungrouped(ones, len(ones)), np.zeros(len(ones)))

    def _flat(self, x: list[str], shape: tuple[int, ...]) -> list[str]:
        if len(shape) == 1:
            return x
        # Counted from the end, an axis is the same one whether or not a reader has added a batch.
        node = nir.Flatten({"input": np.array(shape)}, start_dim=-len(shape))
        return self.add("flatten", node, x)

    def _pointwise(self, shape: tuple[int, ...]) -> tuple[Window | None, Array]:
        """The window and weight that pass values on unchanged."""
        if int(shape[0]) ** 2 > MOST_WEIGHTS:
            raise self._refusal(f"passing {shape[0]:,} values straight on takes too large a matrix")
        ones = (1,) * (len(shape) - 1)
        eye = np.eye(shape[0]).reshape(shape[0], shape[0], *ones)
        return Window(shape, ones, ones, (0,) * len(ones)) if ones else None, eye

    def _weighted(self, x: list[str], w: Window | None, weight: Array, bias: Array) -> list[str]:
        weight, bias = weight.astype(np.float32, order="C"), bias.astype(np.float32)
        if w is None:
            return self.add("affine", nir.Affine(weight, bias), x)
        if len(w.kernel) == 1:
            node = nir.Conv1d(w.shape[1], weight, w.stride[0], w.padding[0], 1, 1, bias)
            return self.add("conv", node, x)
        w, weight = self._squared(w, weight)
        return self.add("conv", nir.Conv2d(w.shape[1:], weight, w.stride, w.padding, 1, 1, bias), x)

    def _squared(self, window: Window, weight: Array) -> tuple[Window, Array]:
        """The kernel made square with zeros, since nir takes its height for its width too."""
        side, axis = max(window.kernel), int(np.argmin(window.kernel))
        spare = side - window.kernel[axis]
        for before in range(spare + 1):
            padding = tuple(p + before * (at == axis) for at, p in enumerate(window.padding))
            square = replace(window, kernel=(side, side), padding=padding)
            if square.grid == window.grid:
                zeros = [(before, spare - before) if at == 2 + axis else (0, 0) for at in range(4)]
                return square, np.pad(weight, zeros)
        raise self._refusal(
            f"nir infers the wrong shape for a kernel of {list(window.kernel)}, and no square one "
            "does the same. Make its sides both odd or both even"
        )

    def _refusal(self, cause: str) -> CompileError:
        return refusal(self.network, self._layer.name, "NIR", cause)


def _ungrouped(weight: Array, groups: int) -> Array:
    """The weight with zeros between its groups, since nir takes one group's channels for all."""
    full = np.zeros((groups, len(weight) // groups, groups, *weight.shape[1:]))
    for group, part in enumerate(np.split(weight, groups)):
        full[group, :, group] = part
    return full.reshape(len(weight), -1, *weight.shape[2:])
