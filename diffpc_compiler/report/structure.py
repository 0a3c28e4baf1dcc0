"""What the compiler made: the graph, the formats and the thresholds."""

from collections.abc import Iterator

import numpy as np

from diffpc_compiler.backend.explanation import relaxation_rows
from diffpc_compiler.frontend import format_network
from diffpc_compiler.ir import Graph, Synapse, Unit, format_graph
from diffpc_compiler.network import Layer
from diffpc_compiler.passes.rule import T_A, T_e
from diffpc_compiler.report.charts import Series, chart
from diffpc_compiler.report.markup import Markup, legend, note, shortened, svg, table, tag
from diffpc_compiler.report.subject import Subject

ROW, BOX, WIDTH = 104, 46, 1000
COLUMNS = {"state": (290, 250), "error": (640, 160), "scheduler": (860, 130)}
"""The left edge and the width of each kind of unit. A pass's own kinds are only in the IR."""


def compiled_graph(subject: Subject) -> Iterator[Markup]:
    graph = subject.graph
    yield tag("pre", format_network(subject.network, defaults=False))
    layers = subject.network.layers
    tops = {layer.name: 6 + ROW * index for index, layer in enumerate(layers)}
    routes: dict[tuple[str, str], list[Synapse]] = {}
    for synapse in graph.synapses():
        routes.setdefault((synapse.sender, synapse.receiver), []).append(synapse)
    yield svg(
        WIDTH,
        ROW * (len(layers) - 1) + BOX + 12,
        "the compiled graph",
        (_arrow(synapses, tops) for synapses in routes.values()),
        (_layer(graph, layer, tops[layer.name]) for layer in layers),
    )
    yield legend([("activity spikes, through W", "c0"), ("error spikes, through Wᵀ", "c1")])
    passes = ", ".join(step.name for step in subject.model.passes)
    yield tag(
        "details", tag("summary", "The IR in full"), note(passes), tag("pre", format_graph(graph))
    )


def formats(subject: Subject) -> Iterator[Markup]:
    network, chosen = subject.network, subject.graph.formats
    yield note("i24/2^16 is a signed integer of 24 bits that stands for itself divided by 2¹⁶.")
    rows = []
    for layer in network.layers:
        f = chosen.layers[layer.name]
        feedback = str(f.feedback) if layer.role == "hidden" else "–"
        error = "–" if layer.is_fed else str(f.error)
        reach = f"±{f.state.limit * f.state.step:.4g}"
        rows.append([layer.name, str(f.state), reach, error, feedback])
    yield table(["layer", "state", "range", "error", "feedback"], rows)
    yield table(
        ["weight", "shape", "format", "count", "largest"],
        (
            [name, dimensions(w.shape), str(chosen.weights[name]), w.size, float(np.abs(w).max())]
            for name, w in subject.model.weights.items()
        ),
    )


def thresholds(subject: Subject) -> Iterator[Markup]:
    relaxation, series = subject.graph.network.relaxation, list[Series]()
    kinds = {T_A.name: "activity", T_e.name: "error"}
    for core in subject.graph.cores().values():
        for name, each in core.tables.items():
            if name in kinds and (values := each.values.get("relax")):
                steps = np.log2(np.array(values, np.float64)).repeat(2) - each.fraction
                ticks = np.arange(1, 2 * len(values) + 1) // 2
                series.append(
                    Series(
                        f"{kinds[name]} in {core.layer}",
                        ticks,
                        steps,
                        "line" if name == T_A.name else "dashes",
                    )
                )
    yield note(
        f"{subject.network.settings.schedule.kind}: {relaxation.cycles} cycles of {relaxation.n} "
        "ticks. A spike is worth its sender's threshold at the time."
    )
    if rows := list(relaxation_rows(subject.graph)):
        yield table(
            [key.replace("_", " ") for key in rows[0]], (list(row.values()) for row in rows)
        )
    yield chart("Threshold", "tick of relaxation", series, write=_power, size=(WIDTH, 240))


def dimensions(shape: tuple[int, ...]) -> str:
    return " × ".join(map(str, shape))


def _power(exponent: float) -> str:
    if exponent != int(exponent):
        return f"{2.0**exponent:.2g}"
    return "2" + str(int(exponent)).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))


def _layer(graph: Graph, layer: Layer, top: int) -> Iterator[Markup]:
    name = shortened(layer.name, 18), tag("title", layer.name)
    yield tag("text", name, x=0, y=top + 20, class_="name")
    yield tag("text", f"{layer.role}, {dimensions(layer.shape)}", x=0, y=top + 38)
    for unit in graph.units(layer.name):
        if unit.kind in COLUMNS:
            yield _unit(unit, top)


def _unit(unit: Unit, top: int) -> Markup:
    (left, width), names = COLUMNS[unit.kind], " ".join([*unit.registers, *unit.tables])
    return tag(
        "g",
        tag("title", f"{unit.name}: {names}"),
        tag("rect", x=left, y=top, width=width, height=BOX, rx=7),
        tag("text", unit.kind, x=left + 12, y=top + 19, class_="kind"),
        tag("text", shortened(names, (width - 20) // 7), x=left + 12, y=top + 36, class_="code"),
        class_=f"unit {unit.kind}",
    )


def _arrow(synapses: list[Synapse], tops: dict[str, int]) -> Markup:
    """Activity goes down, around the left if it skips a layer. Errors go up and across."""
    first, (left, width) = synapses[0], COLUMNS["state"]
    start, end = tops[first.source], tops[first.target]
    kinds = " + ".join(synapse.connection.kind for synapse in synapses)
    label, skipped = None, abs(end - start) // ROW - 1
    if first.transposed:
        x, y, right = COLUMNS["error"][0], end + BOX / 2, left + width
        line = f"M{x} {start + BOX / 2}C{x - 70} {start + BOX / 2} {right + 70} {y} {right + 8} {y}"
        head = f"M{right} {y}l9 -4.5v9z"
    elif skipped:
        y, bulge = end + BOX / 2, left - min(50 + 25 * skipped, 170)
        line = f"M{left} {start + BOX / 2}C{bulge} {start + BOX / 2} {bulge} {y} {left - 8} {y}"
        head = f"M{left} {y}l-9 -4.5v9z"
        label = tag("text", shortened(kinds, 16), x=left - 8, y=y + 19, text_anchor="end")
    else:
        line, head = f"M{left + 40} {start + BOX}V{end - 8}", f"M{left + 40} {end}l-4.5 -9h9z"
        label = tag("text", shortened(kinds, 34), x=left + 52, y=(start + BOX + end) / 2 + 4)
    title = tag("title", f"{first.sender} → {first.receiver}: {kinds}")
    parts = tag("path", d=line, class_="line"), tag("path", d=head, class_="solid"), label
    return tag("g", title, parts, class_="c1" if first.transposed else "c0")
