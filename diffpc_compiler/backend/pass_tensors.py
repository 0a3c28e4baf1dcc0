"""The tensors that passes add to a model: memories, synapses' own weights, and masks."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.backend.tensors import LARGEST, Tensors
from diffpc_compiler.formats import Format
from diffpc_compiler.formats.arithmetic import to_fixed
from diffpc_compiler.formats.weights import quantize
from diffpc_compiler.ir import Graph, InvalidGraph, Name, Synapse
from diffpc_compiler.runtime import Integers, Machine
from diffpc_compiler.runtime.machine import mask_name, memory_name

Kept: TypeAlias = dict[str, NDArray[Any]]
"""What outlasts formats and engines, and is saved. A name starts with one of these kinds."""
MEMORY, FIXED, OFFSET, MASK = "memory/", "fixed/", "offset/", "mask/"
Changes: TypeAlias = dict[Name, Integers]


def chosen_factors(graph: Graph, parameters: Tensors, progress: float) -> Kept:
    """For each masked weight, the product of the factors that its masks choose now."""
    factors: Kept = {}
    for mask in graph.masks:
        chosen = mask.choose({name: parameters[name].copy() for name in mask.weights}, progress)
        for name in mask.weights:
            own = _checked(chosen.get(name), parameters[name].shape, f"the mask of '{name}'")
            factors[name] = factors.get(name, 1) * own
    return factors


def kept_factors(graph: Graph, parameters: Tensors, kept: Kept) -> Kept:
    """Those in force. A mask that the model has yet to meet chooses as at the end of a run."""
    shapes = {name: parameters[name].shape for mask in graph.masks for name in mask.weights}
    if any(np.shape(kept.get(MASK + name, 0)) != shape for name, shape in shapes.items()):
        kept |= {MASK + name: new for name, new in chosen_factors(graph, parameters, 1).items()}
    return {name: kept[MASK + name] for name in shapes}


def unmasked(kept: Kept) -> Kept:
    """All but the masks, which other weights or other passes must choose again."""
    return {name: values for name, values in kept.items() if not name.startswith(MASK)}


def masked(parameters: Tensors, factors: Mapping[str, NDArray[Any]]) -> Tensors:
    """The parameters as spikes see them. Unless there are no factors, that is a copy."""
    if not factors:
        return parameters
    seen = Tensors({name: values.shape for name, values in parameters.items()})
    seen.assign({name: values * factors.get(name, 1) for name, values in parameters.items()})
    return seen


def before_masks(weights: Mapping[str, Any], kept: Kept) -> dict[str, Any]:
    """The inverse of `masked`, by the factors in `kept`."""
    factors = {n: kept[MASK + n] for n in weights if MASK + n in kept}
    return {**weights} | {
        name: weights[name] / np.where(each, each, 1)
        for name, each in factors.items()
        if np.shape(weights[name]) == each.shape
    }


class PassTensors:
    """One graph's memories, own weights and masks, as the `integers` that a machine loads."""

    def __init__(self, graph: Graph, parameters: Tensors, weights: Tensors, kept: Kept) -> None:
        """`weights` are the integers of the `parameters`."""
        self._graph, self._parameters, self._weights, self._kept = graph, parameters, weights, kept
        self._memories = {name: r for name, r in graph.memories().items() if r.change}
        self._synapses = {s.weight_name: s for s in graph.synapses() if s.weight_name}
        self.integers: dict[str, Integers] = {
            name: np.zeros(s.connection.operator.weight_shape, np.int16, "F")
            for name, s in self._synapses.items()
        }
        for weight, factors in graph.factors.items():
            if not factors.all():
                self.integers[mask_name(weight)] = np.asfortranarray(factors != 0)
        for name, register in graph.memories().items():
            first = np.full(graph.core(name[0]).size, register.initial, np.int64)
            self.integers[memory_name(*name)] = first
            if register.change and not self._has(MEMORY + memory_name(*name), first):
                kept[MEMORY + memory_name(*name)] = first * graph.format(name).step
        for synapse in self._synapses.values():
            self._keep_own_weight(synapse)
        learnt = any(s.weight and s.weight.learnt for s in self._synapses.values())
        self.are_changing = bool(self._memories) or learnt
        """Whether each step of learning changes some."""
        self.round()

    def names(self) -> set[str]:
        """All that it uses of what is kept."""
        memories = (MEMORY + memory_name(*name) for name in self._memories)
        masks = (MASK + name for name in self._graph.factors)
        return {*memories, *masks, *map(_key, self._synapses.values())}

    def round(self) -> None:
        """Bring the integers up to date with what is kept, and with the weights."""
        for name in self._memories:
            key = memory_name(*name)
            format = self._graph.format(name)
            self.integers[key][...] = to_fixed(
                self._kept[MEMORY + key], 1 / format.step, format.limit
            )
        for key, synapse in self._synapses.items():
            c, format = synapse.connection, self._format(synapse)
            kept = self._kept[_key(synapse)]
            if synapse.weight and synapse.weight.learnt:
                values = quantize(c.part(self._weights) * format.step + kept, format)
            else:
                values = quantize(kept, _of_range(format))
            self.integers[key][...] = values

    def changes(self, machine: Machine, earlier: Changes) -> Changes:
        """The memories' changes, summed over the samples just run and any earlier parts."""
        return {
            name: machine.read(name[0], r.change or "").sum(axis=0, dtype=np.int64)
            + earlier.get(name, 0)
            for name, r in self._memories.items()
        }

    def gains(self, changes: Changes, samples: int) -> Changes:
        """What a batch with these summed changes adds to each memory."""
        return {
            name: (2 * total + samples) // (2 * samples) if self._memories[name].averaged else total
            for name, total in changes.items()
        }

    def step(self, changes: Changes, retained: float) -> None:
        """Follow a step of learning, whose weight decay left this share of each weight.

        A learnt weight takes the same step as W, so only its offset from W changes, by the decay.
        """
        for name, change in changes.items():
            key, format = memory_name(*name), self._graph.format(name)
            total = (self.integers[key] + change).clip(-format.limit, format.limit)
            self._kept[MEMORY + key] = total * format.step
        for key in (key for key in map(_key, self._synapses.values()) if key.startswith(OFFSET)):
            self._kept[key] = self._kept[key] * np.float32(retained)
        self.round()

    def _keep_own_weight(self, synapse: Synapse) -> None:
        assert synapse.weight
        if not self._has(key := _key(synapse), weight := synapse.connection.part(self._parameters)):
            what = f"the own weight of the synapse from {synapse.source} to {synapse.target}"
            values = _checked(synapse.weight.initial(weight.copy()), weight.shape, what)
            if synapse.weight.learnt:
                self._kept[key] = values - weight
            else:
                format = self._format(synapse)
                self._kept[key] = np.float32(_of_range(format).step) * quantize(values, format)

    def _has(self, key: str, like: NDArray[Any]) -> bool:
        return key in self._kept and self._kept[key].shape == like.shape

    def _format(self, synapse: Synapse) -> Format:
        graph = self._graph
        return graph.formats.roundings(graph.network)[synapse.connection.weight or ""]


def _key(synapse: Synapse) -> str:
    assert synapse.weight
    kind = OFFSET if synapse.weight.learnt else FIXED
    return f"{kind}{synapse.weight_name}/{synapse.weight.maker}"


def _of_range(format: Format) -> Format:
    """A fixed weight is kept as a share of its format's range, which holds for any width."""
    return Format(format.bits, format.bits - 1)


def _checked(values: Any, shape: tuple[int, ...], what: str) -> NDArray[np.float32]:
    array = np.asarray(values)
    if (
        array.shape != shape
        or array.dtype.kind not in "biuf"
        or not (abs(array * 1.0) < LARGEST).all()
    ):
        raise InvalidGraph(f"{what} must be an array of finite numbers, of shape {list(shape)}")
    return array.astype(np.float32)
