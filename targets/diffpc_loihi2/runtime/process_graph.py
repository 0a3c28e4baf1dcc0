"""The network's Lava processes, wired together."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from diffpc_compiler.runtime import Architecture, as_loaded, bias_register
from diffpc_loihi2.runtime.lava_api import pin
from diffpc_loihi2.runtime.specs import Link, Parameters, Wiring, escape
from diffpc_loihi2.runtime.synapses import LavaSynapse

MIN_PRIMING_ONLY_WEIGHTS = 1 << 15


class CompiledNetwork(NamedTuple):
    """The network, with the wiring and the modules that the compiler generated for it."""

    network: Architecture
    wiring: Wiring
    modules: Mapping[str, ModuleType]


class ParameterVar(NamedTuple):
    """A Lava variable that holds the weights or biases with these `names`."""

    names: Sequence[str]
    var: Any
    dtype: type
    encode: Callable[[Parameters], Any]


class ProcessGraph:
    """Every process but the sequencer. It has plasticity processes only if `stored` has values."""

    def __init__(self, compiled: CompiledNetwork, weights: Parameters, stored: Parameters) -> None:
        self.network, self.wiring, modules = compiled
        self._components = modules["components"]
        self.layers: dict[str, Any] = {}
        self.parameters: list[ParameterVar] = []
        for population in self.wiring.populations:
            module, name = modules[population.module], population.layer
            process = module.Units(self.network, self.wiring, population)
            self.layers[name] = pin(process, module.UnitsModel)
            for register, source in population.loaded.items():
                layer = as_loaded(self.network.layer(name), register, source)
                var = self._member(name, register)
                var.init = bias_register(layer, weights)
                names, encode = [bias.name for bias in layer.biases], partial(bias_register, layer)
                self.parameters.append(ParameterVar(names, var, np.int64, encode))
        links = [link for population in self.wiring.populations for link in population.links]
        forward = {link.connection: link for link in links if not link.transposed}
        self.pools = {
            number: self._components.PoolProcess(
                f"{c.target}.pool_{c.term}",
                self.wiring,
                c.pool,
                forward.get(number),
                self.layers[c.source].factors_.shape[0],
            )
            for number, c in enumerate(self.network.connections)
            if c.pool
        }
        kinds = zip(links, self._components.SYNAPSES, strict=True)
        self.synapses = [self._synapse(link, kind, weights) for link, kind in kinds]
        self.priming_only = [
            synapse
            for synapse, link in zip(self.synapses, links, strict=True)
            if "relax" not in link.worth and synapse.dense_size >= MIN_PRIMING_ONLY_WEIGHTS
        ]
        """The large dense synapses with no input in relaxation, which the sequencer makes cheap."""
        plastic = dict.fromkeys(rule.update.post[0] for rule in self.wiring.rules if stored)
        self.stored: dict[str, Any] = {}
        """The variable of each plastic weight or bias, which its plasticity process adds."""
        self.plasticity = [
            self._components.PlasticityProcess(self, name, modules["plasticity"], stored)
            for name in plastic
        ]
        self.reporters: dict[Any, Any] = {**self.layers, **self.pools}
        """The processes that send reports: layers by name, and pools by connection index."""
        self.controlled = [*self.reporters.values(), *self.plasticity]
        """The processes that take commands."""

    def _synapse(self, link: Link, kind: type[LavaSynapse], weights: Parameters) -> LavaSynapse:
        c, pool = self.network.connections[link.connection], self.pools.get(link.connection)
        c = c.with_weight(link.own_weight)
        sender, receiver = (c.target, c.source) if link.transposed else (c.source, c.target)
        source, inlet = self._member(sender, link.port), getattr(self.layers[receiver], link.inlet)
        synapse = kind(f"{receiver}.{link.inlet}", c, link.transposed, weights)
        if c.weight:
            self.parameters.append(ParameterVar([c.weight], synapse.var, np.int32, synapse.encode))
        if pool is None:
            synapse.connect(source, inlet)
        elif link.transposed:
            synapse.connect(source, pool.back_in)
            pool.back_out.connect(inlet)
        else:
            source.connect(pool.s_in)
            synapse.connect(pool.s_out, inlet)
        return synapse

    def _member(self, layer: str, name: str) -> Any:
        return getattr(self.layers[layer], escape(name))
