"""An ONNX tensor as a `Term` whose values have been rearranged.

The language has no transpose, and reshapes only by flattening. So a graph's `Transpose` and
`Reshape` move only an index, and cost nothing if what reads them can undo that: a dense layer by
reordering its columns, or a convolution by finding its channels first again.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from diffpc_compiler.data.samples import Array
from diffpc_compiler.interop import terms
from diffpc_compiler.interop.terms import Sizes, Term, Unsupported


@dataclass(frozen=True, eq=False)
class View:
    term: Term
    index: Array
    """In the shape of one sample of the tensor: which of the term's values lies at each place."""

    @classmethod
    def of(cls, term: Term, shape: Sizes | None = None) -> View:
        """The term's values in their own order."""
        return cls(term, np.arange(term.size).reshape(shape or term.shape))

    @property
    def shape(self) -> Sizes:
        return self.index.shape

    @property
    def is_ordered(self) -> bool:
        return np.array_equal(self.index.ravel(), np.arange(self.index.size))

    def holding(self, term: Term) -> View:
        """The same arrangement of another term."""
        return View(term, self.index)

    def moved(self, source: int, destination: int) -> View:
        return View(self.term, np.moveaxis(self.index, source, destination))

    def rearranged(self, index: Array) -> View:
        """An input can be declared in any shape, so it takes that which the graph gives it."""
        view, term = View(self.term, index), self.term
        if (
            index.ndim == 1
            or index.shape == term.shape
            or not (self.is_ordered and view.is_ordered)
        ):
            return view
        if term.op == "input":
            return View.of(replace(term, shape=index.shape))
        if term.op == "affine" and term.parts[0].op == "input":
            maps = (each.repeat(term.size // len(each)) for each in (term.weight, term.bias))
            return View.of(replace(term.parts[0], shape=index.shape)).affine(
                *(m.reshape(index.shape) for m in maps)
            )
        return view

    def has_channels_along(self, axes: Sequence[int]) -> bool:
        """Whether these axes, taken as one, count the term's channels."""
        channels = self.term.shape[0]
        index = np.moveaxis(self.index, axes, range(len(axes))) // (self.term.size // channels)
        return np.prod(index.shape[: len(axes)]) == channels and bool(
            (np.arange(channels) == index.reshape(channels, -1).T).all()
        )

    def affine(self, scale: Any, shift: Any) -> View:
        """tensor · scale + shift, with constants that broadcast as in ONNX."""
        constants, term = [self.in_term_order(np.asarray(v)) for v in (scale, shift)], self.term
        runs = np.reshape(constants, (2, term.shape[0], -1))
        if np.array_equal(runs, runs[..., :1].repeat(runs.shape[2], axis=2), equal_nan=True):
            return self.holding(terms.affine(term, *runs[..., 0]))
        if len(self.shape) > 1:
            raise Unsupported("its constant varies within a channel")
        return self.holding(terms.affine(terms.flatten(term), *constants))

    def in_term_order(self, values: Array) -> Array:
        rank = len(self.shape)
        if values.ndim > rank + 1 or (values.ndim > rank and len(values) > 1):
            raise Unsupported(f"its constant of {list(values.shape)} varies over the batch")
        ordered = np.empty(self.term.size)
        ordered[self.index] = np.broadcast_to(values, (1, *self.shape))[0]
        return ordered


@dataclass(frozen=True)
class Sliding:
    """The axes that a window slides along, matched between a view and its term.

    Exporters add and remove axes of length 1 to use 2-D operators on 1-D data.
    """

    view: View
    axes: tuple[int | None, ...]
    """For each of the term's axes after its channels, which of the view's it is, if any."""

    @classmethod
    def over(cls, view: View, is_padded: Sequence[bool]) -> Sliding:
        ours, theirs = view.term.shape[1:], view.shape[1:]
        if ours and view.is_ordered and view.shape[0] == view.term.shape[0]:
            if ours == theirs:
                return cls(view, tuple(range(len(ours))))
            used = [at for at, size in enumerate(theirs) if size > 1 or is_padded[at]]
            if [theirs[at] for at in used] == [size for size in ours if size > 1]:
                return cls(view, tuple(used.pop(0) if size > 1 else None for size in ours))
        raise Unsupported(
            f"it reads a layer of {list(view.term.shape)} rearranged as {list(view.shape)}, "
            "and a window slides only over a layer's own axes"
        )

    def pick(self, values: Sequence[Any], idle: Any) -> tuple[Any, ...]:
        """A value for each of the term's axes, from one for each of the view's."""
        return tuple(idle if at is None else values[at] for at in self.axes)

    def result(self, term: Term) -> View:
        """What the window made, with the view's axes."""
        sizes = dict(zip(self.axes, term.shape[1:], strict=True))
        grid = (sizes.get(at, 1) for at in range(len(self.view.shape) - 1))
        return View.of(term, (term.shape[0], *grid))
