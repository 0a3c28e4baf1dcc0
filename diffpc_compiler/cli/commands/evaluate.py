"""`diffpc eval` and `diffpc predict`"""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

from diffpc_compiler.cli import options
from diffpc_compiler.errors import DataError
from diffpc_compiler.support.files import write_atomically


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
    from diffpc_compiler.cli.datasets import test_part
    from diffpc_compiler.cli.summaries import summarize_test
    from diffpc_compiler.data import load_for

    with api.load(file, target, set=overrides or (), passes=passes) as model:
        samples = test_part(load_for(model, data, label=label, only_test=True))
        score = model.evaluate(samples.x, samples.y)
    print(json.dumps(summarize_test(model, score)) if as_json else f"test {score}")


def predict(
    file: options.ModelFile,
    data: options.Data,
    output: Annotated[
        Path | None, options.output("A new .csv or .npy file. Default: print CSV.")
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
    from diffpc_compiler.cli.datasets import test_part
    from diffpc_compiler.data import load_inputs_for
    from diffpc_compiler.runtime.scores import classes_of

    if output and output.suffix.lower() not in ((".json",) if as_json else (".csv", ".npy")):
        raise DataError(f"{output} must end in .csv or .npy, or with --json in .json")
    if output and output.exists():
        raise DataError(f"{output} exists; remove it, or choose another name")
    with api.load(file, target, set=overrides or (), passes=passes) as model:
        dataset = load_inputs_for(model, data, label=label, only_test=True)
        samples = test_part(dataset)
        outputs = model.predict(samples.x).reshape(len(samples), -1)
    if output and output.suffix.lower() == ".npy":
        np.save(buffer := io.BytesIO(), outputs)
        write_atomically(output, buffer.getvalue())
        return
    names = dict(enumerate(model.classes or ()))
    classes = [names.get(index, index) for index in classes_of(outputs).tolist()]
    history, has_classes = model.history, model.network.output.classes > 1
    is_classifier = history[-1].train.accuracy is not None if history else has_classes
    labels: dict[str, Sequence[object]] = {}
    if files := (dataset.files or {}).get("test" if dataset.test else "train"):
        labels["files" if as_json else "file"] = list(map(str, files))
    if is_classifier:
        labels["classes" if as_json else "class"] = classes
    rows = outputs.tolist()
    text = json.dumps(labels | {"outputs": rows}) + "\n" if as_json else _as_csv(labels, rows)
    if output:
        write_atomically(output, text.encode())
    else:
        print(text, end="")


def _as_csv(labels: Mapping[str, Sequence[object]], outputs: list[list[float]]) -> str:
    table = csv.writer(text := io.StringIO(), lineterminator="\n")
    table.writerow([*labels, *(f"output_{k}" for k in range(len(outputs[0])))])
    for row, *names in zip(outputs, *labels.values(), strict=True):
        table.writerow([*map(_as_cell, names), *row])
    return text.getvalue()


def _as_cell(name: object) -> str:
    """A spreadsheet would run a name that starts like a formula."""
    text = str(name)
    is_number = text.removeprefix("-").replace(".", "", 1).isdigit()
    return f"'{text}" if text[:1] in tuple("=+-@\t\r") and not is_number else text


COMMANDS = {"eval": evaluate, "predict": predict}
