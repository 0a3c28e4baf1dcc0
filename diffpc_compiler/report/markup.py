"""HTML and SVG from parts. Every string is escaped unless `tag` made it."""

from collections.abc import Iterable, Sequence

from markupsafe import Markup as Markup
from markupsafe import escape


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """Children may be nested lists, and None is left out. `class_` is written `class`."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(_text(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Markup(f"<{name}{written}>{join(children)}</{name}>")


def join(parts: object) -> Markup:
    if isinstance(parts, Markup):
        return parts
    if isinstance(parts, Iterable) and not isinstance(parts, str):
        return Markup().join(map(join, parts))
    return escape("" if parts is None else _text(parts))


def svg(width: float, height: float, label: str, *children: object) -> Markup:
    """A drawing that shrinks to fit, and never grows."""
    box = f"0 0 {width:g} {height:g}"
    return tag("svg", children, viewBox=box, width=width, role="img", aria_label=label)


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> Markup:
    """Numbers are shortened, and set flush right."""
    body = list(rows)
    sides = ["number" if isinstance(c, int | float) else None for c in (body[0] if body else head)]

    def row(kind: str, cells: Sequence[object]) -> Markup:
        return tag("tr", (tag(kind, shown(c), class_=s) for c, s in zip(cells, sides, strict=True)))

    whole = tag("table", tag("thead", row("th", head)), tag("tbody", (row("td", r) for r in body)))
    return tag("div", whole, class_="scroll")


def legend(entries: Iterable[tuple[str, str]]) -> Markup:
    """Each entry is a name and the CSS class of its colour."""
    keys = (tag("span", tag("i", class_=colour), name) for name, colour in entries)
    return tag("div", keys, class_="legend")


def figure(title: str, *content: object) -> Markup:
    return tag("figure", tag("figcaption", title), content)


def note(text: str) -> Markup:
    return tag("p", text, class_="note")


def shown(value: object) -> object:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else value


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def _text(value: object) -> str:
    """A name from a file system may hold bytes that are not UTF-8."""
    text = f"{value:.5g}" if isinstance(value, float) else str(value)
    return text.encode(errors="replace").decode()
