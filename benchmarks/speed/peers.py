"""Which peers a case runs beside, and the network as they are told of it."""

import json
from dataclasses import asdict
from pathlib import Path

from cases import Case

from diffpc_compiler.frontend import parse_network, read_network
from diffpc_compiler.network import Connection, Conv, Network


def peers_of(case: Case) -> dict[str, list[str]]:
    """For each rival, the arguments of its Python."""
    read = read_network if isinstance(case.source, Path) else parse_network
    network = read(case.source, overrides=case.overrides)
    rules = {"JAX PC": ("jax", "pc"), "JAX backprop": ("jax", "backprop")}
    if case.work == "predict":
        rules = {"JAX": ("jax", "predict"), "PyTorch": ("torch", "predict")}
    elif any(isinstance(c.operator, Conv) for c in network.connections):
        # XLA may run convolutions faster with live predictions, though they are more work.
        rules["JAX live PC"] = "jax", "live"
        rules |= {"PyTorch backprop": ("torch", "backprop")} if case.work == "train" else {}
    text = describe(network, case.batch)
    return {
        name: [str(Path(__file__).with_name(f"{library}_peer.py")), rule, text]
        for name, (library, rule) in rules.items()
    }


def describe(network: Network, batch: int) -> str:
    """The same layers, cycles, kind of predictions and optimiser, as JSON."""

    def term(c: Connection) -> dict[str, object]:
        return {
            "source": c.source,
            "weight": c.weight,
            "pool": c.pool and {"kind": c.pool.kind, **asdict(c.pool.window)},
            "conv": isinstance(c.operator, Conv) and asdict(c.operator.window),
        }

    layers = [
        {
            "name": layer.name,
            "shape": layer.shape,
            "rectified": layer.activation.bounds[0] == 0,
            "terms": [term(c) for c in network.into(layer.name)],
        }
        for layer in network.layers
    ]
    settings = network.settings
    return json.dumps(
        {
            "layers": layers,
            "weights": network.weight_shapes(),
            "batch": batch,
            "cycles": settings.schedule.cycles,
            "gamma": settings.schedule.gamma,
            "fixed": settings.infer.predictions == "fixed",
            "adam": settings.learn.kind == "adamw",
        }
    )
