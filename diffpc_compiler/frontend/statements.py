"""The table of settings statements. Reading, overriding and printing all follow it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, TypeAlias

from diffpc_compiler.frontend.limits import (
    MAX_BATCH,
    MAX_CYCLES,
    MAX_EPOCHS,
    MAX_NEURONS,
)
from diffpc_compiler.frontend.signatures import Signature
from diffpc_compiler.frontend.values import (
    ERROR_SCALE,
    FRACTION,
    WEIGHT_BITS,
    Choice,
    Flag,
    Maybe,
    Real,
    Signed,
    Type,
    Whole,
    automatic,
)
from diffpc_compiler.network.settings import MAX_TICKS, Settings
from diffpc_dsl import SourceError
from diffpc_dsl.syntax import Expression, Number


@dataclass(frozen=True)
class Kinds:
    """`learn sgd(lr=0.1)`: one of several calls. A signature's defaults beat the class's."""

    signatures: tuple[Signature, ...]
    implied: Mapping[tuple[str, str], str] = field(default_factory=dict)
    """The kind that is meant by an override of (kind, parameter) which that kind cannot take."""

    @property
    def by_name(self) -> dict[str, Signature]:
        return {signature.name: signature for signature in self.signatures}


@dataclass(frozen=True)
class Fields:
    """`quantize weights=4, state=24`: named values."""

    signature: Signature


@dataclass(frozen=True)
class Switches:
    """`augment shift(2), flip`, or `augment none`. What is not listed is off."""

    signature: Signature
    off: Mapping[str, object]


Form: TypeAlias = Kinds | Fields | Switches


class _NoDecay:
    def read(self, node: Expression, name: str) -> float:
        if node != Number(1):
            hint = "use cyclic_decay for thresholds that shrink"
            raise SourceError.at(node.span, "cyclic does not decay, so a must be 1", hint)
        return 1.0


class _Plain:
    def read(self, node: Expression, name: str) -> int:
        if node != Number(1):
            hint = "1 is the paper's energy, and auto weights each layer's error"
            raise SourceError.at(node.span, f"{name} must be auto or 1", hint)
        return 1


_CYCLES = Whole(1, MAX_CYCLES)
_EXPONENT = Whole(-16, 16)


def _schedule(kind: str, first: Mapping[str, Type], decay: Type, *, a: float) -> Signature:
    parameters: dict[str, Type] = {
        **first,
        "n": automatic(Whole(1, MAX_TICKS)),
        "cycles": automatic(_CYCLES),
        "gamma": automatic(FRACTION),
        "a": decay,
        "error_scale": ERROR_SCALE,
        "strict": Flag(),
    }
    return Signature(kind, parameters, positional=5, defaults={"a": a})


_OPTIMISER: dict[str, Type] = {
    "lr": Real(0, 100, open_low=True),
    "batch": Whole(1, MAX_BATCH),
    "epochs": automatic(Whole(1, MAX_EPOCHS)),
    "decay": Choice(("cosine", "linear", "none")),
    "weight_decay": Real(0, 100),
    "momentum": Real(0, 1, open_high=True),
    "warmup": Real(0, 1),
    "clip": Maybe(Real(0, 10**9, open_low=True), "none"),
}

STATEMENTS: dict[str, Form] = {
    "schedule": Kinds(
        (
            _schedule("cyclic", {"m": _EXPONENT}, _NoDecay(), a=1.0),
            _schedule("cyclic_decay", {"m": _EXPONENT}, FRACTION, a=0.5),
            _schedule("constant_decay", {"c": Real(1e-9, 65_536)}, FRACTION, a=0.5),
        ),
        implied={("cyclic", "a"): "cyclic_decay"},
    ),
    "prime": Kinds(
        (Signature("graded", {}), Signature("ternary", {"cycles": _CYCLES}, positional=1)),
        implied={("graded", "cycles"): "ternary"},
    ),
    "infer": Fields(
        Signature(
            "infer",
            {
                "predictions": Choice(("live", "fixed")),
                "carry": Choice(("none", "states", "errors")),
                "nudge": Signed(0.01, 1),
                "precision": automatic(_Plain()),
            },
        )
    ),
    "quantize": Fields(
        Signature("quantize", {"weights": WEIGHT_BITS, "state": Maybe(Whole(8, 60), "auto")})
    ),
    "prepare": Switches(
        Signature("prepare", {"auto": Flag(), "standardize": Flag()}),
        off={"auto": False, "standardize": False},
    ),
    "augment": Switches(
        Signature(
            "augment", {"shift": Whole(0, MAX_NEURONS), "flip": Flag(), "rotate": Whole(0, 180)}
        ),
        off={"shift": 0, "flip": False, "rotate": 0},
    ),
    "learn": Kinds(
        (
            Signature("adamw", _OPTIMISER, positional=3),
            Signature(
                "sgd",
                _OPTIMISER,
                positional=3,
                defaults={"lr": 0.05, "weight_decay": 0.0, "warmup": 0.0},
            ),
            Signature(
                "local",
                {**{n: _OPTIMISER[n] for n in ("lr", "epochs", "decay")}, "bits": Whole(2, 24)},
                positional=4,
                defaults={
                    "lr": 0.02,
                    "batch": 1,
                    "momentum": 0.0,
                    "weight_decay": 0.0,
                    "warmup": 0.0,
                },
            ),
        )
    ),
}

Values: TypeAlias = dict[str, Any]


def to_values(settings: Settings) -> dict[str, Values]:
    """The values of each statement, by keyword."""
    return asdict(settings)


def from_values(values: Mapping[str, Values]) -> Settings:
    parts = {k: replace(getattr(Settings, k), **own) for k, own in values.items()}
    if parts["prepare"].standardize:  # which an override may set beside the default
        parts["prepare"] = replace(parts["prepare"], auto=False)
    return Settings(**parts)


DEFAULTS = to_values(Settings())
