"""`diffpc tune`"""

import json
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from diffpc_compiler.cli import options
from diffpc_compiler.errors import TuneError

_search = partial(Option, rich_help_panel="What to search")
_choice = partial(Option, rich_help_panel="How to choose")
_workers = partial(Option, rich_help_panel="Where to run")


def tune(
    file: options.NetworkFile,
    data: options.Data,
    search: Annotated[
        list[str] | None,
        _search(
            metavar="KEY=VALUES",
            help="A --set key, such as schedule.n or PASS.OPTION, "
            "with a list (4,6,8) or a range (3..8, 2..12:2, 1e-4..1e-2:log). "
            "Repeat it for more keys. Default: the paper's search of n and a.",
        ),
    ] = None,
    trials: Annotated[
        int | None,
        _search(
            min=1,
            help="Draw this many with Optuna. Default: the whole grid, or 30 if there is none.",
        ),
    ] = None,
    at_once: Annotated[int, _search(min=1, help="Trials that Optuna draws in a round.")] = 4,
    validation: Annotated[
        float, _choice(help="The share of the training data that scores trials.")
    ] = 0.2,
    max_ticks: Annotated[int | None, _choice(min=1, help="The most ticks of relaxation.")] = None,
    max_bits: Annotated[
        float | None, _choice(min=0, help="The most bits a neuron may send.")
    ] = None,
    tolerance: Annotated[
        float | None,
        _choice(
            min=0,
            help="Scores this near the best tie, as in 0.005, and the cheapest wins. "
            "Default: one standard error.",
        ),
    ] = None,
    workers: Annotated[int, _workers(min=1, help="Processes on this machine.")] = 1,
    scheduler: Annotated[str | None, _workers(metavar="ADDRESS", help="A Dask scheduler.")] = None,
    wait: Annotated[
        float, _workers(help="Seconds to wait for the scheduler, or for a worker.")
    ] = 30,
    output: Annotated[
        Path | None, options.output("The study's folder, to resume from. Default: NET.tuning.")
    ] = None,
    restart: Annotated[
        bool, Option("--restart", help="Discard the folder's trials, and begin again.")
    ] = False,
    target: options.Target = "numba",
    epochs: options.Epochs = None,
    seed: options.Seed = 0,
    label: options.Label = None,
    passes: options.Passes = None,
    overrides: options.Set = None,
    as_json: options.Json = False,
) -> None:
    """Search a network's settings on a validation split, and write the chosen .dpc."""
    from diffpc_compiler.cli.datasets import Untrained, training_and_test
    from diffpc_compiler.data import load_for
    from diffpc_compiler.tuning import api

    network = api.template_of(file, overrides or (), passes).network({})
    dataset = load_for(Untrained(network), data, label=label)
    training, test = training_and_test(dataset, data)
    folder = output or Path(f"{file.stem}.tuning")
    try:
        study = api.tune(
            file,
            training.x,
            training.y,
            sequence=training.sequence,
            test=(test.x, test.y, test.sequence),
            search=search or (),
            trials=trials,
            at_once=at_once,
            validation=validation,
            max_ticks=max_ticks,
            max_bits=max_bits,
            tolerance=tolerance,
            folder=folder,
            restart=restart,
            workers=workers,
            scheduler=scheduler,
            wait=wait,
            target=target,
            set=overrides or (),
            epochs=epochs,
            seed=seed,
            passes=passes,
            progress=True,
        )
    except KeyboardInterrupt:
        again = "the same command without --restart" if restart else "the same command"
        options.tell(f"stopped. To go on from {folder}, run {again}")
        raise Exit(options.INTERRUPTED) from None
    print(json.dumps(study.to_json()) if as_json else study)
    if not study.chosen:
        raise TuneError(study.reason)
    options.tell(f"wrote {folder / api.CHOSEN}, and the plots in {folder / api.PAGE}")


COMMANDS = {"tune": tune}
