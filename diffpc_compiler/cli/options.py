"""The arguments that several commands share, and how the commands address the user."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

INTERRUPTED = 130
"""The exit status after Ctrl-C."""

NetworkFile = Annotated[Path, Argument(metavar="NET.dpc", help="The network.")]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A model that `train` saved.")]
NetworkOrModel = Annotated[
    Path, Argument(metavar="NET.dpc|MODEL", help="A network, or a saved model.")
]
Data = Annotated[str, Option(help="A data folder or file, or a name such as `digits`.")]
Label = Annotated[
    str | None, Option(help="A table's label column: a name, a number, first, last or none.")
]
Target = Annotated[
    str, Option(help="numba, loihi2, reference, float, a plug-in, or FILE.py:CLASS.")
]
Set = Annotated[
    list[str] | None,
    Option(
        "--set", metavar="KEY=VALUE", help="Override a setting, as in schedule.n=7, or PASS.OPTION."
    ),
]
Passes = Annotated[
    list[str] | None,
    Option(
        help="-NAME drops a pass, and +NAME or +FILE.py:CLASS adds one, with any options as in "
        "'+NAME(a=0.1, b=true)'. Names with no sign are the whole pipeline. Separate with commas."
    ),
]
Weights = Annotated[Path | None, Option(help="Start from a model's or a state dict's weights.")]
Rule = Annotated[str | None, Option(help="For the float target: lagged, eq7 or backprop.")]
Epochs = Annotated[int | None, Option(min=1, help="Default: learn.epochs.")]
Seed = Annotated[int, Option(min=0, help="Seeds the weights, the order of samples and all else.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]


def output(help: str) -> Any:
    return Option("--output", "-o", help=help)


def given(**options: object) -> dict[str, Any]:
    """Those of a target's options that were given, since other targets refuse them."""
    return {name: value for name, value in options.items() if value}


def tell(line: str) -> None:
    """Print to stderr, which leaves stdout to the result."""
    print(line, file=sys.stderr, flush=True)
