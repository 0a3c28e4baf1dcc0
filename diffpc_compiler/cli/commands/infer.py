"""`diffpc infer`"""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from diffpc_compiler.cli import options
from diffpc_compiler.errors import DataError


def infer(
    file: options.ModelFile,
    data: Annotated[
        str | None,
        Option(help="Its test part, or all of it. Without it, --clamp takes each class."),
    ] = None,
    clamp: Annotated[
        list[str] | None,
        Option(metavar="LAYER", help="Hold these at the data. Default: what takes its samples."),
    ] = None,
    hide: Annotated[
        str | None,
        Option(help="Infer this part of the first: top, bottom, left, right, or a random share."),
    ] = None,
    known: Annotated[
        Path | None, Option(help="Or hold only the neurons that are true in this .npy mask.")
    ] = None,
    noise: Annotated[float, Option(min=0, help="Add noise of this deviation to the first.")] = 0,
    cycles: Annotated[int, Option(min=1, help="Cycles of relaxation.")] = 400,
    samples: Annotated[int | None, Option(min=1, help="Take only so many, evenly spaced.")] = None,
    output: Annotated[
        list[Path] | None, options.output("A new .png of pictures, or .npz of states and energy.")
    ] = None,
    seed: Annotated[int, Option(min=0, help="Seeds the noise and a random mask.")] = 0,
    target: options.Target = "numba",
    label: options.Label = None,
    passes: options.Passes = None,
    overrides: options.Set = None,
    as_json: options.Json = False,
) -> None:
    """Clamp some layers, or some of their neurons, and infer all the rest."""
    from diffpc_compiler import api
    from diffpc_compiler.cli.inferring import Question, as_npz, truth_of
    from diffpc_compiler.support.files import write_atomically

    for path in output or ():
        if path.suffix.lower() not in (".png", ".npz"):
            raise DataError(f"{path} must end in .png or .npz")
        if path.exists():
            raise DataError(f"{path} exists; remove it, or choose another name")
    if hide and known:
        raise DataError("give --hide or --known, and not both")
    names = [name.strip() for each in clamp or () for name in each.split(",")]
    with api.load(file, target, set=overrides or (), passes=passes) as model:
        truth = truth_of(model, data, names, label, samples)
        question = Question.of(model.network, truth, names, hide or known, noise, seed)
        if any(path.suffix.lower() == ".png" for path in output or ()):
            question.check_drawable()
        run = model.infer(question.given, known=question.known, cycles=cycles)
    for path in output or ():
        write_atomically(path, question.png(run) if path.suffix.lower() == ".png" else as_npz(run))
        options.tell(f"wrote {path}")
    summary = question.summary(run)
    print(json.dumps(summary) if as_json else question.describe(run, summary, draw=not output))


COMMANDS = {"infer": infer}
