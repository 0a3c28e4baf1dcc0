"""`learn local` inside the network: a process that holds one layer's plastic synapses.

It receives `post` from its layer, `pre` from each layer or pool below, and the sample's key and
rate. It rounds the new weights to the synapses' format, and writes them there through RefPorts.
"""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from diffpc_compiler.runtime import Name, synapse_noise
from diffpc_loihi2.runtime.clocked import HEADER_SIZE, ClockedModel
from diffpc_loihi2.runtime.lava_api import DynamicProcess, InPort, Var, write
from diffpc_loihi2.runtime.process_graph import ProcessGraph
from diffpc_loihi2.runtime.specs import Opcode, Parameters, PlasticitySpec

Factors: TypeAlias = Mapping[tuple[Name, int | None], Any]
"""Values by their register, and by the connection whose pool they came through, if any."""


class PlasticityProcess(DynamicProcess):
    """The plasticity of layer `name`. `functions` has `rule_N` and `used_N` for each rule N."""

    def __init__(self, graph: ProcessGraph, name: str, functions: Any, stored: Parameters) -> None:
        wiring = graph.wiring
        rules = {n: rule for n, rule in enumerate(wiring.rules) if rule.update.post[0] == name}
        names = {rule.name for rule in rules.values()}
        outputs = [each for each in graph.parameters if names.intersection(each.names)]
        parameters = {"wiring": wiring, "rules": rules, "functions": functions, "outputs": outputs}
        populations = {each.layer: each for each in wiring.populations}
        below = ((rule.update.pre[0], rule.pool) for rule in rules.values() if rule.update.pre)
        senders = {(layer, pool): populations[layer] for layer, pool in ((name, None), *below)}
        super().__init__(PlasticityModel, name=f"{name}.plasticity", senders=senders, **parameters)
        self.declare("commands_", InPort((HEADER_SIZE,)))
        for number, (layer, pool) in enumerate(senders):
            port = graph.layers[layer].factors_
            if pool is not None:
                port.connect(graph.pools[pool].factors_in)
                port = graph.pools[pool].factors_
            port.connect(self.declare(f"factors_{number}", InPort(port.shape)))
        for number, rule in rules.items():
            values = stored[rule.name]
            graph.stored[rule.name] = self.declare(f"w_{number}", Var(values.shape, init=values))
        self.add_ref_ports("output", [(each.var, each.dtype) for each in outputs])


class PlasticityModel(ClockedModel):
    def _advance(self) -> None:
        if self._command.opcode == Opcode.ADAPT:
            senders = self.proc_params["senders"].items()
            factors = {
                ((layer, name), pool): values
                for number, ((layer, pool), sender) in enumerate(senders)
                for name, values in zip(
                    sender.factors, getattr(self, f"factors_{number}").recv(), strict=True
                )
            }
            rules = self.proc_params["rules"].items()
            self._used = {rule.name: self._adapt(number, rule, factors) for number, rule in rules}

    def _adapt(self, number: int, rule: PlasticitySpec, factors: Factors) -> Any:
        functions, w = self.proc_params["functions"], getattr(self, f"w_{number}")
        update, post = getattr(functions, f"rule_{number}"), factors[rule.update.post, None]
        rate, noise = self._command.rate, synapse_noise(self._command.key, number, w.shape)
        if rule.update.pre:
            on = np.flatnonzero(pre := factors[rule.update.pre, rule.pool])
            w[:, on] = update(w[:, on], pre[on], post[:, None], rate, noise[:, on])
        else:
            w[...] = update(w, np.int64(1), post, rate, noise)
        return getattr(functions, f"used_{number}")(w)

    def post_guard(self) -> bool:
        return self._command.opcode == Opcode.ADAPT

    def run_post_mgmt(self) -> None:
        write(self, "output", (each.encode(self._used) for each in self.proc_params["outputs"]))
