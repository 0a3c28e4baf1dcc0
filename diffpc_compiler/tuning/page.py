"""A study as one HTML page: accuracy against ticks and against spikes, as in the paper's Fig. 2."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

from diffpc_compiler.report.charts import COLOURS, Axis, Frame, colour
from diffpc_compiler.report.markup import Markup, figure, legend, note, table, tag
from diffpc_compiler.report.page import document
from diffpc_compiler.tuning.study import Study
from diffpc_compiler.tuning.trials import Outcome

COSTS: dict[str, Callable[[Outcome], float]] = {
    "ticks of relaxation": lambda outcome: outcome.ticks,
    "error spikes a neuron": lambda outcome: outcome.error_spikes_per_neuron,
    "bits a neuron, of all kinds": lambda outcome: outcome.bits_per_neuron,
}
LOG_SPAN = 30
"""Costs that differ by more than this factor get a log axis."""


def study_page(study: Study, title: str) -> str:
    head, *rows = study.table()
    body = tag(
        "body",
        tag("header", tag("h1", title), map(note, study.conclusions() or [study.reason])),
        tag("section", tag("h2", "Score against cost"), _plots(study)),
        tag("section", tag("h2", "Trials"), table(head, rows)),
    )
    return f"<!doctype html>\n{document(title, body)}"


def _plots(study: Study) -> list[Markup]:
    if not any(trial.outcome for trial in study.trials):
        return [note("Nothing to show.")]
    # The first key that has few enough values gives the dots their colours.
    columns = ([f"{key}={t.settings[key]}" for t in study.trials] for key in study.varied)
    labels = next((c for c in columns if len(set(c)) <= COLOURS), ["a trial"] * len(study.trials))
    keys = {label: colour(index) for index, label in enumerate(dict.fromkeys(labels))}
    colours = {trial.number: keys[label] for trial, label in zip(study.trials, labels, strict=True)}
    plots = (_plot(study, name, cost, colours) for name, cost in COSTS.items())
    return [
        tag("div", plots, class_="row"),
        legend(keys.items()),
        note("The chosen trial is ringed. Rest the pointer on a dot to see its settings."),
    ]


def _plot(
    study: Study, name: str, cost: Callable[[Outcome], float], colours: Mapping[int, str]
) -> Markup:
    scored = [(trial, trial.outcome) for trial in study.trials if trial.outcome]
    xs, ys = [cost(o) for _, o in scored], [abs(o.objective) for _, o in scored]
    if 0 < LOG_SPAN * min(xs) < max(xs):
        xs = [math.log10(x) for x in xs]
        low, high = math.floor(min(xs)), math.ceil(max(xs))
        across = Axis(low, high, range(low, high + 1), lambda power: f"{10.0**power:g}")
    else:
        across = Axis.spanning(min(xs), max(xs))
    up, title = Axis.spanning(min(ys), max(ys)), "Validation loss"
    if scored[0][1].score.accuracy is not None:
        up, title = replace(up, write="{:.1%}".format), "Validation accuracy"

    frame, marks = Frame(across, up), []
    for (trial, _), x, y in zip(scored, xs, ys, strict=True):
        centre, paint = {"cx": frame.x(x), "cy": frame.y(y)}, f"solid {colours[trial.number]}"
        marks.append(tag("circle", tag("title", trial.title), r=4, class_=paint, **centre))
        if trial is study.chosen:
            marks.append(tag("circle", r=8, fill="none", stroke="currentColor", **centre))
    return figure(title, frame.draw(f"{title} against {name}", name, marks))
