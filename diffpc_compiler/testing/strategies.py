"""Hypothesis strategies for cases and their parts. Networks and settings are `.dpc` text.

Each list of choices starts with its simplest, which is where shrinking ends.
"""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any, Literal, TypeAlias, TypeVar, get_args

from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

from diffpc_compiler import ir, library
from diffpc_compiler.network.settings import Quantize
from diffpc_compiler.passes import Pass
from diffpc_compiler.support.plugins import unknown
from diffpc_compiler.testing import probes
from diffpc_compiler.testing.architectures import (
    Join,
    LayerPlan,
    Shape,
    WindowPlan,
    can_learn_locally,
    write_layers,
)
from diffpc_compiler.testing.case import Case, Inputs, Weights

T = TypeVar("T")
N = TypeVar("N", int, float)
Text: TypeAlias = st.SearchStrategy[str]
Added: TypeAlias = st.SearchStrategy[tuple[Pass, ...]]
Feature: TypeAlias = Literal[
    "dropout", "conv", "conv_transpose", "avgpool", "maxpool", "sum", "concat", "branch", "gain"
]

FEATURES: tuple[Feature, ...] = get_args(Feature)
"""Those of a network with one input and one output, which learns from `fit(case.x, case.y)`."""
ALL_FEATURES = (*FEATURES, "inputs", "outputs", "latent", "delay", "frozen")
RANGES = ("", " in [-1, 1]", " in [0, 3]")
ACTIVATIONS = {
    "none": "{}",
    "relu": "relu({})",
    "clip": "clip({}, max=0.5)",
    "hardtanh": "hardtanh({}, min=-0.25)",
    "leaky_relu": "leaky_relu({}, slope=0.1)",
    **{name: name + "({})" for name in ("tanh", "sigmoid", "gelu")},
    "uneven clip": "clip({}, max=0.3)",
    "relu6": "relu6({})",
}
LOSSES = {"squared error": "{}", "softmax": "softmax({})", "sigmoid": "sigmoid({})"}
INFERENCES = (
    *("predictions=fixed", "nudge=0.3", "nudge=-0.25", "predictions=fixed, nudge=-1"),
    *("precision=auto", "precision=1"),
)
SCHEDULES = ("cyclic", "cyclic_decay", "constant_decay")
JOINS: dict[Join, Feature] = {
    "sum": "sum",
    "skip": "sum",
    "share": "sum",
    "concat": "concat",
    "stack": "concat",
}
WIDTHS = (1, 2, 3, 4, 5, 7, 2, 3, 16, 17, 33, 65, 70)
"""Mostly small, and then around the widths of vectors and panels."""
COUNTS = (1, 2, 3, 5, 8, 8, 17, 17, 35)
NEED_NO_SUPPORT = frozenset({"masks", "own registers"})
"""What a pass may add for any target, where a target must list each of `ir.CONSTRUCTS`."""
CONSTRUCTS = NEED_NO_SUPPORT | ir.CONSTRUCTS


def cases(
    network: Text | None = None,
    weight: st.SearchStrategy[Weights] | None = None,
    samples: st.SearchStrategy[Inputs] | None = None,
    passes: Added | None = None,
) -> st.SearchStrategy[Case]:
    """Cases drawn from `networks()`, `weights()` and `inputs()`, or from narrower strategies.

    They carry no passes unless `passes` is a strategy such as `added_passes()`.
    """
    parts = _or(network, networks()), _or(weight, weights()), _or(samples, inputs())
    return st.builds(Case, *parts, _or(passes, st.just(())))


def or_any_case(given: st.SearchStrategy[Case] | Case | None) -> st.SearchStrategy[Case] | Case:
    """The kit's own checks can run any network, so by default they draw every feature."""
    return cases(networks(features=ALL_FEATURES)) if given is None else given


def with_passes(
    given: st.SearchStrategy[Case] | Case | None, constructs: Collection[str]
) -> st.SearchStrategy[Case] | Case:
    """The cases, with `added_passes` in each that is drawn with none. One `Case` stays as it is."""
    added = added_passes(constructs=constructs)
    given = or_any_case(given)
    if isinstance(given, Case) or not constructs:
        return given
    # Hypothesis keeps the later parts of a long draw simple, so the passes come first.
    return st.builds(lambda passes, case: replace(case, passes=case.passes or passes), added, given)


def added_passes(*, constructs: Collection[str] = CONSTRUCTS) -> Added:
    """Passes that put only these constructs into a graph: the kit's probes, and the library's."""
    _check_known("construct", constructs, CONSTRUCTS)
    # As with layers, each pass has a slot, which shrinking empties in one step.
    slots = [
        st.tuples(_pick(*[False] * (rarity - 1), True), drawn)
        for needs, rarity, drawn in _passes()
        if needs <= set(constructs)
    ]
    some = st.tuples(*slots).map(lambda drawn: tuple(step for is_in, step in drawn if is_in))
    return st.tuples(_pick(False, True, True), some).map(lambda drawn: drawn[1] if drawn[0] else ())


def networks(
    *,
    features: Collection[str] = FEATURES,
    activations: Collection[str] = tuple(ACTIVATIONS),
    losses: Collection[str] = ("squared error", *LOSSES),
    min_hidden: int = 0,
    max_hidden: int = 4,
    max_width: int = max(WIDTHS),
    schedule: Text | None = None,
    prime: Text | None = None,
    infer: Text | None = None,
    quantize: Text | None = None,
    learn: Text | None = None,
) -> Text:
    """Whole `.dpc` files. With no `features`, they are chains of dense layers.

    `ALL_FEATURES` adds those that change how a model is called: see `Case.sequence`.
    Each of the last five is a strategy for that statement, such as `st.just("prime graded")`.
    """
    _check_known("feature", features, ALL_FEATURES)
    _check_known("activation", activations, ACTIVATIONS)
    _check_known("loss", losses, LOSSES)
    widths = _up_to(max_width, *WIDTHS)
    shapes: st.SearchStrategy[Shape] = st.tuples(widths)
    if {"conv", "conv_transpose", "avgpool", "maxpool"} & set(features):
        channels, sides = _pick(1, 2, 3, 4), _pick(1, 2, 3, 4, 5, 6, 7)
        shapes |= st.tuples(channels, sides) | st.tuples(channels, sides, sides)
    ends = [LOSSES[name] for name in losses]
    hidden = _layers(features, widths, [ACTIVATIONS[name] for name in activations], ends)
    output = _layers(set(features) - {"dropout"}, widths, ends, ends)
    # Shrinking empties a slot in one step, where it seldom manages to take a layer out of a list.
    slots = [st.none() | hidden] * (max_hidden - min_hidden) + [hidden] * min_hidden
    plans = st.tuples(*slots, output).map(lambda drawn: [plan for plan in drawn if plan])
    timings = st.tuples(_or(schedule, schedules()), _or(prime, primings()))
    if schedule is None and prime is None:
        timings = _pick(*[timings] * 5, _hurried_primings()).flatmap(lambda chosen: chosen)
    return st.builds(
        _write_file,
        shapes,
        _pick(*RANGES * 3, None) if "latent" in features else _pick(*RANGES),
        plans,
        timings.map("\n".join).map(str.strip),
        _or(infer, _pick(*[""] * 6, *(f"infer {each}" for each in INFERENCES))),
        _or(quantize, formats()),
        _or(learn, learning()),
    )


def schedules(
    *, kinds: Collection[str] = SCHEDULES, max_n: int | None = None, max_cycles: int | None = None
) -> Text:
    """`schedule` statements. A large `n` needs registers of more than 32 bits.

    With no limit, `n` is up to 16 and `cycles` up to 8, or they are `auto`.
    """
    _check_known("schedule", kinds, SCHEDULES)
    m, a = _pick(0, 1, -1, -2), _pick(0.5, 0.25, 0.1)
    own: dict[str, dict[str, st.SearchStrategy[Any]]] = {
        "cyclic": {"m": m},
        "cyclic_decay": {"m": m, "a": a},
        "constant_decay": {"c": _pick(0.25, 0.1, 0.03), "a": _pick(1, 0.5, 0.1)},
    }
    shared: dict[str, st.SearchStrategy[Any]] = {
        "n": _up_to_or_auto(max_n, 3, 2, 1, 4, 5, 6, 8, 12, 16),
        "cycles": _up_to_or_auto(max_cycles, 3, 2, 1, 4, 5, 6, 8, 8),
        "gamma": _pick(0.5, 0.25, 0.1, 0.05, 1, None, None, None),
        "error_scale": _pick(None, None, 1, 0.125, 0.02),
        "strict": _pick(None, "true"),
    }
    return st.one_of([_call(f"schedule {kind}", **own[kind], **shared) for kind in kinds])


def primings() -> Text:
    """`prime` statements. Ternary priming is sometimes too short, which is an error as it runs."""
    return _pick(*[""] * 4, *(f"prime ternary(cycles={cycles})" for cycles in (8, 3, 4, 12)))


def formats(*, max_weight_bits: int = 16, max_state_bits: int = 60) -> Text:
    """`quantize` statements. A state of a fixed width may overflow, or be refused."""
    bits = _up_to(max_weight_bits, 8, 2, 3, 4, 6, 8, 9, 12, 16)
    fixed = (f", state={width}" for width in (24, 32, 40, 18) if width <= max_state_bits)
    return st.builds("quantize weights={}{}".format, bits, _pick(*[""] * 8, *fixed)).map(
        lambda line: "" if line == "quantize weights=8" else line
    )


def learning(*, kinds: Collection[str] = ("adamw", "sgd", "local")) -> Text:
    """`learn` statements. `networks` leaves `local` out where weights are shared."""
    shared: dict[str, st.SearchStrategy[Any]] = {
        "batch": _pick(2, 1, 3, 17),
        "clip": _pick(None, 0.05),
        "weight_decay": _pick(None, 0.5),
    }
    known = {
        "adamw": _call("learn adamw", lr=_pick(0.01, 0.1), **shared),
        "sgd": _call("learn sgd", lr=_pick(0.05, 0.2), **shared),
        "local": _call("learn local", lr=_pick(0.05, 0.002), bits=_pick(None, 20)),
    }
    _check_known("kind of learning", kinds, known)
    return st.one_of([known[kind] for kind in kinds])


def weights(*, max_scale: float = 8) -> st.SearchStrategy[Weights]:
    """From small weights, which leave a network almost silent, to ones that saturate it."""
    return st.builds(
        Weights,
        seed=st.integers(0, 255),
        scale=_up_to(max_scale, 1.0, 2.0, 0.5, 3.0, 0.125, 8.0),
        bias=_pick(0.5, 1.0, 0.0, 4.0),
        step=_pick(0.0, 0.25, 0.0),
    )


def inputs(*, max_count: int = max(COUNTS)) -> st.SearchStrategy[Inputs]:
    """Batches of inputs and targets: dense, sparse or all 0, and round or not."""
    return st.builds(
        Inputs,
        seed=st.integers(0, 255),
        count=_up_to(max_count, *COUNTS),
        density=_pick(1.0, 1.0, 1.0, 1.0, 0.5, 0.5, 0.1, 0.0),
        target=_pick(1.0, 1.0, 4.0, 6.0, 6.0, 0.0),
        step=_pick(0.0, 0.25, 0.0),
        part=_pick(None, None, None, 1, 2),
        held=_pick(*[None] * 15, (1, 0, 0), (0, 0, 1), (0.5, 0, 0.5), (1, 0.5, 0.5), (0.5, 0.5, 1)),
    )


def _hurried_primings() -> st.SearchStrategy[tuple[str, str]]:
    """A schedule and a priming that leaves the input spikes to send in relaxation.

    Thresholds must decay further in relaxation than in priming, which separate draws seldom do.
    """
    schedule = _call(
        "schedule cyclic_decay",
        m=_pick(1, 2),
        a=_pick(0.02, 0.05),
        n=_pick(3, 2),
        cycles=st.just(8),
        gamma=_pick(0.25, 0.1, None),
    )
    return st.tuples(schedule, _call("prime ternary", cycles=_pick(3, 4)))


def _passes() -> list[tuple[set[str], int, st.SearchStrategy[Pass]]]:
    """Each kind of pass: what it adds, one in how many draws has it, and its options.

    Those that change the programs of every layer are the rarest, as they cost the most to compile.
    """
    layer, flag, random = _pick(0, 1, 2, 3, 4), st.booleans(), {"random numbers", "memories"}
    random_probes = st.builds(
        probes.RandomProbe,
        layer,
        per=_pick("tick", "tick", "sample", "neuron"),
        phase=_pick("relax", "relax", "prime"),
        on_tick=flag,
        listens=flag,
    )
    memory_probes = st.builds(
        probes.MemoryProbe,
        layer,
        bits=_pick(4, 4, 12, 24, 40),
        read_in=_pick("reset", "relax", "relax", None),
    )
    kinds = _pick(("fixed",), ("learnt",), ("learnt", "fixed"), ("transposed", "learnt", "fixed"))
    factors = _pick((0, 1), (0, 1, 1, 0.5, -1, 2), (0.75, 1.25), (0, 0, 0, 1))
    faults = st.builds(
        library.HardwareFaults,
        lost_spikes=_pick(0.0, 0.1, 0.1),
        dead_neurons=_pick(0.0, 0.3),
        weight_noise=_pick(0.0, 0.3),
    )
    homeostasis = st.builds(library.HomeostaticThresholds, _pick(0.5, 0.05), _pick(0.45, 0.05))
    alignment = st.builds(library.FeedbackAlignment, _pick(1.0, 0.5), learnt=flag)
    return [
        (random, 3, random_probes),
        ({"memories"}, 4, st.builds(probes.IndexProbe, layer)),
        ({"memories"}, 3, memory_probes),
        ({"own registers"}, 5, st.builds(probes.WideningProbe, layer, start=_pick(2, 5))),
        ({"own weights"}, 3, st.builds(probes.OwnWeightProbe, kinds)),
        ({"masks"}, 4, st.builds(probes.MaskProbe, factors, every=_pick(1, 2), by_row=flag)),
        ({"own weights"}, 6, alignment),
        ({"masks"}, 6, st.builds(library.MagnitudePruning, _pick(0.5, 0.1), end=_pick(0.6, 0.1))),
        ({"memories"}, 8, homeostasis),
        (random, 7, st.builds(library.StochasticFiring, _pick(1.0, 0.5))),
        (random | {"masks"}, 7, faults),
    ]


def _write_file(
    shape: Shape, value_range: str | None, plans: list[LayerPlan], *statements: str
) -> str:
    """A whole file. No layer has more bits than `quantize`, so a limit on that holds for all."""
    given = re.search(r"\bweights\s*=\s*(\d+)", "\n".join(statements))
    layers = write_layers(shape, value_range, plans, int(given[1]) if given else Quantize.weights)
    if not can_learn_locally(layers):
        statements = tuple(line for line in statements if not line.startswith("learn local"))
    if "latent" in layers:  # which must move freely
        statements = tuple(s for s in statements if not re.search("fixed|nudge|precision=auto", s))
    return "".join(f"{line}\n" for line in (layers, *statements) if line)


def _layers(
    features: Collection[str],
    widths: st.SearchStrategy[int],
    wrappers: Collection[str],
    losses: Collection[str],
) -> st.SearchStrategy[LayerPlan]:
    axis = st.tuples(_pick(1, 2, 2, 3, 3, 4), _pick(1, 2, 1, 1, 3), _pick(0, 1, 1, 2))
    windows = st.builds(WindowPlan, st.tuples(axis, axis))
    pools = [kind for kind in ("avgpool", "maxpool") if kind in features]
    joins = [join for join, feature in JOINS.items() if feature in features]
    fields: dict[str, st.SearchStrategy[Any]] = {}
    if "dropout" in features:
        fields["dropout"] = _pick(0.0, 0.0, 0.0, 0.5, 0.1)
    plain, transposed = (
        [None] * 6 * ("conv" in features),
        [0, 1, 2] * ("conv_transpose" in features),
    )
    if plain or transposed:
        fields["conv"] = _mostly(st.tuples(windows, _pick(1, 2, 12), _pick(*plain, *transposed)))
    if pools:
        fields["pool"] = _mostly(st.tuples(_pick(*pools), windows, _pick(True, False)))
    if "branch" in features:
        fields["back"] = _pick(0, 0, 0, 0, 1, 2)
    if "gain" in features:
        fields["gains"] = _pick(
            *[(1, 1)] * 6, (0.25, 1), (0.177, 1), (1, 0.5), (3, 0.3), (0.7, 1.7)
        )
    if joins:
        fields["join"] = st.none() | st.tuples(_pick(*joins), _pick(1, 0, 2))
    if "frozen" in features:
        fields["learn"] = _pick(*[True] * 7, False)
    if "delay" in features:
        fields["lag"] = _pick(*[0] * 22, 1, 3)
        fields["echo"] = _pick(*[None] * 30, (0, 1), (0, 2), (-1, 1), (1, 1), (2, 3))
    if sides := ["input"] * 2 * ("inputs" in features) + ["latent"] * ("latent" in features):
        fields["side"] = _seldom(st.tuples(_pick(*sides), widths, _pick(*RANGES)))
    if "outputs" in features:
        fields["head"] = _seldom(st.tuples(widths, _pick(*losses)))
        fields["loss_weight"] = _pick(*[None] * 6, 0.3)
    return st.builds(
        LayerPlan,
        units=widths,
        activation=_pick(*wrappers),
        bias=_pick(True, True, False),
        error_scale=_pick(*[None] * 5, 0.25),
        gamma=_pick(*[None] * 8, 0.05, 0.125),
        bits=_pick(*[None] * 8, 3, 6),
        **fields,
    )


def _call(head: str, **arguments: st.SearchStrategy[Any]) -> Text:
    """`head(name=value, …)`, without the values that are None."""

    def write(values: dict[str, Any]) -> str:
        given = (f"{name}={values[name]}" for name in arguments if values[name] is not None)
        return f"{head}({', '.join(given)})"

    return st.fixed_dictionaries(arguments).map(write)


def _pick(*choices: T) -> st.SearchStrategy[T]:
    """One of the choices. To repeat one makes it likelier."""
    return st.sampled_from(choices)


def _up_to(limit: N, *choices: N) -> st.SearchStrategy[N]:
    return _pick(*(choice for choice in choices if choice <= limit))


def _up_to_or_auto(limit: int | None, *choices: int) -> st.SearchStrategy[int | None]:
    """None leaves the value out, and is drawn only where no limit has to hold."""
    return _pick(*choices, None, None, None) if limit is None else _up_to(limit, *choices, limit)


def _mostly(values: st.SearchStrategy[T]) -> st.SearchStrategy[T | None]:
    """One of the values, and None a quarter of the time."""
    return _pick(st.none(), values, values, values).flatmap(lambda chosen: chosen)


def _seldom(values: st.SearchStrategy[T]) -> st.SearchStrategy[T | None]:
    """None, and one of the values a sixth of the time."""
    return _pick(*[st.none()] * 5, values).flatmap(lambda chosen: chosen)


def _or(given: st.SearchStrategy[T] | None, default: st.SearchStrategy[T]) -> st.SearchStrategy[T]:
    return default if given is None else given


def _check_known(kind: str, names: Collection[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise InvalidArgument(unknown(kind, name, known))
