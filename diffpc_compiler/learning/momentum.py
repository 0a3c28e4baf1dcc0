"""AdamW and SGD on float32 master weights, and their rounding to a target's integers.

One pass over memory does both. Every float operation is in a fixed order, so the same gradients
give the same bits on any CPU and any number of threads.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.backend import KernelOptimizer
from diffpc_compiler.backend.tensors import Tensors
from diffpc_compiler.formats import Format
from diffpc_compiler.native import Kernel, Pointer, Step, Struct, in_order, in_parallel, launch
from diffpc_compiler.native.simd import LANES, load, load_first, splat, sqrt, store, to_fixed, where
from diffpc_compiler.network.settings import Learn
from diffpc_compiler.support.caching import cached_property

BETA_2 = 0.999
EPSILON = 1e-11
"""Far below the usual 1e-8, because errors shrink by orders of magnitude on their way down."""
BLOCK = 8192
"""The weights in one part of the work. It fixes the order in which the norm is summed."""
TINY = 1e-20
"""Keeps idle moments out of the denormal range, where arithmetic is many times slower."""


class Rates(Struct):
    """What all weights share."""

    adam: int
    momentum: float
    schedule: Pointer[np.float32]
    """For each step to come: its rate, its ε, and the share of a weight that decay leaves."""
    clip: float
    clipping: Pointer[np.float32]
    squares: Pointer[np.float32]
    square_count: int


class Segment(Struct):
    """One tensor. It is also rounded into `integers`, unless `resolution` is 0."""

    rates: Rates
    master: Pointer[np.float32]
    pace: float
    unit: int
    """The number of weights in one item of work."""
    gradient: Pointer[np.float32]
    window: int
    """Unless this is 0, each thread has this much of `gradient`, for only the items in hand."""
    first: Pointer[np.float32]
    second: Pointer[np.float32]
    squares: Pointer[np.float32]
    integers: Pointer[Any]
    resolution: float
    limit: float
    is_masked: int
    mask: Pointer[np.float32]


class MomentumOptimizer(KernelOptimizer):
    """AdamW or SGD, which both keep moments of the gradients."""

    gradients: Tensors

    def __init__(
        self, settings: Learn, parameters: Tensors, paces: Mapping[str, float] | None = None
    ) -> None:
        """`paces` multiply Adam's steps. A tensor that they leave out is frozen."""
        paces = dict.fromkeys(parameters, 1.0) if paces is None else paces
        shapes = {name: array.shape for name, array in parameters.items()}
        super().__init__(settings)
        self.gradients, self.first, self.second = Tensors(shapes), Tensors(shapes), Tensors(shapes)
        sizes = {name: flat.size for name, flat in parameters.flat.items()}
        starts = np.cumsum([0, *(-(-size // BLOCK) * LANES for size in sizes.values())])
        squares = np.zeros(starts[-1], np.float32)
        self._rates = Rates(
            adam=settings.kind == "adamw",
            momentum=settings.momentum,
            clip=settings.clip or 0,
            clipping=np.ones(1, np.float32),
            squares=squares,
            square_count=squares.size,
        )
        self._fields = {
            name: {
                "rates": self._rates,
                "master": parameters.flat[name],
                "pace": paces[name] if settings.kind == "adamw" else 1.0,
                "unit": 1,
                "gradient": self.gradients.flat[name],
                "first": self.first.flat[name],
                "second": self.second.flat[name],
                "squares": squares[start:],
            }
            for name, start in zip(shapes, starts, strict=False)
            if name in paces
        }
        self._rounding: dict[str, dict[str, Any]] = {
            n: {"integers": np.zeros(0, np.int16)} for n in shapes
        }

    def gain(self, rate: float) -> float:
        return -1.0

    def retained(self, rate: float) -> float:
        return 1 - rate * self.settings.weight_decay

    def round_into(self, integers: Tensors, formats: Mapping[str, Format], masks: Tensors) -> None:
        self._rounding = {
            name: {
                "integers": integers.flat[name],
                "resolution": 1 / f.step,
                "limit": f.float_limit,
            }
            | ({"is_masked": 1, "mask": masks.flat[name]} if name in masks else {})
            for name, f in formats.items()
        }
        vars(self).pop("_step", None)

    def step(self, rate: float) -> None:
        self.schedule([rate])
        self.steps += 1
        launch(self._step)

    def schedule(self, rates: Sequence[float]) -> None:
        settings, table = self.settings, list[float]()
        for step, rate in enumerate(rates, self.steps + 1):
            size, correction = rate, 1.0
            if settings.kind == "adamw":  # with Adam's two bias corrections folded in
                correction = math.sqrt(1 - BETA_2**step)
                size *= correction * (1 - settings.momentum) / (1 - settings.momentum**step)
            table += size, EPSILON * correction, self.retained(rate)
        self._rates.set(schedule=np.array(table, np.float32))

    def stepping(self, names: Iterable[str]) -> Step:
        segments = [Segment(**self._fields[name], **self._rounding[name]) for name in names]

        def over_all(kernel: Kernel) -> list[Step]:
            return [in_parallel(Step(kernel, s), BLOCK, s.get("master").size) for s in segments]

        if self.settings.clip is None:
            return in_order(over_all(_update))
        return in_order(
            [*over_all(_sum_squares), Step(_find_clipping, self._rates), *over_all(_update)]
        )

    def stepping_rows(self, name: str, windows: NDArray[np.float32]) -> Step:
        own = {"gradient": windows, "window": windows.shape[1], "unit": len(self.first[name])}
        return Step(_update, Segment(**self._fields[name] | own, **self._rounding[name]))

    @cached_property
    def _step(self) -> Step:
        return self.stepping(self._fields)


@Kernel
def _sum_squares(segment: Segment, start: int, stop: int, tick: int, thread: int) -> None:
    squares = splat(0, np.float32)
    for i in range(start, stop, LANES):
        gradient = load(segment.gradient, i)
        squares += gradient * gradient
    store(segment.squares, start // BLOCK * LANES, squares)


@Kernel
def _find_clipping(rates: Rates, start: int, stop: int, tick: int, thread: int) -> None:
    square = 0.0
    for i in range(rates.square_count):
        square += rates.squares[i]
    rates.clipping[0] = min(1.0, rates.clip / (math.sqrt(square) + 1e-6))


@Kernel
def _update(s: Segment, start: int, stop: int, tick: int, thread: int) -> None:
    """A weight's step is one long chain of slow operations, too long for the CPU to overlap with
    the next. So each turn of the loop takes the last, middle and first links of three chains."""
    now, clipping, momentum = s.rates.schedule + 3 * tick, s.rates.clipping[0], s.rates.momentum
    rate, epsilon, retained, is_adam = now[0] * s.pace, now[1], now[2], s.rates.adam
    start, stop = start * s.unit, stop * s.unit
    gradients = s.gradient + (thread * s.window - start if s.window else 0)
    master, firsts, seconds, integers = s.master, s.first, s.second, s.integers
    resolution, limit, is_masked, mask = s.resolution, s.limit, s.is_masked, s.mask
    first = root = direction = splat(0, np.float32)
    for i in range(start, stop + 2 * LANES, LANES):
        done = i - 2 * LANES
        if done >= start:
            weight = used = load(master, done) * retained - direction * rate
            if is_masked:
                factor = load(mask, done)
                weight, used = where(factor != 0, weight, 0), weight * factor
            store(master, done, weight)
            if resolution:
                store(integers, done, to_fixed(used, resolution, limit))
        direction = first / (root + epsilon) if is_adam else first
        if i < stop:
            # The first moment is a plain sum, which Adam's rate makes a mean.
            gradient = load_first(gradients, i, stop - i) * clipping
            first = load(firsts, i) * momentum + gradient + TINY - TINY
            store(firsts, i, first)
            if is_adam:
                second = load(seconds, i) * BETA_2 + (
                    gradient * gradient * (1 - BETA_2) + TINY**1.5
                )
                store(seconds, i, second)
                root = sqrt(second)
