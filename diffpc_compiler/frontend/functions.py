"""The table of functions in a layer's expression. A new kind of connection starts here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial

from diffpc_compiler.frontend import signals, sliding
from diffpc_compiler.frontend.limits import MAX_CLASSES, MAX_DELAY, MAX_NEURONS
from diffpc_compiler.frontend.signals import Signal, Site
from diffpc_compiler.frontend.signatures import Signature
from diffpc_compiler.frontend.values import Flag, Maybe, Operand, PerAxis, Real, Type, Whole
from diffpc_compiler.network import (
    GELU,
    Activation,
    BinaryCrossEntropy,
    Clip,
    HardTanh,
    LeakyReLU,
    ReLU,
    Sigmoid,
    SoftmaxCrossEntropy,
    Tanh,
)

RELU6 = Clip(6.0)
DROPOUT_RATE = Real(0, 0.9)

_COUNT = Whole(1, MAX_NEURONS)
_EXTENT = PerAxis(_COUNT)
_PADDING = PerAxis(Whole(0, MAX_NEURONS))


class Role(Enum):
    """A function's place in `dropout(activation(prediction))`. The first three predict."""

    WEIGHTED = auto()
    POOL = auto()
    LAYOUT = auto()
    ACTIVATION = auto()
    DROPOUT = auto()


OUTER = (Role.ACTIVATION, Role.DROPOUT)


@dataclass(frozen=True)
class Function:
    """A function of the language. Its first parameter is its operand; with none, it takes many.

    `apply` gets the site, the signals of the operands, then the other parameters by name.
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


def _function(
    name: str,
    role: Role,
    apply: Callable[..., Signal],
    parameters: Mapping[str, Type],
    **defaults: object,
) -> Function:
    """A row of the table. Arguments may go unnamed, except for `groups` and `bias`."""
    positional = len(parameters.keys() - {"groups", "bias"})
    return Function(Signature(name, parameters, positional, defaults), role, apply)


def _activation(
    make: Callable[..., Activation], site: Site, term: Signal, **values: float
) -> Signal:
    return replace(term, activation=make(**values))


def _leaky(slope: float) -> Activation:
    return LeakyReLU(slope)


def _softmax(site: Site, term: Signal) -> Signal:
    if len(term.shape) > 1:
        message = f"softmax takes a vector of classes, but {term.described}"
        raise site.error(message, "flatten(…) makes a vector of it")
    if not 2 <= term.size <= MAX_CLASSES:
        message = f"softmax takes 2 to {MAX_CLASSES:,} classes, but {term.described}"
        raise site.error(message, "sigmoid(…) gives each neuron a probability of its own")
    return replace(term, loss=SoftmaxCrossEntropy())


def _binary(site: Site, term: Signal) -> Signal:
    return replace(term, loss=BinaryCrossEntropy())


def _dropout(site: Site, value: Signal, *, p: float) -> Signal:
    return replace(value, dropout=p)


_SOURCE: dict[str, Type] = {"source": Operand()}
_TERM: dict[str, Type] = {"term": Operand()}
_DENSE: dict[str, Type] = {**_SOURCE, "units": _COUNT, "bias": Flag()}
_CONV: dict[str, Type] = {
    **_SOURCE,
    "filters": _COUNT,
    "kernel": _EXTENT,
    "stride": _EXTENT,
    "padding": Maybe(_PADDING, "same", or_none=False),
    "groups": _COUNT,
    "bias": Flag(),
}
_CONV_TRANSPOSE: dict[str, Type] = {
    **_SOURCE,
    "filters": _COUNT,
    "kernel": _EXTENT,
    "stride": _EXTENT,
    "padding": _PADDING,
    "output_padding": _PADDING,
    "groups": _COUNT,
    "bias": Flag(),
}
_POOL: dict[str, Type] = {
    **_SOURCE,
    "kernel": _EXTENT,
    "stride": Maybe(_EXTENT, "kernel"),
    "padding": _PADDING,
}
_DELAY: dict[str, Type] = {**_SOURCE, "frames": Whole(1, MAX_DELAY)}
_CLIP: dict[str, Type] = {**_TERM, "max": Real(0, 65_536, open_low=True)}

_HARD: dict[str, Type] = {**_TERM, "min": Real(-65_536, 0), "max": _CLIP["max"]}
_LEAKY: dict[str, Type] = {**_TERM, "slope": Real(0, 1)}

_TABLE = (
    _function("dense", Role.WEIGHTED, signals.dense, _DENSE, bias=True),
    _function("conv", Role.WEIGHTED, sliding.conv, _CONV, stride=1, padding=0, groups=1, bias=True),
    _function(
        "conv_transpose",
        Role.WEIGHTED,
        sliding.conv_transpose,
        _CONV_TRANSPOSE,
        stride=1,
        padding=0,
        output_padding=0,
        groups=1,
        bias=True,
    ),
    _function("maxpool", Role.POOL, partial(sliding.pool, "max"), _POOL, stride=None, padding=0),
    _function("avgpool", Role.POOL, partial(sliding.pool, "avg"), _POOL, stride=None, padding=0),
    _function("flatten", Role.LAYOUT, signals.flatten, _SOURCE),
    _function("delay", Role.LAYOUT, signals.delay, _DELAY, frames=1),
    _function("concat", Role.LAYOUT, signals.concat, {}),
    _function("relu", Role.ACTIVATION, partial(_activation, ReLU), _TERM),
    _function("relu6", Role.ACTIVATION, partial(_activation, lambda: RELU6), _TERM),
    _function("clip", Role.ACTIVATION, partial(_activation, Clip), _CLIP, max=1.0),
    _function(
        "hardtanh", Role.ACTIVATION, partial(_activation, HardTanh), _HARD, min=-1.0, max=1.0
    ),
    _function("leaky_relu", Role.ACTIVATION, partial(_activation, _leaky), _LEAKY, slope=0.01),
    *(
        _function(k.name, Role.ACTIVATION, partial(_activation, k), _TERM)
        for k in (Tanh, Sigmoid, GELU)
    ),
    _function("softmax", Role.ACTIVATION, _softmax, _TERM),
    _function("dropout", Role.DROPOUT, _dropout, _TERM | {"p": DROPOUT_RATE}),
)

FUNCTIONS = {function.signature.name: function for function in _TABLE}
LOSSES = {"softmax": FUNCTIONS["softmax"], "sigmoid": replace(FUNCTIONS["sigmoid"], apply=_binary)}
"""The functions that may be around an output's term, where they choose its loss."""
GAIN = _function("a gain", Role.LAYOUT, signals.amplify, {})
SUM = _function("a sum", Role.LAYOUT, signals.add, {})
