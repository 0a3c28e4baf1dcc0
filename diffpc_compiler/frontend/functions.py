"""The table of functions in a layer's expression. A new kind of connection starts here."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from typing import Literal

from diffpc_compiler.frontend import signals, sliding
from diffpc_compiler.frontend.limits import MAX_NEURONS
from diffpc_compiler.frontend.signals import Signal, Site
from diffpc_compiler.frontend.signatures import Signature
from diffpc_compiler.frontend.values import Flag, Maybe, Operand, PerAxis, Real, Whole
from diffpc_compiler.network import Activation, Clip, ReLU

RELU6 = Clip(6.0)
DROPOUT_RATE = Real(0, 0.9)

_COUNT = Whole(1, MAX_NEURONS)
_EXTENT = PerAxis(_COUNT)
_PADDING = PerAxis(Whole(0, MAX_NEURONS))


class Role(Enum):
    """A layer is `dropout(activation(prediction))`. The first three make up a prediction."""

    WEIGHTED = auto()
    POOL = auto()
    LAYOUT = auto()
    ACTIVATION = auto()
    DROPOUT = auto()


@dataclass(frozen=True)
class Function:
    """`apply` gets the site, the signals of the operands, then the other parameters by name.

    The operand is the first parameter. A function with no parameters takes any number of them.
    """

    signature: Signature
    role: Role
    apply: Callable[..., Signal]

    @property
    def operand(self) -> str | None:
        return next(iter(self.signature.parameters), None)

    @property
    def settings(self) -> list[str]:
        return list(self.signature.parameters)[1:]


def _pool(kind: Literal["max", "avg"]) -> Function:
    signature = Signature(
        f"{kind}pool",
        {
            "source": Operand(),
            "kernel": _EXTENT,
            "stride": Maybe(_EXTENT, "kernel"),
            "padding": _PADDING,
        },
        positional=4,
        required=2,
        defaults={"stride": None, "padding": 0},
    )
    return Function(signature, Role.POOL, partial(sliding.pool, kind))


def _activation(signature: Signature, make: Callable[..., Activation]) -> Function:
    def apply(site: Site, term: Signal, **values: float) -> Signal:
        return replace(term, activation=make(**values))

    return Function(signature, Role.ACTIVATION, apply)


def _dropout(site: Site, value: Signal, *, p: float) -> Signal:
    return replace(value, dropout=p)


_TABLE = (
    Function(
        Signature(
            "dense",
            {"source": Operand(), "units": _COUNT, "bias": Flag()},
            positional=2,
            required=2,
            defaults={"bias": True},
        ),
        Role.WEIGHTED,
        signals.dense,
    ),
    Function(
        Signature(
            "conv",
            {
                "source": Operand(),
                "filters": _COUNT,
                "kernel": _EXTENT,
                "stride": _EXTENT,
                "padding": Maybe(_PADDING, "same", or_none=False),
                "groups": _COUNT,
                "bias": Flag(),
            },
            positional=5,
            required=3,
            defaults={"stride": 1, "padding": 0, "groups": 1, "bias": True},
        ),
        Role.WEIGHTED,
        sliding.conv,
    ),
    _pool("max"),
    _pool("avg"),
    Function(
        Signature("flatten", {"source": Operand()}, positional=1, required=1),
        Role.LAYOUT,
        signals.flatten,
    ),
    Function(Signature("concat", {}), Role.LAYOUT, signals.concat),
    _activation(Signature("relu", {"term": Operand()}, positional=1, required=1), ReLU),
    _activation(Signature("relu6", {"term": Operand()}, positional=1, required=1), lambda: RELU6),
    _activation(
        Signature(
            "clip",
            {"term": Operand(), "max": Real(0, 65_536, open_low=True)},
            positional=2,
            required=1,
            defaults={"max": 1.0},
        ),
        Clip,
    ),
    Function(
        Signature("dropout", {"term": Operand(), "p": DROPOUT_RATE}, positional=2, required=2),
        Role.DROPOUT,
        _dropout,
    ),
)

FUNCTIONS = {function.signature.name: function for function in _TABLE}
SUM = Function(Signature("a sum", {}), Role.LAYOUT, signals.add)
