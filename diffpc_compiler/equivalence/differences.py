"""Where two recordings differ. Each function yields sentences, the earliest difference first."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from diffpc_compiler.equivalence.recording import Recording, record, unchecked
from diffpc_compiler.errors import Overflow
from diffpc_compiler.ir import Graph, Name
from diffpc_compiler.runtime import Snapshot


def in_faults(expected: Recording, actual: Recording) -> Iterator[str]:
    """Both must stop, or neither. Which of two faults comes first is up to the machine."""
    if expected.fault and not actual.fault:
        yield f"the run ends normally, but should stop with: {expected.fault}"
    if actual.fault and not expected.fault:
        yield f"the run should end normally, but stops with: {actual.fault}"


def in_ticks(expected: Recording, actual: Recording) -> Iterator[str]:
    """The registers and spikes that both show, wherever fusion leaves them comparable."""
    shown = {(s.phase, s.tick): s for s in expected.snapshots}
    graphs = expected.graph, actual.graph
    accumulators = {(s.target, s.register) for graph in graphs for s in graph.synapses()}
    for now in actual.snapshots:
        if not (then := shown.get((now.phase, now.tick))):
            continue
        stage, other = (graph.stages[now.phase] for graph in graphs)
        cycle, offset = divmod(now.tick, stage.n)
        when = f"on tick {now.tick} of {now.phase} (cycle {cycle})"
        for name, values in then.values.items():
            is_behind = stage.fused != other.fused and offset and name in accumulators
            if name in now.values and not is_behind:
                yield from unequal(when, _place(graphs[0], name), values, now.values[name])


def in_registers(expected: Recording, actual: Recording, names: Iterable[Name]) -> Iterator[str]:
    for name in names:
        if name in actual.registers:
            place = _place(expected.graph, name)
            yield from unequal(
                "at the end", place, expected.registers[name], actual.registers[name]
            )


def in_spike_counts(expected: Recording, actual: Recording, ports: Iterable[Name]) -> Iterator[str]:
    for port in ports:
        what = f"the number of spikes on {port[0]}.{port[1]}"
        primed = (each.priming_spikes.get(port, 0) for each in (expected, actual))
        yield from unequal("in priming", what, *primed)
        relaxed = (each.spikes.get(port, 0) for each in (expected, actual))
        yield from unequal("in relaxation", what, *relaxed)


def in_tensors(when: str, expected: Mapping[str, Any], actual: Mapping[str, Any]) -> Iterator[str]:
    for name, values in expected.items():
        yield from unequal(when, name, values, actual[name], by_sample=False)


def between_targets(expected: Recording, actual: Recording) -> Iterator[str]:
    """Everything, for the reference interpreter and another machine that run the same graph."""
    if isinstance(expected.fault, Overflow) and not actual.fault:
        roomy = without_overflow(expected)
        if all(_fits(expected.graph, s) for p in roomy.phases for s in roomy.cycle_ends(p)):
            expected = roomy  # a machine need not notice what is over before a cycle is
    yield from in_ticks(expected, actual)
    yield from in_faults(expected, actual)
    if not (expected.fault or actual.fault):
        cores = expected.graph.cores().values()
        bindings = expected.graph.bindings
        primed = (*bindings.predictions.items(), *bindings.shown.items())
        names = expected.registers.keys() if "learn" in expected.phases else primed
        yield from in_registers(expected, actual, names)
        yield from in_spike_counts(
            expected, actual, [(core.layer, port) for core in cores for port in core.ports()]
        )
        yield from in_tensors("in the summed updates", expected.updates, actual.updates)


def without_overflow(recording: Recording) -> Recording:
    """The same run, as it would have gone on with wider registers."""
    return record(unchecked(recording.engine), recording.batch, recording.phases, trace="ticks")


def _fits(graph: Graph, snapshot: Snapshot) -> bool:
    return all(
        np.abs(snapshot.values[unit.layer, name]).max() <= register.format.limit
        for unit in graph.units()
        for name, register in unit.registers.items()
        if register.format
    )


def _place(graph: Graph, name: Name) -> str:
    for unit in graph.units(name[0]):
        if register := unit.registers.get(name[1]):
            return f"register {name[1]} ({register.format}) of unit {unit.name}"
    return f"the spike on {name[0]}.{name[1]}"


def unequal(
    when: str, what: str, expected: Any, actual: Any, *, by_sample: bool = True
) -> Iterator[str]:
    if np.array_equal(expected, actual):
        return
    expected, actual = np.broadcast_arrays(expected, actual)
    for index in np.argwhere(expected != actual)[:1].tolist():
        where = f", at {index}" if index else ""
        if by_sample and index:
            where = f", in neuron {index[1]} of sample {index[0]}"
        yield f"{when}, {what} is {actual[tuple(index)]}, not {expected[tuple(index)]}{where}"
