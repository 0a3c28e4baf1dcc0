"""`learn local` inside the network: a process that holds one layer's plastic synapses.

It receives `post` from its layer, `pre` from each layer below, and the sample's key and rate. It
rounds the new weights to the synapses' format, and writes them there through RefPorts.
"""

from typing import Any

import numpy as np

from diffpc_compiler.standalone.noise import synapse_noise
from diffpc_loihi2.runtime.clocked import HEADER_SIZE, ClockedModel
from diffpc_loihi2.runtime.lava_api import DynamicProcess, InPort, Var, write
from diffpc_loihi2.runtime.process_graph import ProcessGraph
from diffpc_loihi2.runtime.specs import Opcode, Parameters, PlasticitySpec


class PlasticityProcess(DynamicProcess):
    """The plasticity of layer `name`. `functions` has `rule_N` and `used_N` for each rule N."""

    def __init__(self, graph: ProcessGraph, name: str, functions: Any, stored: Parameters) -> None:
        wiring, layers, layer = graph.wiring, graph.layers, graph.network.layer(name)
        rules = {n: rule for n, rule in enumerate(wiring.rules) if rule.target == layer.name}
        names = {rule.name for rule in rules.values()}
        outputs = [each for each in graph.parameters if names.intersection(each.names)]
        parameters = {"wiring": wiring, "rules": rules, "functions": functions, "outputs": outputs}
        super().__init__(PlasticityModel, name=f"{name}.plasticity", **parameters)
        self.declare("commands_", InPort((HEADER_SIZE,)))
        layers[layer.name].post_out_.connect(self.declare("post", InPort((layer.size,))))
        self.stored: dict[str, Any] = {}
        for number, rule in rules.items():
            values = stored[rule.name]
            self.stored[rule.name] = self.declare(f"w_{number}", Var(values.shape, init=values))
            if rule.source:
                pre = layers[rule.source].pre_out_
                pre.connect(self.declare(f"pre_{number}", InPort(pre.shape)))
        for number, each in enumerate(outputs):
            self.add_ref_port(f"output_{number}", each.var, each.dtype)


class PlasticityModel(ClockedModel):
    def _advance(self) -> None:
        if self._command.opcode == Opcode.ADAPT:
            post, rules = self.post.recv(), self.proc_params["rules"]
            self._used = {rule.name: self._adapt(n, rule, post) for n, rule in rules.items()}

    def _adapt(self, number: int, rule: PlasticitySpec, post: Any) -> Any:
        functions, w = self.proc_params["functions"], getattr(self, f"w_{number}")
        update = getattr(functions, f"rule_{number}")
        rate, noise = self._command.rate, synapse_noise(self._command.key, number, w.shape)
        if rule.source:
            pre = getattr(self, f"pre_{number}").recv()
            on = np.flatnonzero(pre)
            w[:, on] = update(w[:, on], pre[on], post[:, None], rate, noise[:, on])
        else:
            w[...] = update(w, np.int64(1), post, rate, noise)
        return getattr(functions, f"used_{number}")(w)

    def post_guard(self) -> bool:
        return self._command.opcode == Opcode.ADAPT

    def run_post_mgmt(self) -> None:
        for number, each in enumerate(self.proc_params["outputs"]):
            write(getattr(self, f"output_{number}"), each.encode(self._used))
