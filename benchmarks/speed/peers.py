"""Which peers a case runs beside, and the network as they are told of it."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
from cases import Case

import diffpc_compiler as dpc
from diffpc_compiler.network import Connection, Conv, Network
from diffpc_compiler.runtime import Batch


def peers_of(case: Case) -> dict[str, list[str]]:
    """For each rival, the arguments of its Python."""
    network = _as_trained(case)
    rules = {"JAX PC": ("jax", "pc"), "JAX backprop": ("jax", "backprop")}
    if network.has_latents:
        del rules["JAX backprop"]
    elif case.work == "predict":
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


def _as_trained(case: Case) -> Network:
    """With the automatic cycles that a measurement gives, which are fewer than the first guess."""
    model = dpc.compile(case.source, "float", set=case.overrides)
    network, random = model.network, np.random.default_rng(0)
    if network.settings.schedule.cycles is None:
        x = random.uniform(*network.input_range, (32, network.input_size)).astype(np.float32)
        model.engine.review(Batch.of(x, np.arange(32) % network.output_size))
    return model.network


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
            "fed": layer.is_fed,
            "rectified": layer.activation.bounds[0] == 0,
            "terms": [term(c) for c in network.into(layer.name)],
        }
        for layer in network.layers
    ]
    settings, relaxation = network.settings, network.relaxation
    return json.dumps(
        {
            "layers": layers,
            "weights": network.weight_shapes(),
            "batch": batch,
            "cycles": relaxation.cycles,
            "gamma": min(relaxation.gammas.values(), default=1),
            "fixed": settings.infer.predictions == "fixed",
            "adam": settings.learn.kind == "adamw",
        }
    )
