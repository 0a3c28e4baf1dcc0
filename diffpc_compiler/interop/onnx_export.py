"""A model's forward pass as an ONNX graph, in float32."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.errors import CompileError
from diffpc_compiler.interop import check_new, check_no_latents, refusal
from diffpc_compiler.learning.additions import Additions
from diffpc_compiler.model import Model
from diffpc_compiler.network import (
    GELU,
    Activation,
    Clip,
    Connection,
    Conv,
    ConvTranspose,
    Dense,
    HardTanh,
    Identity,
    Layer,
    LeakyReLU,
    Linear,
    Network,
    ReLU,
    Sigmoid,
    Tanh,
    Window,
)
from diffpc_compiler.runtime.preparation import Preparation
from diffpc_compiler.support.extras import require
from diffpc_compiler.support.files import write_atomically

OPSET, IR_VERSION = 13, 7
"""Old enough for any runtime in use."""
PAST, NEXT = "{}@past", "{}@next"
"""The extra input and output for a delayed layer: `[batch, frames, *shape]`, newest frame first."""


def export_onnx(model: Model, path: str | Path) -> None:
    """Write a new file that holds `model.weights`. Its inputs and outputs are in users' units.

    With delays it computes one frame, and each `NEXT` that it gives is the next frame's `PAST`.
    """
    require("onnx")
    from onnx import TensorProto, helper, numpy_helper

    check_new(Path(path))
    Additions.of(model.setup).check("ONNX")
    check_no_latents(network := model.network, "ONNX")
    builder = _Builder(network, model.weights, model.setup.preparation)
    for layer in network.layers:
        builder.layer(layer)
    for layer in network.outputs:
        builder.answer(layer)
    for name in network.longest_delays:
        builder.keep(network.layer(name))
    inputs, outputs = [
        [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *shape])
            for name, shape in _ends(network, layers, past).items()
        ]
        for layers, past in ((network.inputs, PAST), (network.outputs, NEXT))
    ]
    graph = helper.make_graph(
        [helper.make_node(op, ins, [out], out, **kw) for op, ins, out, kw in builder.nodes],
        "diffpc",
        inputs,
        outputs,
        [numpy_helper.from_array(array, name) for name, array in builder.constants.items()],
    )
    written = helper.make_model(
        graph,
        producer_name="diffpc-compiler",
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
    )
    write_atomically(path, written.SerializeToString())


def _ends(network: Network, layers: Sequence[Layer], past: str) -> dict[str, tuple[int, ...]]:
    """The name and shape of each of the graph's inputs, or of its outputs."""
    return {layer.name: layer.shape for layer in layers} | {
        past.format(name): (frames, *network.layer(name).shape)
        for name, frames in network.longest_delays.items()
    }


class _Builder:
    def __init__(
        self, network: Network, weights: Mapping[str, NDArray[np.float32]], preparation: Preparation
    ) -> None:
        self.network, self.weights, self.preparation = network, weights, preparation
        self.nodes: list[tuple[str, Sequence[str], str, dict[str, Any]]] = []
        self.constants: dict[str, NDArray[Any]] = {}
        self.seen: dict[str, str] = {}
        """The ONNX value that holds each layer's φ(x)."""
        self._scope, self._counts = "", Counter[str]()

    def layer(self, layer: Layer) -> None:
        self._scope = layer.name
        if layer.delay:
            frame = self._constant("frame", np.int64(layer.delay.frames - 1))
            x = self._node("Gather", PAST.format(layer.delay.source), frame, axis=1)
        elif layer.is_fed:
            x = self._input(layer)
        else:
            x = self._activation(self._prediction(layer), layer.activation)
        self.seen[layer.name] = x

    def answer(self, layer: Layer) -> None:
        """An output in users' units, under its own name."""
        self._scope, y = layer.name, self.seen[layer.name]
        own = self.preparation.output.part(self.network.columns[layer.name])
        if not own.is_identity:
            y = self._affine(y, layer, Sub=own.offset, Div=own.scale, Add=own.origin)
        self.nodes.append((layer.loss.name.capitalize() or "Identity", [y], layer.name, {}))

    def keep(self, layer: Layer) -> None:
        """A delayed layer's past, with this frame at its front and without its oldest."""
        self._scope = layer.name
        axis, start, stop = (self._constant("index", np.array([n], np.int64)) for n in (1, 0, -1))
        frames = [self._node("Unsqueeze", self.seen[layer.name], axis)]
        if self.network.longest_delays[layer.name] > 1:
            frames.append(self._node("Slice", PAST.format(layer.name), start, stop, axis))
        self.nodes.append(("Concat", frames, NEXT.format(layer.name), {"axis": 1}))

    def _input(self, layer: Layer) -> str:
        if self.preparation.input.is_identity:
            return layer.name
        own = self.preparation.input.part(self.network.columns[layer.name])
        x = self._affine(layer.name, layer, Sub=own.origin, Mul=own.scale, Add=own.offset)
        return self._clip(x, -own.peak, own.peak)

    def _affine(self, x: str, layer: Layer, **steps: NDArray[Any]) -> str:
        """The layer's values after each operation, less any sum with 0."""
        for op, values in steps.items():
            if values.any() or op == "Mul":
                operand = values.astype(np.float32).reshape(layer.shape)
                x = self._node(op, x, self._constant("scaling", operand))
        return x

    def _prediction(self, layer: Layer) -> str:
        run = layer.size // layer.shape[0]
        spans: dict[tuple[int, int], list[str]] = {}
        for c in self.network.into(layer.name):
            span = (c.neurons.start // run, c.neurons.stop // run)
            spans.setdefault(span, []).append(self._connection(c, layer))
        parts = {span: self._joined("Sum", spans[span]) for span in sorted(spans)}
        if sum(stop - start for start, stop in parts) == layer.shape[0]:
            return self._joined("Concat", list(parts.values()), axis=1)
        # A sum of concats that are cut at different places.
        return self._joined("Sum", [self._placed(x, layer, *span) for span, x in parts.items()])

    def _activation(self, x: str, activation: Activation) -> str:
        match activation:
            case Linear():
                return x
            case Clip() | HardTanh():
                return self._clip(x, *activation.bounds)
            case ReLU() | Tanh() | Sigmoid():
                return self._node(activation.name.capitalize(), x)
            case LeakyReLU(leak):
                return self._node("LeakyRelu", x, alpha=float(leak))
            case GELU():
                root, one, half = (self._constant("term", np.float32(v)) for v in (2**0.5, 1, 0.5))
                gate = self._node("Add", self._node("Erf", self._node("Div", x, root)), one)
                return self._node("Mul", self._node("Mul", x, gate), half)
        raise self._no_form(activation.name)

    def _connection(self, c: Connection, target: Layer) -> str:
        x, rank = self.seen[c.source], len(self.network.layer(c.source).shape)
        if c.pool and c.has_winners:
            x = self._node("MaxPool", x, **_geometry(c.pool.window))
        elif c.pool:
            x = self._node("AveragePool", x, count_include_pad=1, **_geometry(c.pool.window))
        parameters = self._parameters(c) if c.weight else []
        # A gain on the source alone must not multiply the bias.
        outer = self.network.parameter_gains[parameters[1]] if parameters[1:] else c.gain
        x = self._times(x, c.gain / outer)
        match c.operator:
            case Dense():
                flat = self._node("Flatten", x) if rank > 1 else x
                x, rank = self._node("Gemm", flat, *parameters, transB=1), 1
            case Conv(window, _, groups):
                x = self._node("Conv", x, *parameters, group=groups, **_geometry(window))
            case ConvTranspose(window, _, groups):
                options = {"output_padding": window.remainder, **_geometry(window)}
                x = self._node("ConvTranspose", x, *parameters, group=groups, **options)
            case other if not isinstance(other, Identity):
                raise self._no_form(other.kind)
        return self._times(self._node("Flatten", x) if rank > len(target.shape) else x, outer)

    def _times(self, x: str, gain: float) -> str:
        factor = np.float32(gain)
        return x if factor == 1 else self._node("Mul", x, self._constant("gain", factor))

    def _no_form(self, what: str) -> CompileError:
        return refusal(self.network, self._scope, "ONNX", f"the exporter has no form for {what}")

    def _parameters(self, c: Connection) -> list[str]:
        """A connection's weight, and the bias if it is the first to use that weight."""
        assert c.weight
        names, bias = [self._constant("weight", c.part(self.weights))], c.weight[:-6] + "bias"
        if bias in self.weights and bias not in self.constants:
            self.constants[bias] = self.weights[bias]
            names.append(bias)
        return names

    def _placed(self, x: str, layer: Layer, start: int, stop: int) -> str:
        pads = np.zeros((2, len(layer.shape) + 1), np.int64)
        pads[:, 1] = start, layer.shape[0] - stop
        return self._node("Pad", x, self._constant("pads", pads.ravel()))

    def _clip(self, x: str, *bounds: float) -> str:
        return self._node("Clip", x, *(self._constant("bound", np.float32(b)) for b in bounds))

    def _joined(self, op: str, parts: Sequence[str], **attributes: Any) -> str:
        return self._node(op, *parts, **attributes) if len(parts) > 1 else parts[0]

    def _node(self, op: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append((op, inputs, name := self._name(op), attributes))
        return name

    def _constant(self, kind: str, values: Any) -> str:
        self.constants[name := self._name(kind)] = np.asarray(values)
        return name

    def _name(self, kind: str) -> str:
        self._counts[name := f"{self._scope}/{kind}"] += 1
        return name if self._counts[name] == 1 else f"{name}_{self._counts[name]}"


def _geometry(window: Window) -> dict[str, Any]:
    return {"kernel_shape": window.kernel, "strides": window.stride, "pads": window.padding * 2}
