"""Running a NIR graph in steps of its `dt`, with a steady input."""

from collections.abc import Callable
from graphlib import TopologicalSorter
from typing import Any

import nir
import numpy as np

from diffpc_compiler.data.samples import Array
from diffpc_compiler.network import Conv, Window


def simulate(graph: Any, x: Array, steps: int, *, subtract: bool = False) -> Array:
    """The output's mean over the steps, for flat samples.

    A neuron that fires resets to 0, as NIR defines, or with `subtract` loses only its threshold.
    """
    senders = {name: [a for a, b in graph.edges if b == name] for name in graph.nodes}
    # Some releases of nir give a pool no input shape, so it is taken from the node before.
    shapes = {b: graph.nodes[a].output_type["output"] for a, b in graph.edges}
    dt = float(graph.metadata.get("dt", 1))
    run = {
        name: _Neurons(node, dt, subtract)
        if isinstance(node, nir.IF | nir.LIF)
        else _behaviour(node, shapes.get(name))
        for name, node in graph.nodes.items()
    }
    values, varying = dict[str, Any](), list[str]()
    for name in TopologicalSorter(senders).static_order():
        if isinstance(run[name], _Neurons) or set(senders[name]) & set(varying):
            varying.append(name)
        else:  # it is the same on every step
            values[name] = run[name](np.sum([values[s] for s in senders[name]] or [x], axis=0))
    total = np.zeros(())
    for _ in range(steps):
        for name in varying:
            first, *others = (values[sender] for sender in senders[name])
            values[name] = run[name](sum(others, first))
        total = total + values["output"]
    return total / steps


def _behaviour(node: Any, shape: Any) -> Callable[[Array], Any]:
    if isinstance(node, nir.Affine):
        return lambda x: x @ node.weight.T + node.bias
    if isinstance(node, nir.SumPool2d):
        pool = _window(node, shape, node.kernel_size)
        return lambda x: pool.gather(x).sum(axis=2).reshape(len(x), -1)
    if isinstance(node, nir.Conv1d | nir.Conv2d):
        conv = Conv(
            _window(node, node.input_type["input"], node.weight.shape[2:]), len(node.weight)
        )
        bias = node.bias.repeat(conv.window.positions)
        return lambda x: conv.forward(node.weight, x) + bias
    return lambda x: x


def _window(node: Any, shape: Any, kernel: Any) -> Window:
    sizes = (shape, kernel, node.stride, node.padding)
    return Window(*(tuple(np.ravel(each).tolist()) for each in sizes))


class _Neurons:
    def __init__(self, node: Any, dt: float, subtract: bool) -> None:
        self.subtract = subtract
        self.leak = dt / node.tau.ravel() if isinstance(node, nir.LIF) else 0
        self.gain = node.r.ravel() * (self.leak if isinstance(node, nir.LIF) else dt)
        self.threshold = node.v_threshold.ravel()
        self.v: Any = np.float32(0)

    def __call__(self, current: Array) -> Array:
        self.v += self.gain * current - self.leak * self.v
        spikes: Array = self.v > self.threshold
        self.v -= spikes * (self.threshold if self.subtract else self.v)
        return spikes.astype(np.float32)
