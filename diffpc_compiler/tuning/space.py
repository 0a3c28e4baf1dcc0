"""The search space: `schedule.n=3..8`, `learn.lr=1e-4..1e-2:log`, `quantize.weights=4,6,8`."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import TypeAlias

from diffpc_compiler.errors import CompileError, TuneError
from diffpc_compiler.frontend.overrides import override_text, override_texts
from diffpc_compiler.frontend.statements import STATEMENTS
from diffpc_compiler.passes import Pipeline
from diffpc_compiler.passes.spelling import split_list
from diffpc_compiler.tuning.trials import NetworkTemplate, Point
from diffpc_dsl import Source, SourceError, parse_expression, parse_override, unparse
from diffpc_dsl.syntax import Number, Override

Space: TypeAlias = Mapping[str, object] | Iterable[str]
"""`KEY=VALUES` texts, or a mapping from each key to such a text of values or to a list of them."""

ORIGIN = "--search"
DIGITS = 3
"""The digits that a drawn number is rounded to, since it will be written into a `.dpc` file."""
MOST_CONTEXTS = 100
_FORMS = "write KEY=A,B,C or KEY=LOW..HIGH, which may end in :STEP or :log"
_RANGE = re.compile(r"(?P<low>[^,:]+?)\.\.(?P<high>[^,:]+)(:(?P<step>[^,:]+))?")


@dataclass(frozen=True)
class Choices:
    key: str
    values: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.key}={','.join(self.values)}"

    @property
    def count(self) -> int:
        return len(self.values)

    @property
    def test_values(self) -> Sequence[str]:
        """The values that are checked against the network before anything trains."""
        return self.values

    def value(self, index: int) -> str:
        return self.values[index]


@dataclass(frozen=True)
class Steps:
    """`count` evenly spaced numbers. They are decimal, so that three steps of 0.1 make 0.3."""

    key: str
    low: Decimal
    step: Decimal
    count: int

    def __str__(self) -> str:
        return f"{self.key}={self.value(0)}..{self.value(self.count - 1)}:{_text(self.step)}"

    @property
    def test_values(self) -> Sequence[str]:
        return [self.value(index) for index in (0, 1, self.count - 1)]

    def value(self, index: int) -> str:
        return _text(self.low + index * self.step)


@dataclass(frozen=True)
class Interval:
    """A range that is sampled, because no grid can list it."""

    key: str
    low: float
    high: float
    is_log: bool
    is_whole: bool

    def __str__(self) -> str:
        return f"{self.key}={'..'.join(self.test_values)}{':log' if self.is_log else ''}"

    @property
    def test_values(self) -> Sequence[str]:
        return [_text(self.low), _text(self.high)]

    def value(self, number: float) -> str:
        if not self.is_whole:
            scale = number if self.is_log else min(abs(number), self.high - self.low)
            number = round(number, DIGITS - 1 - math.floor(math.log10(scale or 1)))
        return _text(min(max(number, self.low), self.high))


Axis: TypeAlias = Choices | Steps | Interval


def read_space(space: Space, template: NetworkTemplate) -> list[Axis]:
    """The axes of a space. Raises an error for any value that the network could never take."""
    if isinstance(space, Mapping):
        space = [_axis_text(key, values) for key, values in space.items()]
    axes = [_axis(text, template) for text in ([space] if isinstance(space, str) else space)]
    keys = [axis.key for axis in axes]
    if twice := [key for key in keys if keys.count(key) > 1]:
        raise TuneError(f"{twice[0]} is searched twice; give all its values in one {ORIGIN}")
    if fixed := [key for key in keys if key in fixed_keys(template)]:
        raise TuneError(f"{fixed[0]} is both searched and set; leave out one or the other")

    settled = []
    for axis in axes:
        # A value may need another's, as `schedule.c` needs `schedule.kind=constant_decay`.
        contexts = [{}, *({a.key: value} for a in axes if a is not axis for value in a.test_values)]
        contexts += _option_points([a for a in axes if a is not axis], template)
        for value in axis.test_values:
            if error := _error_at(template, {axis.key: value}, contexts):
                raise error
        if isinstance(axis, Interval) and axis.low % 1 == axis.high % 1 == 0:
            # The setting decides, so `learn.warmup=0..1` is not just the two numbers 0 and 1.
            is_whole = _error_at(template, {axis.key: _text(axis.low + 0.5)}, contexts) is not None
            axis = replace(axis, is_whole=is_whole)
            if is_whole and not axis.is_log:
                axis = Steps(axis.key, Decimal(axis.low), Decimal(1), int(axis.high - axis.low) + 1)
        settled.append(axis)
    return settled


def fixed_keys(template: NetworkTemplate) -> set[str]:
    """The keys that the template's overrides set."""
    own, options = template.split({})
    return {_key(parse_override(text)) for text in own} | {f"{o.name}.{o.option}" for o in options}


def first_pipeline(template: NetworkTemplate, axes: Sequence[Axis]) -> Pipeline:
    """The passes at the first point that they take, as an option may have no value until then."""
    *points, last = _option_points(axes, template)
    for point in points:
        with suppress(CompileError):
            return template.pipeline(point)
    return template.pipeline(last)


def _option_points(axes: Sequence[Axis], template: NetworkTemplate) -> list[Point]:
    """Points that give every searched option of a pass a value."""
    options = [axis for axis in axes if template.is_option(axis.key)]
    rows = itertools.product(*([(a.key, value) for value in a.test_values] for a in options))
    return list(map(dict, itertools.islice(rows, MOST_CONTEXTS)))


def _axis_text(key: str, values: object) -> str:
    if isinstance(values, str) or not isinstance(values, Iterable):
        return f"{key}={values}"
    return f"{key}={','.join(map(override_text, values))}"


def _axis(text: str, template: NetworkTemplate) -> Axis:
    name, _, values = (part.strip() for part in text.partition("="))
    if not name or not values:
        raise TuneError(f"{ORIGIN} {text}: a key and its values are needed; {_FORMS}")
    is_option = template.is_option(name)
    key = "".join(name.split()) if is_option else _key(parse_override(f"{name}=0", ORIGIN))
    if ".." not in values:
        listed = split_list(values) if is_option else map(unparse, _listed(text).arguments)
        if not (choices := tuple(dict.fromkeys(filter(None, listed)))):
            raise TuneError(f"{ORIGIN} {text}: it lists no values; {_FORMS}")
        return Choices(key, choices)
    if "..." in values or not (match := _RANGE.fullmatch(values)):
        raise TuneError(f"{ORIGIN} {text}: this is not a range; {_FORMS}")

    step = (match["step"] or "").strip().lower()
    low, high = _number(match["low"], text), _number(match["high"], text)
    if low >= high:
        raise TuneError(f"{ORIGIN} {text}: a range must rise; put the lower end first")
    if step == "log" and low <= 0:
        raise TuneError(f"{ORIGIN} {text}: a log range must lie above 0; raise its lower end")
    if step in ("", "log"):
        return Interval(key, float(low), float(high), is_log=bool(step), is_whole=False)
    if not 0 < (size := _number(step, text)) <= high - low:
        raise TuneError(f"{ORIGIN} {text}: the step must be above 0, and no longer than the range")
    return Steps(key, low, size, int((high - low) / size) + 1)


def _listed(text: str) -> Override:
    try:
        return parse_override(text, ORIGIN)
    except SourceError as error:  # the key is sound, and the parser's hints know of no ranges
        raise SourceError(
            *(
                d if "leading zero" in d.message else replace(d, hint=_FORMS)
                for d in error.diagnostics
            )
        ) from None


def _number(part: str, text: str) -> Decimal:
    try:
        if isinstance(node := parse_expression(part), Number):
            return Decimal(repr(node.value))
    except SourceError:
        pass
    raise TuneError(f"{ORIGIN} {text}: '{part.strip()}' is not a number; {_FORMS}")


def _text(number: float | Decimal) -> str:
    return str(int(number) if number == int(number) else float(number))


def _key(override: Override) -> str:
    """The canonical spelling of an override's key. Only layers' names are case-sensitive."""
    head = override.subject
    rest = (name.word for name in (override.term, override.key) if name)
    return ".".join([head.word if head.word in STATEMENTS else head.text, *rest])


def _error_at(
    template: NetworkTemplate, point: Point, contexts: Sequence[Point]
) -> SourceError | CompileError | None:
    """The error that `point` causes, or None if it is valid in any of the contexts."""
    (key,), (text,) = point, override_texts(point)
    build = template.pipeline if template.is_option(key) else template.network
    errors: list[SourceError | CompileError] = []
    for others in contexts:
        try:
            build(others | point)
            return None
        except (SourceError, CompileError) as error:
            errors.append(error)
    if not isinstance(errors[0], SourceError):
        return CompileError(f"{ORIGIN} {text}: {errors[-1]}")
    source = Source(ORIGIN, text)
    # `[3, 4]` and `range(3, 5)` look like several values, and are one.
    hint = _FORMS if text.partition("=")[2].startswith(("[", "range(")) else ""
    return SourceError(
        *(
            replace(d, span=replace(d.span, source=source), hint=d.hint or hint)
            if d.span.source.text == text
            else d
            for d in errors[0].diagnostics
        )
    )
