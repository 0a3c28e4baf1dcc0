"""Axes and lines in SVG, coloured by the page's style sheet."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from diffpc_compiler.report.markup import Markup, figure, legend, note, svg, tag

LEFT, RIGHT, TOP, BOTTOM = 52, 14, 10, 38
MOST_POINTS = 4000
COLOURS = 8


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    marks: Sequence[float]
    write: Callable[[float], str] = "{:g}".format

    @classmethod
    def spanning(cls, low: float, high: float, *, whole: bool = False) -> "Axis":
        """Marks at round numbers. `whole` is for counts, and adds no margin."""
        # A narrower span would magnify rounding, under marks that all read alike.
        high = max(high, low + abs(low) / 100)
        high += high == low
        rough = max((high - low) / 5, whole)
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(k * power for k in (1, 2, 5, 10) if k * power >= rough)
        marks = [k * step for k in range(math.floor(low / step), math.ceil(high / step) + 1)]
        if whole:
            return cls(low, high, [mark for mark in marks if low <= mark <= high])
        return cls(marks[0], marks[-1], marks)

    def place(self, values: Any) -> Any:
        return (values - self.low) / (self.high - self.low)


@dataclass(frozen=True)
class Frame:
    """A pair of axes, and where values fall between them."""

    across: Axis
    up: Axis
    width: int = 340
    height: int = 230

    def x(self, values: Any) -> Any:
        return LEFT + self.across.place(values) * (self.width - LEFT - RIGHT)

    def y(self, values: Any) -> Any:
        return TOP + (1 - self.up.place(values)) * (self.height - TOP - BOTTOM)

    def draw(self, title: str, x_label: str, *marks: object) -> Markup:
        right, bottom = self.width - RIGHT, self.height - BOTTOM
        axes = [tag("path", d=f"M{LEFT} {TOP}V{bottom}H{right}", class_="axis")]
        for mark in self.up.marks:
            y = self.y(mark)
            axes.append(tag("path", d=f"M{LEFT} {y:.1f}H{right}", class_="rule"))
            axes.append(tag("text", self.up.write(mark), x=LEFT - 7, y=y + 4, text_anchor="end"))
        labels = [(self.across.write(m), self.x(m), bottom + 16) for m in self.across.marks]
        labels.append((x_label, (LEFT + right) / 2, bottom + 33))
        axes += [tag("text", text, x=x, y=y, text_anchor="middle") for text, x, y in labels]
        return svg(self.width, self.height, title, axes, marks)


@dataclass(frozen=True)
class Series:
    name: str
    x: ArrayLike
    y: ArrayLike
    style: Literal["line", "dashes", "dots"] = "line"

    def points(self) -> NDArray[np.float64]:
        """`[2, count]`: the finite ones, thinned if there are very many."""
        points = np.array([self.x, self.y], np.float64)
        points = points[:, np.isfinite(points).all(axis=0)]
        return points[:, :: 1 + points.shape[1] // MOST_POINTS]


def colour(index: int) -> str:
    return f"c{index % COLOURS}"


def chart(
    title: str,
    x_label: str,
    series: Sequence[Series],
    *,
    floor: float = math.inf,
    write: Callable[[float], str] = "{:.4g}".format,
    size: tuple[int, int] = (340, 230),
) -> Markup:
    """The y axis reaches down to `floor` at least. Series with no points are left out."""
    drawn = [(each, points) for each in series if (points := each.points()).size]
    if not drawn:
        return figure(title, note("Nothing to show."))
    x, y = np.hstack([points for _, points in drawn])
    up = Axis.spanning(min(y.min(), floor), y.max())
    across = Axis.spanning(x.min(), x.max(), whole=bool((x == np.rint(x)).all()))
    frame = Frame(across, replace(up, write=write), *size)
    paths = []
    for index, (each, (x, y)) in enumerate(drawn):
        places = [f"{a:.1f} {b:.1f}" for a, b in zip(frame.x(x), frame.y(y), strict=True)]
        style = "dots" if len(places) == 1 else each.style
        d = "".join(f"M{p}h0" for p in places) if style == "dots" else "M" + "L".join(places)
        paths.append(tag("path", tag("title", each.name), d=d, class_=f"{style} {colour(index)}"))
    keys = legend((each.name, colour(index)) for index, (each, _) in enumerate(drawn))
    return figure(title, frame.draw(title, x_label, paths), keys if len(drawn) > 1 else None)
