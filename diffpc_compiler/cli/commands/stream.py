"""`diffpc stream`"""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from diffpc_compiler.cli import options
from diffpc_compiler.cli.networks import network_and_passes
from diffpc_compiler.cli.options import tell
from diffpc_compiler.errors import DataError, DiffPCError
from diffpc_compiler.network.settings import FEWEST_EPOCHS


def stream(
    file: options.NetworkFile,
    data: Annotated[str, Option(help="Folders of images, or arrays with sequence numbers.")],
    target: options.Target = "numba",
    epochs: Annotated[
        int | None, Option(min=1, help="For each task. Default: learn.epochs.")
    ] = None,
    seed: options.Seed = 0,
    output: Annotated[
        Path | None, options.output("Save the model here, and checkpoints beside it.")
    ] = None,
    tasks: Annotated[
        int | None, Option(min=1, help="Learn the classes in this many groups, one after another.")
    ] = None,
    hold_out: Annotated[
        int | None,
        Option(min=0, help="Test on this many last frames of each sequence. Default: a ninth."),
    ] = None,
    shuffle: Annotated[bool, Option(help="Take the sequences in a new order each epoch.")] = True,
    threshold: Annotated[float, Option(min=0, help="Skip weight updates up to this size.")] = 1e-5,
    tolerance: Annotated[
        float, Option(min=0, help="Skip frames whose outputs are nearer than this to the target.")
    ] = 0,
    rule: options.Rule = None,
    label: options.Label = None,
    weights: options.Weights = None,
    passes: options.Passes = None,
    overrides: options.Set = None,
    as_json: options.Json = False,
) -> None:
    """Learn from sequences one frame at a time, and score the held-out frames."""
    network, pipeline = network_and_passes(file, overrides, passes)
    from diffpc_compiler import api
    from diffpc_compiler.cli import stream_summaries as summaries
    from diffpc_compiler.cli.outputs import advice_on_stopping, tell_saved
    from diffpc_compiler.data.clips import read_clips
    from diffpc_compiler.learning.sequences import ClipTrainer, FrameReader, split_tasks
    from diffpc_compiler.storage.run_files import StreamCheckpoints

    chosen = options.given(rule=rule)
    model = api.compile(network, target, seed=seed, passes=pipeline, weights=weights, **chosen)
    files = StreamCheckpoints(model, output) if output else None
    if files and (note := files.start()):
        tell(note)
    clips = read_clips(data, model, label).holding_out(hold_out)
    model.vocabulary = clips.vocabulary
    for note in summaries.notes(network, clips):
        tell(f"note: {note}")
    reader = FrameReader(model, tell)
    trainer = ClipTrainer(model, reader, threshold, shuffle, checkpoints=files, tolerance=tolerance)
    trainer.on_epoch = lambda tally: tell(summaries.describe_epoch(len(trainer.tallies), tally))
    epochs, matrix = epochs or network.settings.learn.epochs or FEWEST_EPOCHS, None

    with model:
        with advice_on_stopping(output, "--weights {}", DiffPCError):
            if tasks:
                matrix = trainer.learn_tasks(split_tasks(clips, tasks), epochs)
            else:
                trainer.learn(clips, epochs)
        tell_saved(output)
        summary = summaries.summarize(trainer, trainer.score(clips.test), matrix)
    print(json.dumps(summary) if as_json else summaries.describe(summary))
    if skipped := reader.skipped:
        raise DataError(f"learnt from all but {len(skipped)} of the frames, such as {skipped[0]}")


COMMANDS = {"stream": stream}
