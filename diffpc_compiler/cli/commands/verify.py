"""`diffpc verify`"""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from diffpc_compiler.cli import options
from diffpc_compiler.errors import CompileError, DataError

if TYPE_CHECKING:
    from diffpc_compiler.backend import FixedPointTarget
    from diffpc_compiler.equivalence.verification import Verification
    from diffpc_compiler.model import Model

MOST_DEPARTURES = 5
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
    from diffpc_compiler.backend import FixedPointEngine
    from diffpc_compiler.equivalence.verification import verify_network
    from diffpc_compiler.runtime import Batch
    from diffpc_compiler.runtime.preparation import standardizing

    shared: dict[str, Any] = {"set": overrides or (), "passes": passes}
    model = api.compile_or_load(file, "reference", seed=seed, weights=weights, **shared)
    named = [name for names in target or () for name in names.split(",")]
    targets = list(_targets(named))
    assert isinstance(model.engine, FixedPointEngine)
    setup, random = model.engine.setup, np.random.default_rng(seed)
    x, y = _read(model, data, label) if data else _random(model, samples, random)
    if model.network.settings.standardize and not setup.preparation.standardized:
        preparation = standardizing(model.network, x, np.arange(len(x)))
        setup = replace(setup, preparation=preparation, formats=None)
    result = verify_network(setup, Batch(x, y, random.permutation(len(x))[:samples]), targets)
    is_skipped = any(agreement.verdict == "skipped" for agreement in result.targets.values())
    passed = result.passed and not (named and is_skipped)
    print(json.dumps({"passed": passed} | asdict(result)) if as_json else _describe(result))
    if not passed:
        raise Exit(1)


def _targets(named: list[str]) -> Iterator[FixedPointTarget]:
    from diffpc_compiler.backend import FixedPointTarget
    from diffpc_compiler.backend.targets import find_target
    from diffpc_compiler.support import plugins

    for name in named or sorted(plugins.installed("diffpc.targets").keys() - {"reference"}):
        if isinstance(target := find_target(name), FixedPointTarget):
            yield target
        elif named:
            raise CompileError(f"'{name}' is not a fixed-point target. Leave it out of --target")


def _read(model: Model, data: str, label: str | None) -> tuple[Any, Any]:
    from diffpc_compiler.data import as_inputs, as_targets, load_for

    dataset = load_for(model, data, label=label)
    part = dataset.train or dataset.test
    if part is None or part.y is None:
        raise DataError(f"{data} has no labels to relax towards. Add some, or leave out --data")
    x = as_inputs(part.x, model.network)
    return x, as_targets(part.y, model.network, len(x))


def _random(model: Model, count: int, random: Any) -> tuple[Any, Any]:
    """Uniform inputs, with class numbers or, for one output, targets in [−1, 1]."""
    network, outputs = model.network, model.network.output.size
    x = random.uniform(*network.input_range, (count, network.input.size)).astype("float32")
    y = random.integers(outputs, size=count) if outputs > 1 else random.uniform(-1, 1, (count, 1))
    return x, y


def _describe(result: Verification) -> str:
    def number(value: float | None, spec: str = ".2e") -> str:
        return "-" if value is None else format(value, spec)

    rows = [["layer", "depth", "|x_T − x|", "its bound", "PC moved x", "|e_T − ε|", "|ε|"]]
    for layer in result.layers:
        name, depth, *means = asdict(layer).values()
        rows.append([name, str(depth), *map(number, means)])
    cosines = [[name, number(cosine, ".4f")] for name, cosine in result.cosines.items()]
    lines = [
        f"distance from lagged float PC, as means over {result.samples} samples",
        *_table(rows),
    ]
    lines += ["", "cosine of each weight update with float PC's", *_table(cosines), ""]
    lines += [f"FAILED: {text}" for text in result.departures[:MOST_DEPARTURES]] or [
        "every value is within its derived bound, and the rule's invariants hold"
    ]
    if any(layer.state_bound is None or layer.state_bound > 1 for layer in result.layers):
        lines.append("the bound is a worst case, and says little here: go by distances and cosines")
    for name, agreement in result.targets.items():
        lines.append(VERDICTS[agreement.verdict].format(name=name, detail=agreement.detail))
    return "\n".join(lines)


def _table(rows: list[list[str]]) -> Iterator[str]:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *cells in rows:
        yield "  ".join(["", name.ljust(first), *map(str.rjust, cells, widths)])


COMMANDS = {"verify": verify}
