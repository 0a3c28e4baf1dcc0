"""A study as one HTML page: accuracy against ticks and against spikes, as in the paper's Fig. 2."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from diffpc_compiler.passes.spelling import read_value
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
"""Values that differ by more than this factor get a log axis."""


def study_page(study: Study, title: str, options: Sequence[str] = ()) -> str:
    """The page. `options` are the searched keys that belong to passes, and each gets a plot."""
    head, *rows = study.table()
    body = tag(
        "body",
        tag("header", tag("h1", title), map(note, study.conclusions() or [study.reason])),
        tag(
            "section",
            tag("h2", "Scores" if options else "Score against cost"),
            _plots(study, options),
        ),
        tag("section", tag("h2", "Trials"), table(head, rows)),
    )
    return f"<!doctype html>\n{document(title, body)}"


def _plots(study: Study, options: Sequence[str]) -> list[Markup]:
    if not (scored := [(trial, trial.outcome) for trial in study.trials if trial.outcome]):
        return [note("Nothing to show.")]
    # The first key that has few enough values gives the dots their colours.
    columns = ([f"{key}={t.settings[key]}" for t in study.trials] for key in study.varied)
    labels = next((c for c in columns if len(set(c)) <= COLOURS), ["a trial"] * len(study.trials))
    keys = {label: colour(index) for index, label in enumerate(dict.fromkeys(labels))}
    colours = {trial.number: keys[label] for trial, label in zip(study.trials, labels, strict=True)}
    axes = {key: _option_axis([trial.settings[key] for trial, _ in scored]) for key in options}
    axes |= {name: _number_axis([cost(o) for _, o in scored]) for name, cost in COSTS.items()}
    plots = (_plot(study, name, *axis, colours) for name, axis in axes.items())
    return [
        tag("div", plots, class_="row"),
        legend(keys.items()),
        note("The chosen trial is ringed. Rest the pointer on a dot to see its settings."),
    ]


def _option_axis(texts: Sequence[str]) -> tuple[Axis, Sequence[float]]:
    """An axis, and each value's place on it. Values that are not all numbers are spaced evenly."""
    values = map(read_value, texts)
    numbers = [v for v in values if isinstance(v, int | float) and not isinstance(v, bool)]
    if len(numbers) == len(texts) and all(map(math.isfinite, numbers)):
        return _number_axis(numbers)
    names = list(dict.fromkeys(texts))
    axis = Axis(-0.5, len(names) - 0.5, range(len(names)), lambda place: names[int(place)])
    return axis, [names.index(text) for text in texts]


def _number_axis(xs: Sequence[float]) -> tuple[Axis, Sequence[float]]:
    if not 0 < LOG_SPAN * min(xs) < max(xs):
        return Axis.spanning(min(xs), max(xs)), xs
    xs = [math.log10(x) for x in xs]
    low, high = math.floor(min(xs)), math.ceil(max(xs))
    return Axis(low, high, range(low, high + 1), lambda power: f"{10.0**power:g}"), xs


def _plot(
    study: Study, name: str, across: Axis, xs: Sequence[float], colours: Mapping[int, str]
) -> Markup:
    scored = [(trial, trial.outcome) for trial in study.trials if trial.outcome]
    ys = [abs(outcome.objective) for _, outcome in scored]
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
