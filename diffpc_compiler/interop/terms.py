"""Expressions with their weights, built so that the `.dpc` language can always say them.

Each constructor gives an operand a layer of its own where the language demands one. A scale and
shift, or padding, that the term before cannot absorb waits for the term after.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from diffpc_compiler.data.samples import Array
from diffpc_compiler.frontend.limits import LEAST_GAIN, MOST_GAIN
from diffpc_compiler.network import Activation, Linear, Window
from diffpc_compiler.network.activations import Clipping
from diffpc_compiler.network.operators import swap_channels

Sizes = tuple[int, ...]
Pads = tuple[tuple[int, int], ...]
"""The zeros before and after each axis."""

WEIGHTED = ("dense", "conv", "conv_transpose")
_SERIALS = itertools.count()


class Unsupported(Exception):
    """Why a node cannot be imported. Whoever catches it names the node."""


@dataclass(frozen=True, eq=False)
class Term:
    """`op` is a function, `+`, `*`, `input` or `layer`, or a waiting `affine` or `pad`."""

    op: str
    shape: Sizes
    parts: tuple[Term, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    weight: Array = field(default_factory=lambda: np.zeros(0))
    """Its outputs come first, even where its `parameter` has them second."""
    bias: Array = field(default_factory=lambda: np.zeros(0))
    activation: Activation = field(default_factory=Linear)
    serial: int = field(default_factory=_SERIALS.__next__, init=False)
    """The order of creation, in which a term comes after its parts."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def parameter(self) -> Array:
        """The weight in the layout of `Model.weights`."""
        is_swapped = self.op == "conv_transpose"
        return swap_channels(self.weight, self.options["groups"]) if is_swapped else self.weight

    def within(self) -> Iterator[Term]:
        """The term and its parts in reading order, down to the layers that it reads."""
        yield self
        if self.op != "layer":
            for part in self.parts:
                yield from part.within()

    def has(self, *ops: str) -> bool:
        return any(term.op in ops for term in self.within())

    @property
    def upper_bound(self) -> float | None:
        """The bound on its values if they cannot be negative, and None if they can."""
        if self.op == "layer":
            low, high = self.activation.bounds
            return high if low >= 0 else None
        if self.op not in ("maxpool", "avgpool", "flatten", "concat", "+"):
            return None
        known = [bound for part in self.parts if (bound := part.upper_bound) is not None]
        return (sum if self.op == "+" else max)(known) if len(known) == len(self.parts) else None


def named_input(name: str, shape: Sizes) -> Term:
    """The input that a file calls by this name."""
    return Term("input", shape, options={"name": name})


def layers_under(predictions: Iterable[Term]) -> list[Term]:
    """The inputs and layers that these terms depend on, each after those that it reads."""
    found, waiting = set[Term](), list(predictions)
    while waiting:
        for term in waiting.pop().within():
            if term.op in ("input", "layer") and term not in found:
                found.add(term)
                waiting += term.parts
    return sorted(found, key=lambda term: term.serial)


def inputs_under(predictions: Iterable[Term], name: str) -> list[Term]:
    """The input of this name, once for each shape in which these terms read it."""
    return [term for term in layers_under(predictions) if term.options.get("name") == name]


def layer(term: Term) -> Term:
    """A linear layer that the term predicts."""
    return Term("layer", term.shape, (resolved(term),))


def activate(term: Term, activation: Activation) -> Term:
    """The activation of a term. A clip needs no layer if the term lies within it already."""
    if isinstance(activation, Clipping) and (term.upper_bound or math.nan) <= activation.bounds[1]:
        return term
    return replace(layer(term), activation=activation)


def unweighted(term: Term) -> Term:
    return layer(term) if term.has(*WEIGHTED) else term


def shared(term: Term) -> Term:
    """A term that can have several readers, each of which would otherwise copy its weights."""
    return layer(term) if term.has(*WEIGHTED, "affine") and term.op != "pad" else term


def resolved(term: Term) -> Term:
    """The term with no waiting `affine` or `pad`. What is no plain gain gets weights of its own."""
    if term.op == "pad":
        raise Unsupported("it reads padding, which only a convolution or a pool can")
    if term.op != "affine":
        return term
    (source,), axes = term.parts, len(term.shape) - 1
    if _is_gain(term.weight, term.bias):
        gain = float(str(np.float32(term.weight[0])))  # its shortest decimal
        return Term("*", term.shape, (source,), {"gain": gain})
    if axes == 0:
        return dense(source, np.diag(term.weight), term.bias)
    weight = term.weight.reshape(-1, 1, *[1] * axes)
    return conv(source, weight, term.bias, (1,) * axes, ((0, 0),) * axes, groups=len(weight))


def affine(term: Term, scale: Array, shift: Array) -> Term:
    """term · scale + shift, with a value of each for every channel."""
    if (scale == 1).all() and not shift.any():
        return term
    if term.op in (*WEIGHTED, "affine"):
        return replace(term, weight=(term.weight.T * scale).T, bias=term.bias * scale + shift)
    if term.op == "*":
        return affine(term.parts[0], scale * term.options["gain"], shift)
    if term.op == "+" and term.has(*WEIGHTED) and _is_gain(scale, shift):
        return join("+", [affine(part, scale, shift) for part in term.parts])
    if term.op == "+" and (scale == 1).all():
        for at, part in enumerate(term.parts):
            if _absorbs(part):
                shifted = affine(part, scale, shift)
                return replace(term, parts=(*term.parts[:at], shifted, *term.parts[at + 1 :]))
    if not _absorbs(term):
        return Term("affine", term.shape, (unweighted(resolved(term)),), {}, scale, shift)
    if term.op == "+":
        shares = [(scale, shift * (at == 0)) for at in range(len(term.parts))]
    else:
        cuts = np.cumsum([part.shape[0] for part in term.parts[:-1]])
        shares = list(zip(np.split(scale, cuts), np.split(shift, cuts), strict=True))
    parts = (affine(part, *share) for part, share in zip(term.parts, shares, strict=True))
    return replace(term, parts=tuple(parts))


def _is_gain(scale: Array, shift: Array) -> bool:
    return bool(
        (scale == scale[0]).all() and LEAST_GAIN <= scale[0] <= MOST_GAIN and not shift.any()
    )


def _absorbs(term: Term) -> bool:
    if term.op in ("+", "concat"):
        return all(map(_absorbs, term.parts))
    return term.op in WEIGHTED


def flatten(term: Term) -> Term:
    if len(term.shape) == 1:
        return term
    if term.op == "affine":
        run = term.size // term.shape[0]
        return affine(flatten(term.parts[0]), term.weight.repeat(run), term.bias.repeat(run))
    return Term("flatten", (term.size,), (resolved(term),))


def join(op: str, terms: Sequence[Term]) -> Term:
    """A sum, or a concatenation along the channels."""
    parts = [p for term in map(resolved, terms) for p in (term.parts if term.op == op else [term])]
    first = parts[0].shape
    if any(part.shape[1:] != first[1:] for part in parts):
        shapes = " and ".join(str(list(term.shape)) for term in terms)
        raise Unsupported(f"it joins layers of {shapes}, which differ in more than their channels")
    shape = first if op == "+" else (sum(part.shape[0] for part in parts), *first[1:])
    return Term(op, shape, tuple(parts)) if len(parts) > 1 else parts[0]


def pad(term: Term, pads: Pads) -> Term:
    if not np.any(pads):
        return term
    term, pads = _take_padding(term, pads)
    shape = (size + sum(ends) for size, ends in zip(term.shape[1:], pads, strict=True))
    return Term("pad", (term.shape[0], *shape), (term,), {"pads": pads})


def _take_padding(term: Term, pads: Pads) -> tuple[Term, Pads]:
    if term.op != "pad":
        return term, pads
    both = zip(pads, term.options["pads"], strict=True)
    return term.parts[0], tuple((a + c, b + d) for (a, b), (c, d) in both)


def dense(source: Term, weight: Array, bias: Array) -> Term:
    if source.op == "affine":
        return dense(source.parts[0], weight * source.weight, bias + weight @ source.bias)
    source = source.parts[0] if source.op == "flatten" else resolved(source)
    return Term("dense", (len(weight),), (unweighted(source),), {}, weight, bias)


def conv(source: Term, weight: Array, bias: Array, stride: Sizes, pads: Pads, groups: int) -> Term:
    source, pads = _take_padding(source, pads)
    if weight.shape[1] * groups != source.shape[0]:
        raise _unsuited(weight, source)
    # Padding is added after a shift, so a shift can move into the bias only where there is none.
    source, weight, bias = _operand(source, weight, bias, groups, takes_shift=not np.any(pads))
    # Uneven padding is even padding under a kernel with zeros on the side that had less.
    padding = tuple(max(ends) for ends in pads)
    weight = np.pad(weight, [(0, 0), (0, 0), *((max(e) - e[0], max(e) - e[1]) for e in pads)])
    window = _window(source, weight.shape[2:], stride, padding)
    options = {"kernel": window.kernel, "stride": stride, "padding": padding, "groups": groups}
    return Term("conv", (len(weight), *window.grid), (source,), options, weight, bias)


def conv_transpose(
    source: Term, weight: Array, bias: Array, stride: Sizes, pads: Pads, groups: int
) -> Term:
    """`weight` has ONNX's layout. `pads` come off the result, and negative ones lengthen it."""
    source, zeros = _take_padding(source, ((0, 0),) * len(stride))
    if len(weight) != source.shape[0] or len(weight) % groups:
        raise _unsuited(weight, source)
    _check_axes(source)
    # Pixels sum different taps, so no bias for a whole channel can stand for a shift.
    source, weight, bias = _operand(
        source, swap_channels(weight, groups), bias, groups, takes_shift=False
    )
    # What one end keeps beyond the other is output padding if it can be, or zeros in the kernel.
    before, after = np.transpose(pads) - np.transpose(zeros) * stride
    padding = np.maximum(before, after).clip(0)
    extra = np.minimum(padding - after, np.subtract(stride, 1))
    ends = zip(padding - before, padding - after - extra, strict=True)
    weight = np.pad(weight, [(0, 0), (0, 0), *ends])
    options = {
        "kernel": weight.shape[2:],
        "stride": stride,
        "padding": tuple(padding.tolist()),
        "output_padding": tuple(extra.tolist()),
    }
    shape = Window.making(len(weight), source.shape[1:], *options.values()).shape
    if min(shape) < 1:
        raise Unsupported("its padding leaves nothing of its result")
    return Term("conv_transpose", shape, (source,), {**options, "groups": groups}, weight, bias)


def _operand(
    source: Term, weight: Array, bias: Array, groups: int, *, takes_shift: bool
) -> tuple[Term, Array, Array]:
    """A source that a kernel can read, and the parameters with any waiting `affine` in them."""
    if source.op == "affine" and (takes_shift or not source.bias.any()):
        scale, shift = (
            values.reshape(groups, -1, *[1] * (weight.ndim - 2)).repeat(len(weight) // groups, 0)
            for values in (source.weight, source.bias)
        )
        bias = bias + (weight * shift).reshape(len(weight), -1).sum(axis=1)
        source, weight = source.parts[0], weight * scale
    source = unweighted(resolved(source))
    return layer(source) if groups > 1 and source.has("concat") else source, weight, bias


def _unsuited(weight: Array, source: Term) -> Unsupported:
    return Unsupported(f"its weight of {list(weight.shape)} does not suit {list(source.shape)}")


def pool(op: str, source: Term, kernel: Sizes, stride: Sizes, pads: Pads) -> Term:
    if op == "maxpool" and source.op == "pad" and source.parts[0].upper_bound is None:
        raise Unsupported("it pools zeros of padding with values that may be negative")
    source, pads = _take_padding(source, pads)
    if any(a != b or 2 * a > size for (a, b), size in zip(pads, kernel, strict=True)):
        raise Unsupported("a pool's padding must be even, and at most half its kernel")
    if set(kernel) == set(stride) == {1}:
        return source
    if source.op == "affine" and (
        (source.weight >= 0).all() if op == "maxpool" else not (np.any(pads) and source.bias.any())
    ):
        return affine(pool(op, source.parts[0], kernel, stride, pads), source.weight, source.bias)
    source = unweighted(resolved(source))
    if source.has("maxpool", "avgpool") or (op == "maxpool" and source.has("+")):
        source = layer(source)
    window = _window(source, kernel, stride, tuple(before for before, _ in pads))
    options = {"kernel": kernel, "stride": stride, "padding": window.padding}
    return Term(op, (window.channels, *window.grid), (source,), options)


def _check_axes(source: Term) -> None:
    if len(source.shape) not in (2, 3):
        raise Unsupported(f"it slides over {list(source.shape)}, and the most is two axes")


def _window(source: Term, kernel: Sizes, stride: Sizes, padding: Sizes) -> Window:
    _check_axes(source)
    window = Window(source.shape, kernel, stride, padding)
    if min(window.grid) < 1:
        raise Unsupported(f"its kernel of {list(kernel)} does not fit in {list(source.shape)}")
    return window
