"""What happens within one iteration: its spikes, its energy, and the bits that it sends."""

from collections.abc import Iterator
from itertools import starmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.backend.results import TERNARY_BITS
from diffpc_compiler.equivalence.float_target import FloatEngine
from diffpc_compiler.equivalence.tracing import record
from diffpc_compiler.ir import PHASES
from diffpc_compiler.network import Network
from diffpc_compiler.report.charts import Axis, Frame, Series, chart, colour
from diffpc_compiler.report.markup import Markup, figure, legend, note, table, tag
from diffpc_compiler.report.subject import Subject

MOST_NEURONS, MOST_TICKS = 48, 500
FLOAT_BITS = 32


def raster(subject: Subject) -> Iterator[Markup]:
    bindings = (engine := subject.interpreter()).graph.bindings
    ports = {"activity": bindings.activity_ports, "error": bindings.error_ports}
    names = sorted({port for each in ports.values() for port in each.values()})
    trace = record(engine, subject.hardest, names).during("relax")
    yield note(
        f"The relaxation of the one with the greatest error among {subject.probed}. "
        f"Each panel has its {MOST_NEURONS} busiest neurons at most, one to a row."
    )
    panels, silent = [], []
    for layer in subject.network.layers:
        for kind, port in ports.items():
            spikes = trace.get(f"{layer.name}.{port.get(layer.name)}")
            is_unheard = layer.role == "output" and kind == "activity"
            if spikes is None or is_unheard:
                continue
            if spikes.any():
                panels.append(_panel(f"{layer.name}, {kind}", spikes.reshape(len(spikes), -1)))
            else:
                silent.append(f"{layer.name} ({kind})")
    if panels:
        yield tag("div", panels, class_="row")
        yield legend([("+1", "c0"), ("−1", "c1")])
    if silent:
        yield note(f"Silent: {', '.join(silent)}.")


def energy(subject: Subject) -> Iterator[Markup]:
    batch, engine = subject.probe, subject.interpreter()
    network, names = engine.network, list(map(".".join, engine.graph.bindings.errors.items()))
    relaxation, trace = network.relaxation, record(engine, batch, names).during("relax")
    cycles = np.arange(1, relaxation.cycles + 1)

    def energy_of(layer: str, errors: NDArray[Any]) -> float:
        return float(np.square(errors).sum()) * network.unweighted(layer) / (2 * len(errors))

    traced = {name.partition(".")[0]: errors[:: relaxation.n] for name, errors in trace.items()}
    layers = {name: [energy_of(name, e) for e in errors] for name, errors in traced.items()}
    oracle, primed = FloatEngine.beside(engine, "lagged").prime(batch, np.float64)
    with np.errstate(all="ignore"):
        steps = oracle.cycles(primed, batch.targets(network.output_size))
        exact = [sum(starmap(energy_of, cycle.errors.items())) for cycle in steps]

    totals = [Series("DiffPC", cycles, np.sum(list(layers.values()), axis=0))]
    totals.append(Series("float PC with the same weights", cycles, exact, "dashes"))
    parts = [Series(name, cycles, values) for name, values in layers.items()]
    yield note(
        f"½ Σ e² / π, as a mean over {subject.probed}. A layer hears of a change below it only "
        "once that passes a threshold, so a higher schedule.n follows float PC more closely."
    )
    total = chart("All layers", "cycle", totals, size=(510, 240))
    yield tag("div", total, chart("Each layer", "cycle", parts, size=(510, 240)), class_="row")


def bits(subject: Subject) -> Iterator[Markup]:
    network, engine = subject.network, subject.interpreter()
    engine.run(subject.probe, PHASES)
    traffic, cycles = engine.take_traffic(), engine.network.relaxation.cycles
    for layer in network.outputs:  # nothing hears these
        del traffic.priming_bits[layer.name], traffic.activity_spikes[layer.name]
    hidden = FLOAT_BITS * _share(network, "hidden")
    forward = FLOAT_BITS * sum(_share(network, role) for role in ("input", "delay", "passive"))
    rows = {
        "DiffPC": list(traffic.bits_per_neuron.values()),
        "backprop": [forward + hidden, 0.0, float(FLOAT_BITS)],
        "float PC": [forward + hidden, cycles * hidden, float(cycles * FLOAT_BITS)],
    }
    history = subject.model.history
    if history and history[-1].traffic.priming_bits:
        rows = {"DiffPC, last epoch": list(history[-1].traffic.bits_per_neuron.values())} | rows
    most = max(map(sum, rows.values()))

    def bar(values: list[float]) -> Markup:
        widths = (f"width:{value / most:.3%}" for value in values)
        parts = (tag("i", class_=colour(k), style=width) for k, width in enumerate(widths))
        return tag("div", parts, class_="bar")

    kinds = list(traffic.bits_per_neuron)
    yield note(f"Bits a neuron: those of one sample ÷ {traffic.neurons:,} neurons past the input.")
    yield table(["", *kinds, "total", ""], ([n, *v, sum(v), bar(v)] for n, v in rows.items()))
    yield legend((kind, colour(k)) for k, kind in enumerate(kinds))
    yield note(
        f"DiffPC is counted on {subject.probed}, with every error unit; an epoch counts only the "
        f"units that were compiled. A ternary spike is {TERNARY_BITS} bits, and a graded one its "
        f"payload. Backprop sends each activity and each error once, as {FLOAT_BITS} bits, and "
        f"float PC sends them on each of {cycles} cycles. Addresses are not counted."
    )


def _panel(title: str, spikes: NDArray[Any]) -> Markup:
    counts = np.count_nonzero(spikes, axis=0)
    busiest = np.argsort(-counts, kind="stable")[: min(MOST_NEURONS, np.count_nonzero(counts))]
    neurons, shown = np.sort(busiest), spikes[:MOST_TICKS]
    rows = range(0, len(neurons), -(-len(neurons) // 8))
    up = Axis(len(neurons), 0, [row + 0.5 for row in rows], lambda row: str(neurons[int(row)]))
    frame = Frame(Axis.spanning(0, len(shown), whole=True), up, 510, 220)
    width, height = 0.8 * (frame.x(1) - frame.x(0)), min(0.8 * (frame.y(1) - frame.y(0)), 14)

    def marks(sign: int) -> str:
        return "".join(
            f"M{frame.x(tick):.1f} {frame.y(row + 0.5) - height / 2:.1f}"
            f"h{width:.1f}v{height:.1f}h-{width:.1f}z"
            for tick, row in np.argwhere(np.sign(shown[:, neurons]) == sign)
        )

    paths = [tag("path", d=marks(s), class_=f"solid {colour(k)}") for k, s in enumerate((1, -1))]
    senders = f"{np.count_nonzero(counts):,} of {counts.size:,} neurons"
    return figure(f"{title}: {counts.sum():,} sent, by {senders}", frame.draw(title, "tick", paths))


def _share(network: Network, role: str) -> float:
    """The neurons with this role, as a multiple of those outside the input."""
    chosen = sum(layer.size for layer in network.layers if layer.role == role)
    return chosen / sum(layer.size for layer in network.predicted)
