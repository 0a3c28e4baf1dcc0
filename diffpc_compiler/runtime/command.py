"""The command line of an emitted package."""

import argparse
import io
import os
import sys
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np

from diffpc_compiler.data.sequences import Sequences
from diffpc_compiler.errors import DataError, DiffPCError
from diffpc_compiler.network import Layer
from diffpc_compiler.runtime.rolls import bounds_of
from diffpc_compiler.runtime.scores import Score, by_sequence
from diffpc_compiler.runtime.simulation import Simulation
from diffpc_compiler.support.console import spell_out_symbols
from diffpc_compiler.support.files import write_atomically

DEMONSTRATION = 4
FILE = "a .npy file, or a .npz file of arrays named by layer"

Results = dict[str, Any]


def run_command(load: Callable[[], Simulation]) -> int:
    spell_out_symbols()
    parser = argparse.ArgumentParser(description="Run this compiled DiffPC network.")
    parser.add_argument("inputs", nargs="?", type=Path, help=f"{FILE} (default: random inputs)")
    parser.add_argument("--labels", type=Path, help=f"{FILE} to score the outputs against")
    parser.add_argument("--sequence", type=Path, help="a .npy file with each row's sequence id")
    parser.add_argument(
        "-o", "--output", type=Path, help=f"for the outputs, {FILE}, which must be new"
    )
    options = parser.parse_args()
    try:
        if options.output and options.output.exists():
            raise DataError(f"{options.output} exists; remove it, or choose another name")
        with load() as simulation:
            network, ids = simulation.network, _read(options.sequence) if options.sequence else None
            if options.inputs is None:
                ids = np.zeros(DEMONSTRATION)
            elif network.delays and ids is None:
                raise DataError(
                    "the network has a delay; give each row's id, as --sequence ids.npy"
                )
            run = _predict if network.inputs else _find_latents
            results, score = run(simulation, options.inputs, options.labels, ids)
        if options.output:
            write_atomically(options.output, _encoded(results, options.output))
        if score:
            print(score)
        elif not options.output:
            np.savetxt(sys.stdout, _joined(results), fmt="%.9g", delimiter=",")
    except DiffPCError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # the reader has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        return 130
    return 0


def _predict(
    simulation: Simulation, inputs: Path | None, labels: Path | None, ids: Any
) -> tuple[Results, Score | None]:
    network, intake = simulation.network, simulation.intake
    random = np.random.default_rng(0)
    x = _read(inputs, network.inputs) if inputs else intake.preparation.noise(random, DEMONSTRATION)
    primed = simulation.prime(x, ids)
    answers = intake.answers(primed)
    results = answers if isinstance(answers, dict) else {network.output.name: answers}
    if labels is None:
        return results, None
    data = intake.labelled(x, y := _read(labels, network.outputs), ids)
    assert data.y is not None
    score = intake.preparation.score(primed, data.y)
    if ids is not None and Sequences.of(ids, len(data)).are_labelled_whole(y):
        firsts, _ = bounds_of(data)
        whole = by_sequence(primed[data.rows], firsts, are_classes=score.accuracy is not None)
        score = intake.preparation.score(whole, data.y[data.rows[firsts]])
    return results, score


def _find_latents(
    simulation: Simulation, samples: Path | None, labels: Path | None, ids: Any
) -> tuple[Results, None]:
    """A network with no input predicts nothing. Its samples are outputs, which give its latents."""
    network = simulation.network
    if labels:
        raise DataError("the network has no input, so it predicts no labels; leave out --labels")
    noise = np.random.default_rng(0).random((DEMONSTRATION, network.output_size))
    y = _read(samples, network.outputs) if samples else simulation.intake.answers(noise)
    states = simulation.relax(None, y, sequence=ids)
    return {layer.name: states[layer.name] for layer in network.layers if layer.is_latent}, None


def _joined(results: Results) -> Any:
    return np.hstack([values.reshape(len(values), -1) for values in results.values()])


def _encoded(results: Results, path: Path) -> bytes:
    """Arrays by name or, as a .npy file holds only one, any several end to end."""
    buffer = io.BytesIO()
    if path.suffix.lower() == ".npz":
        with ZipFile(buffer, "w") as archive:  # np.savez would take some names for its own options
            for name, values in results.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, values)
    else:
        np.save(buffer, _joined(results) if len(results) > 1 else next(iter(results.values())))
    return buffer.getvalue()


def _read(path: Path, layers: Sequence[Layer] = ()) -> Any:
    """A .npy file's array, or those of a .npz file that are named after these layers."""
    is_named = layers and path.suffix.lower() == ".npz"
    try:
        if not is_named:
            return np.lib.format.open_memmap(path, mode="r")
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            return {layer.name: arrays[layer.name] for layer in layers if layer.name in arrays}
    except (OSError, ValueError, EOFError, BadZipFile, zlib.error) as error:
        kind = ".npz" if is_named else ".npy"
        raise DataError(f"cannot read {path} as a {kind} file: {error}") from None
