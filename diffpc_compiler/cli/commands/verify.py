"""`diffpc verify`"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from diffpc_compiler.cli import options
from diffpc_compiler.errors import CompileError, DataError, DiffPCError

if TYPE_CHECKING:
    from diffpc_compiler.backend import FixedPointTarget, Setup
    from diffpc_compiler.data import Samples
    from diffpc_compiler.equivalence.verification import Verification
    from diffpc_compiler.model import Model
    from diffpc_compiler.network import Layer, Network

MOST_FAILURES = 5
VERDICTS = {
    "agrees": "{name} agrees with reference, bit for bit",
    "differs": "FAILED: {name} differs from reference: {detail}",
    "skipped": "{name} was not compared: {detail}",
}


def verify(
    file: options.NetworkOrModel,
    weights: options.Weights = None,
    data: Annotated[str | None, Option(help="Draw samples from this. Default: random.")] = None,
    samples: Annotated[int, Option(min=1, max=1024, help="How many samples to run.")] = 16,
    target: Annotated[
        list[str] | None,
        Option(help="Compare this one with `reference`. Default: each that takes the network."),
    ] = None,
    label: options.Label = None,
    passes: options.Passes = None,
    seed: options.Seed = 0,
    overrides: options.Set = None,
    as_json: options.Json = False,
) -> None:
    """Measure a network's distance from float PC, and check that the targets agree on it."""
    import numpy as np

    from diffpc_compiler import api
    from diffpc_compiler.equivalence.verification import JUDGED_SAMPLES, bad_updates, verify_network
    from diffpc_compiler.learning.lanes import in_context

    def load(*changes: str) -> Model:
        shared: dict[str, Any] = {"set": [*(overrides or ()), *changes], "passes": passes}
        return api.compile_or_load(file, "reference", seed=seed, weights=weights, **shared)

    def cures(changes: list[str]) -> bool:
        return not bad_updates(_setup(load(*changes), part), drawn, samples)

    model, random = load(), np.random.default_rng(seed)
    named = [name for names in target or () for name in names.split(",")]
    targets = list(_targets(named))
    count = max(samples, JUDGED_SAMPLES)
    part = _read(model, data, label) if data else _random(model, count, random)
    setup = _setup(model, part)
    whole = model.intake.labelled(part.x, part.y, part.sequence)
    drawn = in_context(model.engine, whole, random.permutation(len(part))[:count])
    result = verify_network(setup, drawn, targets, samples)
    remedy = _remedy(model.network, cures) if result.bad_updates else None
    is_skipped = any(agreement.verdict == "skipped" for agreement in result.targets.values())
    passed = result.passed and not (named and is_skipped)
    report = {"passed": passed} | asdict(result) | {"remedy": remedy}
    print(json.dumps(report) if as_json else _describe(result, remedy))
    if not passed:
        raise Exit(1)


def _setup(model: Model, part: Samples) -> Setup:
    """A saved model keeps its formats. Any other gets those that training would soon choose."""
    from diffpc_compiler.cli.datasets import batch_for
    from diffpc_compiler.learning.probes import probe_of

    batch = batch_for(model, part)
    if not model.setup.formats:
        model.engine.review(probe_of(batch, model.engine), is_late=True)
    return replace(model.setup, formats=model.formats)


def _remedy(network: Network, cures: Callable[[list[str]], bool]) -> list[str] | None:
    """The first overrides under which every update passes. Each is run, so none is a guess."""
    schedule = network.settings.schedule
    scales = {"schedule": schedule.error_scale} | {e.name: e.error_scale for e in network.predicted}
    automatic = [f"{name}.error_scale=auto" for name, scale in scales.items() if scale]
    automatic += ["quantize.state=auto"] if network.settings.quantize.state else []
    halving = ["schedule.kind=cyclic_decay"] if schedule.kind == "constant_decay" else []
    finer, finest = ([*halving, f"schedule.n={network.relaxation.n + more}"] for more in (3, 8))
    defaults = [f"schedule.{name}=auto" for name in ("n", "cycles", "gamma")]
    defaults += ["infer.precision=auto"] if network.starts_at_rest else []
    fixed = ["infer.predictions=fixed"] * (not network.has_latents) + ["schedule.gamma=auto"]
    trials = [
        automatic,
        [*automatic, *halving, *defaults],
        finer,
        finest,
        [*automatic, *fixed, *finest],
    ]
    for changes in filter(None, trials):
        with suppress(DiffPCError):  # the network may not compile with them
            if cures(changes):
                return changes
    return None


def _targets(named: list[str]) -> Iterator[FixedPointTarget]:
    from diffpc_compiler.backend import FixedPointTarget
    from diffpc_compiler.backend.targets import find_target
    from diffpc_compiler.support import plugins

    for name in named or sorted(plugins.installed("diffpc.targets").keys() - {"reference"}):
        if isinstance(target := find_target(name), FixedPointTarget):
            yield target
        elif named:
            raise CompileError(f"'{name}' is not a fixed-point target. Leave it out of --target")


def _read(model: Model, data: str, label: str | None) -> Samples:
    from diffpc_compiler.data import load_for
    from diffpc_compiler.runtime.intake import check_sequences

    dataset = load_for(model, data, label=label)
    part = dataset.train or dataset.test
    if part is None or part.y is None:
        raise DataError(f"{data} has no labels to relax towards. Add some, or leave out --data")
    check_sequences(model.network, part.sequence)
    return part


def _random(model: Model, count: int, random: Any) -> Samples:
    """Uniform inputs, with classes or, for regression, valid targets within ±1 once scaled.

    If there is a delay, they are one sequence, and it is long enough to fill the delay.
    """
    import numpy as np

    from diffpc_compiler.data import Samples

    preparation, network = model.setup.preparation, model.network
    count += max(network.longest_delays.values(), default=0)
    x, ids = preparation.noise(random, count), np.zeros(count, int) if network.delays else None
    is_classifier = len(network.inputs) > 0 and len(network.outputs) == 1 < network.output_size
    if is_classifier and preparation.output.is_identity:
        classes = np.array(model.classes or range(network.output_size))
        return Samples(x, classes[random.integers(len(classes), size=count)], ids)
    y = np.hstack([_random_targets(output, count, random) for output in network.outputs])
    return Samples(x, preparation.output.unscaled(y), ids)


def _random_targets(output: Layer, count: int, random: Any) -> Any:
    import numpy as np

    if output.loss.is_relative:
        return np.arange(output.size) == random.integers(output.size, size=(count, 1))
    return random.uniform(max(-1, output.loss.bounds[0]), 1, (count, output.size))


def _describe(result: Verification, remedy: list[str] | None) -> str:
    def number(value: float | None, spec: str = ".2e") -> str:
        return "-" if value is None else format(value, spec)

    rows = [["layer", "depth", "|x_T − x|", "its bound", "PC moved x", "|e_T − ε|", "|ε|"]]
    beside = [["layer", "cosine with backprop", "activity spikes a sample"]]
    for layer in result.layers:
        name, depth, *means, _, cosine, spikes = asdict(layer).values()
        rows.append([name, str(depth), *map(number, means)])
        beside.append([name, number(cosine, ".4f"), number(spikes, ",.2f")])
    cosines = [[name, number(cosine, ".4f")] for name, cosine in result.cosines.items()]
    lines = [f"distance from lagged float PC, as means over {result.samples} samples"]
    lines += _table(rows)
    lines += (
        ["", "cosine of each weight update with float PC's", *_table(cosines)] if cosines else []
    )
    lines += ["", "how much of it is backprop, and how much prediction", *_table(beside), ""]
    lines += [*_judge_bound(result), *_judge_updates(result, remedy)]
    for name, agreement in result.targets.items():
        lines.append(VERDICTS[agreement.verdict].format(name=name, detail=agreement.detail))
    return "\n".join(lines)


def _judge_bound(result: Verification) -> Iterator[str]:
    if result.departures:
        yield from (f"FAILED: {text}" for text in result.departures[:MOST_FAILURES])
    elif vacuous := sum(layer.is_bound_vacuous for layer in result.layers):
        yield (
            f"the derived bound proves nothing: it exceeds the states in {vacuous} of "
            f"{len(result.layers)} layers. The rule's invariants hold"
        )
    else:
        yield "every value is within its derived bound, and the rule's invariants hold"


def _judge_updates(result: Verification, remedy: list[str] | None) -> Iterator[str]:
    from diffpc_compiler.equivalence.verification import JUDGED_SAMPLES, LEAST_COSINE

    failures = [f"FAILED: {name}: {why}" for name, why in result.bad_updates.items()]
    yield from failures[:MOST_FAILURES]
    if len(failures) > MOST_FAILURES:
        yield f"and {len(failures) - MOST_FAILURES} more weights, which --json lists"
    if remedy:
        yield "every update passes with" + "".join(f" --set {change}" for change in remedy)
    elif failures:
        yield "finer thresholds and automatic settings were tried, and also fail"
    elif not result.cosines:
        yield "no weight can learn, so there is no update to judge"
    elif any(cosine is not None and cosine < LEAST_COSINE for cosine in result.cosines.values()):
        yield (
            f"the low cosines are noise: on {JUDGED_SAMPLES} samples with something to learn, "
            "every weight's update follows float PC's"
        )
    else:
        yield "every weight's update follows float PC's"


def _table(rows: list[list[str]]) -> Iterator[str]:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *cells in rows:
        yield "  ".join(["", name.ljust(first), *map(str.rjust, cells, widths)])


COMMANDS = {"verify": verify}
