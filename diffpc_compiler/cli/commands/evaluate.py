"""`diffpc eval` and `diffpc predict`"""

import csv
import io
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from diffpc_compiler.cli import options
from diffpc_compiler.errors import DataError
from diffpc_compiler.support.files import write_atomically

if TYPE_CHECKING:
    from diffpc_compiler.data import Dataset, Samples


def evaluate(
    file: options.ModelFile,
    data: options.Data,
    target: options.Target = "numba",
    label: options.Label = None,
    passes: options.Passes = None,
    overrides: options.Set = None,
    as_json: options.Json = False,
) -> None:
    """Score a model on the test part of the data, or on all of it if it is not divided."""
    from diffpc_compiler import api
    from diffpc_compiler.cli.summaries import summarize_test
    from diffpc_compiler.data import load_for

    with api.load(file, target, set=overrides or (), passes=passes) as model:
        samples = _test_part(load_for(model, data, label=label, only_test=True))
        score = model.evaluate(samples.x, samples.y)
    print(json.dumps(summarize_test(model, score)) if as_json else f"test {score}")


def predict(
    file: options.ModelFile,
    data: options.Data,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A new .csv or .npy file. Default: print CSV.")
    ] = None,
    target: options.Target = "numba",
    label: options.Label = None,
    passes: options.Passes = None,
    overrides: options.Set = None,
    as_json: options.Json = False,
) -> None:
    """Give a model's outputs, and the class of the largest, for the test part or all the data."""
    import numpy as np

    from diffpc_compiler import api
    from diffpc_compiler.data import load, with_columns

    if output and output.suffix.lower() not in ((".json",) if as_json else (".csv", ".npy")):
        raise DataError(f"{output} must end in .csv or .npy, or with --json in .json")
    if output and output.exists():
        raise DataError(f"{output} exists; remove it, or choose another name")
    with api.load(file, target, set=overrides or (), passes=passes) as model:
        dataset = with_columns(load(data, label=label, only_test=True), model.columns)
        samples = _test_part(dataset)
        outputs = model.predict(samples.x).reshape(len(samples), -1)
    if output and output.suffix.lower() == ".npy":
        np.save(buffer := io.BytesIO(), outputs)
        return write_atomically(output, buffer.getvalue())
    names = dict(enumerate(model.classes or ()))
    classes = [names.get(index, index) for index in outputs.argmax(axis=1).tolist()]
    is_classifier = bool(model.history) and model.history[-1].train.accuracy is not None
    is_classifier |= not model.history and outputs.shape[1] > 1
    files = (dataset.files or {}).get("test" if dataset.test else "train")
    found: dict[tuple[str, str], Sequence[object]] = {}
    found |= {("file", "files"): list(map(str, files))} if files else {}
    found |= {("class", "classes"): classes} if is_classifier else {}
    text = io.StringIO()
    if as_json:
        fields = {name: values for (_, name), values in found.items()}
        print(json.dumps(fields | {"outputs": outputs.tolist()}), file=text)
    else:
        table = csv.writer(text, lineterminator="\n")
        table.writerow(
            [name for name, _ in found] + [f"output_{k}" for k in range(outputs.shape[1])]
        )
        for row, *labels in zip(outputs.tolist(), *found.values(), strict=True):
            table.writerow([*map(_as_cell, labels), *row])
    if output:
        return write_atomically(output, text.getvalue().encode())
    sys.stdout.write(text.getvalue())
    return None


def _test_part(dataset: "Dataset") -> "Samples":
    samples = dataset.test or dataset.train
    assert samples
    return samples


def _as_cell(name: object) -> str:
    """A spreadsheet would run a name that starts like a formula."""
    text = str(name)
    is_number = text.removeprefix("-").replace(".", "", 1).isdigit()
    return f"'{text}" if text[:1] in tuple("=+-@\t\r") and not is_number else text


COMMANDS = {"eval": evaluate, "predict": predict}
