"""Core maps: where the layers would lie on the chip of each target that places them.

Such a target has `core_map_title`, `core_map_note`, a `profile` with `cores_per_chip` and
`bytes_per_core`, and `core_map(graph)`, which gives a dictionary for each core in use.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

from diffpc_compiler.backend import Target
from diffpc_compiler.backend.targets import find_target
from diffpc_compiler.errors import CompileError
from diffpc_compiler.report.charts import colour
from diffpc_compiler.report.markup import Markup, figure, legend, note, svg, table, tag
from diffpc_compiler.report.subject import Subject
from diffpc_compiler.support.plugins import installed

GROUP = "diffpc.targets"
CELL, ACROSS, MOST_CHIPS = 31, 16, 8


def sections(own: Target) -> dict[str, Callable[[Subject], Iterator[Markup]]]:
    """A section for each such target, by its title. The model's own target keeps its options."""
    targets: dict[str, Any] = {}
    for name, entry in installed(GROUP).items():
        with suppress(ImportError):  # a plug-in that lacks a dependency must not cost the report
            targets[name] = entry.load()
    targets[own.name] = own
    return {
        target.core_map_title: partial(_core_map, name, target.core_map_note)
        for name, target in targets.items()
        if hasattr(target, "core_map")
    }


def _core_map(name: str, caveat: str, subject: Subject) -> Iterator[Markup]:
    yield note(caveat)
    graph, own = subject.graph, subject.model.target
    target: Any = own if own.name == name else find_target(name)
    try:
        # The target's own graph, whose cycles are not fused and whose spikes are narrower.
        graph = target.engine(replace(subject.model.setup, formats=graph.formats)).graph
    except CompileError as error:
        yield tag("p", f"It does not fit: {error}", class_="problem")
        return
    cores, profile = target.core_map(graph), target.profile
    colours = {layer.name: colour(k) for k, layer in enumerate(subject.network.layers)}
    chips = [list(each) for _, each in groupby(cores, lambda core: core["chip"])]
    rows = []
    for layer in colours:
        held = [core for core in cores if core["layer"] == layer]
        synapses, size = (sum(core[key] for core in held) for key in ("synapses", "bytes"))
        rows.append([layer, len(held), synapses, size])
    drawn = [_chip(chip, colours, profile) for chip in chips[:MOST_CHIPS]]
    totals = figure("By layer", table(["layer", "cores", "synapses", "bytes"], rows))
    yield tag("div", drawn, totals, class_="row")
    yield legend(colours.items())
    yield note(
        f"A square is a core, filled as its {profile.bytes_per_core:,} bytes are."
        + f" The first {MOST_CHIPS} of {len(chips):,} chips are drawn." * (len(chips) > MOST_CHIPS)
    )


def _chip(cores: list[dict[str, Any]], colours: dict[str, str], profile: Any) -> Markup:
    used, side, squares = {core["core"]: core for core in cores}, CELL - 4, []
    # A profile may give a chip any number of cores, so unused ones are drawn only up to a point.
    count = min(profile.cores_per_chip, max(len(cores), ACROSS**2))
    for index in range(count):
        x, y = 1 + CELL * (index % ACROSS), 1 + CELL * (index // ACROSS)
        if (core := used.get(index)) is None:
            squares.append(tag("rect", x=x, y=y, width=side, height=side, rx=3, class_="rule"))
            continue
        filled = side * core["bytes"] / profile.bytes_per_core
        about = "core {core}: {layer}, {kind}; {neurons:,} neurons, {bytes:,} bytes".format(**core)
        outline = tag("rect", x=x, y=y, width=side, height=side, rx=3)
        level = tag("path", d=f"M{x} {y + side}h{side}v-{filled:.1f}h-{side}z", class_="solid")
        style = f"unit {colours[core['layer']]}"
        squares.append(tag("g", tag("title", about), outline, level, class_=style))
    title = f"Chip {cores[0]['chip']}: {len(cores):,} of {profile.cores_per_chip:,} cores"
    return figure(title, svg(CELL * ACROSS, CELL * -(-count // ACROSS), title, squares))
