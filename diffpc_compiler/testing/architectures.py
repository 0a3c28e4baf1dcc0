"""Turning a drawn plan into the layers of a `.dpc` file.

A plan knows nothing of shapes. Whatever does not fit its source is cut down here until it does,
so every plan is a valid network, and so is each smaller plan that shrinking tries.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

from diffpc_compiler.network import Window

Shape: TypeAlias = tuple[int, ...]
Join: TypeAlias = Literal["sum", "skip", "share", "concat", "stack"]

MOST_SIDE = 10
"""A transposed convolution is cut down to about this, or a chain of them would grow too large."""


class Term(NamedTuple):
    """An expression, with the shape of its value."""

    text: str
    shape: Shape


@dataclass(frozen=True)
class WindowPlan:
    """A kernel size, a stride and a padding for each of two axes."""

    axes: tuple[tuple[int, int, int], ...]

    def over(self, shape: Shape) -> Window:
        fitted = []
        for size, (kernel, stride, padding) in zip(shape[1:], self.axes, strict=False):
            kernel = min(kernel, size + padding)
            fitted.append((kernel, stride, min(padding, kernel // 2)))
        return Window(shape, *zip(*fitted, strict=True))

    def making(self, channels: int, grid: Shape, output_padding: int) -> Window:
        """The window of a transposed convolution whose source has this grid."""
        fitted = []
        for size, (kernel, stride, padding) in zip(grid, self.axes, strict=False):
            stride = max(1, min(stride, MOST_SIDE // size))
            reach = (size - 1) * stride
            kernel = max(1, min(kernel, MOST_SIDE - reach))
            padding = min(padding, (reach + kernel - 1) // 2)
            fitted.append((kernel, stride, padding, min(output_padding, stride - 1)))
        return Window.making(channels, grid, *zip(*fitted, strict=True))


@dataclass(frozen=True)
class LayerPlan:
    units: int = 1
    activation: str = "{}"
    bias: bool = True
    dropout: float = 0.0
    error_scale: float | None = None
    gamma: float | None = None
    bits: int | None = None
    conv: tuple[WindowPlan, int, int | None] | None = None
    """With its number of groups and, if it is transposed, its output padding."""
    pool: tuple[str, WindowPlan, bool] | None = None
    """Its kind, its window, and whether a weight follows it."""
    back: int = 0
    """How many layers it passes over to reach its source."""
    join: tuple[Join, int] | None = None
    """How it reads a second layer, and how many layers it passes over to reach that one."""
    gains: tuple[float, float] = 1, 1
    """That on its first term, and that on the second layer."""
    learn: bool = True
    loss_weight: float | None = None
    lag: int = 0
    """By how many frames it delays its source. That may leave the source passive."""
    echo: tuple[int, int] | None = None
    """A delayed term: how many layers after this one its own source is, and its frames."""
    side: tuple[Literal["input", "latent"], int, str] | None = None
    """One more source, which it alone reads: its keyword, its width and any range."""
    head: tuple[int, str] | None = None
    """One more output, which reads its source: the width and the loss."""


def write_layers(
    shape: Shape, value_range: str | None, plans: Sequence[LayerPlan], bits: int
) -> str:
    """The declarations. The last plan is the output's, and no layer gets more than `bits`.

    `x` is an input or, if it has no `value_range` at all, a latent.
    """
    layers, unread = [Term("x", shape)], {"x"}
    lines = [_source("latent" if value_range is None else "input", layers[0], value_range or "")]
    names = ["x", *(f"h{number}" for number in range(1, len(plans))), "y"]
    for number, plan in enumerate(plans, 1):
        source = layers[-1 - plan.back % len(layers)]
        other = layers[-1 - plan.join[1] % len(layers)] if plan.join else source
        seen = _delayed(source, plan.lag)
        term = _prediction(plan, seen, _times(plan.gains[1], other if plan.join else seen))
        unread -= {source.text, other.text}
        if plan.head:
            head = replace(plan, activation=plan.head[1])
            lines.append(f"output y{number} = {_output(head, _dense(plan, source, plan.head[0]))}")
        if number == len(plans):  # the output gathers every branch that is still open
            has_weights = re.search(r"dense|conv", "".join([*lines, term.text]))
            if (unread and len(term.shape) > 1) or not has_weights:
                term = _dense(plan, seen, plan.units)
                unread |= {other.text} - {source.text}
            rest = [_dense(plan, each, *term.shape).text for each in layers if each.text in unread]
            term = Term(" + ".join([term.text, *rest]), term.shape)
        if plan.side:
            side = Term(f"s{number}", plan.side[1:2] if len(term.shape) == 1 else term.shape)
            lines.append(_source(plan.side[0], side, plan.side[2]))
            term = _plus(plan, term, side)
        is_flattened = len(term.shape) > 1 and "softmax" in plan.activation
        if plan.echo and not is_flattened:  # an image reads itself: no other shape is known to fit
            name = names[(number + plan.echo[0] * (len(term.shape) == 1)) % len(names)]
            term = _plus(plan, term, _delayed(Term(name, term.shape), plan.echo[1]))
        options = _own_options(plan, bits, is_output=number == len(plans))
        if number < len(plans):
            text = plan.activation.format(term.text)
            text = f"dropout({text}, {plan.dropout})" if plan.dropout else text
            lines.append(f"layer h{number} = {text}{options}")
            layers.append(Term(f"h{number}", term.shape))
            unread.add(f"h{number}")
        else:
            lines.append(f"output y = {_output(plan, term)}{options}")
    return "\n".join(lines)


def can_learn_locally(text: str) -> bool:
    """Whether each weight of these layers joins one neuron to one other."""
    return not re.search(r"conv|pool|concat|dense\((\w+|delay\(.*?\)) \+", text)


def _source(keyword: str, term: Term, value_range: str) -> str:
    shape = list(term.shape) if len(term.shape) > 1 else term.shape[0]
    return f"{keyword} {term.text}: {shape}{value_range * (keyword == 'input')}"


def _own_options(plan: LayerPlan, bits: int, *, is_output: bool) -> str:
    own = {
        "error_scale": plan.error_scale,
        "gamma": None if is_output else plan.gamma,
        "bits": plan.bits and min(plan.bits, bits),
        "loss_weight": plan.loss_weight if is_output else None,
        "learn": None if plan.learn else "false",
    }
    return "".join(f", {name}={value}" for name, value in own.items() if value)


def _delayed(term: Term, frames: int) -> Term:
    return Term(f"delay({term.text}, {frames})", term.shape) if frames else term


def _plus(plan: LayerPlan, term: Term, more: Term) -> Term:
    """The term, with one more that reads `more`. If the term is an image, that has its shape."""
    added = _shaped_like(plan, more, term) or _times(0.5, more)
    return Term(f"{term.text} + {added.text}", term.shape)


def _output(plan: LayerPlan, term: Term) -> str:
    """The term inside its loss. A softmax needs a vector of two classes or more."""
    if "softmax" not in plan.activation:
        return plan.activation.format(term.text)
    if math.prod(term.shape) == 1:
        return f"sigmoid({term.text})"
    return plan.activation.format(f"flatten({term.text})" if len(term.shape) > 1 else term.text)


def _prediction(plan: LayerPlan, source: Term, other: Term) -> Term:
    join, fits = plan.join and plan.join[0], source.shape[1:] == other.shape[1:]
    gain = plan.gains[0]
    if join == "share" and source.shape == other.shape:
        both = Term(f"{source.text} + {other.text}", source.shape)
        return _times(gain, _term(plan, both, may_pool=False))
    if join == "concat" and fits:
        return _times(gain, _term(plan, _concat(source, other), may_pool=False))
    if not join:
        return _times(gain, _term(plan, source))
    if join == "skip" and (term := _shaped_like(plan, source, other)):
        return Term(f"{_times(gain, term).text} + {other.text}", other.shape)
    first, second = _term(plan, source), _term(plan, other)
    if join == "stack" and first.shape[1:] == second.shape[1:]:
        return _concat(_times(gain, first), second)
    if first.shape != second.shape:
        first, second = (_dense(plan, each, plan.units) for each in (source, other))
    return _times(gain, Term(f"{first.text} + {second.text}", first.shape))


def _times(gain: float, term: Term) -> Term:
    text = f"({term.text})" if ") + " in term.text else term.text
    return term if gain == 1 else Term(f"{gain} * {text}", term.shape)


def _term(plan: LayerPlan, source: Term, *, may_pool: bool = True) -> Term:
    is_image = len(source.shape) > 1
    if plan.pool and is_image and may_pool:
        kind, window_plan, is_weighted = plan.pool
        window = window_plan.over(source.shape)
        source = Term(f"{kind}({source.text}, {_options(window)})", (window.channels, *window.grid))
        if not is_weighted:
            return source
    if not (plan.conv and is_image):
        return _dense(plan, source, plan.units)
    window_plan, groups, output_padding = plan.conv
    groups = math.gcd(groups, source.shape[0]) if may_pool else 1
    filters = -(-plan.units // groups) * groups
    if output_padding is None:
        return _conv(plan, source, filters, window_plan.over(source.shape), groups)
    window = window_plan.making(filters, source.shape[1:], output_padding)
    return _conv(plan, source, filters, window, groups, transposed=True)


def _shaped_like(plan: LayerPlan, source: Term, other: Term) -> Term | None:
    """A term of the source to which the other layer can be added as it is."""
    channels, *grid = other.shape
    if not grid:
        return _dense(plan, source, channels)
    if not plan.conv or source.shape[1:] != other.shape[1:]:
        return None
    kernel, ones = (3,) * len(grid), (1,) * len(grid)
    window = Window(other.shape, kernel, ones, ones)
    return _conv(plan, source, channels, window, 1, transposed=plan.conv[2] is not None)


def _dense(plan: LayerPlan, source: Term, units: int) -> Term:
    return Term(f"dense({source.text}, {units}{'' if plan.bias else ', bias=false'})", (units,))


def _conv(
    plan: LayerPlan,
    source: Term,
    filters: int,
    window: Window,
    groups: int,
    *,
    transposed: bool = False,
) -> Term:
    options = _options(window, output_padding=window.remainder if transposed else ())
    options += f", groups={groups}" * (groups > 1) + ("" if plan.bias else ", bias=false")
    if transposed:
        return Term(f"conv_transpose({source.text}, {filters}, {options})", window.shape)
    return Term(f"conv({source.text}, {filters}, {options})", (filters, *window.grid))


def _concat(first: Term, second: Term) -> Term:
    shape = (first.shape[0] + second.shape[0], *first.shape[1:])
    return Term(f"concat({first.text}, {second.text})", shape)


def _options(window: Window, **more: Shape) -> str:
    options = {"kernel": window.kernel, "stride": window.stride, "padding": window.padding, **more}
    return ", ".join(
        f"{name}={values[0] if len(set(values)) == 1 else list(values)}"
        for name, values in options.items()
        if any(values)
    )
