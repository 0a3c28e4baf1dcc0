"""This target's part of `diffpc explain`: widths, cores, memory and an estimate of energy."""

from collections.abc import Sequence
from dataclasses import asdict

from diffpc_compiler.backend import Activity, Row, Tables
from diffpc_compiler.ir import Graph
from diffpc_loihi2.mapper import Placement, map_cores
from diffpc_loihi2.profile import Profile
from diffpc_loihi2.widths import accumulator_bits, payload_bits, register_bits

CAVEAT = (
    "An estimate made from Loihi 1 figures, unless your profile gives others. It covers synaptic "
    "operations, neuron updates and weight updates, but not leakage, routing or input. Nothing was "
    "measured on a chip."
)
PAST = (
    "The host keeps these values, and feeds each delay as it does an input. They take no core's "
    "memory, and moving them is in no estimate."
)


def cost_tables(graph: Graph, profile: Profile, activity: Sequence[Activity]) -> Tables:
    placed, limits = map_cores(graph, profile), vars(profile)
    layers = [layer.name for layer in graph.network.layers]
    tables: Tables = {
        "profile": [
            {"limit": name, "value": limits[name], "source": source}
            for name, source in profile.sources.items()
        ],
        "cores": list(map(asdict, placed)),
        "bits_needed": [_bits(graph, layer) for layer in layers],
        "memory": [
            *(_memory(name, [p for p in placed if p.layer == name], profile) for name in layers),
            _memory("(all)", placed, profile),
        ],
    }
    if delays := graph.network.longest_delays:
        tables["past"] = [
            {"layer": name, "frames": frames, "values": frames * graph.network.layer(name).size}
            for name, frames in delays.items()
        ]
        tables["about_the_past"] = PAST
    if activity:
        tables["energy_estimate"] = [_energy(graph, profile, each) for each in activity]
        tables["about_the_estimate"] = CAVEAT
    return tables


def _bits(graph: Graph, layer: str) -> Row:
    synapses = graph.synapses()
    sums = [accumulator_bits(graph, s) for s in synapses if s.target == layer]
    sent = [payload_bits(graph, s) for s in synapses if s.source == layer]
    return {
        "layer": layer,
        "state": max(register_bits(graph, graph.core(layer)).values()),
        "accumulator": max((bits for each in sums for bits in each.values()), default=0),
        "priming_spike": max((each.get("prime", 0) for each in sent), default=0),
        "relaxation_spike": max((each.get("relax", 0) for each in sent), default=0),
    }


def _memory(layer: str, placed: Sequence[Placement], profile: Profile) -> Row:
    used = sum(core.bytes for core in placed)
    return {
        "layer": layer,
        "neurons": sum(core.neurons for core in placed if core.kind == "units"),
        "synapses": sum(core.synapses for core in placed),
        "cores": len(placed),
        "chips": len({core.chip for core in placed}),
        "bytes": used,
        "index_bytes": sum(core.index_bytes for core in placed),
        "percent_full": round(100 * used / (len(placed) * profile.bytes_per_core), 1),
    }


def _energy(graph: Graph, profile: Profile, activity: Activity) -> Row:
    """The energy of a run. Every neuron is updated each tick, and is active if it spikes."""
    updates = activity.ticks * sum(layer.size for layer in graph.network.layers)
    active = min(activity.spikes, updates)
    picojoules = {
        "synapses": activity.synaptic_operations * profile.synaptic_operation_pj,
        "neurons": active * profile.active_update_pj + (updates - active) * profile.idle_update_pj,
        "learning": activity.weight_updates * profile.weight_update_pj,
    }
    picojoules["total"] = sum(picojoules.values())
    return {"run": activity.run} | {f"{k}_microjoules": pj / 1e6 for k, pj in picojoules.items()}
