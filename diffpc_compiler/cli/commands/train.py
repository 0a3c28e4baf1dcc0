"""`diffpc train`"""

import json
import warnings
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from diffpc_compiler.cli import options
from diffpc_compiler.cli.networks import network_and_passes
from diffpc_compiler.errors import DataError, TrainingWarning


def train(
    file: options.NetworkFile,
    data: options.Data,
    target: options.Target = "numba",
    epochs: options.Epochs = None,
    seed: options.Seed = 0,
    output: Annotated[
        Path | None, options.output("Save the model here, and checkpoints beside it.")
    ] = None,
    resume: Annotated[
        bool, Option("--resume", help="Go on from the checkpoint of -o, if there is one.")
    ] = False,
    validation: Annotated[
        float, Option(min=0, max=0.9, help="Hold out this fraction, and score it each epoch.")
    ] = 0,
    rule: options.Rule = None,
    weights: options.Weights = None,
    label: options.Label = None,
    passes: options.Passes = None,
    overrides: options.Set = None,
    as_json: options.Json = False,
) -> None:
    """Train a network, and score its last epoch on the test data.

    If the run leaves a bad model, it is still saved, and the exit status is 1.
    """
    network, pipeline = network_and_passes(file, overrides, passes)
    if resume and not output:
        raise DataError("--resume needs -o, the file that the run was saving to")
    from diffpc_compiler import api
    from diffpc_compiler.backend.targets import find_target
    from diffpc_compiler.cli.datasets import check_test, training_and_test
    from diffpc_compiler.cli.outputs import advice_on_stopping, tell_saved
    from diffpc_compiler.cli.summaries import Tested, describe_training, summarize_training
    from diffpc_compiler.data import load_for
    from diffpc_compiler.frontend.trainability import cut_off_layers
    from diffpc_compiler.storage.run_files import check_output

    if output:
        check_output(output)
    chosen = find_target(target, **options.given(rule=rule))
    chosen.footprint.check_model(network, trains=True, saves=bool(output))
    model = api.compile(network, chosen, seed=seed, passes=pipeline, weights=weights)
    dataset = load_for(model, data, label=label)
    training, test = training_and_test(dataset, data)
    model.classes = dataset.classes or model.classes
    model.columns = dataset.columns or model.columns
    check_test(model, training, test, data)
    for warning in cut_off_layers(network):
        options.tell(warning)
    with model, warnings.catch_warnings():
        warnings.simplefilter("ignore", TrainingWarning)  # they are printed last, as errors
        with advice_on_stopping(output, "--resume"):
            history = model.fit(
                training.x,
                training.y,
                sequence=training.sequence,
                epochs=epochs,
                validation=validation,
                save_to=output,
                resume=resume,
                progress=True,
            )
        score = Tested.on(model, test)
    summary = summarize_training(model, history, score)
    print(json.dumps(summary) if as_json else describe_training(summary, score))
    tell_saved(output)
    for problem in history[-1].problems:
        options.tell(f"error: {problem}")
    if history[-1].problems:
        raise Exit(1)


COMMANDS = {"train": train}
