"""The report: its sections in order, and the file that holds them."""

from collections.abc import Callable, Iterator
from importlib import resources
from pathlib import Path

from diffpc_compiler.errors import DataError, DiffPCError
from diffpc_compiler.learning.learner import Learner
from diffpc_compiler.report import cores, inference, learning, relaxation, structure
from diffpc_compiler.report.markup import Markup, shown, tag
from diffpc_compiler.report.subject import Subject
from diffpc_compiler.report.summary import parameter_count
from diffpc_compiler.runtime import Batch
from diffpc_compiler.support.files import write_atomically

Section = Callable[[Subject], Iterator[Markup]]
SECTIONS: dict[str, Section] = {
    "Compiled graph": structure.compiled_graph,
    "Formats": structure.formats,
    "Learning curves": learning.curves,
    "Predictions": learning.predictions,
    "Threshold schedule": structure.thresholds,
    "Spike raster": relaxation.raster,
    "Energy during relaxation": relaxation.energy,
    "Bits sent": relaxation.bits,
}
SIGNATURE = b"<!doctype html>\n<!-- Written by diffpc report, which may replace this file. -->\n"
HEAD = """\
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:;
 style-src 'unsafe-inline'">
"""


def write_report(path: str | Path, model: Learner, data: Batch | None, title: str) -> None:
    check_replaceable(path)
    write_atomically(path, SIGNATURE + _page(Subject(model, data), title).encode())


def check_replaceable(path: str | Path) -> None:
    """Refuse a file that is not an earlier report."""
    try:
        if Path(path).is_file():
            with Path(path).open("rb") as file:
                if file.read(len(SIGNATURE)) not in (b"", SIGNATURE):
                    raise DataError(
                        f"{path} exists and is not a report; remove it, or choose another name"
                    )
    except OSError as error:
        raise DataError(f"cannot write {path}: {error.strerror}") from None


def document(title: str, body: Markup) -> Markup:
    """A page that holds its own style, and loads nothing."""
    style = Markup(
        resources.files("diffpc_compiler.report").joinpath("style.css").read_text("utf-8")
    )
    head = tag("head", Markup(HEAD), tag("title", title), tag("style", style))
    return tag("html", head, body, lang="en")


def _page(subject: Subject, title: str) -> Markup:
    model = subject.model
    about = f"A DiffPC model on the {model.target.name} target, with seed {model.seed}."
    if model.formats is None:
        about += " Its graph, formats and spikes are those that its weights would compile to."
    elif model.history and not model.history[-1].traffic.samples:
        about += " It was trained in floating point, and is quantised here."
    figures = (tag("div", tag("b", shown(v)), name) for name, v in _headlines(subject).items())
    drawn = (
        {"Inference": inference.before_and_after} if inference.drawn_layer(model.network) else {}
    )
    sections = SECTIONS | drawn | cores.sections(model.target)
    body = tag(
        "body",
        tag("header", tag("h1", title), tag("p", about), tag("div", figures, class_="tiles")),
        tag("nav", (tag("a", name, href=f"#{_anchor(name)}") for name in sections)),
        (_section(name, section, subject) for name, section in sections.items()),
    )
    return document(title, body)


def _headlines(subject: Subject) -> dict[str, object]:
    model, score, figures = subject.model, subject.score, dict[str, object]()
    if score:
        figures |= {} if score.accuracy is None else {"accuracy": f"{score.accuracy:.2%}"}
        figures["loss"] = score.loss
    figures["parameters"] = parameter_count(model)
    figures["neurons"] = sum(layer.size for layer in model.network.predicted)
    figures["epochs"] = len(model.history)
    if model.history and (traffic := model.history[-1].traffic).samples:
        figures["error spikes a neuron"] = traffic.error_spikes_per_neuron
    return figures


def _section(name: str, section: Section, subject: Subject) -> Markup:
    """A section, or its error: the others matter most when a model overflows or cannot run."""
    try:
        content = list(section(subject))
    except DiffPCError as error:
        content = [tag("p", f"This cannot be shown: {error}", class_="problem")]
    return tag("section", tag("h2", name), content, id=_anchor(name))


def _anchor(name: str) -> str:
    return name.lower().replace(" ", "-")
